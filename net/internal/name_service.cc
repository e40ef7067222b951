#include "gort/net/internal/name_service.h"

#include <netdb.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "gort/net/internal/failure.h"
#include "gort/net/internal/owned_fd.h"
#include "gort/net/internal/socket_address.h"

namespace gort::net::internal {
namespace {

// Why getaddrinfo has just returned `error`. When it can open neither a file
// nor a socket, glibc says that the name is unknown, and may not keep errno.
absl::Status Explain(int error) {
  const int number = errno;
  if (number == EMFILE || number == ENFILE) return SystemError(number);
  if (const OwnedFd probe(::eventfd(0, EFD_CLOEXEC)); !probe.valid()) {
    return SystemError(errno);
  }
  if (error == EAI_NONAME || error == EAI_NODATA) return ErrNoSuchHost;
  if (error == EAI_SERVICE) return UnknownPort();
  if (error == EAI_SYSTEM && number != 0) return SystemError(number);
  return absl::UnavailableError(::gai_strerror(error));
}

// Always asks for both families, so that a name which the hosts file has in
// only one of them is answered from there.
absl::StatusOr<Endpoints> GetAddrInfo(const char* host, const char* service,
                                      Protocol protocol) {
  addrinfo hints = {};
  hints.ai_socktype = IsDatagram(protocol) ? SOCK_DGRAM : SOCK_STREAM;
  addrinfo* list = nullptr;
  errno = 0;
  if (const int error = ::getaddrinfo(host, service, &hints, &list)) {
    return Explain(error);
  }
  const absl::Cleanup free_list = [list] { ::freeaddrinfo(list); };

  Endpoints endpoints;
  for (const addrinfo* info = list; info != nullptr; info = info->ai_next) {
    SocketAddress address = {.size = info->ai_addrlen};
    std::memcpy(&address.storage, info->ai_addr, info->ai_addrlen);
    Endpoint endpoint = address.ToEndpoint(protocol);
    if (std::ranges::count(endpoints, endpoint) == 0) {
      endpoints.push_back(std::move(endpoint));
    }
  }
  return endpoints;
}

}  // namespace

NameService NameService::System() {
  return {
      .host =
          [](const std::string& name) {
            return GetAddrInfo(name.c_str(), nullptr, Protocol::kTcp);
          },
      .port = [](Protocol protocol,
                 const std::string& name) -> absl::StatusOr<uint16_t> {
        const auto found = GetAddrInfo(nullptr, name.c_str(), protocol);
        if (!found.ok()) return found.status();
        return found->front().port;
      },
  };
}

}  // namespace gort::net::internal
