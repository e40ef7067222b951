// The bubble behind Test and Explore.
//
// A goroutine that could run waits in `ready_` until `Dispatch` admits it to
// the scheduler: at once under Test, and under Explore when nobody else is
// running and the strategy picks it. When nobody is left to admit, the
// supervisor wakes. It works for the caller of `Run`, outside the bubble: it
// moves the clock, ends a Wait, and judges the run. While the supervisor is
// awake, nobody is admitted.
//
// Bubbles are reused and never freed, as their timer heaps require. A thread
// may therefore still be leaving one when its run is over.
//
// Lock order: whatever a waker holds, `lock_`, the scheduler's. `lock_` is
// taken pinned, so nothing is allocated under it. It hides all of this from
// TSan, whose only edges here are Go's: from each wait and exit to the return
// of Wait and of the run, under the key `this`. A failed run has one to every
// resumption too.

#ifndef GORT_TESTING_INTERNAL_TEST_BUBBLE_H_
#define GORT_TESTING_INTERNAL_TEST_BUBBLE_H_

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "gort/internal/base/clock.h"
#include "gort/internal/base/list.h"
#include "gort/internal/base/spin_lock.h"
#include "gort/internal/report/snapshot.h"
#include "gort/internal/sched/bubble.h"
#include "gort/internal/sched/wait/timer.h"
#include "gort/testing/internal/call_sites.h"
#include "gort/testing/internal/holds.h"
#include "gort/testing/internal/member.h"
#include "gort/testing/internal/outcome.h"
#include "gort/testing/internal/race_notice.h"
#include "gort/testing/internal/random_strategy.h"
#include "gort/testing/internal/run_log.h"
#include "gort/testing/internal/strategy.h"

namespace gort::internal {

// The defaults are Test's.
struct RunPlan {
  bool explores = false;
  Strategy* strategy = nullptr;  // If it explores.
  uint64_t seed = 0;             // For the program's own random numbers.
  // Under Test, how often the clock may jump while the main goroutine stays
  // blocked, unless some timer outlasts all those jumps.
  int64_t max_steps = 2'000'000;
  bool early_timers = false;
  Nanos guard = kNever;
  Nanos linger = 0;
  Nanos patience = kNever;
  // If false, a wait that only the outside could end is stuck at once.
  bool waits_for_outside = true;
  // For a replay whose steps are to have call sites: how many steps it will
  // have. Only the two ends of a long run get them.
  std::optional<int64_t> locate = {};
};

class TestBubble final : public Bubble {
 public:
  // Makes one run. If that fails, `on_failure` is called with `outcome` filled
  // in, before the run's goroutines are ended.
  static void Run(
      absl::FunctionRef<void()> body, const RunPlan& plan, RunOutcome& outcome,
      absl::FunctionRef<void()> on_failure = [] {});

  static TestBubble* Current() {
    return static_cast<TestBubble*>(ThisThread().bubble);
  }
  static void RefuseNesting();

  // For the bubble's own goroutines.
  bool explores() const;
  void AwaitOthersBlocked();
  std::string DescribeLiveChannels();
  void FailRun(Verdict verdict, std::string_view message,
               const Snapshot& culprit);

  uint32_t id() const override;
  bool failed() const override { return phase() != Phase::kRunning; }
  Nanos Now() override;
  TimerHeap& timers() override { return timers_; }
  uint32_t RandomBelow(uint32_t bound) override;
  uint64_t RandomBits() override;
  void OnSpawn(Goroutine& goroutine) override;
  void OnReady(Goroutine& goroutine) override;
  void OnPark(Goroutine& goroutine, Withdraw withdraw) override;
  void OnResume(Goroutine& goroutine) override;
  void OnExit(Goroutine& goroutine) override;
  void OnPoint(Goroutine& goroutine, Op operation, const void* object) override;
  void OnHeld(const void* object, int delta, Hold kind) override;
  void OnObject(ObjectEvent event, const void* object) override;
  void OnSelected(int position) override;
  void OnFailure(Goroutine& goroutine, std::string_view message,
                 const Snapshot& culprit) override;

  ListLinks<TestBubble> links;  // Among the idle ones.
  RaceNotice race_notice;

 private:
  // A failed run goes through them in this order; see teardown.cc.
  enum class Phase : uint8_t {
    kRunning,
    kStopping,
    kWindingDown,
    kSeekingSafePoints,
    kUnwinding
  };
  enum class Action : uint8_t { kSleep, kFireTimers, kReturn };
  // Whether it is about to park or end.
  enum class Caller : bool { kStays, kLeaves };

  // What each run starts anew.
  struct RunState {
    RunPlan plan;
    RunLog* log = nullptr;  // Not to be touched once the run has failed.
    Verdict verdict = Verdict::kPassed;
    Member* waiter = nullptr;  // In Wait.
    Member* last = nullptr;    // See `Candidates`.
    int64_t steps = 0;
    int idle_sleeps = 0;  // The supervisor's time-outs since the last step.
    bool timer_chosen = false;
    bool spawned = false;  // Since the clock's step began.
    bool main_has_ended = false;
    bool waited_for_outside = false;
    Nanos clock_limit = kNever;  // No later timer fires.
    Nanos skipped = 0;           // By timers that fired early.
    // Under Test: the clock's jumps since the main goroutine last ran, and the
    // timer heap's sequence number at the first of them.
    int64_t idle_jumps = 0;
    uint64_t first_idle_timer = 0;
    Actor culprit = 0;
    Actor culprit_parent = 0;
    bool failed_again = false;  // Other than by the culprit's expectations.
  };

  // Relaxed: written under the lock. A goroutine that misses a change gets one
  // schedule point further.
  Phase phase() const { return phase_.load(std::memory_order_relaxed); }

  // The goroutines' side, in test_bubble.cc. All but the last three need the
  // lock.
  void MakeReady(Member& member);
  void Admit(Member& member, Caller caller);
  static void Release(Goroutine& goroutine, Caller caller);
  void Dispatch(Caller caller);
  bool TakeStep(Caller caller);
  Candidates::Clock ClockAsCandidate() const;
  bool TimerIsInReach() const;
  void Stop(Verdict verdict);
  void WakeSupervisor(Caller caller);
  bool IsLogging() const { return explores() && !failed(); }
  void Record(LogEntry::Kind kind, int64_t value, const Intent& intent = {});
  SeededRandom& OwnRandom();
  Member* CallingMember() const;
  Site SiteOfCaller();
  static void AwaitTurn();

  // Channels and selects, in channels.cc.
  void NoteChannelMade(const void* channel);

  // The supervisor's side, in supervisor.cc. The last four need the lock.
  void Begin(const RunPlan& plan, RunLog& log);
  void Supervise();
  void FireTimers();
  bool StopIfMainNeverWakes();
  void Summarize(RunOutcome& outcome);
  void ListSurvivors(RunOutcome& outcome);
  Action NextAction();
  Action ActionWhenAllBlocked();
  bool AwaitsOutside();
  bool Sleep(Nanos patience);

  // The end of a failed run, in teardown.cc. Those that return false have found
  // a goroutine that can be neither stopped nor freed.
  bool AwaitAllStopped();
  bool WindDown();
  Member* NextToWindDown(bool culprit_waits);
  bool TearDown();
  bool RunToSafePoints();
  bool RunAlone(Member& member);
  void WithdrawWait(Member& member);
  bool Finish(Member& member);
  void PassPointAfterFailure(Member& self);
  [[noreturn]] void Unwind();

  std::atomic<Phase> phase_ = Phase::kRunning;
  std::atomic<Nanos> now_ = kBubbleEpoch;
  std::atomic<int64_t> channels_made_ = 0;
  uint32_t id_ = 0;
  TimerHeap timers_;

  // Guards the fields down to `culprit_`. `run_.plan` and `run_.log` do not
  // change during a run, nor `run_.steps` while an explored goroutine runs.
  SpinLock lock_;
  RunState run_;
  std::optional<SeededRandom> random_;
  MemberTable members_;
  int64_t running_ = 0;
  List<Member> ready_;
  List<Member> maybe_durable_;    // Parked, and durably if the object is held.
  Waiter* supervisor_ = nullptr;  // Null while it is awake.
  std::string message_;
  Snapshot culprit_;

  // Guards the rest, and the log's call sites. Its holder may allocate. Only
  // running goroutines write these, so with none the supervisor needs no lock.
  SpinLock objects_lock_;
  Holds holds_;
  absl::flat_hash_map<const void*, Site> channels_;  // Those that are alive.
};

}  // namespace gort::internal

#endif  // GORT_TESTING_INTERNAL_TEST_BUBBLE_H_
