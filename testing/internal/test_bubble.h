// The bubble behind Test and Explore.
//
// A goroutine that could run waits in `ready_` until `Dispatch` admits it to
// the scheduler: at once under Test, and under Explore when nobody else is
// running and the strategy picks it. When nobody is left to admit, the
// supervisor wakes. That is the caller of `Run`, outside the bubble: it moves
// the clock, ends a Wait, and judges the run. While the supervisor is awake,
// nobody is admitted.
//
// Bubbles are reused and never freed, as their timer heaps require. A thread
// may therefore still be leaving one when its run is over.
//
// Lock order: whatever a waker holds, `lock_`, the scheduler's. `lock_` is
// taken pinned, so nothing is allocated under it. It hides all of this from
// TSan, whose only edges here are Go's: from each wait and exit to the return
// of Wait and of the run, under the key `this`.

#ifndef GORT_TESTING_INTERNAL_TEST_BUBBLE_H_
#define GORT_TESTING_INTERNAL_TEST_BUBBLE_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "gort/internal/base/clock.h"
#include "gort/internal/base/list.h"
#include "gort/internal/base/spin_lock.h"
#include "gort/internal/report/snapshot.h"
#include "gort/internal/sched/bubble.h"
#include "gort/internal/sched/wait/now.h"
#include "gort/internal/sched/wait/timer.h"
#include "gort/testing/explore.h"
#include "gort/testing/internal/history.h"
#include "gort/testing/internal/member.h"
#include "gort/testing/internal/strategy.h"

namespace gort::internal {

class TestBubble final : public Bubble {
 public:
  using FailureSink = absl::FunctionRef<void(const std::string&)>;

  // Makes one run: of Explore, with the seed in `search`, or of Test if that is
  // null. A failure is reported before its goroutines are ended. Returns false,
  // and reports nothing, if an expectation failed after early timers had put
  // the clock far ahead.
  static bool Run(absl::FunctionRef<void()> body,
                  const synctest::ExploreOptions* search, FailureSink report);

  static TestBubble* Current() {
    return static_cast<TestBubble*>(ThisThread().bubble);
  }
  static void RefuseNesting();

  bool explores() const { return strategy_.has_value(); }
  void AwaitOthersBlocked();

  uint32_t id() const override;
  bool failed() const override { return phase() != Phase::kRunning; }
  Nanos Now() override;
  TimerHeap& timers() override { return timers_; }
  uint32_t RandomBelow(uint32_t bound) override;
  uint64_t RandomBits() override;
  void OnSpawn(Goroutine& goroutine,
               std::span<const std::byte> closure) override;
  void OnReady(Goroutine& goroutine) override;
  void OnPark(Goroutine& goroutine, Withdraw withdraw) override;
  void OnResume(Goroutine& goroutine) override;
  void OnExit(Goroutine& goroutine) override;
  void OnPoint(Goroutine& goroutine, Op operation, const void* object) override;
  void OnHeld(const void* object, int delta, Hold kind) override;
  void OnFailure(Goroutine& goroutine, std::string_view message,
                 const Snapshot& culprit) override;

  ListLinks<TestBubble> links;  // Among the idle ones.

 private:
  // A failed run goes through them all; see teardown.cc.
  enum class Phase : uint8_t { kRunning, kStopping, kSettling, kUnwinding };
  enum class Verdict : uint8_t {
    kNone,
    kDeadlock,
    kLeak,
    kLivelock,
    kStuck,
    kCulprit,
  };
  enum class Duty : uint8_t { kSleep, kFireTimers, kReturn };
  // Whether it is about to park or end.
  enum class Caller : bool { kStays, kLeaves };

  // Midnight UTC on 1 January 2000, as in Go.
  static constexpr Nanos kEpoch = kBubbleEpoch;

  // Relaxed: written under the lock. A goroutine that misses a change gets one
  // schedule point further.
  Phase phase() const { return phase_.load(std::memory_order_relaxed); }
  static Member& MemberOf(const Goroutine& goroutine);

  // The goroutines' side, in bubble.cc. All but AwaitTurn need the lock.
  void MakeReady(Member& member);
  void Admit(Member& member, Caller caller);
  static void Release(Goroutine& goroutine, Caller caller);
  void Dispatch(Caller caller);
  bool AdmitChosen(Caller caller);
  bool TakeStep();
  bool TimerIsInReach() const;
  void Stop(Verdict verdict);
  void WakeSupervisor(Caller caller);
  void Record(const History::Entry& entry);
  static void AwaitTurn();

  // The supervisor's side, in supervisor.cc. The last four need the lock.
  void Begin(const synctest::ExploreOptions* search);
  void Supervise();
  void FireTimers();
  std::string DescribeFailure();
  std::string Headline() const;
  std::string Describe(const Member& member);
  std::string Print(Snapshot snapshot, int64_t number, int64_t parent) const;
  Duty NextDuty();
  Duty DutyAtRest();
  bool AllWaitsAreDurable() const;
  bool Sleep(bool watchful);

  // The end of a failed run, in teardown.cc. Those that return false have found
  // a goroutine that can be neither stopped nor freed.
  bool AwaitStandstill();
  bool TearDown();
  bool Settle();
  bool RunAlone(Member& member);
  void WithdrawWait(Member& member);
  bool Finish(Member& member);
  void PassPointAfterFailure(Member& self);
  [[noreturn]] void Unwind(Member& self);

  SpinLock lock_;
  std::atomic<Phase> phase_ = Phase::kRunning;
  std::atomic<Nanos> now_ = kEpoch;
  uint32_t id_ = 0;
  TimerHeap timers_;
  SeededRandom random_;

  MemberTable members_;
  int64_t running_ = 0;
  List<Member> ready_;
  List<Member>
      maybe_durable_;  // Parked, and durably only if the object is held.
  Waiter* supervisor_ = nullptr;  // Null while it is awake.
  Member* waiter_ = nullptr;      // In Wait.
  bool main_has_ended_ = false;
  Nanos clock_limit_ = kNever;  // No later timer fires.
  Nanos skipped_ = 0;           // By timers that fired early.

  synctest::ExploreOptions options_;
  std::optional<Strategy> strategy_;
  History history_;
  bool timer_chosen_ = false;
  int idle_watches_ = 0;  // The supervisor's time-outs since the last step.

  Verdict verdict_ = Verdict::kNone;
  std::string message_;  // With `culprit_`, for Verdict::kCulprit.
  Snapshot culprit_;
  int64_t culprit_number_ = 0;
  int64_t culprit_parent_ = 0;

  // Only running goroutines write it, so with none the supervisor needs no
  // lock.
  SpinLock held_lock_;
  absl::flat_hash_map<const void*, int64_t> held_;
};

}  // namespace gort::internal

#endif  // GORT_TESTING_INTERNAL_TEST_BUBBLE_H_
