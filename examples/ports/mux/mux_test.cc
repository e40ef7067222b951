// The C++ multiplexer over net::Pipe, in virtual time and on many schedules.

#include <arpa/inet.h>
#include <gtest/gtest.h>

#include <array>
#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "absl/functional/function_ref.h"
#include "gort/errors/errors.h"
#include "gort/examples/ports/mux/cpp/session.h"
#include "gort/gort.h"
#include "gort/io/io.h"
#include "gort/net/test_support.h"
#include "gort/testing/explore.h"
#include "gort/testing/synctest.h"

namespace mux {
namespace {

namespace io = gort::io;
namespace synctest = gort::synctest;
using namespace std::chrono_literals;
using net::Must;

std::shared_ptr<Session> Start(const net::Conn& conn, bool server) {
  return Session::Start(conn,
                        {.server = server, .keep_alive = 10s, .timeout = 30s});
}

// A failure to open or accept is one of the test, and gives a closed stream.
net::Conn OrClosed(const absl::StatusOr<net::Conn>& stream) {
  EXPECT_TRUE(stream.ok()) << stream.status();
  return stream.ok() ? *stream : net::Pipe().first;
}

struct Sessions {
  Sessions() {
    std::tie(near, far) = net::Pipe();
    client = Start(near, false);
    server = Start(far, true);
  }
  ~Sessions() {
    client->Close();
    server->Close();
  }

  net::Conn Open() const {
    return OrClosed(client->Open(context::Background()));
  }
  net::Conn Accept() const {
    return OrClosed(server->Accept(context::Background()));
  }

  net::Conn near, far;
  std::shared_ptr<Session> client, server;
};

void Explore(absl::FunctionRef<void()> body) {
  const synctest::Report report = synctest::Explore({}, body);
  EXPECT_FALSE(report.failed) << report.message;
}

void Write(const net::Conn& stream, std::string_view data) {
  EXPECT_EQ(stream.Write(data).err, absl::OkStatus());
}

std::string Drain(const net::Conn& stream) {
  return io::ReadAll(stream).value_or("failed");
}

TEST(Mux, StreamsDoNotMix) {
  Explore([] {
    const Sessions sessions;
    sync::WaitGroup wg;
    for (const std::string text : {"one", "two"}) {
      wg.Go([&] {
        const net::Conn stream = sessions.Accept();
        Write(stream, Drain(stream) + "!");
        stream.Close().IgnoreError();
      });
      wg.Go([&, text] {
        const net::Conn stream = sessions.Open();
        Write(stream, text);
        stream.CloseWrite().IgnoreError();
        EXPECT_EQ(Drain(stream), text + "!");
        stream.Close().IgnoreError();
      });
    }
    wg.Wait();
  });
}

TEST(Mux, CreditLetsThroughMoreThanTheWindow) {
  const std::string data = net::Pattern(kWindow + 1);
  Explore([&] {
    const Sessions sessions;
    sync::WaitGroup wg;
    wg.Go([&] { EXPECT_TRUE(Drain(sessions.Accept()) == data); });
    const net::Conn stream = sessions.Open();
    Write(stream, data);
    stream.Close().IgnoreError();
    wg.Wait();
  });
}

TEST(Mux, CloseDeliversWhatWasWritten) {
  Explore([] {
    const Sessions sessions;
    const net::Conn stream = sessions.Open();
    Write(stream, "last words");
    stream.Close().IgnoreError();
    sessions.client->Close();
    EXPECT_EQ(Drain(sessions.Accept()), "last words");
    EXPECT_EQ(sessions.server->Err(), ErrGoodbye);
  });
}

TEST(Mux, BrokenConnectionEndsEveryCallAndIsNoEof) {
  Explore([] {
    const Sessions sessions;
    const net::Conn stream = sessions.Open();
    sync::WaitGroup wg;
    wg.Go([&] { EXPECT_FALSE(io::ReadAll(stream).ok()); });
    wg.Go([&] {
      EXPECT_FALSE(sessions.client->Accept(context::Background()).ok());
    });
    wg.Go([&] { sessions.server->Close(); });
    sessions.far.Close().IgnoreError();
    wg.Wait();
  });
}

TEST(Mux, FreesSessionsAndStreamsThatWereNeverClosedOrAccepted) {
  Explore([] {
    std::vector<std::weak_ptr<Session>> watched;
    net::Conn survivor;
    {
      const Sessions sessions;
      watched = {sessions.client, sessions.server};
      survivor = sessions.Open();
      sessions.Open();
    }
    synctest::Wait();
    for (const auto& session : watched) EXPECT_TRUE(session.expired());
    EXPECT_FALSE(survivor.Write("x").err.ok());
    EXPECT_TRUE(survivor.Close().ok());
  });
}

TEST(Mux, FullStreamTimesOutAndDelaysNoOther) {
  synctest::Test([] {
    const Sessions sessions;
    const net::Conn full = sessions.Open();
    const time::Time deadline = time::Now() + 1h;
    Must(full.SetDeadline(deadline));
    const auto [n, err] = full.Write(std::string(2 * kWindow, 'x'));
    EXPECT_EQ(n, kWindow);
    EXPECT_TRUE(net::IsTimeout(err));
    EXPECT_EQ(time::Now(), deadline) << "pings keep the session alive";
    Write(sessions.Open(), "x");
    sessions.Accept();
    EXPECT_EQ(net::ReadExactly(sessions.Accept(), 1), "x");
  });
}

TEST(Mux, OpenWaitsUntilBothSidesHaveClosedAStream) {
  synctest::Test([] {
    const Sessions sessions;
    for (size_t i = 0; i < kMaxStreams; ++i) Must(sessions.Open().Close());
    const auto [ctx, cancel] = context::WithTimeout(context::Background(), 1s);
    EXPECT_TRUE(sessions.client->Open(ctx).status() ==
                context::DeadlineExceeded);
    cancel();
    Must(sessions.Accept().Close());
    sessions.Open();
  });
}

// How a server's session ends, with a peer that sends `frames` and only reads.
absl::Status Ending(const std::vector<std::array<uint32_t, 3>>& frames) {
  const auto [near, far] = net::Pipe();
  const auto session = Start(near, true);
  gort::Go([far] { io::Copy(io::Discard, far).err.IgnoreError(); });
  for (std::array<uint32_t, 3> frame : frames) {
    const bool has_body = Kind{frame[0]} == Kind::kData;
    const std::string body(has_body ? frame[2] : 0, 'x');
    for (uint32_t& word : frame) word = htonl(word);
    far.Write(frame.data(), sizeof frame).err.IgnoreError();
    if (has_body) far.Write(body).err.IgnoreError();
  }
  session->Done().Recv();
  session->Close();
  return session->Err();
}

TEST(Mux, GivesUpOnASilentPeer) {
  synctest::Test([] {
    const time::Time start = time::Now();
    EXPECT_TRUE(errors::Is(Ending({}), net::ErrDeadlineExceeded));
    EXPECT_EQ(time::Since(start), 30s);
  });
}

TEST(Mux, RefusesAPeerThatBreaksTheRules) {
  constexpr std::array<uint32_t, 3> kOpen = {0, 0, 0};
  constexpr std::array<uint32_t, 3> kData = {1, 0, kMaxBody};
  constexpr std::array<uint32_t, 3> kClose = {4, 0, 0};
  synctest::Test([&] {
    EXPECT_TRUE(net::IsTimeout(Ending({kOpen, kData, kData, kData, kData})));
    EXPECT_EQ(Ending({kOpen, kData, kData, kData, kData, kData}), ErrProtocol);
    EXPECT_EQ(Ending({kData}), ErrProtocol);
    EXPECT_EQ(Ending({kOpen, kOpen}), ErrProtocol);
    EXPECT_EQ(Ending({kOpen, kClose, kClose}), ErrProtocol);
    EXPECT_EQ(Ending({kOpen, {1, 0, kMaxBody + 1}}), ErrProtocol);
    EXPECT_EQ(Ending({kOpen, {2, 0, 1}}), ErrProtocol);
    EXPECT_EQ(Ending({kOpen, {99, 0, 0}}), ErrProtocol);
  });
}

}  // namespace
}  // namespace mux
