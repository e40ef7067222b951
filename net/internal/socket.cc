#include "gort/net/internal/socket.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstddef>
#include <cstring>
#include <string>
#include <utility>

#include "gort/errors/errors.h"
#include "gort/internal/base/process_state.h"
#include "gort/internal/base/race.h"
#include "gort/io/io.h"

namespace gort::net::internal {
namespace {

constexpr int kKeepAliveProbes = 9;

// Linux cuts a transfer short near 2 GiB, which must not pass for a drained
// socket.
constexpr size_t kMaxRead = size_t{1} << 30;

// An adopted socket may be a blocking one, so each call says not to wait.
constexpr int kSendFlags = MSG_DONTWAIT | MSG_NOSIGNAL;

constexpr size_t kPathOffset = offsetof(sockaddr_un, sun_path);

// An abstract name starts with a zero byte, and the address's size gives its
// length. A path ends with a zero byte, so one that contains such a byte would
// name another file: it is refused, like one that is too long. Returns the
// size.
socklen_t StorePath(const std::string& path, sockaddr_un& address) {
  const bool abstract = path.empty() || path[0] == '@' || path[0] == '\0';
  const size_t size = path.size() + (abstract ? 0 : 1);
  if (size > sizeof address.sun_path ||
      (!abstract && path.find('\0') != std::string::npos)) {
    return sizeof address + 1;
  }
  path.copy(address.sun_path, path.size());
  if (abstract) address.sun_path[0] = '\0';
  return kPathOffset + size;
}

// An unnamed socket reads as "@", as in Go.
std::string PathOf(const SocketAddress& address) {
  const auto& path = address.file.sun_path;
  const size_t size = std::min(address.size - kPathOffset, sizeof path);
  if (size == 0) return "@";
  if (path[0] == '\0') return '@' + std::string(path + 1, size - 1);
  return std::string(path, ::strnlen(path, size));
}

int TypeOf(Protocol protocol) {
  if (IsDatagram(protocol)) return SOCK_DGRAM;
  return protocol == Protocol::kUnixpacket ? SOCK_SEQPACKET : SOCK_STREAM;
}

// An address to dial that has no host takes the IP version of the local one.
int FamilyOf(const Identity& identity) {
  if (!IsIp(identity.network.protocol)) return AF_UNIX;
  for (const IpVersion version :
       {identity.network.version, identity.remote.version,
        identity.local.version}) {
    if (version == IpVersion::k4) break;
    if (version == IpVersion::k6) return AF_INET6;
  }
  return AF_INET;
}

// The pipe that splice needs between two sockets. Only a few exist at a time,
// since each takes two descriptors, and counts towards the user's limit on the
// memory of all pipes.
class SplicePipe {
 public:
  static constexpr int kCapacity = 512 << 10;

  SplicePipe() = default;
  SplicePipe(const SplicePipe&) = delete;
  SplicePipe& operator=(const SplicePipe&) = delete;
  ~SplicePipe() {
    if (is_open()) --count_;
  }

  // It stays closed if there are too many, or no descriptor is free.
  void TryOpen() {
    int ends[2];
    if (++count_ > kMost || ::pipe2(ends, O_CLOEXEC | O_NONBLOCK) != 0) {
      --count_;
      return;
    }
    out_ = OwnedFd(ends[0]);
    in_ = OwnedFd(ends[1]);
    ::fcntl(in_.get(), F_SETPIPE_SZ, kCapacity);  // A smaller one works too.
  }

  bool is_open() const { return in_.valid(); }

  ssize_t Fill(int socket) const {
    return ::splice(socket, nullptr, in_.get(), nullptr, kCapacity,
                    SPLICE_F_NONBLOCK);
  }
  ssize_t Drain(int socket, size_t size) const {
    return WithoutSigpipe(size, [&] {
      return ::splice(out_.get(), nullptr, socket, nullptr, size,
                      SPLICE_F_NONBLOCK);
    });
  }

 private:
  static constexpr int kMost = 16;
  static constinit inline std::atomic<int> count_ = 0;

  OwnedFd in_{-1};
  OwnedFd out_{-1};
};

}  // namespace

absl::StatusOr<SocketAddress> SocketAddress::From(const Endpoint& endpoint,
                                                  int family) {
  SocketAddress address;
  address.any.sa_family = static_cast<sa_family_t>(family);
  // A wildcard is all zeros, and so suits either IP version.
  const IpVersion version =
      endpoint.IsWildcard() ? IpVersion::kAny : endpoint.version;
  if (family == AF_UNIX) {
    address.size = StorePath(endpoint.path, address.file);
  } else if (family == AF_INET6) {
    address.size = sizeof address.ip6;
    address.ip6.sin6_port = htons(endpoint.port);
    address.ip6.sin6_scope_id = endpoint.zone;
    const size_t prefix = version == IpVersion::k4 ? kMappedPrefix.size() : 0;
    std::copy(endpoint.ip.begin(), endpoint.ip.end() - prefix,
              std::copy_n(kMappedPrefix.begin(), prefix,
                          address.ip6.sin6_addr.s6_addr));
  } else if (version == IpVersion::k6) {
    return AddressError(endpoint.Host(), "non-IPv4 address");
  } else {
    address.size = sizeof address.ip4;
    address.ip4.sin_port = htons(endpoint.port);
    std::memcpy(&address.ip4.sin_addr, endpoint.ip.data(), sizeof(in_addr));
  }
  return address;
}

Endpoint SocketAddress::ToEndpoint(Protocol protocol) const {
  if (protocol == Protocol::kNone || size < sizeof(sa_family_t)) return {};
  Endpoint endpoint = {.protocol = protocol};
  if (any.sa_family == AF_INET) {
    endpoint.version = IpVersion::k4;
    std::memcpy(endpoint.ip.data(), &ip4.sin_addr, sizeof(in_addr));
    endpoint.port = ntohs(ip4.sin_port);
  } else if (any.sa_family == AF_INET6) {
    endpoint.SetIp6(std::bit_cast<std::array<uint8_t, 16>>(ip6.sin6_addr));
    endpoint.port = ntohs(ip6.sin6_port);
    endpoint.zone = ip6.sin6_scope_id;
  } else if (any.sa_family == AF_UNIX) {
    endpoint.path = PathOf(*this);
  } else {
    return {};
  }
  return endpoint;
}

Endpoint EndOf(int fd, Protocol protocol, decltype(::getsockname)& ask) {
  SocketAddress address;
  if (ask(fd, &address.any, &address.size) != 0) return {};
  return address.ToEndpoint(protocol);
}

absl::StatusOr<OwnedFd> NewSocket(Identity& identity, const Control& control) {
  const auto [protocol, version] = identity.network;
  const Endpoint& local = identity.local;
  const bool dials = identity.remote.protocol != Protocol::kNone;
  identity.type = TypeOf(protocol);
  const auto open = [&](int family) {
    identity.family = family;
    return ::socket(family, identity.type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  };
  // A listener's wildcard takes both IP versions, by way of an IPv6 socket,
  // unless the network names one or the kernel lacks IPv6.
  const bool both = !dials && local.IsWildcard() && version == IpVersion::kAny;
  int fd = open(both ? AF_INET6 : FamilyOf(identity));
  if (fd < 0 && both && errno == EAFNOSUPPORT) fd = open(FamilyOf(identity));
  if (fd < 0) return errors::FromErrno(errno, "socket");
  OwnedFd owned(fd);

  absl::Status err;
  if (identity.family == AF_INET6) {
    err = SetOption(fd, IPPROTO_IPV6, IPV6_V6ONLY, version == IpVersion::k6);
  }
  if (protocol == Protocol::kUdp) {
    err.Update(SetOption(fd, SOL_SOCKET, SO_BROADCAST, 1));
  } else if (protocol == Protocol::kTcp && dials) {
    SetTcpDefaults(fd);
  } else if (protocol == Protocol::kTcp) {
    err.Update(SetOption(fd, SOL_SOCKET, SO_REUSEADDR, 1));
  }
  if (err.ok() && control)
    err = control(Addr(dials ? identity.remote : local), fd);
  if (!err.ok()) return err;

  if (local.protocol == Protocol::kNone) return owned;
  const auto address = SocketAddress::From(local, identity.family);
  if (!address.ok()) return address.status();
  if (::bind(fd, &address->any, address->size) == 0) return owned;
  return errors::FromErrno(errno, "bind");
}

void SetTcpDefaults(int fd) {
  SetOption(fd, IPPROTO_TCP, TCP_NODELAY, 1).IgnoreError();
  SetOption(fd, IPPROTO_TCP, TCP_KEEPIDLE, kKeepAliveSeconds).IgnoreError();
  SetOption(fd, IPPROTO_TCP, TCP_KEEPINTVL, kKeepAliveSeconds).IgnoreError();
  SetOption(fd, IPPROTO_TCP, TCP_KEEPCNT, kKeepAliveProbes).IgnoreError();
  SetOption(fd, SOL_SOCKET, SO_KEEPALIVE, 1).IgnoreError();
}

absl::Status SetOption(int fd, int level, int name, int value) {
  const bool set = ::setsockopt(fd, level, name, &value, sizeof value) == 0;
  return set ? absl::OkStatus() : errors::FromErrno(errno, "setsockopt");
}

absl::Status OperationError(std::string_view operation,
                            std::string_view network, std::string_view source,
                            std::string_view target,
                            const absl::Status& cause) {
  std::string context(operation);
  if (!network.empty()) context.append(" ").append(network);
  if (!source.empty()) context.append(" ").append(source);
  if (!target.empty()) {
    context.append(source.empty() ? " " : "->").append(target);
  }
  return errors::Wrap(cause, context);
}

SocketOrError Socket::Watch(OwnedFd fd, Identity identity, bool exposed) {
  auto socket = std::make_shared<Socket>(std::move(fd), std::move(identity));
  socket->exposed.store(exposed, std::memory_order_relaxed);  // Not shared yet.
  if (absl::Status err = socket->descriptor.Watch(); !err.ok()) return err;
  return socket;
}

IoResult Socket::Read(std::span<char> buffer) {
  if (buffer.empty()) {
    return {0, Annotate("read", descriptor.Control([](int) {}))};
  }
  buffer = buffer.first(std::min(buffer.size(), kMaxRead));
  const auto read = [&](int fd) {
    // On a socket, recv spares the checks that the kernel makes for files.
    return type == 0 ? no_wait.Read(fd, buffer)
                     : ::recv(fd, buffer.data(), buffer.size(), MSG_DONTWAIT);
  };
  // A read of TCP that leaves room in its buffer has taken everything, so the
  // next one can wait for an event without first being told EAGAIN. Other kinds
  // stop at boundaries, as TCP does under some options, such as kernel TLS.
  const size_t full = network.protocol == Protocol::kTcp ? buffer.size() : 0;
  IoResult result = ReadOnce("read", read, full);
  if (result.n == 0 && result.err.ok() && type != SOCK_DGRAM &&
      type != SOCK_RAW) {
    return {0, io::Eof};
  }
  return Annotated("read", std::move(result));
}

IoResult Socket::Write(std::string_view data) {
  const auto write = [&](int fd, size_t done) {
    const std::string_view rest = data.substr(done);
    return type == 0 ? no_wait.Write(fd, rest)
                     : ::send(fd, rest.data(), rest.size(), kSendFlags);
  };
  return Annotated("write", WriteAll("write", data.size(), write));
}

// splice has no flag that keeps it from waiting on a blocking socket.
bool Socket::Spliceable() const {
  return type == SOCK_STREAM && !no_wait.may_block();
}

// Small messages are quicker by Read and Write. Once a Read fills the buffer,
// the stream is taken for a bulk transfer, and goes through a pipe.
IoResult Socket::CopyTo(Socket& sink) {
  constexpr size_t kBufferSize = 32 << 10;
  const auto storage = std::make_unique_for_overwrite<char[]>(kBufferSize);
  const std::span buffer(storage.get(), kBufferSize);
  SplicePipe pipe;
  for (size_t total = 0;;) {
    bool spliced = false;
    // splice stops for good at an urgent byte, as if nothing more had come or
    // the stream had ended. So when it moves nothing, recv has the last word.
    const auto splice_or_receive = [&](int fd) {
      const ssize_t n = pipe.Fill(fd);
      spliced = n > 0;
      if (spliced || (n < 0 && errno != EAGAIN && errno != EINVAL)) return n;
      return ::recv(fd, buffer.data(), buffer.size(), MSG_DONTWAIT);
    };
    const IoResult read =
        pipe.is_open() ? Annotated("read", ReadOnce("read", splice_or_receive))
                       : Read(buffer);
    if (read.n == 0) {
      return {total, read.err == io::Eof ? absl::OkStatus() : read.err};
    }
    const auto [n, err] =
        sink.WriteAll("write", read.n, [&](int fd, size_t done) {
          const size_t left = read.n - done;
          return spliced ? pipe.Drain(fd, left)
                         : ::send(fd, &buffer[done], left, kSendFlags);
        });
    total += n;
    if (!err.ok()) return {total, sink.Annotate("write", err)};
    if (n == buffer.size() && !pipe.is_open()) pipe.TryOpen();
  }
}

ReadFromResult Socket::ReadFrom(std::span<char> buffer) {
  SocketAddress sender;
  const auto [n, err] = ReadOnce("recvfrom", [&](int fd) {
    return ::recvfrom(fd, buffer.data(), buffer.size(), MSG_DONTWAIT,
                      &sender.any, &sender.size);
  });
  if (!err.ok()) return {.err = Annotate("read", err)};
  return {n, Addr(sender.ToEndpoint(network.protocol))};
}

IoResult Socket::WriteTo(std::string_view data, const Endpoint& peer) {
  absl::StatusOr<SocketAddress> to = SocketAddress::From(peer, family);
  if (peer.protocol == Protocol::kNone || peer.protocol != network.protocol) {
    to = errors::FromErrno(EINVAL);
  }
  if (!to.ok()) return {0, AnnotateWith(peer, "write", to.status())};
  const auto [n, err] =
      WriteAll("sendto", data.size(), [&](int fd, size_t done) {
        return ::sendto(fd, data.data() + done, data.size() - done, kSendFlags,
                        &to->any, to->size);
      });
  return {n, AnnotateWith(peer, "write", err)};
}

absl::Status Socket::Close() {
  // The file goes first, while it is still ours. Once the socket is closed,
  // another listener may take the name.
  RemovePath();
  return Annotate("close", descriptor.Close());
}

absl::Status Socket::CloseRead() {
  return Invoke("close", "shutdown",
                [](int fd) { return ::shutdown(fd, SHUT_RD); });
}

absl::Status Socket::CloseWrite() {
  gort::internal::RaceRelease(&kAllIo);
  return Invoke("close", "shutdown",
                [](int fd) { return ::shutdown(fd, SHUT_WR); });
}

absl::Status Socket::SetReadDeadline(time::Time deadline) {
  return AnnotateLocal("set",
                       descriptor.SetDeadline(Direction::kRead, deadline));
}

absl::Status Socket::SetWriteDeadline(time::Time deadline) {
  return AnnotateLocal("set",
                       descriptor.SetDeadline(Direction::kWrite, deadline));
}

absl::Status Socket::Annotate(std::string_view operation,
                              const absl::Status& cause) const {
  return AnnotateWith(remote, operation, cause);
}

absl::Status Socket::AnnotateLocal(std::string_view operation,
                                   const absl::Status& cause) const {
  return AnnotateWith({}, operation, cause);
}

absl::Status Socket::AnnotateWith(const Endpoint& peer,
                                  std::string_view operation,
                                  const absl::Status& cause) const {
  if (cause.ok()) return cause;
  const bool named = network.protocol != Protocol::kNone;
  return OperationError(operation, named ? network.name() : "file",
                        local.ToString(), peer.ToString(), cause);
}

void Socket::RemovePath() {
  if (gort::internal::ProcessIsForked()) return;  // The parent still listens.
  if (owns_path.exchange(false)) ::unlink(local.path.c_str());
}

}  // namespace gort::net::internal
