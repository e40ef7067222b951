// Sockets and checks that the tests of net and of the servers share.

#ifndef GORT_NET_TEST_SUPPORT_H_
#define GORT_NET_TEST_SUPPORT_H_

#include <sys/resource.h>

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gort/net/net.h"

namespace gort::net {

// More than a pipe or a socket with small buffers holds.
inline constexpr size_t kFlood = 1 << 20;

// Each throws on an error, which ends the test.
void Must(const absl::Status& status);
template <typename T>
T Must(absl::StatusOr<T> result) {
  Must(result.status());
  return *std::move(result);
}

std::string Message(const absl::Status& status);

// Bytes in which any loss, repeat or reordering shows.
std::string Pattern(size_t size);

std::string ReadExactly(const Conn& conn, size_t size);
std::string ReadAll(const Conn& conn);  // Up to EOF.
absl::Status ReadError(const Conn& conn);

struct Pair {
  Conn client;
  Conn server;
};
Pair MakePair(const Listener& listener);
Pair MakePair();  // TCP, on loopback.

// Shrinks the buffers, so that less than kFlood fits from client to server.
Pair Narrow(Pair pair);

struct OsPipe {
  Conn reader;
  Conn writer;
};
OsPipe MakeOsPipe();

int NumberOf(const Conn& conn);

// While one lives the process can open no descriptor.
class [[nodiscard]] NoFreeDescriptor {
 public:
  NoFreeDescriptor();
  NoFreeDescriptor(const NoFreeDescriptor&) = delete;
  NoFreeDescriptor& operator=(const NoFreeDescriptor&) = delete;
  ~NoFreeDescriptor();

 private:
  rlimit before_;
};

// Whether this machine has "[::1]".
bool HasIp6();

}  // namespace gort::net

#endif  // GORT_NET_TEST_SUPPORT_H_
