// Dialling and listening. Every port dialled is one that the test
// has bound, and the system is asked about no name but "localhost".

#include "gort/net/internal/dial.h"

#include <gtest/gtest.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "gort/chan/chan.h"
#include "gort/context/context.h"
#include "gort/errors/errors.h"
#include "gort/gort.h"
#include "gort/net/internal/resolver.h"
#include "gort/net/internal/socket.h"
#include "gort/net/net.h"
#include "gort/net/test_support.h"
#include "gort/sync/sync.h"
#include "gort/testing/support/helpers.h"
#include "gort/testing/synctest.h"
#include "gort/time/time.h"

namespace gort::net {
namespace {

using namespace std::chrono_literals;
using namespace std::string_literals;
using internal::Endpoint;
using internal::Endpoints;
using internal::Protocol;

constexpr internal::Network kTcp = {Protocol::kTcp};

absl::Status Bind(int fd, int family, const Endpoint& endpoint) {
  const auto address = Must(internal::SocketAddress::From(endpoint, family));
  const bool bound = bind(fd, &address.any, address.size) == 0;
  return errors::FromErrno(bound ? 0 : errno, "bind");
}

Endpoint Ip(const char* text) {
  return *Endpoint::ParseIp(Protocol::kTcp, text);
}

// A TCP port that is bound, so that nobody else can have it, and refuses.
class Port {
 public:
  explicit Port(const char* host = "127.0.0.1") {
    const int family =
        Ip(host).version == internal::IpVersion::k6 ? AF_INET6 : AF_INET;
    fd_ = internal::OwnedFd(socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    Must(Bind(fd(), family, Ip(host)));
  }

  // Makes it ignore connections instead, by filling its backlog.
  void Clog() {
    ASSERT_EQ(listen(fd(), 0), 0);
    filler_ = Must(Dial("tcp", address()));
    tcp_info info = {};
    socklen_t size = sizeof info;
    while (info.tcpi_unacked == 0) {  // For a listener, the queue's length.
      ASSERT_EQ(getsockopt(fd(), IPPROTO_TCP, TCP_INFO, &info, &size), 0);
    }
  }

  int fd() const { return fd_.get(); }
  Endpoint endpoint() const { return EndOf(fd(), Protocol::kTcp, getsockname); }
  std::string address() const { return endpoint().ToString(); }

 private:
  internal::OwnedFd fd_{-1};
  Conn filler_;
};

// A directory with a short name, since a socket's path must be.
class UnixSocket : public testing::Test {
 protected:
  UnixSocket() { EXPECT_NE(mkdtemp(directory_.data()), nullptr); }
  ~UnixSocket() override { std::filesystem::remove_all(directory_); }

  std::string Path(const std::string& name) const {
    return directory_ + "/" + name;
  }

 private:
  std::string directory_ = "/tmp/gort-XXXXXX";
};

// Not all descriptors: the runtime opens files of its own now and then.
ptrdiff_t OpenSockets() {
  return std::ranges::count_if(
      std::filesystem::directory_iterator("/proc/self/fd"),
      [](const auto& entry) {
        std::error_code vanished;
        return entry.is_socket(vanished);
      });
}

void ExpectConnected(const Pair& pair) {
  EXPECT_EQ(pair.client.LocalAddr(), pair.server.RemoteAddr());
  EXPECT_EQ(pair.client.RemoteAddr(), pair.server.LocalAddr());
  Must(pair.client.Write("ping").err);
  EXPECT_EQ(ReadExactly(pair.server, 4), "ping");
}

TEST(Dial, ConnectsOverIp4AndByName) {
  const Listener listener = Must(Listen("tcp4", "localhost:0"));
  EXPECT_EQ(listener.Addr().IP(), "127.0.0.1");
  ExpectConnected(MakePair(listener));
  const std::string port = ":" + std::to_string(listener.Addr().Port());
  ExpectConnected({Must(DialTimeout("tcp4", "localhost" + port, 1h)),
                   Must(listener.Accept())});
  ExpectConnected({Must(Dial("tcp", port)), Must(listener.Accept())});
}

TEST(Dial, TakesAbseilsStringView) {
  const absl::string_view tcp = "tcp";
  const absl::string_view any_port = "127.0.0.1:0";
  const Listener listener = Must(Listen(tcp, any_port));
  const std::string address = listener.Addr().String();
  Must(Dial(tcp, absl::string_view(address)));
  EXPECT_EQ(Must(ResolveAddr(tcp, any_port)).String(), any_port);
  EXPECT_EQ(JoinHostPort(tcp, tcp), "tcp:tcp");
}

TEST(Dial, ConnectsOverIp6) {
  if (!HasIp6()) GTEST_SKIP() << "no IPv6 loopback";
  const Listener listener = Must(Listen("tcp", "[::1]:0"));
  EXPECT_EQ(listener.Addr().IP(), "::1");
  ExpectConnected(MakePair(listener));
}

TEST(Dial, RefusalNamesTheAddressAndLeaksNothing) {
  const Port port;
  const ptrdiff_t before = OpenSockets();
  ASSERT_GT(before, 0);
  const absl::Status err = Dial("tcp", port.address()).status();
  EXPECT_EQ(Message(err),
            "dial tcp " + port.address() + ": connect: connection refused");
  EXPECT_EQ(Errno(err), ECONNREFUSED);
  EXPECT_EQ(OpenSockets(), before);
}

TEST(Dial, GivesUpAtTheTimeOut) {
  Port port;
  port.Clog();
  for (const auto timeout : {5ms, -1ms}) {
    const absl::Status err =
        DialTimeout("tcp", port.address(), timeout).status();
    EXPECT_TRUE(errors::Is(err, context::DeadlineExceeded));
    EXPECT_EQ(Message(err), "dial tcp " + port.address() + ": i/o timeout");
  }
}

TEST(Dial, GivesUpInRealTimeInsideABubble) {
  Port port;
  port.Clog();
  synctest::Test([&] {
    EXPECT_TRUE(IsTimeout(DialTimeout("tcp", port.address(), 5ms).status()));
  });
}

TEST(Dial, DoesNotBeginAfterItsTimeOut) {
  const Listener listener = Must(Listen("tcp", "127.0.0.1:0"));
  const std::string address = listener.Addr().String();
  for (int i = 0; i < 100; ++i) {
    ASSERT_TRUE(IsTimeout(DialTimeout("tcp", address, 1ns).status()));
  }
}

TEST(Dial, TakesAnyDurationAndSaturates) {
  const Listener listener = Must(Listen("tcp", "127.0.0.1:0"));
  const std::string address = listener.Addr().String();
  Must(DialTimeout("tcp", address, std::chrono::seconds::max()));
  Must(DialTimeout("tcp", address, absl::InfiniteDuration()));
  Must(DialTimeout("tcp", address, {}));
  const Dialer dialer = {.Timeout = std::chrono::seconds::max()};
  EXPECT_EQ(dialer.Timeout, time::Duration::max());
  Must(dialer.Dial("tcp", address));
}

TEST(Dial, AddressWithoutAHostFollowsTheLocalOne) {
  if (!HasIp6()) GTEST_SKIP() << "no IPv6 loopback";
  const Listener listener = Must(Listen("tcp", "[::1]:0"));
  const Dialer dialer = {.LocalAddr = Must(ResolveAddr("tcp", "[::1]:0"))};
  const std::string port = ":" + std::to_string(listener.Addr().Port());
  ExpectConnected({Must(dialer.Dial("tcp", port)), Must(listener.Accept())});
}

TEST(Dial, TriesAgainWhereTheKernelsChoiceOfPortMayBeAtFault) {
  const Listener listener = Must(Listen("tcp", "127.0.0.1:0"));
  int failures = 0;
  const Dialer dialer = {.Control = [&](const Addr&, int) {
    return failures-- > 0 ? errors::FromErrno(EADDRNOTAVAIL) : absl::OkStatus();
  }};
  failures = 2;
  Must(dialer.Dial("tcp", listener.Addr().String()));
  failures = 3;
  EXPECT_EQ(Errno(dialer.Dial("tcp", listener.Addr().String()).status()),
            EADDRNOTAVAIL);
}

TEST(Dial, NeverConnectsToItself) {
  const Port port;
  const auto reuse = [](int fd) {
    return internal::SetOption(fd, SOL_SOCKET, SO_REUSEPORT, 1);
  };
  Must(reuse(port.fd()));
  int attempts = 0;
  const Dialer dialer = {.Control = [&](const Addr&, int fd) {
    if (++attempts > 1) return absl::OkStatus();
    Must(reuse(fd));
    return Bind(fd, AF_INET, port.endpoint());
  }};
  EXPECT_EQ(Errno(dialer.Dial("tcp", port.address()).status()), ECONNREFUSED);
  EXPECT_EQ(attempts, 2);
}

TEST(Dial, CancellationEndsAnAttemptButNotAConnection) {
  Port port;
  port.Clog();
  const Listener listener = Must(Listen("tcp", "127.0.0.1:0"));
  const auto [ctx, cancel] = context::WithCancel(context::Background());
  const Pair pair = {Must(DialContext(ctx, "tcp", listener.Addr().String())),
                     Must(listener.Accept())};
  sync::WaitGroup wg;
  wg.Go([&] {
    const absl::Status err = DialContext(ctx, "tcp", port.address()).status();
    EXPECT_TRUE(errors::Is(err, context::Canceled));
    EXPECT_EQ(Message(err),
              "dial tcp " + port.address() + ": operation was canceled");
  });
  AwaitAllBlocked();
  cancel();
  wg.Wait();
  ExpectConnected(pair);
}

TEST(Dial, TriesEachAddressAndReportsTheFirstError) {
  const Port first, second, open;
  ASSERT_EQ(listen(open.fd(), 1), 0);
  const auto [ctx, cancel] = context::WithTimeout(context::Background(), 1h);
  const absl::Cleanup release = cancel;
  const auto connect = [&](const Port& last) {
    return internal::ConnectToAny(ctx, {kTcp},
                                  {first.endpoint(), last.endpoint()});
  };
  EXPECT_EQ(Must(connect(open))->remote, open.endpoint());
  EXPECT_EQ(Message(connect(second).status()),
            "dial tcp " + first.address() + ": connect: connection refused");
}

TEST(Dial, FallsBackToTheOtherIpVersion) {
  if (!HasIp6()) GTEST_SKIP() << "no IPv6 loopback";
  Port six("::1"), four;
  const auto connect = [](const Port& first, const Port& second) {
    return internal::ConnectToAny(context::Background(), {kTcp},
                                  {first.endpoint(), second.endpoint()});
  };
  EXPECT_EQ(Message(connect(six, four).status()),
            "dial tcp " + six.address() + ": connect: connection refused");
  ASSERT_EQ(listen(four.fd(), 8), 0);
  EXPECT_EQ(Must(connect(four, six))->remote, four.endpoint());
  EXPECT_EQ(Must(connect(six, four))->remote, four.endpoint());
  six.Clog();
  EXPECT_EQ(Must(connect(six, four))->remote, four.endpoint());
}

TEST(Dial, Ip6WildcardFallsBackToIp4) {
  const Listener listener = Must(Listen("tcp4", "127.0.0.1:0"));
  std::vector<std::string> tried;
  const Dialer dialer = {.Control = [&](const Addr& remote, int) {
    if (remote.IP() == "::") return absl::AbortedError("as without ::1");
    tried.push_back(remote.IP());
    return absl::OkStatus();
  }};
  const std::string address = "[::]:" + std::to_string(listener.Addr().Port());
  EXPECT_EQ(Must(dialer.Dial("tcp", address)).RemoteAddr(), listener.Addr());
  EXPECT_FALSE(dialer.Dial("tcp6", address).ok());
  EXPECT_EQ(tried, std::vector<std::string>{"0.0.0.0"});
}

TEST(Dial, ControlThatThrowsEndsBothIpVersions) {
  if (!HasIp6()) GTEST_SKIP() << "no IPv6 loopback";
  const Port six("::1"), four;
  const auto control = [](const Addr&, int) -> absl::Status {
    throw Panic("no");
  };
  EXPECT_EQ(PanicOf([&] {
              return internal::ConnectToAny(
                  context::Background(), {.network = kTcp, .control = control},
                  {six.endpoint(), four.endpoint()});
            }),
            "no");
}

TEST(Dial, TakesALocalAddressAndAControlFunction) {
  const Listener listener = Must(Listen("tcp", "127.0.0.1:0"));
  const std::string address = listener.Addr().String();
  Dialer dialer = {.LocalAddr = Must(ResolveAddr("tcp", "127.0.0.2:0"))};
  EXPECT_EQ(Must(dialer.Dial("tcp", address)).LocalAddr().IP(), "127.0.0.2");
  dialer.Control = [&](const Addr& remote, int) {
    return absl::AbortedError(remote == listener.Addr() ? "no" : "wrong peer");
  };
  EXPECT_EQ(Message(dialer.Dial("tcp", address).status()),
            "dial tcp 127.0.0.2:0->" + address + ": no");
  EXPECT_EQ(Message(dialer.Dial("udp", address).status()),
            "dial udp: address 127.0.0.2:0: mismatched local address type");
}

TEST(Listen, BadArgumentsGetGosErrors) {
  EXPECT_EQ(Message(Dial("tcp", "").status()), "dial tcp: missing address");
  EXPECT_EQ(Message(Listen("foo", "127.0.0.1:0").status()),
            "listen foo: unknown network foo");
  EXPECT_EQ(Message(Listen("tcp", "127.0.0.1").status()),
            "listen tcp: address 127.0.0.1: missing port in address");
  EXPECT_EQ(
      Message(Listen("udp", "127.0.0.1:0").status()),
      "listen udp 127.0.0.1:0: address 127.0.0.1:0: unexpected address type");
  const Port taken;
  EXPECT_EQ(Message(Listen("tcp", taken.address()).status()),
            "listen tcp " + taken.address() + ": bind: address already in use");
}

// Control stops each socket before it is bound.
TEST(Listen, WildcardTakesBothIpVersionsUnlessToldOtherwise) {
  if (!HasIp6()) GTEST_SKIP() << "no IPv6 loopback";
  const auto versions = [](const char* network, const char* address) {
    std::string taken;
    const ListenConfig config = {.Control = [&](const Addr&, int fd) {
      int only = 0;
      socklen_t size = sizeof only;
      const bool six =
          getsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &only, &size) == 0;
      taken = !six ? "4" : only ? "6" : "4 and 6";
      return absl::AbortedError("");
    }};
    EXPECT_FALSE(config.Listen(context::Background(), network, address).ok());
    return taken;
  };
  EXPECT_EQ(versions("tcp", ":0"), "4 and 6");
  EXPECT_EQ(versions("tcp", "0.0.0.0:0"), "4 and 6");
  EXPECT_EQ(versions("tcp4", ":0"), "4");
  EXPECT_EQ(versions("tcp6", ":0"), "6");
}

TEST(Listen, WildcardShowsEachPeerInItsOwnIpVersion) {
  if (!HasIp6()) GTEST_SKIP() << "no IPv6 loopback";
  const ListenConfig loopback_only = {.Control = [](const Addr&, int fd) {
    const int failed = setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, "lo", 2);
    return absl::ErrnoToStatus(failed ? errno : 0, "SO_BINDTODEVICE");
  }};
  const auto stream = loopback_only.Listen(context::Background(), "tcp", ":0");
  if (absl::IsPermissionDenied(stream.status()))
    GTEST_SKIP() << stream.status();
  const Listener listener = Must(stream);
  const PacketConn packets =
      Must(loopback_only.ListenPacket(context::Background(), "udp", ":0"));
  for (const char* host : {"127.0.0.1", "::1"}) {
    const auto at = [&](const Addr& addr) {
      return JoinHostPort(host, std::to_string(addr.Port()));
    };
    ExpectConnected(
        {Must(Dial("tcp", at(listener.Addr()))), Must(listener.Accept())});
    const Conn client = Must(Dial("udp", at(packets.LocalAddr())));
    Must(client.Write("?").err);
    const Addr sender = packets.ReadFrom(nullptr, 0).addr;
    ASSERT_EQ(sender, client.LocalAddr());
    Must(packets.WriteTo("!", sender).err);
    EXPECT_EQ(ReadExactly(client, 1), "!");
  }
}

TEST(Accept, EndsAtADeadlineAndOnClose) {
  const Listener listener = Must(Listen("tcp4", "127.0.0.1:0"));
  Must(listener.SetDeadline(time::Now() + 1ms));
  EXPECT_TRUE(IsTimeout(listener.Accept().status()));
  Must(listener.SetDeadline({}));
  const Pair pair = MakePair(listener);
  sync::WaitGroup wg;
  for (int i = 0; i < 3; ++i) {
    wg.Go([&] {
      EXPECT_EQ(Message(listener.Accept().status()),
                "accept tcp4 " + listener.Addr().String() +
                    ": use of closed network connection");
    });
  }
  AwaitAllBlocked();
  Must(listener.Close());
  wg.Wait();
  ExpectConnected(pair);
}

TEST(Accept, OutOfDescriptorsLeavesTheConnectionQueued) {
  const Listener listener = Must(Listen("tcp", "127.0.0.1:0"));
  const Conn client = Must(Dial("tcp", listener.Addr().String()));
  absl::Status err;
  {
    const NoFreeDescriptor full;
    err = listener.Accept().status();
  }
  EXPECT_EQ(Message(err), "accept tcp " + listener.Addr().String() +
                              ": accept4: too many open files");
  ExpectConnected({client, Must(listener.Accept())});
}

TEST(FileListener, AcceptsWhatWasQueuedBeforeWithGosDefaults) {
  Port port;
  port.Clog();
  const Listener listener = Must(FileListener(port.fd()));
  EXPECT_EQ(listener.Addr().String(), port.address());
  const Conn conn = Must(listener.Accept());
  int no_delay = 0;
  socklen_t size = sizeof no_delay;
  getsockopt(NumberOf(conn), IPPROTO_TCP, TCP_NODELAY, &no_delay, &size);
  EXPECT_EQ(no_delay, 1);
  EXPECT_EQ(Must(FileConn(NumberOf(conn))).RemoteAddr(), conn.RemoteAddr());
}

void ExpectDatagrams(const PacketConn& a, const PacketConn& b) {
  sync::WaitGroup wg;
  wg.Go([&] {
    for (const std::string expected : {"", "abcd", "g"}) {
      char buffer[4];
      const auto [n, from, err] = b.ReadFrom(buffer);
      EXPECT_EQ(std::string(buffer, n), expected) << err;
      EXPECT_EQ(from, a.LocalAddr());
    }
  });
  AwaitAllBlocked();
  for (const std::string data : {"", "abcdef", "g"}) {
    EXPECT_EQ(a.WriteTo(data, b.LocalAddr()).n, data.size());
  }
  wg.Wait();
}

TEST(Udp, KeepsBoundariesAndSenders) {
  for (const char* address :
       {"127.0.0.1:0", HasIp6() ? "[::1]:0" : "localhost:0"}) {
    const PacketConn a = Must(ListenPacket("udp", address));
    const PacketConn b = Must(ListenPacket("udp", address));
    ExpectDatagrams(a, Must(FilePacketConn(NumberOf(b))));
  }
}

TEST(Udp, EmptyDatagramIsNotEof) {
  const PacketConn server = Must(ListenPacket("udp", "127.0.0.1:0"));
  const Conn client = Must(Dial("udp", server.LocalAddr().String()));
  EXPECT_EQ(client.RemoteAddr(), server.LocalAddr());
  Must(client.Write("").err);
  EXPECT_TRUE(ReadError(server).ok());
  // This one sends nothing.
  EXPECT_EQ(Must(Dial("udp", "127.0.0.1:0")).RemoteAddr().String(),
            "127.0.0.1:0");
}

TEST(Udp, RefusalWakesAConnectedReader) {
  // A connected socket holds its port, and refuses all but its peer.
  const PacketConn peer = Must(ListenPacket("udp", "127.0.0.1:0"));
  const Conn taken = Must(Dial("udp", peer.LocalAddr().String()));
  const Conn conn = Must(Dial("udp", taken.LocalAddr().String()));
  sync::WaitGroup wg;
  wg.Go([&] { EXPECT_EQ(Errno(ReadError(conn)), ECONNREFUSED); });
  AwaitAllBlocked();
  Must(conn.Write("x").err);
  wg.Wait();
}

TEST(Udp, WriteToRefusesWhatCannotBeSent) {
  const PacketConn conn = Must(ListenPacket("udp", "127.0.0.1:0"));
  const std::string self = conn.LocalAddr().String();
  const std::string six = "[::1]:" + std::to_string(conn.LocalAddr().Port());
  const auto error = [&](size_t size, const Addr& to) {
    return Message(conn.WriteTo(std::string(size, 'x'), to).err);
  };
  const std::string start = "write udp " + self + "->";
  EXPECT_EQ(error(70'000, conn.LocalAddr()),
            start + self + ": sendto: message too long");
  EXPECT_EQ(error(1, Must(ResolveAddr("udp", six))),
            start + six + ": address ::1: non-IPv4 address");
  EXPECT_EQ(error(1, Must(ResolveAddr("tcp", self))),
            start + self + ": invalid argument");
  EXPECT_EQ(error(1, nullptr), "write udp " + self + ": invalid argument");
}

TEST_F(UnixSocket, ConnectsByPathAndByAbstractName) {
  for (const char* network : {"unix", "unixpacket"}) {
    for (const std::string& address : {Path("s"), "@" + Path("s")}) {
      const Listener listener = Must(Listen(network, address));
      EXPECT_EQ(listener.Addr().String(), address);
      const Pair pair = MakePair(listener);
      ExpectConnected(pair);
      EXPECT_EQ(pair.client.LocalAddr().String(), "@");
      Must(pair.client.Close());
      EXPECT_TRUE(IsEof(ReadError(pair.server)));
    }
  }
}

TEST_F(UnixSocket, CloseRemovesOnlyItsOwnFile) {
  const Listener first = Must(Listen("unix", Path("s")));
  EXPECT_EQ(Errno(Listen("unix", Path("s")).status()), EADDRINUSE);
  EXPECT_TRUE(std::filesystem::exists(Path("s")));
  Must(first.Close());
  EXPECT_EQ(Message(Dial("unix", Path("s")).status()),
            "dial unix " + Path("s") + ": connect: no such file or directory");

  const Listener second = Must(Listen("unix", Path("s")));
  first.SetUnlinkOnClose(true);
  EXPECT_TRUE(IsClosed(first.Close()));
  second.SetUnlinkOnClose(false);
  Must(second.Close());
  EXPECT_TRUE(std::filesystem::exists(Path("s")));
}

TEST_F(UnixSocket, FullBacklogIsATimeOut) {
  const Listener listener = Must(Listen("unix", Path("s")));
  Must(listener.SyscallConn().Control([](int fd) { listen(fd, 0); }));
  std::vector<Conn> queued;
  absl::StatusOr<Conn> conn;
  while ((conn = Dial("unix", Path("s"))).ok()) queued.push_back(*conn);
  EXPECT_EQ(Errno(conn.status()), EAGAIN);
  EXPECT_TRUE(IsTimeout(conn.status()));
}

TEST_F(UnixSocket, PathIsNeverCutShort) {
  std::string longest = Path("");
  longest.resize(107, 'x');
  EXPECT_EQ(Must(Listen("unix", longest)).Addr().String(), longest);
  for (const std::string& path : {longest + "x", Path("a\0b"s)}) {
    EXPECT_EQ(Message(Listen("unix", path).status()),
              "listen unix " + path + ": bind: invalid argument");
  }
}

TEST_F(UnixSocket, CarriesDatagrams) {
  const PacketConn server = Must(ListenPacket("unixgram", Path("b")));
  ExpectDatagrams(Must(ListenPacket("unixgram", Path("a"))), server);
  Must(Must(Dial("unixgram", Path("b"))).Write("x").err);
  char byte;
  EXPECT_EQ(server.ReadFrom(&byte, 1).addr, nullptr);
}

}  // namespace
}  // namespace gort::net
