// The exhaustive search as users see it, and gort's own packages under it.

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "gort/atomic/atomic.h"
#include "gort/chan/chan.h"
#include "gort/context/context.h"
#include "gort/gort.h"
#include "gort/io/io.h"
#include "gort/net/net.h"
#include "gort/sync/sync.h"
#include "gort/testing/test_support.h"
#include "gort/testing/testing.h"
#include "gort/time/time.h"
#include "gort/xsync/errgroup.h"
#include "gort/xsync/rate.h"
#include "gort/xsync/scope.h"
#include "gort/xsync/semaphore.h"
#include "gort/xsync/singleflight.h"
#include "gtest/gtest.h"

namespace gort {
namespace {

using namespace std::chrono_literals;
using context::Background;
using synctest::Explore;
using synctest::Report;
using Results = std::set<std::string>;

// What `body` returns under all schedules, none of which may fail. Three
// goroutines that share a lock have too many without a bound.
Results AllResults(absl::FunctionRef<std::string()> body,
                   std::optional<int> max_preemptions = std::nullopt) {
  Results results;
  const Report report = Explore(
      {.runs = 20'000, .exhaustive = true, .max_preemptions = max_preemptions},
      [&] { results.insert(body()); });
  EXPECT_EQ(report.message, "");
  EXPECT_TRUE(report.exhausted);
  return results;
}

// Runs the last function itself.
void Together(const std::vector<absl::FunctionRef<void()>>& functions) {
  sync::WaitGroup group;
  for (size_t i = 0; i + 1 < functions.size(); ++i) group.Go(functions[i]);
  functions.back()();
  group.Wait();
}

void LoseAnUpdate() {
  atomic::Int32 hits;
  const auto hit = [&] { hits.Store(hits.Load() + 1); };
  Together({hit, hit});
  EXPECT_EQ(hits.Load(), 2);
}

TEST(ExhaustiveTest, StepsThatCommuteAreTriedInOneOrder) {
  const Report report = Explore({.exhaustive = true}, [] {
    for (int i = 0; i < 5; ++i) {
      Go([] {
        const auto own = MakeChan<int>(3);
        for (int j = 0; j < 3; ++j) own.Send(j);
      });
    }
  });
  EXPECT_TRUE(report.exhausted);
  EXPECT_EQ(report.runs, 1);
}

TEST(ExhaustiveTest, SaysWhetherItFinished) {
  const auto orders = [] {
    const auto order = MakeChan<int>(4);
    for (int i = 0; i < 4; ++i) Go([=] { order.Send(i); });
  };
  const Report all = Explore({.exhaustive = true}, orders);
  EXPECT_TRUE(all.exhausted);
  EXPECT_EQ(all.runs, 24);
  EXPECT_FALSE(Explore({.runs = 23, .exhaustive = true}, orders).exhausted);

  int calls = 0;
  const auto varies = [&] { ++calls == 1 ? orders() : Gosched(); };
  EXPECT_FALSE(Explore({.exhaustive = true}, varies).exhausted);
}

TEST(ExhaustiveTest, KeepsToItsBoundAndReplaysBySchedule) {
  const Report none =
      Explore({.exhaustive = true, .max_preemptions = 0}, LoseAnUpdate);
  EXPECT_TRUE(none.exhausted && !none.failed) << none.message;
  EXPECT_EQ(none.preemptions_covered, 0);
  const Report one =
      Explore({.exhaustive = true, .max_preemptions = 1}, LoseAnUpdate);
  EXPECT_TRUE(Has(one.message, "GORT_SCHEDULE=" + one.schedule + " "));
  EXPECT_EQ(Explore({.schedule = one.schedule}, LoseAnUpdate).message,
            one.message);
}

// The lost update comes first, and is followed by more orders than any budget
// covers. A depth-first search alone would vary only those.
TEST(ExhaustiveTest, FindsAShallowBugAheadOfADeepSearch) {
  const auto contend = [] {
    atomic::Int32 count;
    const auto add = [&] {
      for (int i = 0; i < 12; ++i) count.Add(1);
    };
    Together({add, add});
  };
  EXPECT_TRUE(Has(Explore({.exhaustive = true},
                          [&] {
                            LoseAnUpdate();
                            contend();
                          })
                      .message,
                  "failed expectation"));

  testing::internal::CaptureStderr();
  const Report report = Explore({.exhaustive = true}, contend);
  const std::string printed = testing::internal::GetCapturedStderr();
  EXPECT_FALSE(report.failed || report.exhausted) << report.message;
  EXPECT_GE(report.preemptions_covered, 1);
  EXPECT_TRUE(Has(printed, "every schedule with at most " +
                               std::to_string(report.preemptions_covered)));
}

TEST(ExhaustiveTest, GuardAgainstAHangRaisesNoAlarm) {
  const Report report = Explore({.exhaustive = true}, [] {
    const auto reply = MakeChan<int>(1);
    Go([=] { reply.Send(1); });
    EXPECT_EQ(Select(Recv(reply), time::Timeout(30s)), 0);
  });
  EXPECT_TRUE(report.exhausted && !report.failed) << report.message;
  EXPECT_GT(report.discarded, 0);
}

TEST(ExhaustiveTest, CorrectSpinningIsNoLivelockAndHasNoEnd) {
  const Report report = Explore({.runs = 50, .exhaustive = true}, [] {
    atomic::Bool ready;
    Together({[&] { ready.Store(true); },
              [&] {
                while (!ready.Load()) {
                }
              }});
  });
  EXPECT_FALSE(report.failed || report.exhausted) << report.message;
}

TEST(EveryScheduleTest, SemaphoreLosesNoWeightToACancellation) {
  const auto body = [] {
    semaphore::Weighted weighted(1);
    const auto context = context::WithCancel(Background());
    EXPECT_TRUE(weighted.TryAcquire(1));
    bool acquired = false;
    Together({[&] { acquired = weighted.Acquire(context.first, 1).ok(); },
              [&] { context.second(); }, [&] { weighted.Release(1); }});
    EXPECT_EQ(weighted.TryAcquire(1), !acquired);
    return acquired ? "acquired" : "canceled";
  };
  EXPECT_EQ(AllResults(body, /*max_preemptions=*/2),
            (Results{"acquired", "canceled"}));
}

TEST(EveryScheduleTest, ErrgroupCancelsWithTheErrorThatItReturns) {
  const auto body = [] {
    auto [group, ctx] = errgroup::WithContext(Background());
    group.SetLimit(2);
    for (const char* name : {"a", "b"}) {
      group.Go([name] { return absl::UnknownError(name); });
    }
    const absl::Status error = group.Wait();
    EXPECT_EQ(context::Cause(ctx), error);
    return std::string(error.message());
  };
  EXPECT_EQ(AllResults(body), (Results{"a", "b"}));
}

TEST(EveryScheduleTest, SingleflightSharesACallOrMakesTwo) {
  const auto body = [] {
    singleflight::Group<int> group;
    atomic::Int32 calls;
    const auto call = [&] { return calls.Add(1); };
    const auto later = group.DoChan("key", call);
    const singleflight::Result<int> second = group.Do("key", call);
    const singleflight::Result<int> first = later.Recv();
    EXPECT_EQ(first.Shared, second.Shared);
    return std::to_string(first.Val) + std::to_string(second.Val) +
           (first.Shared ? " shared" : "");
  };
  EXPECT_EQ(AllResults(body), (Results{"11 shared", "12"}));
}

TEST(EveryScheduleTest, ScopeJoinsAndRethrowsOneException) {
  const auto body = [] {
    bool joined = false;
    try {
      Scoped(Background(), [&](Scope& scope) {
        scope.Go([&] {
          scope.Context().Done().Recv();
          joined = true;
        });
        scope.Go([] { throw Panic("goroutine"); });
        throw Panic("body");
      });
    } catch (const Panic& panic) {
      EXPECT_TRUE(joined);
      return std::string(panic.what());
    }
    return std::string("nothing");
  };
  EXPECT_EQ(AllResults(body), (Results{"body", "goroutine"}));
}

TEST(EveryScheduleTest, LimiterGivesItsLastTokenOnce) {
  const auto body = [] {
    const rate::Limiter limiter = rate::NewLimiter(1, 1);
    bool first = false;
    bool second = false;
    Together(
        {[&] { first = limiter.Allow(); }, [&] { second = limiter.Allow(); }});
    return std::to_string(first) + std::to_string(second);
  };
  EXPECT_EQ(AllResults(body), (Results{"01", "10"}));
}

TEST(EveryScheduleTest, ChildContextKeepsTheFirstCause) {
  const auto body = [] {
    const auto parent = context::WithCancelCause(Background());
    absl::Status seen;
    context::Context kept;
    Together({[&] { parent.second(absl::UnknownError("parent")); },
              [&] {
                const auto child = context::WithTimeout(parent.first, 1ms);
                kept = child.first;
                kept.Done().Recv();
                seen = context::Cause(kept);
              }});
    EXPECT_EQ(context::Cause(kept), seen);
    return std::string(seen.message());
  };
  EXPECT_EQ(AllResults(body), (Results{"context deadline exceeded", "parent"}));
}

TEST(EveryScheduleTest, AfterFuncEitherRunsOrIsStopped) {
  const auto body = [] {
    const auto context = context::WithCancel(Background());
    bool ran = false;
    bool stopped = false;
    const auto stop = context::AfterFunc(context.first, [&] { ran = true; });
    Together({[&] { context.second(); }, [&] { stopped = stop(); }});
    synctest::Wait();
    return std::string(ran ? "ran" : "") + (stopped ? "stopped" : "");
  };
  EXPECT_EQ(AllResults(body), (Results{"ran", "stopped"}));
}

// Returns what arrives of a write that races with a close.
template <typename Reader, typename Writer>
std::string WriteAndClose(const Reader& reader, const Writer& writer) {
  size_t written = 0;
  std::string text;
  Together({[&] { written = writer.Write("ab").n; },
            [&] { writer.Close().IgnoreError(); },
            [&] {
              for (char byte = 0; reader.Read({&byte, 1}).n == 1;) text += byte;
            }});
  EXPECT_EQ(text.size(), written);
  return text;
}

TEST(EveryScheduleTest, IoPipeCountsWhatArrives) {
  const auto body = [] {
    const auto [reader, writer] = io::Pipe();
    return WriteAndClose(reader, writer);
  };
  EXPECT_EQ(AllResults(body, /*max_preemptions=*/2), (Results{"", "a", "ab"}));
}

TEST(EveryScheduleTest, NetPipeCountsWhatArrives) {
  const auto body = [] {
    const auto [near, far] = net::Pipe();
    return WriteAndClose(near, far);
  };
  EXPECT_EQ(AllResults(body), (Results{"", "a", "ab"}));
}

}  // namespace
}  // namespace gort
