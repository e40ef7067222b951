// Addresses and their text. resolver.cc has the look-ups that addr.h declares.

#include "gort/net/addr.h"

#include <arpa/inet.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <ostream>

#include "absl/strings/numbers.h"
#include "gort/errors/errors.h"

namespace gort::net {
namespace {

constexpr auto kAbsent = std::string_view::npos;

}  // namespace

namespace internal {
namespace {

constexpr std::pair<std::string_view, Network> kNetworks[] = {
    {"tcp", {Protocol::kTcp}},
    {"tcp4", {Protocol::kTcp, IpVersion::k4}},
    {"tcp6", {Protocol::kTcp, IpVersion::k6}},
    {"udp", {Protocol::kUdp}},
    {"udp4", {Protocol::kUdp, IpVersion::k4}},
    {"udp6", {Protocol::kUdp, IpVersion::k6}},
    {"unix", {Protocol::kUnix}},
    {"unixgram", {Protocol::kUnixgram}},
    {"unixpacket", {Protocol::kUnixpacket}},
};

// Returns 0 if there is no such interface.
uint32_t ZoneIndex(const std::string& zone) {
  uint32_t index = 0;
  return absl::SimpleAtoi(zone, &index) ? index
                                        : ::if_nametoindex(zone.c_str());
}

std::string ZoneName(uint32_t index) {
  char name[IF_NAMESIZE];
  return ::if_indextoname(index, name) != nullptr ? name
                                                  : std::to_string(index);
}

}  // namespace

absl::StatusOr<Network> Network::Parse(std::string_view name) {
  for (const auto& [known, network] : kNetworks) {
    if (known == name) return network;
  }
  return absl::InvalidArgumentError(
      std::string("unknown network ").append(name));
}

std::string_view Network::name() const {
  if (protocol == Protocol::kPipe) return "pipe";
  for (const auto& [name, network] : kNetworks) {
    if (network == *this) return name;
  }
  return "";
}

std::optional<Endpoint> Endpoint::ParseIp(Protocol protocol,
                                          std::string_view text) {
  if (text.find('\0') != kAbsent) return std::nullopt;
  const size_t percent = text.find('%');
  const std::string host(text.substr(0, percent));
  Endpoint endpoint = {.protocol = protocol, .version = IpVersion::k4};
  if (percent == kAbsent &&
      ::inet_pton(AF_INET, host.c_str(), endpoint.ip.data()) == 1) {
    return endpoint;
  }
  std::array<uint8_t, 16> bytes;
  if (::inet_pton(AF_INET6, host.c_str(), bytes.data()) != 1) {
    return std::nullopt;
  }
  endpoint.SetIp6(bytes);
  if (percent != kAbsent) {
    endpoint.zone = ZoneIndex(std::string(text.substr(percent + 1)));
    if (endpoint.zone == 0) return std::nullopt;
  }
  return endpoint;
}

void Endpoint::SetIp6(const std::array<uint8_t, 16>& bytes) {
  const bool mapped =
      std::equal(kMappedPrefix.begin(), kMappedPrefix.end(), bytes.begin());
  version = mapped ? IpVersion::k4 : IpVersion::k6;
  ip = {};
  std::copy(bytes.begin() + (mapped ? kMappedPrefix.size() : 0), bytes.end(),
            ip.begin());
}

bool Endpoint::IsWildcard() const {
  return IsIp(protocol) && ip == std::array<uint8_t, 16>{};
}

std::string Endpoint::Host() const {
  if (version == IpVersion::kAny) return "";
  char text[INET6_ADDRSTRLEN];
  ::inet_ntop(version == IpVersion::k4 ? AF_INET : AF_INET6, ip.data(), text,
              sizeof text);
  // libc has an obsolete form, "::1.2.3.4", which Go does not use.
  if (version == IpVersion::k6 && std::strchr(text, '.') != nullptr) {
    std::snprintf(text, sizeof text, "::%x:%x", ip[12] << 8 | ip[13],
                  ip[14] << 8 | ip[15]);
  }
  return zone == 0 ? text : text + ('%' + ZoneName(zone));
}

std::string Endpoint::ToString() const {
  return IsIp(protocol) ? JoinHostPort(Host(), std::to_string(port)) : path;
}

absl::Status AddressError(std::string_view address, std::string_view problem) {
  const absl::Status cause = absl::InvalidArgumentError(std::string(problem));
  if (address.empty()) return cause;
  return errors::Wrap(cause, std::string("address ").append(address));
}

}  // namespace internal

std::string_view Addr::Network() const {
  return internal::Network{endpoint_.protocol}.name();
}

std::ostream& operator<<(std::ostream& out, const Addr& addr) {
  return out << (addr ? addr.String() : "<nil>");
}

absl::StatusOr<std::pair<std::string, std::string>> SplitHostPort(
    AnyText address) {
  const auto refuse = [&](std::string_view problem) {
    return internal::AddressError(address,
                                  std::string(problem) + " in address");
  };
  if (address.find(':') == kAbsent) return refuse("missing port");

  // Cut the host off, with or without its brackets, and see what is left.
  const bool bracketed = address.starts_with('[');
  const size_t end = address.find(bracketed ? ']' : ':');
  if (end == kAbsent) return refuse("missing ']'");
  const std::string_view host = address.substr(bracketed, end - bracketed);
  const std::string_view rest = address.substr(end + bracketed);
  if (!rest.starts_with(':')) return refuse("missing port");
  const std::string_view port = rest.substr(1);
  if (port.find(':') != kAbsent) return refuse("too many colons");
  for (const char bracket : {'[', ']'}) {
    if (host.find(bracket) != kAbsent || port.find(bracket) != kAbsent) {
      return refuse(std::string("unexpected '") + bracket + '\'');
    }
  }
  return std::pair(std::string(host), std::string(port));
}

std::string JoinHostPort(AnyText host, AnyText port) {
  if (host.find(':') == kAbsent) {
    return std::string(host).append(":").append(port);
  }
  return std::string("[").append(host).append("]:").append(port);
}

}  // namespace gort::net
