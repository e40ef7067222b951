// Profiles, each a serialized perftools.profiles.Profile.

#ifndef GORT_DEBUG_INTERNAL_PROFILE_H_
#define GORT_DEBUG_INTERNAL_PROFILE_H_

#include <string>

#include "gort/debug/internal/contention.h"

namespace gort::debug::internal {

std::string GoroutineProfile();
std::string ContentionProfile(const Contentions& contentions);

}  // namespace gort::debug::internal

#endif  // GORT_DEBUG_INTERNAL_PROFILE_H_
