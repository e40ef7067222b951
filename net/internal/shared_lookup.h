// Bounds the threads that look-ups take.
//
// A look-up blocks its thread, and cannot be interrupted. So callers never make
// one themselves: they queue the name, or join those who already wait for it,
// and leave when their context ends. A limited number of workers serve the
// queue, and a name that nobody waits for any more is taken out of it.

#ifndef GORT_NET_INTERNAL_SHARED_LOOKUP_H_
#define GORT_NET_INTERNAL_SHARED_LOOKUP_H_

#include <string>

#include "absl/status/statusor.h"
#include "gort/context/context.h"
#include "gort/net/internal/name_service.h"

namespace gort::net::internal {

inline constexpr int kMaxLookups = 500;  // As in Go.

// `names.host(name)`, unless `ctx` ends first. Answers are not cached.
absl::StatusOr<Endpoints> SharedLookup(const context::Context& ctx,
                                       const std::string& name,
                                       const NameService& names);

}  // namespace gort::net::internal

#endif  // GORT_NET_INTERNAL_SHARED_LOOKUP_H_
