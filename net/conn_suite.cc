#include "gort/net/conn_suite.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>
#include <thread>
#include <vector>

#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "gort/chan/chan.h"
#include "gort/context/context.h"
#include "gort/errors/errors.h"
#include "gort/gort.h"
#include "gort/io/bufio.h"
#include "gort/io/io.h"
#include "gort/net/net.h"
#include "gort/sync/sync.h"
#include "gort/testing/support/helpers.h"
#include "gort/time/time.h"

namespace gort::net {

void ExpectToCarry(const Conn& from, const Conn& to) {
  sync::WaitGroup wg;
  wg.Go([&] { Must(from.Write("ping").err); });
  EXPECT_EQ(ReadExactly(to, 4), "ping");
  wg.Wait();
}

namespace {

using namespace std::chrono_literals;

// What is left of a stream whose writer was stopped in the middle of a Write.
std::string ReadRest(const Conn& conn, bool framed) {
  const io::Buffer rest;
  const absl::Status err = io::Copy(rest, conn).err;
  EXPECT_TRUE(err.ok() || (framed && errors::Is(err, io::ErrUnexpectedEof)))
      << err;
  return rest.String();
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
  EXPECT_TRUE(client.Close().ok() || GetParam().framed);
  EXPECT_TRUE(start + ReadRest(server, GetParam().framed) ==
              data.substr(0, result.n));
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
  EXPECT_LT(ReadRest(server, GetParam().framed).size(), kFlood);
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
  EXPECT_TRUE(IsTimeout(ReadError(server)));
  if (!GetParam().framed) {
    EXPECT_TRUE(IsTimeout(server.Write("x").err));
  }
  Must(server.SetDeadline(absl::InfiniteFuture()));
  ExpectToCarry(server, client);
}

TEST_P(AnyConn, TakesAnyKindOfTextAndBytes) {
  const auto [client, server] = Connect();
  sync::WaitGroup wg;
  wg.Go([&] {
    Must(client.Write(std::vector<uint8_t>{255}).err);
    Must(client.Write(absl::UnknownError("text").message()).err);
  });
  std::array<std::byte, 1> first;
  Must(server.Read(first).err);
  EXPECT_EQ(first[0], std::byte{255});
  EXPECT_EQ(ReadExactly(server, 4), "text");
  wg.Wait();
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

}  // namespace
}  // namespace gort::net
