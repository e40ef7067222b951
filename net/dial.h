// Outgoing connections.
//
//   auto [ctx, cancel] = context::WithTimeout(context::Background(), 3s);
//   absl::StatusOr<net::Conn> conn = net::DialContext(ctx, "tcp", "db:5432");
//   cancel();  // It has no effect on a connection that is made.
//
// A name's addresses are tried in turn, and share the time allowed. For TCP,
// those of the second IP version join in after 300 ms. An empty host means this
// machine.
//
// Calls that can wait: all of them.

#ifndef GORT_NET_DIAL_H_
#define GORT_NET_DIAL_H_

#include <functional>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gort/context/context.h"
#include "gort/errors/any_text.h"
#include "gort/net/addr.h"
#include "gort/net/conn.h"
#include "gort/time/time.h"

namespace gort::net {

absl::StatusOr<Conn> Dial(AnyText network, AnyText address);

// The time-out covers the look-up too. It is any duration; zero means none.
absl::StatusOr<Conn> DialTimeout(AnyText network, AnyText address,
                                 DurationField timeout);

// Once `ctx` is done, fails with an error in which errors::Is finds
// context::Canceled or context::DeadlineExceeded.
absl::StatusOr<Conn> DialContext(const context::Context& ctx, AnyText network,
                                 AnyText address);

// The same with options: `net::Dialer{.LocalAddr = addr}.Dial("tcp", server)`.
struct Dialer {
  // Takes any duration, and reads as a time::Duration. Zero means none.
  DurationField Timeout = {};

  // The address to dial from, of the same network.
  Addr LocalAddr = {};

  // Called on each new socket before it is bound or connected, perhaps by two
  // goroutines at once. An error ends that attempt.
  std::function<absl::Status(const Addr& remote, int fd)> Control = {};

  absl::StatusOr<Conn> Dial(AnyText network, AnyText address) const;
  absl::StatusOr<Conn> DialContext(const context::Context& ctx, AnyText network,
                                   AnyText address) const;
};

}  // namespace gort::net

#endif  // GORT_NET_DIAL_H_
