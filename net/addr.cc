#include "gort/net/addr.h"

#include <ostream>

#include "gort/net/internal/resolver.h"

namespace gort::net {
namespace {

// Whether or not an IPv6 address's zone exists.
bool IsLiteral(std::string_view host) {
  if (host.find(':') != std::string_view::npos && !host.ends_with('%')) {
    host = host.substr(0, host.find('%'));
  }
  return internal::Endpoint::ParseIp(internal::Protocol::kTcp, host)
      .has_value();
}

}  // namespace

std::string_view Addr::Network() const {
  return internal::Network{endpoint_.protocol}.name();
}

std::ostream& operator<<(std::ostream& out, const Addr& addr) {
  return out << (addr ? addr.String() : "<nil>");
}

absl::StatusOr<Addr> ResolveAddr(std::string_view network,
                                 std::string_view address) {
  const auto parsed = internal::Network::Parse(network);
  if (!parsed.ok()) return parsed.status();
  const auto found = internal::Resolve(context::Background(), *parsed, address);
  if (!found.ok()) return found.status();
  return Addr(internal::Preferred(*found));
}

absl::StatusOr<std::vector<std::string>> LookupHost(std::string_view host) {
  return LookupHost(context::Background(), host);
}

absl::StatusOr<std::vector<std::string>> LookupHost(const context::Context& ctx,
                                                    std::string_view host) {
  if (IsLiteral(host)) {
    return std::vector{std::string(host)};
  }
  const auto found = internal::LookupHost(ctx, host);
  if (!found.ok()) return found.status();
  std::vector<std::string> hosts;
  for (const internal::Endpoint& each : *found) hosts.push_back(each.Host());
  return hosts;
}

absl::StatusOr<std::pair<std::string, std::string>> SplitHostPort(
    std::string_view address) {
  return internal::SplitHostPort(address);
}

std::string JoinHostPort(std::string_view host, std::string_view port) {
  return internal::JoinHostPort(host, port);
}

}  // namespace gort::net
