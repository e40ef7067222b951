// What every Conn does, whether a socket, a pipe or a wrapper; and custom.h.

#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <memory>
#include <span>
#include <string>
#include <thread>

#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "gort/chan/chan.h"
#include "gort/context/context.h"
#include "gort/errors/errors.h"
#include "gort/gort.h"
#include "gort/io/bufio.h"
#include "gort/io/io.h"
#include "gort/net/net.h"
#include "gort/net/test_support.h"
#include "gort/sync/sync.h"
#include "gort/testing/explore.h"
#include "gort/testing/support/helpers.h"
#include "gort/testing/synctest.h"
#include "gort/time/time.h"

namespace gort::net {
namespace {

using namespace std::chrono_literals;

struct Counting : CustomConn {
  using CustomConn::CustomConn;

  IoResult Read(std::span<char> buffer) override {
    IoResult result = CustomConn::Read(buffer);
    bytes += result.n;
    return result;
  }

  std::atomic<size_t> bytes = 0;
};

struct CountingListener : CustomListener {
  using CustomListener::CustomListener;

  absl::StatusOr<Conn> Accept() override {
    absl::StatusOr<Conn> conn = CustomListener::Accept();
    if (!conn.ok()) return conn;
    return std::make_shared<Counting>(*conn);
  }
};

class AnyConn : public testing::TestWithParam<std::string> {
 protected:
  // It holds less than kFlood.
  static Pair Connect() {
    if (GetParam() == "Pipe") {
      const auto [near, far] = Pipe();
      return {near, far};
    }
    Listener listener =
        Must(GetParam() == "Unix" ? Listen("unix", "")
                                  : Listen("tcp", "127.0.0.1:0"));
    if (GetParam() == "Wrapped") {
      listener = std::make_shared<CountingListener>(listener);
    }
    const Pair pair = MakePair(listener);
    Must(pair.client.SetWriteBuffer(64 << 10));
    Must(pair.server.SetReadBuffer(128 << 10));
    return pair;
  }
};

INSTANTIATE_TEST_SUITE_P(, AnyConn,
                         testing::Values("Tcp", "Unix", "Pipe", "Wrapped"),
                         [](const auto& run) { return run.param; });

void ExpectToCarry(const Conn& from, const Conn& to) {
  sync::WaitGroup wg;
  wg.Go([&] { Must(from.Write("ping").err); });
  EXPECT_EQ(ReadExactly(to, 4), "ping");
  wg.Wait();
}

TEST_P(AnyConn, LargeWriteArrivesWholeThroughPartialWrites) {
  const auto [client, server] = Connect();
  const std::string data = Pattern(kFlood);
  sync::WaitGroup wg;
  wg.Go([&] {
    const auto [n, err] = client.Write(data);
    EXPECT_EQ(n, data.size()) << err;
    Must(client.Close());
  });
  AwaitAllBlocked();
  EXPECT_TRUE(ReadAll(server) == data);
  wg.Wait();
}

TEST_P(AnyConn, ConcurrentWritesDoNotInterleave) {
  const auto [client, server] = Connect();
  sync::WaitGroup wg;
  for (const char c : {'a', 'b', 'c'}) {
    wg.Go([&, c] { Must(client.Write(std::string(kFlood, c)).err); });
  }
  AwaitAllBlocked();
  for (int i = 0; i < 3; ++i) {
    const std::string block = ReadExactly(server, kFlood);
    EXPECT_EQ(block.find_first_not_of(block[0]), std::string::npos);
  }
  wg.Wait();
}

TEST_P(AnyConn, ConcurrentReadersEachGetAByte) {
  const auto [client, server] = Connect();
  std::string got(8, '?');
  sync::WaitGroup wg;
  for (char& byte : got) wg.Go([&] { byte = ReadExactly(server, 1)[0]; });
  AwaitAllBlocked();
  Must(client.Write("abcdefgh").err);
  wg.Wait();
  std::ranges::sort(got);
  EXPECT_EQ(got, "abcdefgh");
}

// The counter also shows the race detector that a write orders its read.
TEST_P(AnyConn, GoroutinesAndThreadsTakeTurnsWithoutLosingAWakeUp) {
  constexpr int kRounds = 300;
  const auto play = [](const Conn& conn, int& counter, bool first) {
    char buffer[8];
    for (int i = 0; i < kRounds; ++i) {
      if (!first || i > 0) Must(conn.Read(buffer).err);
      ++counter;
      Must(conn.Write("x").err);
    }
    if (first) Must(conn.Read(buffer).err);
  };
  for (const int threads : {0, 1, 2}) {
    const Pair pair = Connect();
    int counter = 0;
    sync::WaitGroup wg;
    for (const int side : {0, 1}) {
      wg.Go([&, side] {
        const auto run = [&] {
          play(side == 0 ? pair.client : pair.server, counter, side == 0);
        };
        side < threads ? Blocking([&] { std::thread(run).join(); }) : run();
      });
    }
    wg.Wait();
    EXPECT_EQ(counter, 2 * kRounds);
  }
}

TEST_P(AnyConn, CloseRacesReadsDeadlinesAndItself) {
  for (int i = 0; i < 200; ++i) {
    const auto [client, server] = Connect();
    std::atomic<int> closes = 0;
    sync::WaitGroup wg;
    wg.Go([&] {
      absl::Status err;
      do {
        server.SetReadDeadline(time::Now() + i * 1us).IgnoreError();
        err = ReadError(server);
      } while (err.ok() || IsTimeout(err));
      EXPECT_TRUE(IsClosed(err)) << err;
    });
    wg.Go([&] { client.Write("abc").err.IgnoreError(); });
    wg.Go([&] { closes += server.Close().ok(); });
    closes += server.Close().ok();
    wg.Wait();
    ASSERT_EQ(closes, server.LocalAddr().Network() == "pipe" ? 2 : 1);
  }
}

TEST_P(AnyConn, LastHandleClosesAndABlockedCallCountsAsOne) {
  Pair pair = Connect();
  sync::WaitGroup wg;
  wg.Go([&] { Must(pair.client.Write(Pattern(kFlood)).err); });
  ReadExactly(pair.server, 1);
  pair.client = nullptr;
  EXPECT_EQ(ReadAll(pair.server).size(), kFlood - 1);
  wg.Wait();
}

TEST_P(AnyConn, DeadlineEndsAWriteWithTheCountThatWasSent) {
  const auto [client, server] = Connect();
  const std::string data = Pattern(kFlood);
  IoResult result;
  sync::WaitGroup wg;
  wg.Go([&] { result = client.Write(data); });
  const std::string start = ReadExactly(server, 10);
  AwaitAllBlocked();
  Must(client.SetWriteDeadline(time::Now() + 1ms));
  wg.Wait();
  EXPECT_TRUE(IsTimeout(result.err)) << result.err;
  EXPECT_GT(result.n, 0u);
  Must(client.Close());
  EXPECT_TRUE(start + ReadAll(server) == data.substr(0, result.n));
}

TEST_P(AnyConn, DeadlineMovesUnderBlockedReaders) {
  const auto [client, server] = Connect();
  const auto errors = MakeChan<absl::Status>(3);
  sync::WaitGroup wg;
  for (int i = 0; i < 3; ++i) wg.Go([&] { errors.Send(ReadError(server)); });
  for (const time::Time later :
       {time::Now() + 1h, time::Time{}, time::Time(time::Duration::max())}) {
    Must(server.SetDeadline(later));
    AwaitAllBlocked();
    EXPECT_EQ(errors.Len(), 0);
  }
  Must(server.SetDeadline(time::Now() - 24h * 365 * 100));
  for (int i = 0; i < 3; ++i) EXPECT_TRUE(IsTimeout(errors.Recv()));
  wg.Wait();
}

TEST_P(AnyConn, HalfCloseGivesEofAndLeavesTheOtherDirection) {
  const auto [client, server] = Connect();
  ExpectToCarry(client, server);
  Must(client.CloseWrite());
  const absl::Status eof = ReadError(server);
  EXPECT_TRUE(eof == io::Eof) << eof;
  EXPECT_FALSE(IsClosed(eof) || IsTimeout(eof) || Errno(eof) != 0);
  ExpectToCarry(server, client);
  EXPECT_FALSE(client.Write("more").err.ok());
}

TEST_P(AnyConn, CloseFailsBlockedAndLaterCalls) {
  const auto [client, server] = Connect();
  sync::WaitGroup wg;
  for (int i = 0; i < 2; ++i) {
    wg.Go([&] { EXPECT_TRUE(IsClosed(ReadError(client))); });
    wg.Go([&] { EXPECT_TRUE(IsClosed(client.Write(Pattern(kFlood)).err)); });
  }
  AwaitAllBlocked();
  Must(client.Close());
  wg.Wait();
  EXPECT_TRUE(IsClosed(ReadError(client)));
  EXPECT_TRUE(IsClosed(client.Write("x").err));
  EXPECT_TRUE(IsClosed(client.SetDeadline({})));
  EXPECT_EQ(client.LocalAddr(), server.RemoteAddr());
  EXPECT_LT(ReadAll(server).size(), kFlood);
}

TEST_P(AnyConn, DeadlineEndsAReadNoSoonerAndLeavesTheConnectionUsable) {
  const auto [client, server] = Connect();
  const time::Time deadline = time::Now() + 5ms;
  Must(server.SetReadDeadline(deadline));
  const absl::Status err = ReadError(server);
  EXPECT_GE(time::Now(), deadline);
  EXPECT_TRUE(errors::Is(err, ErrDeadlineExceeded)) << err;
  EXPECT_FALSE(errors::Is(err, context::DeadlineExceeded));
  ExpectToCarry(server, client);
  sync::WaitGroup wg;
  wg.Go([&] { Must(client.Write("y").err); });
  AwaitAllBlocked();
  EXPECT_TRUE(IsTimeout(ReadError(server))) << "even with data waiting";
  Must(server.SetReadDeadline({}));
  EXPECT_EQ(ReadExactly(server, 1), "y");
  wg.Wait();
}

TEST_P(AnyConn, DeadlineMayBeADate) {
  const auto [client, server] = Connect();
  Must(server.SetDeadline(absl::Now() - absl::Seconds(1)));
  EXPECT_TRUE(IsTimeout(server.Write("x").err));
  Must(server.SetDeadline(absl::InfiniteFuture()));
  ExpectToCarry(server, client);
}

TEST_P(AnyConn, IsAReaderAndAWriter) {
  const auto [client, server] = Connect();
  sync::WaitGroup wg;
  wg.Go([out = io::WriteCloser(client)] {
    Must(io::Copy(out, io::NewStringReader("one\r\ntwo")).err);
    Must(out.Close());
  });
  std::string lines;
  const auto scanner = bufio::NewScanner(server);
  while (scanner.Scan()) lines += scanner.Text() + ";";
  Must(scanner.Err());
  EXPECT_EQ(lines, "one;two;");
  wg.Wait();
}

TEST(Errors, SurviveWrappingAndJoining) {
  const auto [client, server] = MakePair();
  const auto bury = [](const absl::Status& err) {
    return errors::Wrap(
        errors::Join(errors::New("other"), errors::Wrap(err, "inner")),
        "outer");
  };
  Must(client.CloseWrite());
  EXPECT_TRUE(IsEof(bury(ReadError(server))));
  EXPECT_EQ(Errno(bury(client.Write("x").err)), EPIPE);
  Must(server.SetDeadline(time::Now()));
  EXPECT_TRUE(IsTimeout(bury(ReadError(server))));
  EXPECT_FALSE(IsClosed(bury(ReadError(server))));
  Must(server.Close());
  EXPECT_TRUE(IsClosed(bury(ReadError(server))));
  EXPECT_TRUE(errors::Unwrap(ReadError(server)) == ErrClosed);
  EXPECT_FALSE(IsEof(bury(ReadError(server))) || IsTimeout(bury(ErrClosed)));
  EXPECT_TRUE(errors::Is(bury(LookupHost("a b").status()), ErrNoSuchHost));
  EXPECT_FALSE(IsEof(absl::OutOfRangeError("EOF")));
}

TEST(Custom, GivesItselfBackAndReachesTheInnerSocket) {
  const auto [client, server] = MakePair();
  const Conn conn = std::make_shared<Counting>(server);
  ExpectToCarry(client, conn);
  EXPECT_EQ(conn.As<Counting>()->bytes, 4u);
  EXPECT_EQ(conn.As<Counting>()->Inner(), server);
  EXPECT_EQ(server.As<Counting>(), nullptr);
  EXPECT_EQ(Conn().As<Counting>(), nullptr);
  EXPECT_EQ(NumberOf(conn), NumberOf(server));
  EXPECT_TRUE(Conn(std::shared_ptr<Counting>()) == nullptr);
}

TEST(Custom, RefusesWhatItLacks) {
  const Conn conn = std::make_shared<Counting>();
  EXPECT_EQ(Message(ReadError(conn)), "Read: unsupported operation");
  EXPECT_TRUE(absl::IsUnimplemented(conn.SetDeadline({})));
  EXPECT_EQ(Errno(conn.SetNoDelay(true)), ENOTSOCK);
  EXPECT_EQ(Errno(conn.SyscallConn().Control([](int) {})), ENOTSOCK);
  EXPECT_EQ(conn.LocalAddr(), nullptr);
  const Listener listener = std::make_shared<CountingListener>();
  EXPECT_NE(listener.As<CountingListener>(), nullptr);
  EXPECT_TRUE(absl::IsUnimplemented(listener.Accept().status()));
}

TEST(Pipe, IsDurableAndKeepsVirtualTime) {
  synctest::Test([] {
    const auto [near, far] = Pipe();
    const time::Time start = time::Now();
    Must(near.SetDeadline(start + 1h));
    sync::WaitGroup wg;
    for (int i = 0; i < 2; ++i) {
      wg.Go([&] {
        EXPECT_EQ(Message(near.Write("x").err), "write pipe: i/o timeout");
      });
    }
    synctest::Wait();
    Must(near.SetWriteDeadline(start + 2h));
    EXPECT_EQ(Message(ReadError(near)), "read pipe: i/o timeout");
    EXPECT_EQ(time::Since(start), 1h);
    wg.Wait();
    EXPECT_EQ(time::Since(start), 2h);
  });
}

TEST(Pipe, MatchesEvenEmptyCallsAndFailsAsGosDoes) {
  synctest::Test([] {
    const auto [near, far] = Pipe();
    EXPECT_EQ(near.LocalAddr().Network(), "pipe");
    EXPECT_EQ(near.RemoteAddr().String(), "pipe");
    bool written = false;
    Go([&] { written = near.Write("").err.ok(); });
    synctest::Wait();
    EXPECT_FALSE(written);
    Must(ReadError(far));
    synctest::Wait();
    EXPECT_TRUE(written);
    Must(far.Close());
    Must(far.Close());
    EXPECT_TRUE(ReadError(near) == io::Eof);
    EXPECT_TRUE(ReadError(far) == io::ErrClosedPipe);
    EXPECT_TRUE(near.Write("x").err == io::ErrClosedPipe);
    EXPECT_TRUE(near.SetDeadline({}) == io::ErrClosedPipe);
  });
}

TEST(Pipe, CountsExactlyWhatArrivesOnEverySchedule) {
  const synctest::Report report = synctest::Explore({.runs = 300}, [] {
    const auto [near, far] = Pipe();
    std::atomic<size_t> written = 0;
    std::atomic<size_t> read = 0;
    sync::WaitGroup wg;
    for (int i = 0; i < 2; ++i) {
      wg.Go([&] { written += near.Write("abc").n; });
      wg.Go([&] {
        char buffer[2];
        while (const size_t n = far.Read(buffer).n) read += n;
      });
    }
    wg.Go([&] { near.SetWriteDeadline(time::Now() + 1ms).IgnoreError(); });
    Must(far.Close());
    wg.Wait();
    EXPECT_EQ(written, read);
  });
  EXPECT_FALSE(report.failed) << report.message;
}

TEST(Pipe, WaitThatNeverEndsIsReported) {
  const synctest::Report report = synctest::Explore({.runs = 1}, [] {
    const auto [near, far] = Pipe();
    ReadError(near).IgnoreError();
  });
  EXPECT_NE(report.message.find("deadlock"), std::string::npos)
      << report.message;
}

}  // namespace
}  // namespace gort::net
