// Networks and addresses as values, and their text. net::Addr holds one, so
// this header includes none of the system's; socket.h has the kernel's form.

#ifndef GORT_NET_INTERNAL_ENDPOINT_H_
#define GORT_NET_INTERNAL_ENDPOINT_H_

#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace gort::net::internal {

enum class Protocol : uint8_t {
  kNone,  // Not a socket, or one of a kind that net has no name for.
  kTcp,
  kUdp,
  kUnix,
  kUnixgram,
  kUnixpacket,
  kPipe,  // net::Pipe, whose addresses have the path "pipe".
};

enum class IpVersion : uint8_t { kAny, k4, k6 };

constexpr bool IsIp(Protocol protocol) {
  return protocol == Protocol::kTcp || protocol == Protocol::kUdp;
}

constexpr bool IsDatagram(Protocol protocol) {
  return protocol == Protocol::kUdp || protocol == Protocol::kUnixgram;
}

// The first argument of Dial and Listen, such as "tcp6".
struct Network {
  static absl::StatusOr<Network> Parse(std::string_view name);

  // "tcp6", or "" for kNone.
  std::string_view name() const;

  bool operator==(const Network&) const = default;

  Protocol protocol = Protocol::kNone;
  IpVersion version = IpVersion::kAny;
};

// One end of a connection. It has an IP address and a port, or else a path.
struct Endpoint {
  // Reads "127.0.0.1", "::1" or "fe80::1%eth0".
  static std::optional<Endpoint> ParseIp(Protocol protocol,
                                         std::string_view text);

  // Stores an IPv6 address, or the IPv4 address that it maps.
  void SetIp6(const std::array<uint8_t, 16>& bytes);

  bool IsWildcard() const;  // Whether the host is absent, 0.0.0.0 or ::.
  std::string Host() const;
  std::string ToString() const;  // Empty for kNone.

  auto operator<=>(const Endpoint&) const = default;

  template <typename H>
  friend H AbslHashValue(H hash, const Endpoint& e) {
    return H::combine(std::move(hash), e.protocol, e.version, e.ip, e.port,
                      e.zone, e.path);
  }

  Protocol protocol = Protocol::kNone;
  IpVersion version = IpVersion::kAny;  // kAny if there is no host: ":80".
  std::array<uint8_t, 16> ip = {};      // IPv4 takes the first four.
  uint16_t port = 0;
  uint32_t zone = 0;      // An interface's index.
  std::string path = {};  // Of a Unix socket; "@" starts an abstract name.
};

// The first 12 bytes of an IPv6 address that stands for an IPv4 one.
inline constexpr std::array<uint8_t, 12> kMappedPrefix = {
    0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};

// "address a:b:c: too many colons in address".
absl::Status AddressError(std::string_view address, std::string_view problem);

}  // namespace gort::net::internal

#endif  // GORT_NET_INTERNAL_ENDPOINT_H_
