// The exhaustive search against one that skips nothing, on generated programs.
// Both must reach the same outcomes.

#include <array>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <shared_mutex>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "gort/atomic/atomic.h"
#include "gort/chan/chan.h"
#include "gort/context/context.h"
#include "gort/gort.h"
#include "gort/sync/sync.h"
#include "gort/testing/internal/bubble.h"
#include "gort/testing/internal/exhaustive.h"
#include "gort/testing/internal/strategy.h"
#include "gort/testing/testing.h"
#include "gort/time/time.h"
#include "gtest/gtest.h"

namespace gort::internal {
namespace {

using namespace std::chrono_literals;

struct World {
  std::array<Chan<int>, 2> channels = {MakeChan<int>(), MakeChan<int>(1)};
  std::array<atomic::Int32, 2> numbers;
  std::array<sync::Mutex, 2> mutexes;
  std::array<int, 2> guarded = {};
  sync::Cond cond{mutexes[0]};
  sync::RWMutex rwmutex;
  int written = 0;  // Under `rwmutex`.
  sync::Once once;
  int first = 0;  // Under `once`.
  std::mutex std_mutex;
  std::condition_variable std_cond;
  std::shared_mutex std_shared;
  std::once_flag std_once;
  std::pair<context::Context, context::CancelFunc> context;
  time::Timer timer;
};

// Goroutine `self` acts on object `i` of its kind, and returns what it saw.
using Statement = int (*)(World& w, size_t i, int self);

int SwapLocked(World& w, size_t i, int self) {
  const std::lock_guard hold(w.mutexes[i]);
  return std::exchange(w.guarded[i], self);
}

int Swap(World& w, size_t i, int self) { return w.numbers[i].Swap(self); }
int Load(World& w, size_t i, int /*self*/) { return w.numbers[i].Load(); }
int Put(World& w, size_t i, int self) { return w.channels[i].Send(self), 0; }
int Take(World& w, size_t i, int /*self*/) { return w.channels[i].Recv(); }
int Close(World& w, size_t i, int /*self*/) { return w.channels[i].Close(), 0; }
int Poll(World& w, size_t i, int /*self*/) {
  int value = -1;
  Select(Recv(w.channels[i], &value), Default());
  return value;
}

// A program draws its statements from one family, so that they often meet.
const std::vector<std::vector<Statement>>& Families() {
  static const std::vector<std::vector<Statement>> kFamilies = {
      {Swap, Load,
       [](World& w, size_t i, int) {
         if (w.numbers[i].Load() != 0) w.numbers[1 - i].Store(9);
         return 0;
       },
       [](World& w, size_t i, int self) {
         if (w.numbers[i].Load() == self - 1) throw Panic("ends the run");
         return 0;
       },
       [](World& w, size_t i, int self) {
         // The bubble does not schedule a FILE's lock, and takes no step under
         // it.
         flockfile(stdin);
         const absl::Cleanup unlock = [] { funlockfile(stdin); };
         return Swap(w, i, self);
       }},
      {Put, Take, Close, Poll,
       [](World& w, size_t i, int self) {
         return Select(Send(w.channels[i], self), Recv(w.channels[1 - i]));
       },
       [](World& w, size_t, int) {
         return Select(Recv(w.channels[0]), Recv(w.channels[1]));
       },
       [](World& w, size_t, int) {
         return static_cast<int>(w.channels[1].Len());
       }},
      {SwapLocked,
       [](World& w, size_t i, int self) {
         const std::lock_guard hold(w.mutexes[1 - i]);
         return SwapLocked(w, i, self);
       },
       [](World& w, size_t i, int) ABSL_NO_THREAD_SAFETY_ANALYSIS {
         return w.mutexes[i].TryLock() ? 1 : 0;
       },
       [](World& w, size_t, int) {
         const std::lock_guard hold(w.mutexes[0]);
         w.cond.Wait();
         return w.guarded[0];
       },
       [](World& w, size_t i, int) {
         return i == 0 ? w.cond.Signal() : w.cond.Broadcast(), 0;
       }},
      {[](World& w, size_t, int self) {
         const std::lock_guard hold(w.rwmutex);
         return std::exchange(w.written, self);
       },
       [](World& w, size_t, int) {
         const std::shared_lock hold(w.rwmutex);
         return w.written;
       },
       [](World& w, size_t, int) {
         const std::shared_lock hold(w.rwmutex, std::try_to_lock);
         return hold.owns_lock() ? w.written : -1;
       },
       [](World& w, size_t i, int self) {
         w.once.Do([&] { w.first = self + Swap(w, i, self); });
         return w.first;
       },
       Load},
      {[](World& w, size_t, int) { return w.context.second(), 0; },
       [](World& w, size_t, int) { return w.context.first.Err().ok() ? 1 : 0; },
       [](World& w, size_t i, int) {
         return Select(Recv(w.channels[i]), Recv(w.context.first.Done()));
       },
       [](World& w, size_t i, int self) {
         context::AfterFunc(w.context.first,
                            [&w, i, self] { Put(w, i, self); });
         return 0;
       },
       Put, Poll},
      {[](World&, size_t i, int) { return time::Sleep((1 + i) * 1ms), 0; },
       [](World& w, size_t i, int) {
         return Select(Recv(w.channels[i]), time::Timeout(1ms));
       },
       [](World& w, size_t, int) { return w.timer.Stop() ? 1 : 0; },
       [](World& w, size_t, int) { return w.timer.C.Recv(), 0; }, Put, Swap},
      {[](World& w, size_t, int self) {
         const std::lock_guard hold(w.std_mutex);
         return std::exchange(w.guarded[0], self);
       },
       [](World& w, size_t, int) {
         const std::unique_lock hold(w.std_mutex, std::try_to_lock);
         return hold.owns_lock() ? w.guarded[0] : -1;
       },
       [](World& w, size_t, int) {
         std::unique_lock hold(w.std_mutex);
         w.std_cond.wait(hold);
         return w.guarded[0];
       },
       [](World& w, size_t i, int) {
         return i == 0 ? w.std_cond.notify_one() : w.std_cond.notify_all(), 0;
       },
       [](World& w, size_t i, int self) {
         if (i == 0) {
           const std::shared_lock hold(w.std_shared);
           return w.written;
         }
         const std::lock_guard hold(w.std_shared);
         return std::exchange(w.written, self);
       },
       [](World& w, size_t i, int self) {
         std::call_once(w.std_once, [&] { w.first = self + Swap(w, i, self); });
         return w.first;
       }},
  };
  return kFamilies;
}

class Program {
 public:
  explicit Program(uint64_t seed) : family_(seed % Families().size()) {
    SeededRandom random(seed);
    const std::vector<Statement>& statements = Families()[family_];
    goroutines_.resize(2 + random.Below(2));
    for (size_t i = 0, count = 3 + random.Below(3); i < count; ++i) {
      goroutines_[i % goroutines_.size()].emplace_back(
          statements[random.Below(static_cast<uint32_t>(statements.size()))],
          random.Below(3) / 2);
    }
  }

  // Returns how the run ended, and what each goroutine saw.
  std::string Run(const RunPlan& plan, RunResult& outcome) {
    seen_.assign(goroutines_.size(), "");
    std::string result;
    TestBubble::Run(
        [&] { Body(); }, plan, outcome,
        [&] {
          // How far the others had got is no part of a crash.
          result =
              outcome.verdict == Verdict::kCrash
                  ? absl::StrCat(outcome.message, outcome.survivors[0].number)
                  : absl::StrCat("blocked ", absl::StrJoin(seen_, "|"));
        });
    world_.reset();
    return outcome.failed() ? result : absl::StrJoin(seen_, "|");
  }

 private:
  void Body() {
    world_ = std::make_unique<World>();
    if (family_ == 4) world_->context = WithCancel(context::Background());
    if (family_ == 5) world_->timer = time::NewTimer(1ms);
    for (size_t i = 1; i < goroutines_.size(); ++i) Go([this, i] { Act(i); });
    Act(0);
  }

  void Act(size_t goroutine) {
    for (const auto& [statement, object] : goroutines_[goroutine]) {
      const int value =
          statement(*world_, object, static_cast<int>(goroutine) + 1);
      absl::StrAppend(&seen_[goroutine], value, ",");
    }
  }

  const size_t family_;
  std::vector<std::vector<std::pair<Statement, size_t>>> goroutines_;
  std::unique_ptr<World> world_;
  std::vector<std::string> seen_;
};

// Counts through all sequences of choices, like an odometer.
class BruteForce final : public Strategy {
 public:
  explicit BruteForce(std::optional<int> max_preemptions)
      : max_preemptions_(max_preemptions) {}

  BubbleMember* Pick(const Candidates& candidates) override {
    std::array<BubbleMember*, 16> allowed = {};
    uint32_t count = 0;
    const auto offer = [&](BubbleMember* member) {
      if (!candidates.Preempts(member) || preemptions_ != max_preemptions_) {
        allowed[count++] = member;
      }
    };
    for (BubbleMember* m = candidates.ready.front(); m; m = m->links.next)
      offer(m);
    if (candidates.clock != Candidates::Clock::kStopped) offer(nullptr);
    BubbleMember* const chosen = allowed[Below(count)];
    if (candidates.Preempts(chosen)) ++preemptions_;
    return chosen;
  }

  uint32_t Below(uint32_t bound) override {
    if (position_ == length_) digits_[length_++] = {0, bound};
    return digits_[position_++].first;
  }

  bool OutOfSteps() const override { return false; }

  bool Advance() {
    position_ = 0;
    preemptions_ = 0;
    for (; length_ > 0; --length_) {
      auto& [value, bound] = digits_[length_ - 1];
      if (++value < bound) return true;
    }
    return false;
  }

 private:
  const std::optional<int> max_preemptions_;
  std::array<std::pair<uint32_t, uint32_t>, 256> digits_ = {};
  size_t length_ = 0;
  size_t position_ = 0;
  int preemptions_ = 0;
};

struct Tally {
  int programs = 0;
  int64_t outcomes = 0;
  int64_t brute_runs = 0;
  int64_t runs = 0;
};

// If the program is too big for brute force, the search must still reach all
// that this did, and all that random runs do.
void Compare(uint64_t seed, const synctest::ExploreOptions& options,
             Tally& tally) {
  Program program(seed);
  RunResult outcome;
  RunPlan plan = {.explores = true,
                  .early_timers = options.early_timers,
                  .linger = kSecond};

  std::set<std::string> expected;
  BruteForce brute_force(options.max_preemptions);
  plan.strategy = &brute_force;
  int64_t brute_runs = 0;
  bool more = true;
  for (; more && brute_runs < options.runs; more = brute_force.Advance()) {
    ++brute_runs;
    expected.insert(program.Run(plan, outcome));
  }
  for (uint64_t i = 0; more && !options.max_preemptions && i < 100; ++i) {
    RandomStrategy random(i, options.max_steps,
                          RandomStrategy::Mode::kAnyTimer);
    plan.strategy = &random;
    expected.insert(program.Run(plan, outcome));
  }

  std::set<std::string> reached;
  ExhaustiveSearch search(options, outcome.log);
  plan.strategy = &search;
  int64_t runs = 0;
  do {
    if (++runs > options.runs && more) return;
    reached.insert(program.Run(plan, outcome));
  } while (search.Advance(outcome.verdict == Verdict::kCrash));

  EXPECT_TRUE(search.complete()) << "program " << seed;
  if (more) expected.insert(reached.begin(), reached.end());
  EXPECT_EQ(reached, expected) << "program " << seed;
  if (more) return;
  ++tally.programs;
  tally.outcomes += std::ssize(expected);
  tally.brute_runs += brute_runs;
  tally.runs += runs;
}

// GORT_TEST_PROGRAMS asks for a longer check.
Tally CompareMany(uint64_t first_seed, synctest::ExploreOptions options) {
  const char* const wanted = std::getenv("GORT_TEST_PROGRAMS");
  const int programs = wanted == nullptr ? 60 : std::atoi(wanted);
  options.runs = wanted == nullptr ? 400 : 1000;
  Tally tally;
  RunOnHiddenGoroutine([&] {
    for (uint64_t seed = first_seed; tally.programs < programs; ++seed) {
      Compare(seed, options, tally);
    }
  });
  testing::Test::RecordProperty(
      "tally", absl::StrCat(tally.outcomes, " outcomes in ", tally.runs,
                            " runs, against ", tally.brute_runs));
  EXPECT_GT(tally.outcomes, programs);
  return tally;
}

TEST(BruteForceTest, ReachesNothingElseAndTakesLonger) {
  const Tally tally = CompareMany(0, {});
  EXPECT_LT(3 * tally.runs, tally.brute_runs);
}

TEST(BruteForceTest, AgreesWithoutEarlyTimers) {
  CompareMany(100'000, {.early_timers = false});
}

TEST(BruteForceTest, AgreesWithinOnePreemption) {
  CompareMany(200'000, {.max_preemptions = 1});
}

TEST(BruteForceTest, AgreesWithinTwoPreemptions) {
  CompareMany(300'000, {.max_preemptions = 2});
}

}  // namespace
}  // namespace gort::internal
