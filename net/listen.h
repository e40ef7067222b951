// Incoming connections and datagrams. net.h has an example.
//
// Port 0 picks a free port. An empty or unspecified host listens on every
// interface, and under "tcp" and "udp" on both IP versions. A name listens on
// one of its addresses only.
//
// Calls that can wait: Accept; and Listen and ListenPacket, to look up a name.

#ifndef GORT_NET_LISTEN_H_
#define GORT_NET_LISTEN_H_

#include <concepts>
#include <cstddef>
#include <functional>
#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gort/context/context.h"
#include "gort/errors/any_text.h"
#include "gort/net/addr.h"
#include "gort/net/conn.h"
#include "gort/time/time.h"

namespace gort::net {

class CustomListener;

// A handle, under the same rules as Conn.
class Listener {
 public:
  Listener() = default;
  Listener(std::nullptr_t) {}
  template <std::derived_from<CustomListener> T>
  Listener(std::shared_ptr<T> custom) : handle_(std::move(custom)) {}

  // Waits for a connection. Only an error that IsClosed is final: after EMFILE,
  // say, the connection stays queued, so pause and call again.
  absl::StatusOr<Conn> Accept() const;

  // Fails blocked Accepts, and removes the file of a Unix socket that Listen
  // made. Connections already accepted stay open.
  absl::Status Close() const;

  net::Addr Addr() const;

  // Like Conn's, for Accept.
  absl::Status SetDeadline(time::Time deadline) const;

  // Whether Close removes a Unix socket's file.
  void SetUnlinkOnClose(bool unlink) const;

  RawConn SyscallConn() const;

  // Like Conn's.
  template <std::derived_from<CustomListener> T>
  T* As() const {
    return dynamic_cast<T*>(handle_.get());
  }

  explicit operator bool() const { return *this != nullptr; }
  bool operator==(const Listener&) const = default;

 private:
  std::shared_ptr<CustomListener> handle_;
};

// For "tcp", "tcp4", "tcp6", "unix" and "unixpacket".
absl::StatusOr<Listener> Listen(AnyText network, AnyText address);

// For "udp", "udp4", "udp6" and "unixgram". Close leaves the last one's file.
absl::StatusOr<PacketConn> ListenPacket(AnyText network, AnyText address);

// The same with options. `ctx` bounds only the look-up of a name.
struct ListenConfig {
  // Called on the new socket before it is bound, to set SO_REUSEPORT, say.
  std::function<absl::Status(const Addr& local, int fd)> Control = {};

  absl::StatusOr<Listener> Listen(const context::Context& ctx, AnyText network,
                                  AnyText address) const;
  absl::StatusOr<PacketConn> ListenPacket(const context::Context& ctx,
                                          AnyText network,
                                          AnyText address) const;
};

}  // namespace gort::net

#endif  // GORT_NET_LISTEN_H_
