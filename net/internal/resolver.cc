// From text to endpoints. The file reads from the bottom layer up: the system's
// resolver, the table that bounds the threads it takes, and the parsing of
// hosts and ports.

#include "gort/net/internal/resolver.h"

#include <netdb.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "gort/chan/chan.h"
#include "gort/errors/errors.h"
#include "gort/errors/internal/identity.h"
#include "gort/gort.h"
#include "gort/internal/base/list.h"
#include "gort/internal/sched/bubble.h"
#include "gort/internal/sched/spawn/spawn.h"
#include "gort/net/addr.h"
#include "gort/net/errors.h"
#include "gort/net/internal/socket.h"
#include "gort/time/time.h"

namespace gort::net {
namespace internal {
namespace {

using gort::internal::RewordError;

absl::Status UnknownPort() { return absl::NotFoundError("unknown port"); }

// Why getaddrinfo has just returned `error`. When it can open neither a file
// nor a socket, glibc says that the name is unknown, and may not keep errno. So
// this tries for itself whether a descriptor is free.
absl::Status Explain(int error) {
  const int number = errno;
  if (number == EMFILE || number == ENFILE) return errors::FromErrno(number);
  if (const OwnedFd probe(::eventfd(0, EFD_CLOEXEC)); !probe.valid()) {
    return errors::FromErrno(errno);
  }
  if (error == EAI_NONAME || error == EAI_NODATA) return ErrNoSuchHost;
  if (error == EAI_SERVICE) return UnknownPort();
  if (error == EAI_SYSTEM && number != 0) return errors::FromErrno(number);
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
    SocketAddress address;
    std::memcpy(&address.storage, info->ai_addr, info->ai_addrlen);
    Endpoint endpoint = address.ToEndpoint(protocol);
    if (std::ranges::count(endpoints, endpoint) == 0) {
      endpoints.push_back(std::move(endpoint));
    }
  }
  return endpoints;
}

// A name that is queued or being looked up.
struct Lookup {
  const std::string name;
  const NameService names;
  const Chan<Unit> done = MakeChan<Unit>();
  // Published by closing `done`.
  absl::StatusOr<Endpoints> answer = absl::UnknownError("");

  // Guarded by the table's mutex.
  int callers = 0;
  gort::internal::ListLinks<Lookup> links = {};
};

// A look-up blocks its thread, and cannot be interrupted. So callers never make
// one themselves: they queue the name, or join those who already wait for it,
// and leave when their context ends. At most kMaxLookups workers serve the
// queue, and a name that nobody waits for any more is taken out of it.
class Table {
 public:
  std::shared_ptr<Lookup> Join(const std::string& name,
                               const NameService& names) {
    const std::lock_guard hold(mutex_);
    // Callers in several bubbles may share a look-up, so it belongs to none.
    const gort::internal::BubbleScope outside(nullptr);
    std::shared_ptr<Lookup>& lookup = lookups_[name];
    if (lookup == nullptr) {
      lookup.reset(new Lookup{name, names});
      queue_.PushBack(*lookup);
      if (workers_ < kMaxLookups) {
        gort::internal::Spawn([this] { Work(); });
        ++workers_;
      }
    }
    ++lookup->callers;
    return lookup;
  }

  void Leave(Lookup& lookup) {
    const std::lock_guard hold(mutex_);
    if (--lookup.callers == 0 && queue_.Remove(lookup)) {
      lookups_.erase(lookup.name);
    }
  }

 private:
  void Work() {
    std::unique_lock hold(mutex_);
    while (const Lookup* const next = queue_.PopFront()) {
      const std::shared_ptr<Lookup> lookup = lookups_.at(next->name);
      hold.unlock();
      lookup->answer = Blocking([&] { return lookup->names(lookup->name); });
      hold.lock();
      lookups_.erase(lookup->name);
      lookup->done.Close();
    }
    --workers_;
  }

  // Guards the rest. It is not a sync::Mutex, because a test's bubble may
  // abandon a goroutine at such a lock's calls, and the table would stay
  // locked.
  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Lookup>> lookups_;
  gort::internal::List<Lookup> queue_;
  int workers_ = 0;
};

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

// Whether `text` may be given to libc, which would cut it short at a zero byte,
// or send a query that cannot succeed.
bool IsName(std::string_view text) {
  return !text.empty() && text.size() <= kMaxNameSize &&
         std::ranges::all_of(text, [](char c) {
           return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.';
         });
}

// `name` is in lower case.
absl::StatusOr<uint16_t> LookupService(Protocol protocol,
                                       const std::string& name) {
  for (const Service& service : kCommonServices) {
    if (service.protocol == protocol && service.name == name) {
      return service.port;
    }
  }
  if (!IsName(name)) return UnknownPort();
  const absl::StatusOr<Endpoints> found =
      Blocking([&] { return GetAddrInfo(nullptr, name.c_str(), protocol); });
  if (!found.ok()) return found.status();
  return found->front().port;
}

absl::StatusOr<uint16_t> LookupPort(Protocol protocol,
                                    const std::string& port) {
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
  auto number = LookupService(protocol, absl::AsciiStrToLower(port));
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

// Whether `host` is an IP address, even one whose zone names no interface.
bool IsLiteral(std::string_view host) {
  if (host.find(':') != std::string_view::npos && !host.ends_with('%')) {
    host = host.substr(0, host.find('%'));
  }
  return Endpoint::ParseIp(Protocol::kTcp, host).has_value();
}

}  // namespace

absl::Status DialTimeoutError() {
  return RewordError(context::DeadlineExceeded, ErrDeadlineExceeded.message);
}

absl::Status ContextError(const context::Context& ctx) {
  const absl::Status error = ctx.Err();
  if (absl::IsDeadlineExceeded(error)) return DialTimeoutError();
  if (!error.ok()) {
    return RewordError(context::Canceled, "operation was canceled");
  }
  const std::optional<time::Time> deadline = ctx.Deadline();
  return deadline && *deadline <= time::Now() ? DialTimeoutError() : error;
}

absl::StatusOr<Endpoints> AskSystem(const std::string& name) {
  return GetAddrInfo(name.c_str(), nullptr, Protocol::kTcp);
}

absl::StatusOr<Endpoints> LookupHost(const context::Context& ctx,
                                     std::string_view host,
                                     const NameService& names) {
  if (auto literal = Endpoint::ParseIp(Protocol::kTcp, host)) {
    return Endpoints{*std::move(literal)};
  }
  const std::string name(host);
  const auto fail = [&](const absl::Status& cause) {
    return errors::Wrap(cause, "lookup " + name);
  };
  if (!IsName(name)) return fail(ErrNoSuchHost);
  if (absl::Status err = ContextError(ctx); !err.ok()) return fail(err);
  static Table& table = *new Table;  // Workers may outlive static destructors.
  const std::shared_ptr<Lookup> lookup = table.Join(name, names);
  const absl::Cleanup leave = [&] { table.Leave(*lookup); };
  if (Select(Recv(lookup->done), Recv(ctx.Done())) != 0) {
    return fail(ContextError(ctx));
  }
  if (!lookup->answer.ok()) return fail(lookup->answer.status());
  return lookup->answer;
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
  const absl::StatusOr<uint16_t> port = LookupPort(protocol, service);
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

}  // namespace internal

absl::StatusOr<Addr> ResolveAddr(AnyText network, AnyText address) {
  const auto parsed = internal::Network::Parse(network);
  if (!parsed.ok()) return parsed.status();
  const auto found = internal::Resolve(context::Background(), *parsed, address);
  if (!found.ok()) return found.status();
  return Addr(internal::Preferred(*found));
}

absl::StatusOr<std::vector<std::string>> LookupHost(AnyText host) {
  return LookupHost(context::Background(), host);
}

absl::StatusOr<std::vector<std::string>> LookupHost(const context::Context& ctx,
                                                    AnyText host) {
  if (internal::IsLiteral(host)) return std::vector{std::string(host)};
  const auto found = internal::LookupHost(ctx, host);
  if (!found.ok()) return found.status();
  std::vector<std::string> hosts;
  for (const internal::Endpoint& each : *found) hosts.push_back(each.Host());
  return hosts;
}

}  // namespace gort::net
