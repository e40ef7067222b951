// Turns "host:port" into endpoints.

#ifndef GORT_NET_INTERNAL_RESOLVER_H_
#define GORT_NET_INTERNAL_RESOLVER_H_

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gort/context/context.h"
#include "gort/net/internal/endpoint.h"

namespace gort::net::internal {

using Endpoints = std::vector<Endpoint>;

// How many look-ups may run at once, as in Go. Each holds a thread.
inline constexpr int kMaxLookups = 500;

// Asks getaddrinfo about a host's name, which blocks the thread.
absl::StatusOr<Endpoints> AskSystem(const std::string& name);

// AskSystem, or a test's stand-in for it.
using NameService = std::function<decltype(AskSystem)>;

// The addresses of a name or a literal, best first, without ports. The list is
// never empty, and nothing is cached.
absl::StatusOr<Endpoints> LookupHost(const context::Context& ctx,
                                     std::string_view host,
                                     const NameService& names = AskSystem);

// The endpoints of `address` that suit `network`, best first. The list is never
// empty.
absl::StatusOr<Endpoints> Resolve(const context::Context& ctx, Network network,
                                  std::string_view address,
                                  const NameService& names = AskSystem);

// The endpoint to use where only one can be tried: IPv4 if there is any.
const Endpoint& Preferred(const Endpoints& endpoints);

// context::DeadlineExceeded, in the words of net::ErrDeadlineExceeded.
absl::Status DialTimeoutError();

// Why a dial or a look-up must not go on under `ctx`, or OK. A deadline counts
// as soon as it has passed, even if its timer has yet to fire.
absl::Status ContextError(const context::Context& ctx);

}  // namespace gort::net::internal

#endif  // GORT_NET_INTERNAL_RESOLVER_H_
