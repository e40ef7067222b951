// Dialling, from one attempt on one address up to the race between IP versions.

#include "gort/net/dial.h"

#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "gort/chan/chan.h"
#include "gort/errors/errors.h"
#include "gort/gort.h"
#include "gort/net/errors.h"
#include "gort/net/internal/dial.h"

namespace gort::net {
namespace internal {
namespace {

// How long the first IP version is tried alone.
constexpr std::chrono::milliseconds kHeadStart(300);
// Sharing a deadline among addresses leaves none of them less than this.
constexpr time::Duration kLeastShare = std::chrono::seconds(2);
// How often to try where the kernel's choice of a local port may be at fault.
constexpr int kAttempts = 3;

// Writability alone proves nothing, since events may be spurious: the socket is
// connected once it has a peer.
absl::Status AwaitPeer(const context::Context& ctx,
                       const std::shared_ptr<Socket>& socket) {
  const auto set_deadline = [socket](time::Time deadline) {
    socket->descriptor.SetDeadline(Direction::kWrite, deadline).IgnoreError();
  };
  // The context's deadline is also set directly. In a bubble the clock stands
  // still during this wait, so there the context would never end.
  set_deadline(ctx.Deadline().value_or(time::Time{}));
  const auto stop =
      context::AfterFunc(ctx, [set_deadline] { set_deadline(time::Now()); });
  int error = 0;
  const absl::Status waited =
      socket->descriptor.Perform(Direction::kWrite, [&](int fd) {
        socket->remote = EndOf(fd, socket->network.protocol, ::getpeername);
        if (socket->remote.protocol != Protocol::kNone) return Attempt::kDone;
        socklen_t size = sizeof error;
        if (::getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &size) != 0) {
          error = errno;
        }
        return error == 0 ? Attempt::kBlocked : Attempt::kDone;
      });
  // If the callback has started, it may set its deadline at any moment, so even
  // a socket that has connected cannot be used.
  if (!stop()) return ContextError(ctx);
  if (!waited.ok()) return DialTimeoutError();
  set_deadline({});
  return error == 0 ? waited : errors::FromErrno(error, "connect");
}

SocketOrError ConnectOnce(const context::Context& ctx, const DialPlan& plan,
                          const Endpoint& remote) {
  if (absl::Status s = ContextError(ctx); !s.ok()) return s;
  Identity identity = {
      .network = plan.network, .local = plan.local, .remote = remote};
  absl::StatusOr<OwnedFd> owned = NewSocket(identity, plan.control);
  if (!owned.ok()) return owned.status();
  const int fd = owned->get();
  const auto address = SocketAddress::From(remote, identity.family);
  if (!address.ok()) return address.status();

  // An interrupted connect goes on in the background, like one in progress.
  const bool pending = ::connect(fd, &address->any, address->size) != 0;
  if (pending && errno != EINPROGRESS && errno != EINTR) {
    return errors::FromErrno(errno, "connect");
  }
  SocketOrError connection =
      Socket::Watch(*std::move(owned), std::move(identity),
                    /*exposed=*/plan.control != nullptr);
  if (!connection.ok()) return connection;
  Socket& socket = **connection;
  if (!pending) {
    socket.remote = EndOf(fd, plan.network.protocol, ::getpeername);
    // UDP connects to port 0, and then denies having a peer.
    if (socket.remote.protocol == Protocol::kNone) socket.remote = remote;
  } else if (absl::Status s = AwaitPeer(ctx, *connection); !s.ok()) {
    socket.Close().IgnoreError();
    return s;
  }
  socket.local = EndOf(fd, plan.network.protocol, ::getsockname);
  return connection;
}

// The kernel's choice of a local port can go wrong in two ways, which another
// choice may mend. It may give EADDRNOTAVAIL although a port is free. And with
// nobody listening it may pick the very port that is dialled, which connects
// the socket to itself.
SocketOrError Connect(const context::Context& ctx, const DialPlan& plan,
                      const Endpoint& remote) {
  const bool kernel_chooses =
      plan.network.protocol == Protocol::kTcp && plan.local.port == 0;
  SocketOrError connection;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    connection = ConnectOnce(ctx, plan, remote);
    if (!kernel_chooses) break;
    if (connection.ok() && (*connection)->local == (*connection)->remote) {
      connection = errors::FromErrno(ECONNREFUSED, "connect");
    } else if (Errno(connection.status()) != EADDRNOTAVAIL) {
      break;
    }
  }
  if (connection.ok()) return connection;
  return OperationError("dial", plan.network.name(), plan.local.ToString(),
                        remote.ToString(), connection.status());
}

// Gives `remote` its share of the time, as one of `remaining` addresses.
SocketOrError ConnectWithinShare(const context::Context& ctx,
                                 const DialPlan& plan, const Endpoint& remote,
                                 int64_t remaining) {
  const std::optional<time::Time> deadline = ctx.Deadline();
  if (!deadline || remaining == 1) return Connect(ctx, plan, remote);
  const time::Duration share = time::Until(*deadline) / remaining;
  const auto [limited, cancel] =
      context::WithTimeout(ctx, std::max(share, kLeastShare));
  const absl::Cleanup release = cancel;
  return Connect(limited, plan, remote);
}

// Returns the first connection, or else the first error.
SocketOrError ConnectInTurn(const context::Context& ctx, const DialPlan& plan,
                            std::span<const Endpoint> remotes) {
  absl::Status first_error;
  for (; !remotes.empty(); remotes = remotes.subspan(1)) {
    SocketOrError connection =
        ConnectWithinShare(ctx, plan, remotes.front(), std::ssize(remotes));
    if (connection.ok() || !ContextError(ctx).ok()) return connection;
    first_error.Update(connection.status());
  }
  return first_error;
}

// Tries `favoured` on this goroutine, and `others` on a rival that starts
// later. Whichever connects cancels the other, and dropping the loser closes
// it.
SocketOrError Race(const context::Context& parent, const DialPlan& plan,
                   std::span<const Endpoint> favoured,
                   std::span<const Endpoint> others) {
  const auto [ctx, cancel] = context::WithCancel(parent);
  const auto favoured_ended = MakeChan<Unit>();
  const auto rival_ended = MakeChan<Unit>();
  SocketOrError rival;
  Go([&, ctx, cancel, rival_ended] {
    Select(Recv(favoured_ended), Recv(time::After(kHeadStart)));
    rival = ConnectInTurn(ctx, plan, others);
    if (rival.ok()) cancel();
    rival_ended.Close();
  });

  SocketOrError connection;
  bool failed = false;
  {
    // The rival borrows this frame, so it is joined even if `control` throws.
    const absl::Cleanup join = [&, cancel] {
      if (!failed) cancel();
      favoured_ended.Close();
      rival_ended.Recv();
      cancel();
    };
    connection = ConnectInTurn(ctx, plan, favoured);
    failed = !connection.ok();
  }
  return failed && rival.ok() ? rival : connection;
}

// The endpoints of `address` that can be reached from `plan.local`.
absl::StatusOr<Endpoints> Candidates(const context::Context& ctx,
                                     const DialPlan& plan,
                                     std::string_view address) {
  const Endpoint& local = plan.local;
  if (address.empty()) return absl::InvalidArgumentError("missing address");
  if (local.protocol != Protocol::kNone &&
      local.protocol != plan.network.protocol) {
    return AddressError(local.ToString(), "mismatched local address type");
  }
  auto remotes = Resolve(ctx, plan.network, address);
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
  return AddressError(local.ToString(), "no suitable address found");
}

}  // namespace

SocketOrError ConnectToAny(const context::Context& ctx, const DialPlan& plan,
                           const Endpoints& remotes) {
  Endpoints favoured;
  Endpoints others;
  for (const Endpoint& remote : remotes) {
    const bool races = plan.network.protocol == Protocol::kTcp &&
                       remote.version != remotes.front().version;
    (races ? others : favoured).push_back(remote);
  }
  return others.empty() ? ConnectInTurn(ctx, plan, favoured)
                        : Race(ctx, plan, favoured, others);
}

}  // namespace internal

absl::StatusOr<Conn> Dial(AnyText network, AnyText address) {
  return Dialer{}.Dial(network, address);
}

absl::StatusOr<Conn> DialTimeout(AnyText network, AnyText address,
                                 DurationField timeout) {
  return Dialer{.Timeout = timeout}.Dial(network, address);
}

absl::StatusOr<Conn> DialContext(const context::Context& ctx, AnyText network,
                                 AnyText address) {
  return Dialer{}.DialContext(ctx, network, address);
}

absl::StatusOr<Conn> Dialer::Dial(AnyText network, AnyText address) const {
  return DialContext(context::Background(), network, address);
}

absl::StatusOr<Conn> Dialer::DialContext(const context::Context& ctx,
                                         AnyText network,
                                         AnyText address) const {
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
  if (Control) plan.control = std::cref(Control);  // A copy has its own state.
  auto remotes = internal::Candidates(ctx, plan, address);
  if (!remotes.ok()) return refuse(remotes.status());
  return internal::ConnectToAny(ctx, plan, *remotes);
}

}  // namespace gort::net
