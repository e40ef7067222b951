// Turns "host:port" into endpoints.

#ifndef GORT_NET_INTERNAL_RESOLVER_H_
#define GORT_NET_INTERNAL_RESOLVER_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "gort/context/context.h"
#include "gort/net/internal/endpoint.h"
#include "gort/net/internal/name_service.h"

namespace gort::net::internal {

// The addresses of a name or a literal, best first, without ports. Never none.
absl::StatusOr<Endpoints> LookupHost(
    const context::Context& ctx, std::string_view host,
    const NameService& names = NameService::System());

// The endpoints of `address` that suit `network`, best first. Never none.
absl::StatusOr<Endpoints> Resolve(
    const context::Context& ctx, Network network, std::string_view address,
    const NameService& names = NameService::System());

// The one to use where there is no trying in turn: IPv4 if there is any.
const Endpoint& Preferred(const Endpoints& endpoints);

}  // namespace gort::net::internal

#endif  // GORT_NET_INTERNAL_RESOLVER_H_
