// The socket behind a Conn, a PacketConn or a Listener, and the steps of making
// one that dialling, listening and adopting share.

#ifndef GORT_NET_INTERNAL_SOCKET_H_
#define GORT_NET_INTERNAL_SOCKET_H_

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <atomic>
#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gort/net/custom.h"
#include "gort/net/internal/endpoint.h"
#include "gort/net/internal/open_file.h"

namespace gort::net::internal {

inline constexpr int kKeepAliveSeconds = 15;

// An endpoint in the kernel's form. A new one is a buffer for it to fill.
struct SocketAddress {
  // The address of `endpoint` for a socket of `family`. A path that does not
  // fit becomes an address that bind, connect and sendto refuse with EINVAL.
  static absl::StatusOr<SocketAddress> From(const Endpoint& endpoint,
                                            int family);

  // An endpoint of kNone if there is no address, or one of another family.
  Endpoint ToEndpoint(Protocol protocol) const;

  // The family in `any` says which of the others is in use.
  union {
    sockaddr_storage storage = {};
    sockaddr any;
    sockaddr_in ip4;
    sockaddr_in6 ip6;
    sockaddr_un file;
  };
  socklen_t size = sizeof storage;
};

// The end of a socket that `ask`, which is getsockname or getpeername, gives.
// It is of kNone if the socket has no such end.
Endpoint EndOf(int fd, Protocol protocol, decltype(::getsockname)& ask);

// What a socket is. It is fixed before the first handle to the socket exists.
struct Identity {
  Network network = {};
  int family = 0;
  int type = 0;  // SOCK_STREAM and so on, or 0 for FileConn's other files.
  Endpoint local = {};
  Endpoint remote = {};
};

struct Socket;
using SocketOrError = absl::StatusOr<std::shared_ptr<Socket>>;

struct Socket final : Identity,
                      OpenFile,
                      CustomConn,
                      std::enable_shared_from_this<Socket> {
  // Hands `fd` to the poller. epoll reports a hang-up for a socket that is
  // neither listening, connecting nor connected, so this comes after that call.
  static SocketOrError Watch(OwnedFd fd, Identity identity, bool exposed);

  Socket(OwnedFd fd, Identity identity)
      : Identity(std::move(identity)), OpenFile(std::move(fd)) {}
  ~Socket() override { RemovePath(); }

  // conn.h describes these.
  IoResult Read(std::span<char> buffer) override;
  IoResult Write(std::string_view data) override;
  ReadFromResult ReadFrom(std::span<char> buffer);
  IoResult WriteTo(std::string_view data, const Endpoint& peer);
  absl::Status Close() override;
  absl::Status CloseRead() override;
  absl::Status CloseWrite() override;
  Addr LocalAddr() const override { return Addr(local); }
  Addr RemoteAddr() const override { return Addr(remote); }
  absl::Status SetReadDeadline(time::Time deadline) override;
  absl::Status SetWriteDeadline(time::Time deadline) override;
  RawConn SyscallConn() override { return RawConn(shared_from_this()); }

  // io::Copy from this socket to another. Both must be `Spliceable`.
  IoResult CopyTo(Socket& sink);
  bool Spliceable() const;

  absl::Status Annotate(std::string_view operation,
                        const absl::Status& cause) const override;
  absl::Status AnnotateLocal(std::string_view operation,
                             const absl::Status& cause) const override;

  // Whether `local` is a file to remove on Close.
  std::atomic<bool> owns_path = false;

 private:
  absl::Status AnnotateWith(const Endpoint& peer, std::string_view operation,
                            const absl::Status& cause) const;
  void RemovePath();
};

// Go's OpError: "read tcp source->target: cause", less the parts that are
// empty.
absl::Status OperationError(std::string_view operation,
                            std::string_view network, std::string_view source,
                            std::string_view target, const absl::Status& cause);

// The `Control` of a Dialer or a ListenConfig. It may be null.
using Control = std::function<absl::Status(const Addr& addr, int fd)>;

// Makes a non-blocking, close-on-exec socket with Go's defaults, shows it to
// `control`, and binds it to `identity.local` if there is one. It is for
// dialling if there is an `identity.remote`, and else for listening. Sets
// `identity.family` and `identity.type`.
absl::StatusOr<OwnedFd> NewSocket(Identity& identity, const Control& control);

// Turns Nagle's algorithm off and keep-alive on, as Go does. Failure is
// harmless, so it is not reported.
void SetTcpDefaults(int fd);

absl::Status SetOption(int fd, int level, int name, int value);

}  // namespace gort::net::internal

#endif  // GORT_NET_INTERNAL_SOCKET_H_
