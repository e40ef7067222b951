#include "gort/net/internal/resolver.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "gort/errors/errors.h"
#include "gort/gort.h"
#include "gort/net/internal/failure.h"
#include "gort/net/internal/shared_lookup.h"

namespace gort::net::internal {
namespace {

// The longest name that DNS can carry, with its final dot.
constexpr size_t kMaxNameSize = 254;

struct Service {
  Protocol protocol;
  std::string_view name;
  uint16_t port;
};

// Known even without /etc/services, which small containers lack.
constexpr Service kCommonServices[] = {
    {Protocol::kTcp, "ftp", 21},    {Protocol::kTcp, "ssh", 22},
    {Protocol::kTcp, "telnet", 23}, {Protocol::kTcp, "smtp", 25},
    {Protocol::kUdp, "domain", 53}, {Protocol::kTcp, "gopher", 70},
    {Protocol::kTcp, "http", 80},   {Protocol::kTcp, "pop3", 110},
    {Protocol::kTcp, "imap2", 143}, {Protocol::kTcp, "imap3", 220},
    {Protocol::kTcp, "https", 443}, {Protocol::kTcp, "submissions", 465},
    {Protocol::kTcp, "ftps", 990},  {Protocol::kTcp, "imaps", 993},
    {Protocol::kTcp, "pop3s", 995},
};

// Keeps from libc what it would cut short or could not send.
bool IsName(std::string_view text) {
  return !text.empty() && text.size() <= kMaxNameSize &&
         std::ranges::all_of(text, [](char c) {
           return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.';
         });
}

// `name` is in lower case.
absl::StatusOr<uint16_t> LookupService(Protocol protocol,
                                       const std::string& name,
                                       const NameService& names) {
  for (const Service& service : kCommonServices) {
    if (service.protocol == protocol && service.name == name) {
      return service.port;
    }
  }
  if (!IsName(name)) return UnknownPort();
  return Blocking([&] { return names.port(protocol, name); });
}

absl::StatusOr<uint16_t> LookupPort(Protocol protocol, const std::string& port,
                                    const NameService& names) {
  const bool has_sign = port.starts_with('+') || port.starts_with('-');
  const std::string_view digits = std::string_view(port).substr(has_sign);
  if (digits.empty()) return uint16_t{0};
  if (std::ranges::all_of(digits, absl::ascii_isdigit)) {
    int number = 0;
    if (absl::SimpleAtoi(port, &number) && std::in_range<uint16_t>(number)) {
      return static_cast<uint16_t>(number);
    }
    return AddressError(port, "invalid port");
  }
  auto number = LookupService(protocol, absl::AsciiStrToLower(port), names);
  if (number.ok()) return number;
  return errors::Wrap(
      number.status(),
      "lookup " + std::string(Network{protocol}.name()) + "/" + port);
}

bool Suits(const Endpoint& endpoint, Network network) {
  return network.version == IpVersion::kAny ||
         network.version == endpoint.version ||
         (network.version == IpVersion::k4 && endpoint.IsWildcard());
}

}  // namespace

absl::StatusOr<Endpoints> LookupHost(const context::Context& ctx,
                                     std::string_view host,
                                     const NameService& names) {
  if (auto literal = Endpoint::ParseIp(Protocol::kTcp, host)) {
    return Endpoints{*std::move(literal)};
  }
  absl::StatusOr<Endpoints> found = absl::Status(ErrNoSuchHost);
  if (IsName(host)) found = SharedLookup(ctx, std::string(host), names);
  if (found.ok()) return found;
  return errors::Wrap(found.status(), std::string("lookup ").append(host));
}

absl::StatusOr<Endpoints> Resolve(const context::Context& ctx, Network network,
                                  std::string_view address,
                                  const NameService& names) {
  const Protocol protocol = network.protocol;
  if (!IsIp(protocol)) {
    return Endpoints{{.protocol = protocol, .path = std::string(address)}};
  }
  const auto parts = SplitHostPort(address.empty() ? ":" : address);
  if (!parts.ok()) return parts.status();
  const auto& [host, service] = *parts;
  const absl::StatusOr<uint16_t> port = LookupPort(protocol, service, names);
  if (!port.ok()) return port.status();
  if (host.empty()) return Endpoints{{.protocol = protocol, .port = *port}};

  absl::StatusOr<Endpoints> found = LookupHost(ctx, host, names);
  if (!found.ok()) return found;
  std::erase_if(*found, [&](const Endpoint& e) { return !Suits(e, network); });
  if (found->empty()) return AddressError(host, "no suitable address found");
  for (Endpoint& endpoint : *found) {
    endpoint.protocol = protocol;
    endpoint.port = *port;
  }
  return found;
}

const Endpoint& Preferred(const Endpoints& endpoints) {
  const auto ip4 =
      std::ranges::find(endpoints, IpVersion::k4, &Endpoint::version);
  return ip4 == endpoints.end() ? endpoints.front() : *ip4;
}

}  // namespace gort::net::internal
