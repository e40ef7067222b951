#include "gort/xsync/scope.h"

#include <memory>
#include <string>
#include <vector>

#include "gort/chan/chan.h"
#include "gort/context/context.h"
#include "gort/gort.h"
#include "gort/sync/sync.h"
#include "gort/testing/explore.h"
#include "gort/testing/support/helpers.h"
#include "gort/xsync/singleflight.h"
#include "gtest/gtest.h"

namespace subject {

[[gnu::noinline]] void Thrower(bool really) {
  if (really) throw gort::Panic("boom");
}

}  // namespace subject

namespace gort {
namespace {

using ::gort::context::Background;

TEST(Scoped, WaitsForEveryGoroutineAndItsCaptures) {
  OnThreadAndGoroutine([] {
    std::vector<int> squares(8);
    const auto token = std::make_shared<int>();
    context::Context inner;
    const auto result = Scoped(Background(), [&](Scope& scope) {
      inner = scope.Context();
      const auto square = [&, token](int i) {
        EXPECT_TRUE(inner.Err().ok());
        squares[i] = i * i;
      };
      for (int i = 0; i < 8; ++i) {
        scope.Go([&, i, square] { scope.Go(square, i); });
      }
      scope.Go([] { Goexit(); });
      return std::make_unique<int>(3);
    });
    EXPECT_EQ(squares, (std::vector{0, 1, 4, 9, 16, 25, 36, 49}));
    EXPECT_EQ(token.use_count(), 1);
    EXPECT_EQ(*result, 3);
    EXPECT_EQ(inner.Err(), context::Canceled);
  });
}

TEST(Scoped, EveryWayOutCancelsAndWaits) {
  enum Way { kBodyThrows, kGoroutineThrows, kGoexit, kCancel, kParent };
  for (const Way way :
       {kBodyThrows, kGoroutineThrows, kGoexit, kCancel, kParent}) {
    const auto report = synctest::Explore({.runs = 30}, [&] {
      bool joined = false;
      std::string thrown = "exited";
      const auto parent = context::WithCancel(Background());
      const auto body = [&](Scope& scope) {
        scope.Go([&] {
          scope.Context().Done().Recv();
          joined = true;
          if (way <= kGoexit) throw Panic("second");
        });
        if (way == kBodyThrows) throw Panic("first");
        if (way == kGoroutineThrows) scope.Go([] { throw Panic("first"); });
        if (way == kGoexit) Goexit();
        if (way == kCancel) scope.Cancel();
        if (way == kParent) parent.second();
      };
      sync::WaitGroup wg;
      wg.Go([&] { thrown = PanicOf([&] { Scoped(parent.first, body); }); });
      wg.Wait();
      EXPECT_TRUE(joined);
      EXPECT_EQ(thrown, way < kGoexit    ? "first"
                        : way == kGoexit ? "exited"
                                         : "no panic");
    });
    EXPECT_FALSE(report.failed) << way << ": " << report.message;
  }
}

TEST(RethrowDeathTest, TheReportShowsTheFirstThrow) {
  const auto expect = [](const char* pattern, void (*program)()) {
    EXPECT_EXIT(Main(program), testing::ExitedWithCode(2), pattern);
  };
  constexpr char kThrower[] = "^panic: boom\n.*subject::Thrower";
  expect(kThrower, [] { sync::OnceFunc([] { subject::Thrower(true); })(); });
  expect(kThrower, [] {
    const auto once = sync::OnceFunc([] { subject::Thrower(true); });
    OnGoroutine([&] { PanicOf(once); });
    sync::OnceFunc(once)();
  });
  expect(kThrower, [] {
    Scoped(Background(),
           [](Scope& scope) { scope.Go(subject::Thrower, true); });
  });
  expect(kThrower, [] {
    singleflight::Group<int>().Do("k",
                                  [] { return subject::Thrower(true), 0; });
  });
  // One that was caught leaves no trace.
  expect(kThrower, [] {
    PanicOf(sync::OnceFunc([] { throw Panic("caught"); }));
    subject::Thrower(true);
  });
}

}  // namespace
}  // namespace gort
