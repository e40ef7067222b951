// Runs conn_suite.h over net's own connections, and tests custom.h.

#include <gtest/gtest.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <memory>
#include <span>
#include <string>

#include "gort/errors/errors.h"
#include "gort/gort.h"
#include "gort/io/io.h"
#include "gort/net/conn_suite.h"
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

Pair PipePair() {
  const auto [listener, dial] = PipeListener();
  return {Must(dial()), Must(listener.Accept())};
}

Pair UnixPair() { return Narrow(MakePair(Must(Listen("unix", "")))); }

Pair WrappedPair() {
  return Narrow(MakePair(
      std::make_shared<CountingListener>(Must(Listen("tcp", "127.0.0.1:0")))));
}

INSTANTIATE_TEST_SUITE_P(
    , AnyConn,
    testing::Values(ConnKind{"Tcp", [] { return Narrow(MakePair()); }},
                    ConnKind{"Unix", UnixPair}, ConnKind{"Pipe", PipePair},
                    ConnKind{"Wrapped", WrappedPair}),
    testing::PrintToStringParamName());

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

TEST(PipeListener, AcceptsInTheOrderOfDialling) {
  OnThreadAndGoroutine([] {
    const auto [listener, dial] = PipeListener();
    EXPECT_EQ(listener.Addr().Network(), "pipe");
    const Conn first = Must(dial());
    const Conn second = Must(dial());
    ExpectToCarry(first, Must(listener.Accept()));
    ExpectToCarry(Must(listener.Accept()), second);
  });
}

TEST(PipeListener, IsDurableAndKeepsVirtualTime) {
  synctest::Test([] {
    const auto [listener, dial] = PipeListener();
    const time::Time start = time::Now();
    sync::WaitGroup wg;
    wg.Go([&] { EXPECT_TRUE(IsTimeout(listener.Accept().status())); });
    synctest::Wait();
    Must(listener.SetDeadline(start + 1h));
    wg.Wait();
    EXPECT_EQ(time::Since(start), 1h);
    Must(listener.SetDeadline({}));
    wg.Go([&] { EXPECT_TRUE(IsClosed(listener.Accept().status())); });
    synctest::Wait();
    Must(listener.Close());
    wg.Wait();
  });
}

TEST(PipeListener, RefusesOnceClosedOrDropped) {
  for (const bool drop : {false, true}) {
    auto [listener, dial] = PipeListener();
    const Conn unaccepted = Must(dial());
    if (drop) {
      listener = nullptr;
    } else {
      Must(listener.Close());
      EXPECT_TRUE(IsClosed(listener.Close()));
      EXPECT_TRUE(IsClosed(listener.Accept().status()));
    }
    EXPECT_TRUE(IsEof(ReadError(unaccepted)));
    EXPECT_EQ(Errno(dial().status()), ECONNREFUSED);
  }
}

TEST(PipeListener, StrandsNoDiallerOnAnySchedule) {
  const synctest::Report report = synctest::Explore({.runs = 300}, [] {
    const auto [listener, dial] = PipeListener();
    sync::WaitGroup wg;
    for (int i = 0; i < 2; ++i) {
      wg.Go([&] {
        while (listener.Accept().ok()) {
        }
      });
      wg.Go([&] {
        const absl::StatusOr<Conn> conn = dial();
        EXPECT_TRUE(!conn.ok() || IsEof(ReadError(*conn)));
      });
    }
    Must(listener.Close());
    wg.Wait();
  });
  EXPECT_FALSE(report.failed) << report.message;
}

}  // namespace
}  // namespace gort::net
