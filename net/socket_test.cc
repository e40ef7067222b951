// What only sockets do. conn_suite.cc has what every Conn does.

#include "gort/net/internal/socket.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <span>
#include <stdexcept>
#include <string>
#include <thread>
#include <unordered_set>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "gort/gort.h"
#include "gort/io/io.h"
#include "gort/net/internal/descriptor.h"
#include "gort/net/net.h"
#include "gort/net/test_support.h"
#include "gort/panic.h"
#include "gort/sync/sync.h"
#include "gort/testing/support/helpers.h"
#include "gort/testing/synctest.h"
#include "gort/time/time.h"

namespace gort::net {
namespace {

using namespace std::chrono_literals;

std::string Route(const Conn& conn) {
  return conn.LocalAddr().String() + "->" + conn.RemoteAddr().String();
}

int Option(const Conn& conn, int level, int name) {
  int value = -1;
  socklen_t size = sizeof value;
  EXPECT_EQ(getsockopt(NumberOf(conn), level, name, &value, &size), 0);
  return value;
}

TEST(Conn, ErrorsNameTheRoute) {
  const auto [client, server] = MakePair();
  Must(client.CloseWrite());
  EXPECT_EQ(Message(client.Write("more").err),
            "write tcp " + Route(client) + ": write: broken pipe");
  Must(server.SetDeadline(time::Now()));
  EXPECT_EQ(Message(ReadError(server)),
            "read tcp " + Route(server) + ": i/o timeout");
}

TEST(Conn, CloseReadWakesAReaderWithEof) {
  const auto [client, server] = MakePair();
  sync::WaitGroup wg;
  wg.Go([&] { EXPECT_TRUE(IsEof(ReadError(server))); });
  AwaitAllBlocked();
  Must(server.CloseRead());
  wg.Wait();
}

TEST(Conn, EmptyReadReturnsAtOnce) {
  const auto [client, server] = MakePair();
  EXPECT_TRUE(server.Read(nullptr, 0).err.ok());
  Must(server.Close());
  EXPECT_TRUE(IsClosed(server.Read(nullptr, 0).err));
}

// Returns once the poller has handed over all events up to now: it reports them
// in order, and this one comes last.
void FlushEvents() {
  const auto [reader, writer] = MakeOsPipe();
  sync::WaitGroup wg;
  wg.Go([&] { ReadExactly(reader, 1); });
  AwaitAllBlocked();
  Must(writer.Write("x").err);
  wg.Wait();
}

TEST(ShortRead, DoesNotHideAnEofThatCameWithTheData) {
  const auto [client, server] = MakePair();
  Must(client.Write("last").err);
  Must(client.Close());
  FlushEvents();
  EXPECT_EQ(ReadAll(server), "last");
}

TEST(ShortRead, DoesNotHideDataBehindAnUrgentByte) {
  const auto [client, server] = MakePair();
  Must(client.Write("a").err);
  ASSERT_EQ(send(NumberOf(client), "!", 1, MSG_OOB), 1);
  Must(client.Write("b").err);
  FlushEvents();
  char buffer[8];
  ASSERT_EQ(server.Read(buffer).n, 1u);
  EXPECT_EQ(ReadExactly(server, 1), "b");
}

// A program that has closed its standard input gets that number for a socket.
// The poller watches such a one only once a call on it has been refused.
TEST(ShortRead, DoesNotHideDataFromASocketWithAStandardStreamsNumber) {
  const auto [client, accepted] = MakePair();
  const internal::OwnedFd saved = internal::Duplicate(STDIN_FILENO);
  const Conn server = Must(internal::Socket::Watch(
      internal::OwnedFd(dup2(NumberOf(accepted), STDIN_FILENO)),
      {.network = {internal::Protocol::kTcp}, .type = SOCK_STREAM},
      /*exposed=*/false));
  FlushEvents();
  for (const std::string text : {"a", "b", "c"}) {
    Must(client.Write(text).err);
    char buffer[8];
    EXPECT_EQ(std::string(buffer, server.Read(buffer).n), text);
  }
  Must(server.Close());
  dup2(saved.get(), STDIN_FILENO);
}

TEST(ShortRead, DoesNotHideTheNextDatagram) {
  const PacketConn server = Must(ListenPacket("udp", "127.0.0.1:0"));
  const Conn client = Must(Dial("udp", server.LocalAddr().String()));
  Must(client.Write("a").err);
  Must(client.Write("bc").err);
  FlushEvents();
  char buffer[8];
  EXPECT_EQ(server.Read(buffer).n, 1u);
  EXPECT_EQ(server.Read(buffer).n, 2u);
}

// Nothing is watched here, so only the deadline can end a wait.
TEST(ShortRead, SkippedCallIsStillMadeBeforeATimeOut) {
  using internal::Attempt;
  constexpr auto kRead = internal::Direction::kRead;
  internal::PollDescriptor& poll = internal::PollDescriptor::New();
  bool proceeds = false;
  // A deadline that has passed on entry is a plain time-out, so outlast any
  // load.
  for (time::Duration d = 1ms; !proceeds && d < 20s; d *= 4) {
    const time::Time deadline = time::Now() + d;
    poll.SetDeadline(kRead, deadline.time_since_epoch().count());
    proceeds = poll.Await(kRead, Attempt::kDrained);
    EXPECT_GE(time::Now(), deadline);
  }
  EXPECT_TRUE(proceeds);
  EXPECT_FALSE(poll.Await(kRead, Attempt::kBlocked));
  poll.Recycle();
}

TEST(Close, FailsBlockedCallsAndKeepsThemFromTheNumbersNextFile) {
  const Pair next = MakePair();
  // Leaves lower numbers free, for files that the runtime opens meanwhile.
  std::vector<OsPipe> gap = {MakeOsPipe(), MakeOsPipe(), MakeOsPipe()};
  const auto [client, server] = Narrow(MakePair());
  gap.clear();
  const int number = NumberOf(client);
  sync::WaitGroup wg;
  const auto read = [&] { EXPECT_TRUE(IsClosed(ReadError(client))); };
  for (int i = 0; i < 4; ++i) wg.Go(read);
  wg.Go([&] {
    const auto [n, err] = client.Write(std::string(kFlood, 'x'));
    EXPECT_TRUE(IsClosed(err)) << err;
    EXPECT_GT(n, 0u);
  });
  AwaitAllBlocked();
  std::thread thread(read);

  Must(client.Close());
  const internal::OwnedFd reused(
      fcntl(NumberOf(next.client), F_DUPFD_CLOEXEC, number));
  EXPECT_EQ(reused.get(), number);
  const Conn heir = Must(FileConn(reused.get()));
  Must(next.server.Write("fresh").err);
  Must(heir.CloseWrite());
  wg.Wait();
  thread.join();
  EXPECT_EQ(ReadExactly(heir, 5), "fresh");
  EXPECT_EQ(ReadAll(next.server), "");
}

TEST(Close, KeepsItsThreadWhileOthersAreInCalls) {
  OnGoroutine([] {
    for (int i = 0; i < 50; ++i) {
      const auto [client, server] = MakePair();
      std::atomic<bool> in_callback = false;
      sync::WaitGroup wg;
      wg.Go([&] { EXPECT_TRUE(IsClosed(ReadError(server))); });
      AwaitAllBlocked();
      wg.Go([&] {
        Must(server.SyscallConn().Control([&](int) {
          in_callback = true;
          while (server.SetDeadline({}).ok()) Gosched();
          in_callback = false;
        }));
      });
      while (!in_callback) Gosched();
      const pid_t thread = gettid();
      Must(server.Close());
      EXPECT_EQ(gettid(), thread);
      EXPECT_FALSE(in_callback);
      wg.Wait();
    }
  });
}

TEST(Close, FailsEveryLaterCallInGosWords) {
  const auto [conn, server] = MakePair();
  Must(conn.Close());
  const std::string closed = ": use of closed network connection";
  const std::string both = " tcp " + Route(conn) + closed;
  const std::string local = " tcp " + conn.LocalAddr().String() + closed;
  EXPECT_EQ(Message(ReadError(conn)), "read" + both);
  EXPECT_EQ(Message(conn.Write("x").err), "write" + both);
  EXPECT_EQ(Message(conn.Close()), "close" + both);
  EXPECT_EQ(Message(conn.CloseWrite()), "close" + both);
  EXPECT_EQ(Message(conn.SetNoDelay(true)), "set" + both);
  EXPECT_EQ(Message(conn.SetDeadline({})), "set" + local);
  EXPECT_EQ(Message(conn.SyscallConn().Control([](int) {})),
            "raw-control" + local);
}

TEST(Close, ByThePeerFailsWritesWithoutASignal) {
  std::signal(SIGPIPE, SIG_DFL);
  const auto [client, server] = MakePair();
  const auto [reader, writer] = MakeOsPipe();
  Must(server.Close());
  Must(reader.Close());
  for (const Conn& conn : {client, writer}) {
    absl::Status err;
    while (err.ok() || Errno(err) == ECONNRESET) err = conn.Write("x").err;
    EXPECT_EQ(Errno(err), EPIPE) << err;
  }
}

TEST(Close, WithoutLingeringResetsABlockedPeer) {
  const auto [client, server] = MakePair();
  sync::WaitGroup wg;
  wg.Go([&] {
    EXPECT_EQ(Message(ReadError(client)),
              "read tcp " + Route(client) + ": read: connection reset by peer");
  });
  AwaitAllBlocked();
  Must(server.SetLinger(0));
  Must(server.Close());
  wg.Wait();
}

// Bytes go from `in.client`, through a Copy, to `out.server`.
struct Proxy {
  Proxy(Pair from, Pair to) : in(std::move(from)), out(std::move(to)) {
    wg.Go([this] {
      copied = io::Copy(out.client, in.server);
      out.client.Close().IgnoreError();
      in.server.Close().IgnoreError();
    });
  }

  const Pair in;
  const Pair out;
  IoResult copied;
  sync::WaitGroup wg;
};

void ExpectToCopy(Proxy& proxy, absl::FunctionRef<void()> midway) {
  const std::string half = Pattern(kFlood);
  sync::WaitGroup wg;
  wg.Go([&] {
    Must(proxy.in.client.Write(half).err);
    midway();
    Must(proxy.in.client.Write(half).err);
    Must(proxy.in.client.Close());
  });
  EXPECT_TRUE(ReadAll(proxy.out.server) == half + half);
  wg.Wait();
  proxy.wg.Wait();
  EXPECT_EQ(proxy.copied.n, 2 * kFlood);
  Must(proxy.copied.err);
}

TEST(Copy, CarriesEverythingBetweenSockets) {
  const auto unix_pair = [] { return MakePair(Must(Listen("unix", ""))); };
  Proxy tcp(MakePair(), Narrow(MakePair()));
  ExpectToCopy(tcp, [] {});
  Proxy local(unix_pair(), unix_pair());
  ExpectToCopy(local, [] {});
}

TEST(Copy, GoesPastAnUrgentByte) {
  Proxy proxy(MakePair(), MakePair());
  ExpectToCopy(proxy, [&] {
    Must(proxy.in.client.SyscallConn().Write(
        [](int fd) { return send(fd, "!", 1, MSG_OOB) == 1; }));
  });
}

TEST(Copy, WorksWithNoFreeDescriptor) {
  Proxy proxy(MakePair(), MakePair());
  const NoFreeDescriptor full;
  ExpectToCopy(proxy, [] {});
}

TEST(Copy, ReportsAPeerThatHasGoneWithoutASignal) {
  std::signal(SIGPIPE, SIG_DFL);
  Proxy proxy(MakePair(), MakePair(Must(Listen("unix", ""))));
  proxy.wg.Go([&] {
    const std::string data = Pattern(kFlood);
    while (proxy.in.client.Write(data).err.ok()) {
    }
  });
  ReadExactly(proxy.out.server, kFlood);
  Must(proxy.out.server.CloseRead());
  Must(proxy.out.server.Close());
  proxy.wg.Wait();
  const int number = Errno(proxy.copied.err);
  EXPECT_TRUE(number == EPIPE || number == ECONNRESET) << proxy.copied.err;
  EXPECT_GE(proxy.copied.n, kFlood);
}

TEST(Copy, DoesNotBypassTheReadOfADerivedClass) {
  struct Empty : Conn {
    IoResult Read(std::span<char>) const { return {0, io::Eof}; }
  };
  const auto [client, server] = MakePair();
  Must(client.Write("x").err);
  Must(client.Close());
  EXPECT_EQ(io::Copy(io::Discard, Empty{server}).n, 0u);
}

TEST(Handle, NullPanicsAndCopiesAreEqual) {
  EXPECT_THROW(Conn().Close().IgnoreError(), Panic);
  EXPECT_THROW(Listener().Accept().IgnoreError(), Panic);
  EXPECT_TRUE(PacketConn() == nullptr);
  const auto [client, server] = MakePair();
  EXPECT_EQ((std::unordered_set<Conn>{client, server, client}).size(), 2u);
}

TEST(Deadline, RunsOnRealTimeInsideABubble) {
  const auto [client, server] = MakePair();
  const auto start = std::chrono::steady_clock::now();
  synctest::Test([&] {
    const time::Time virtual_start = time::Now();
    Must(server.SetReadDeadline(virtual_start + 5ms));
    EXPECT_TRUE(IsTimeout(ReadError(server)));
    EXPECT_EQ(time::Now(), virtual_start);

    Must(server.SetReadDeadline(time::Now() + 1h));
    time::Sleep(2h);
    Must(client.Write("x").err);
    EXPECT_EQ(ReadExactly(server, 1), "x");
  });
  EXPECT_GE(std::chrono::steady_clock::now() - start, 5ms);
}

TEST(Conn, SignalsDoNotInterruptAThreadsRead) {
  struct sigaction action = {};
  action.sa_handler = [](int) {};
  ASSERT_EQ(sigaction(SIGUSR1, &action, nullptr), 0);
  const auto [client, server] = MakePair();
  std::thread thread([&] { EXPECT_TRUE(ReadError(server).ok()); });
  for (int i = 0; i < 50; ++i) {
    pthread_kill(thread.native_handle(), SIGUSR1);
    std::this_thread::yield();
  }
  Must(client.Write("x").err);
  thread.join();
}

TEST(Options, BothEndsStartWithGosDefaults) {
  // Leaves the kernel nothing to pass on.
  const ListenConfig plain = {.Control = [](const Addr&, int fd) {
    const int off = 0;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &off, sizeof off);
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &off, sizeof off);
    return absl::OkStatus();
  }};
  const auto [client, server] =
      MakePair(Must(plain.Listen(context::Background(), "tcp", "127.0.0.1:0")));
  for (const Conn& conn : {client, server}) {
    EXPECT_EQ(Option(conn, IPPROTO_TCP, TCP_NODELAY), 1);
    EXPECT_EQ(Option(conn, SOL_SOCKET, SO_KEEPALIVE), 1);
    EXPECT_EQ(Option(conn, IPPROTO_TCP, TCP_KEEPIDLE), 15);
    EXPECT_EQ(Option(conn, IPPROTO_TCP, TCP_KEEPINTVL), 15);
    EXPECT_EQ(Option(conn, IPPROTO_TCP, TCP_KEEPCNT), 9);
  }
  for (const Conn& conn : {client, server, MakeOsPipe().reader}) {
    EXPECT_EQ(fcntl(NumberOf(conn), F_GETFD), FD_CLOEXEC);
    EXPECT_NE(fcntl(NumberOf(conn), F_GETFL) & O_NONBLOCK, 0);
  }
}

TEST(Options, ReachTheKernel) {
  const auto [conn, server] = MakePair();
  Must(conn.SetNoDelay(false));
  Must(conn.SetKeepAlive(false));
  Must(conn.SetKeepAlivePeriod(2500ms));
  Must(conn.SetKeepAlivePeriod(-1s));
  EXPECT_EQ(Option(conn, IPPROTO_TCP, TCP_NODELAY), 0);
  EXPECT_EQ(Option(conn, SOL_SOCKET, SO_KEEPALIVE), 0);
  EXPECT_EQ(Option(conn, IPPROTO_TCP, TCP_KEEPIDLE), 3);
  EXPECT_EQ(Errno(conn.SetKeepAlivePeriod(std::chrono::hours::max())), EINVAL);
  EXPECT_EQ(Errno(MakeOsPipe().reader.SetNoDelay(true)), ENOTSOCK);
}

TEST(RawConn, WaitsBetweenAttemptsAndSurvivesAThrow) {
  const auto [client, server] = MakePair();
  const RawConn raw = server.SyscallConn();
  EXPECT_THROW(
      raw.Read([](int) -> bool { throw std::range_error(""); }).IgnoreError(),
      std::range_error);
  char peeked = 0;
  sync::WaitGroup wg;
  wg.Go([&] {
    Must(raw.Read([&](int fd) { return recv(fd, &peeked, 1, MSG_PEEK) == 1; }));
  });
  AwaitAllBlocked();
  Must(client.Write("x").err);
  wg.Wait();
  EXPECT_EQ(peeked, 'x');
  EXPECT_EQ(ReadExactly(server, 1), "x");
  Must(raw.Write([](int fd) { return send(fd, "y", 1, 0) == 1; }));
  Must(server.Close());
  EXPECT_EQ(ReadAll(client), "y");
}

TEST(RawConn, AttemptsAtOnceOnASocketThatWasDrained) {
  const auto [client, server] = MakePair();
  sync::WaitGroup wg;
  wg.Go([&] {
    char buffer[64];
    EXPECT_EQ(server.Read(buffer).n, 1);
  });
  AwaitAllBlocked();
  Must(client.Write("x").err);
  wg.Wait();
  int attempts = 0;
  Must(server.SyscallConn().Read([&](int) { return ++attempts > 0; }));
  EXPECT_EQ(attempts, 1);
}

}  // namespace
}  // namespace gort::net
