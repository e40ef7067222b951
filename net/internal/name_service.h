// The system's resolver.

#ifndef GORT_NET_INTERNAL_NAME_SERVICE_H_
#define GORT_NET_INTERNAL_NAME_SERVICE_H_

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "gort/net/internal/endpoint.h"

namespace gort::net::internal {

using Endpoints = std::vector<Endpoint>;

// What is asked about anything that is not a number. Both calls may block their
// thread. Tests stand in for the system's.
struct NameService {
  static NameService System();

  std::function<absl::StatusOr<Endpoints>(const std::string& name)> host;
  std::function<absl::StatusOr<uint16_t>(Protocol, const std::string& name)>
      port;
};

}  // namespace gort::net::internal

#endif  // GORT_NET_INTERNAL_NAME_SERVICE_H_
