// The part of dialling that follows the look-up. Tests call it with addresses
// of their own.

#ifndef GORT_NET_INTERNAL_DIAL_H_
#define GORT_NET_INTERNAL_DIAL_H_

#include "gort/context/context.h"
#include "gort/net/internal/endpoint.h"
#include "gort/net/internal/resolver.h"
#include "gort/net/internal/socket.h"

namespace gort::net::internal {

struct DialPlan {
  Network network;
  Endpoint local = {};  // Left empty, the kernel chooses.
  Control control = {};
};

// Tries the addresses of the first one's IP version in turn. For TCP, those of
// the other version race them after a head start (RFC 6555). The error, if all
// fail, is the first address's.
SocketOrError ConnectToAny(const context::Context& ctx, const DialPlan& plan,
                           const Endpoints& remotes);

}  // namespace gort::net::internal

#endif  // GORT_NET_INTERNAL_DIAL_H_
