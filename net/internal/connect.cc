#include "gort/net/internal/connect.h"

#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <optional>
#include <span>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "gort/chan/chan.h"
#include "gort/gort.h"
#include "gort/net/internal/failure.h"
#include "gort/net/internal/socket_address.h"
#include "gort/time/time.h"

namespace gort::net::internal {
namespace {

using Connection = absl::StatusOr<std::shared_ptr<Socket>>;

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
  // A bubble's clock stands still during the wait, and its contexts with it.
  set_deadline(ctx.Deadline().value_or(time::Time{}));
  const auto stop =
      context::AfterFunc(ctx, [set_deadline] { set_deadline(time::Now()); });
  int error = 0;
  const absl::Status waited =
      socket->descriptor.Perform(Direction::kWrite, [&](int fd) {
        socket->remote = RemoteEndpoint(fd, socket->network.protocol);
        if (socket->remote.protocol != Protocol::kNone) return Outcome::kDone;
        socklen_t size = sizeof error;
        if (::getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &size) != 0) {
          error = errno;
        }
        return error == 0 ? Outcome::kBlocked : Outcome::kDone;
      });
  // If it is too late to stop, the deadline is spoilt even for a success.
  if (!stop()) return ContextError(ctx);
  if (!waited.ok()) return DialTimeoutError();
  set_deadline({});
  return error == 0 ? waited : SystemError("connect", error);
}

absl::Status Prepare(const DialPlan& plan, const Endpoint& remote, int fd,
                     int family) {
  if (plan.control) {
    if (absl::Status s = plan.control(remote, fd); !s.ok()) return s;
  }
  if (plan.local.protocol == Protocol::kNone) return absl::OkStatus();
  return Bind(fd, family, plan.local);
}

Connection ConnectOnce(const context::Context& ctx, const DialPlan& plan,
                       const Endpoint& remote) {
  if (absl::Status s = ContextError(ctx); !s.ok()) return s;
  // An address without a host takes the IP version of the local one.
  const Endpoint& versioned =
      remote.version == IpVersion::kAny ? plan.local : remote;
  Identity identity = {.network = plan.network,
                       .family = FamilyOf(plan.network, versioned)};
  auto address = SocketAddress::From(remote, identity.family);
  if (!address.ok()) return address.status();
  absl::StatusOr<OwnedFd> owned = NewSocket(identity);
  if (!owned.ok()) return owned.status();
  const int fd = owned->get();
  if (plan.network.protocol == Protocol::kTcp) SetTcpDefaults(fd);
  if (absl::Status s = Prepare(plan, remote, fd, identity.family); !s.ok()) {
    return s;
  }

  // An interrupted connect goes on in the background, like one in progress.
  const bool pending = ::connect(fd, address->get(), address->size) != 0;
  if (pending && errno != EINPROGRESS && errno != EINTR) {
    return SystemError("connect", errno);
  }
  Connection connection = Socket::Watch(*std::move(owned), std::move(identity));
  if (!connection.ok()) return connection;
  Socket& socket = **connection;
  if (!pending) {
    socket.remote = RemoteEndpoint(fd, plan.network.protocol);
    // UDP connects to port 0, and then denies having a peer.
    if (socket.remote.protocol == Protocol::kNone) socket.remote = remote;
  } else if (absl::Status s = AwaitPeer(ctx, *connection); !s.ok()) {
    socket.Close().IgnoreError();
    return s;
  }
  socket.local = LocalEndpoint(fd, plan.network.protocol);
  socket.exposed = static_cast<bool>(plan.control);
  return connection;
}

// The kernel's choice of a local port can go wrong in two ways, which another
// choice may mend. It may give EADDRNOTAVAIL although a port is free. And with
// nobody listening it may pick the very port that is dialled, which connects
// the socket to itself.
Connection Connect(const context::Context& ctx, const DialPlan& plan,
                   const Endpoint& remote) {
  const bool kernel_chooses =
      plan.network.protocol == Protocol::kTcp && plan.local.port == 0;
  Connection connection;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    connection = ConnectOnce(ctx, plan, remote);
    if (!kernel_chooses) break;
    if (connection.ok() && (*connection)->local == (*connection)->remote) {
      connection = SystemError("connect", ECONNREFUSED);
    } else if (Errno(connection.status()) != EADDRNOTAVAIL) {
      break;
    }
  }
  if (connection.ok()) return connection;
  return OperationError("dial", plan.network.name(), plan.local.ToString(),
                        remote.ToString(), connection.status());
}

// Leaves time for the others, of `remaining` addresses in all.
Connection ConnectWithinShare(const context::Context& ctx, const DialPlan& plan,
                              const Endpoint& remote, int64_t remaining) {
  const std::optional<time::Time> deadline = ctx.Deadline();
  if (!deadline || remaining == 1) return Connect(ctx, plan, remote);
  const time::Duration share = time::Until(*deadline) / remaining;
  const auto [limited, cancel] =
      context::WithTimeout(ctx, std::max(share, kLeastShare));
  const absl::Cleanup release = cancel;
  return Connect(limited, plan, remote);
}

Connection ConnectInTurn(const context::Context& ctx, const DialPlan& plan,
                         std::span<const Endpoint> remotes) {
  absl::Status first_error;
  for (; !remotes.empty(); remotes = remotes.subspan(1)) {
    Connection connection =
        ConnectWithinShare(ctx, plan, remotes.front(), std::ssize(remotes));
    if (connection.ok() || !ContextError(ctx).ok()) return connection;
    first_error.Update(connection.status());
  }
  return first_error;
}

// Whichever side connects ends the other, and dropping the loser closes it.
Connection Race(const context::Context& parent, const DialPlan& plan,
                std::span<const Endpoint> favoured,
                std::span<const Endpoint> others) {
  const auto [ctx, cancel] = context::WithCancel(parent);
  const auto favoured_ended = MakeChan<Unit>();
  const auto rival_ended = MakeChan<Unit>();
  Connection rival;
  Go([&, ctx, cancel, rival_ended] {
    Select(Recv(favoured_ended), Recv(time::After(kHeadStart)));
    rival = ConnectInTurn(ctx, plan, others);
    if (rival.ok()) cancel();
    rival_ended.Close();
  });

  Connection connection;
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

}  // namespace

Connection ConnectToAny(const context::Context& ctx, const DialPlan& plan,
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

}  // namespace gort::net::internal
