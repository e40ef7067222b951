// The gzip container (RFC 1952), which profile.proto requires of files.

#ifndef GORT_DEBUG_INTERNAL_GZIP_H_
#define GORT_DEBUG_INTERNAL_GZIP_H_

#include <string>
#include <string_view>

namespace gort::debug::internal {

// Stores `data` uncompressed: profiles are small, and this needs no zlib.
std::string Gzip(std::string_view data);

}  // namespace gort::debug::internal

#endif  // GORT_DEBUG_INTERNAL_GZIP_H_
