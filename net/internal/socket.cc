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

template <typename Typed>
SocketAddress Pack(const Typed& typed, size_t size = sizeof(Typed)) {
  SocketAddress address = {.size = static_cast<socklen_t>(size)};
  std::memcpy(&address.storage, &typed, sizeof typed);
  return address;
}

template <typename Typed>
Typed Unpack(const SocketAddress& address) {
  Typed typed;
  std::memcpy(&typed, &address.storage, sizeof typed);
  return typed;
}

SocketAddress FromIp4(const Endpoint& endpoint) {
  sockaddr_in in = {};
  in.sin_family = AF_INET;
  in.sin_port = htons(endpoint.port);
  std::memcpy(&in.sin_addr, endpoint.ip.data(), sizeof in.sin_addr);
  return Pack(in);
}

SocketAddress FromIp6(const Endpoint& endpoint) {
  sockaddr_in6 in = {};
  in.sin6_family = AF_INET6;
  in.sin6_port = htons(endpoint.port);
  in.sin6_scope_id = endpoint.zone;
  uint8_t* const bytes = in.sin6_addr.s6_addr;
  if (endpoint.version == IpVersion::k4 && !endpoint.IsWildcard()) {
    std::copy_n(endpoint.ip.begin(), sizeof(in_addr),
                std::ranges::copy(kMappedPrefix, bytes).out);
  } else {
    std::ranges::copy(endpoint.ip, bytes);
  }
  return Pack(in);
}

// An abstract name starts with a zero byte, and the address's size gives its
// length. A path ends with a zero byte, so one that contains such a byte would
// name another file: it is refused, like one that is too long.
SocketAddress FromPath(const std::string& path) {
  sockaddr_un un = {};
  un.sun_family = AF_UNIX;
  const bool abstract = path.empty() || path[0] == '@' || path[0] == '\0';
  const size_t size = path.size() + (abstract ? 0 : 1);
  if (size > sizeof un.sun_path ||
      (!abstract && path.find('\0') != std::string::npos)) {
    return Pack(un, sizeof un + 1);
  }
  path.copy(un.sun_path, path.size());
  if (abstract) un.sun_path[0] = '\0';
  return Pack(un, kPathOffset + size);
}

// An unnamed socket reads as "@", as in Go.
std::string PathOf(const SocketAddress& address) {
  const auto un = Unpack<sockaddr_un>(address);
  const size_t size = std::min(address.size - kPathOffset, sizeof un.sun_path);
  if (size == 0) return "@";
  if (un.sun_path[0] == '\0') {
    return '@' + std::string(un.sun_path + 1, size - 1);
  }
  return std::string(un.sun_path, ::strnlen(un.sun_path, size));
}

int TypeOf(Protocol protocol) {
  if (IsDatagram(protocol)) return SOCK_DGRAM;
  return protocol == Protocol::kUnixpacket ? SOCK_SEQPACKET : SOCK_STREAM;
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
  if (family == AF_UNIX) return FromPath(endpoint.path);
  if (family == AF_INET6) return FromIp6(endpoint);
  if (endpoint.version == IpVersion::k6 && !endpoint.IsWildcard()) {
    return AddressError(endpoint.Host(), "non-IPv4 address");
  }
  return FromIp4(endpoint);
}

Endpoint SocketAddress::ToEndpoint(Protocol protocol) const {
  if (protocol == Protocol::kNone || size < sizeof(sa_family_t)) return {};
  Endpoint endpoint = {.protocol = protocol};
  if (storage.ss_family == AF_INET) {
    const auto in = Unpack<sockaddr_in>(*this);
    endpoint.version = IpVersion::k4;
    std::memcpy(endpoint.ip.data(), &in.sin_addr, sizeof in.sin_addr);
    endpoint.port = ntohs(in.sin_port);
  } else if (storage.ss_family == AF_INET6) {
    const auto in = Unpack<sockaddr_in6>(*this);
    endpoint.SetIp6(std::bit_cast<std::array<uint8_t, 16>>(in.sin6_addr));
    endpoint.port = ntohs(in.sin6_port);
    endpoint.zone = in.sin6_scope_id;
  } else if (storage.ss_family == AF_UNIX) {
    endpoint.path = PathOf(*this);
  } else {
    return {};
  }
  return endpoint;
}

Endpoint LocalEndpoint(int fd, Protocol protocol) {
  SocketAddress address;
  if (::getsockname(fd, address.get(), &address.size) != 0) return {};
  return address.ToEndpoint(protocol);
}

Endpoint RemoteEndpoint(int fd, Protocol protocol) {
  SocketAddress address;
  if (::getpeername(fd, address.get(), &address.size) != 0) return {};
  return address.ToEndpoint(protocol);
}

int FamilyOf(Network network, const Endpoint& endpoint) {
  if (!IsIp(network.protocol)) return AF_UNIX;
  const IpVersion version =
      network.version == IpVersion::kAny ? endpoint.version : network.version;
  return version == IpVersion::k6 ? AF_INET6 : AF_INET;
}

absl::StatusOr<OwnedFd> NewSocket(Identity& identity) {
  const auto [protocol, version] = identity.network;
  identity.type = TypeOf(protocol);
  OwnedFd fd(::socket(identity.family,
                      identity.type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!fd.valid()) return errors::FromErrno(errno, "socket");
  absl::Status status;
  if (identity.family == AF_INET6) {
    status = SetOption(fd.get(), IPPROTO_IPV6, IPV6_V6ONLY,
                       version == IpVersion::k6);
  }
  if (protocol == Protocol::kUdp) {
    status.Update(SetOption(fd.get(), SOL_SOCKET, SO_BROADCAST, 1));
  }
  if (!status.ok()) return status;
  return fd;
}

absl::Status Bind(int fd, int family, const Endpoint& endpoint) {
  absl::StatusOr<SocketAddress> address = SocketAddress::From(endpoint, family);
  if (!address.ok()) return address.status();
  if (::bind(fd, address->get(), address->size) == 0) return absl::OkStatus();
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
  if (::setsockopt(fd, level, name, &value, sizeof value) == 0) {
    return absl::OkStatus();
  }
  return errors::FromErrno(errno, "setsockopt");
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

SocketOrError Socket::Watch(OwnedFd fd, Identity identity) {
  auto socket = std::make_shared<Socket>(std::move(fd), std::move(identity));
  if (absl::Status err = socket->descriptor.Watch(); !err.ok()) return err;
  return socket;
}

Socket::Socket(OwnedFd fd, Identity identity)
    : Identity(std::move(identity)), OpenFile(std::move(fd)) {}

Socket::~Socket() { RemovePath(); }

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
  // Relaxed: whoever sets an option must order that with the read anyway.
  const auto drains = [&](size_t n) {
    return n > 0 && n < buffer.size() && network.protocol == Protocol::kTcp &&
           !exposed.load(std::memory_order_relaxed);
  };
  IoResult result = ReadOnce("read", read, drains);
  if (result.n == 0 && result.err.ok() && type != SOCK_DGRAM &&
      type != SOCK_RAW) {
    result.err = io::Eof;
  }
  return result;
}

IoResult Socket::Write(std::string_view data) {
  IoResult result = WriteAll("write", data.size(), [&](int fd, size_t done) {
    const std::string_view rest = data.substr(done);
    return type == 0 ? no_wait.Write(fd, rest)
                     : ::send(fd, rest.data(), rest.size(), kSendFlags);
  });
  if (!result.err.ok()) result.err = Annotate("write", result.err);
  return result;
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
        pipe.is_open() ? ReadOnce("read", splice_or_receive) : Read(buffer);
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
                      sender.get(), &sender.size);
  });
  if (!err.ok()) return {.err = err};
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
                        to->get(), to->size);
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
