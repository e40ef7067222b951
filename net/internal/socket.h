// What a Conn, a PacketConn or a Listener refers to.

#ifndef GORT_NET_INTERNAL_SOCKET_H_
#define GORT_NET_INTERNAL_SOCKET_H_

#include <atomic>
#include <cerrno>
#include <memory>
#include <span>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gort/net/custom.h"
#include "gort/net/internal/descriptor.h"
#include "gort/net/internal/endpoint.h"
#include "gort/net/internal/file_io.h"
#include "gort/net/internal/owned_fd.h"

namespace gort::net::internal {

inline constexpr int kKeepAliveSeconds = 15;

struct Identity {
  Network network = {};
  int family = 0;
  int type = 0;  // SOCK_STREAM and so on, or 0 if it is not a socket.
  Endpoint local = {};
  Endpoint remote = {};
};

// The identity is fixed before the first handle exists.
struct Socket final : Identity,
                      CustomConn,
                      std::enable_shared_from_this<Socket> {
  // Hands `fd` to the poller. A socket that is neither listening, connecting
  // nor connected reads as hung up, so this comes after that call.
  static absl::StatusOr<std::shared_ptr<Socket>> Watch(OwnedFd fd,
                                                       Identity identity);

  Socket(OwnedFd fd, PollDescriptor& poll, Identity identity);
  ~Socket() override;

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
  absl::Status RawControl(absl::FunctionRef<void(int fd)> use);
  absl::Status RawPerform(Direction direction,
                          absl::FunctionRef<bool(int fd)> attempt);

  // Runs `call`, a system call of that `name` which returns 0 or -1.
  absl::Status Invoke(std::string_view operation, std::string_view name,
                      absl::FunctionRef<int(int fd)> call);

  // `cause` with the operation and the addresses before it. OK stays OK.
  absl::Status Annotate(std::string_view operation,
                        const absl::Status& cause) const;
  absl::Status Annotate(std::string_view operation, const Endpoint& peer,
                        const absl::Status& cause) const;

  Descriptor descriptor;
  FileIo file;
  // Whether other code has had the descriptor, and may have set any option.
  std::atomic<bool> exposed = false;
  // Whether `local` is a file to remove on Close.
  std::atomic<bool> owns_path = false;

 private:
  void RemovePath();
};

// A Listener for a socket that listens.
Listener AsListener(std::shared_ptr<Socket> socket);

// Makes a system call, again if a signal interrupts it.
template <typename Call>
auto Uninterrupted(Call call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

// The outcome of a `call` that has just failed: blocked, or done with `error`.
Outcome Failed(std::string_view call, absl::Status& error);

int FamilyOf(Network network, const Endpoint& endpoint);

// A non-blocking, close-on-exec socket with Go's defaults, but for TCP's. Sets
// `identity.type`.
absl::StatusOr<OwnedFd> NewSocket(Identity& identity);

absl::Status Bind(int fd, int family, const Endpoint& endpoint);

// Turns Nagle's algorithm off and keep-alive on, as Go does. Failure is
// harmless, so it is not reported.
void SetTcpDefaults(int fd);

absl::Status SetOption(int fd, int level, int name, int value);

}  // namespace gort::net::internal

#endif  // GORT_NET_INTERNAL_SOCKET_H_
