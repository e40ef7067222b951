#include "gort/net/dial.h"

#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "gort/net/internal/connect.h"
#include "gort/net/internal/failure.h"
#include "gort/net/internal/resolver.h"

namespace gort::net {
namespace {

using internal::Endpoint;
using internal::IpVersion;

// The endpoints of `address` that can be reached from `plan.local`.
absl::StatusOr<internal::Endpoints> Candidates(const context::Context& ctx,
                                               const internal::DialPlan& plan,
                                               std::string_view address) {
  const Endpoint& local = plan.local;
  if (address.empty()) return absl::InvalidArgumentError("missing address");
  if (local.protocol != internal::Protocol::kNone &&
      local.protocol != plan.network.protocol) {
    return internal::AddressError(local.ToString(),
                                  "mismatched local address type");
  }
  auto remotes = internal::Resolve(ctx, plan.network, address);
  if (!remotes.ok()) return remotes;
  // A listener on all addresses calls itself "[::]", even where there is no
  // ::1.
  if (const Endpoint& only = remotes->front();
      plan.network.version == IpVersion::kAny && remotes->size() == 1 &&
      only.version == IpVersion::k6 && only.IsWildcard()) {
    remotes->push_back({.protocol = only.protocol,
                        .version = IpVersion::k4,
                        .port = only.port});
  }
  if (!IsIp(local.protocol) || local.IsWildcard()) return remotes;
  std::erase_if(*remotes, [&](const Endpoint& remote) {
    return !remote.IsWildcard() && remote.version != local.version;
  });
  if (!remotes->empty()) return remotes;
  return internal::AddressError(local.ToString(), "no suitable address found");
}

}  // namespace

absl::StatusOr<Conn> Dial(std::string_view network, std::string_view address) {
  return Dialer{}.Dial(network, address);
}

absl::StatusOr<Conn> DialTimeout(std::string_view network,
                                 std::string_view address,
                                 gort::internal::DurationField timeout) {
  return Dialer{.Timeout = timeout}.Dial(network, address);
}

absl::StatusOr<Conn> DialContext(const context::Context& ctx,
                                 std::string_view network,
                                 std::string_view address) {
  return Dialer{}.DialContext(ctx, network, address);
}

absl::StatusOr<Conn> Dialer::Dial(std::string_view network,
                                  std::string_view address) const {
  return DialContext(context::Background(), network, address);
}

absl::StatusOr<Conn> Dialer::DialContext(const context::Context& ctx,
                                         std::string_view network,
                                         std::string_view address) const {
  if (Timeout.count() != 0) {
    const auto [limited, cancel] = context::WithTimeout(ctx, Timeout);
    const absl::Cleanup release = cancel;
    return Dialer{.LocalAddr = LocalAddr, .Control = Control}.DialContext(
        limited, network, address);
  }
  const auto refuse = [&](const absl::Status& cause) {
    return internal::OperationError("dial", network, "", "", cause);
  };
  const auto parsed = internal::Network::Parse(network);
  if (!parsed.ok()) return refuse(parsed.status());
  internal::DialPlan plan = {.network = *parsed, .local = LocalAddr.endpoint_};
  if (Control) {
    plan.control = [this](const Endpoint& remote, int fd) {
      return Control(Addr(remote), fd);
    };
  }
  auto remotes = Candidates(ctx, plan, address);
  if (!remotes.ok()) return refuse(remotes.status());
  auto socket = internal::ConnectToAny(ctx, plan, *remotes);
  if (!socket.ok()) return socket.status();
  return Conn(*std::move(socket));
}

}  // namespace gort::net
