// The bubble behind Test and Explore. It stands between its goroutines and the
// scheduler, and is their clock.
//
// A goroutine that could run waits in `ready_` until `Dispatch` admits it, that
// is, hands it to the scheduler. Under Test that happens at once. Under Explore
// it happens when no other is running and the strategy picks this one.
//
// When nobody is left to admit, the supervisor wakes. That is a goroutine
// outside the bubble which works for the caller of `Run`: it moves the clock,
// ends a synctest::Wait, and judges the run. While it is awake, nobody is
// admitted.
//
//   bubble.cc          what the goroutines do to the bubble
//   supervisor.cc      what the supervisor does
//   std_primitives.cc  std::mutex and its kin, as steps
//   teardown.cc        how the goroutines of a failed run are ended
//
// Bubbles are reused and never freed, as their timer heaps require. A thread
// may therefore still be leaving one when its run is over.
//
// The lock order is: whatever a waker holds, `lock_`, the scheduler's lock.
// Pinned code takes `lock_`, so nothing may be allocated under it.
//
// ThreadSanitizer sees none of this synchronization, so that a bubble hides no
// data race. The only edges that it is given are Go's: from each wait and exit
// to the return of synctest::Wait and of the run. After a failure it also gets
// one to every resumption.

#ifndef GORT_TESTING_INTERNAL_BUBBLE_H_
#define GORT_TESTING_INTERNAL_BUBBLE_H_

#include <pthread.h>

#include <atomic>
#include <cstdint>
#include <ctime>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "gort/internal/base/clock.h"
#include "gort/internal/base/list.h"
#include "gort/internal/base/spin_lock.h"
#include "gort/internal/report/snapshot.h"
#include "gort/internal/sched/bubble.h"
#include "gort/internal/sched/goroutine.h"
#include "gort/internal/sched/wait/park.h"
#include "gort/internal/sched/wait/timer.h"
#include "gort/testing/internal/run_log.h"
#include "gort/testing/internal/strategy.h"

namespace gort::internal {

// A goroutine that holds a lock.
struct LockHolder {
  Actor number;
  int64_t id;
  bool reads;
};

// The locks and WaitGroup counts that a bubble's goroutines hold. A wait for
// one of these is durable: only the bubble can end it.
class Holds {
 public:
  // A lock that was taken outside may be released inside, and one goroutine may
  // release another's.
  void Lock(const void* lock, const LockHolder& holder);
  void Unlock(const void* lock, Actor by);
  void Count(const void* object, int delta);

  bool Has(const void* object) const {
    return locks_.contains(object) || counts_.contains(object);
  }
  std::span<const LockHolder> HoldersOf(const void* lock) const;

  // For a run whose goroutines are all gone. Remembers the locks that they did
  // not release, for `WasLeftHeld`, and clears the rest.
  void EndRun();

 private:
  absl::flat_hash_map<const void*, absl::InlinedVector<LockHolder, 1>> locks_;
  absl::flat_hash_map<const void*, int64_t> counts_;
};

// Whether an earlier run left `lock` held. `waiter` is null, or is parked on
// it. This does not call malloc.
bool WasLeftHeld(const void* lock, const Goroutine* waiter);

enum class Verdict : uint8_t {
  kPassed,
  kDeadlock,
  kLeak,
  kOutOfSteps,
  kStuck,       // No step was taken for `patience`, in real time.
  kLeftLock,    // A wait for a lock that an earlier run left held.
  kRace,        // ThreadSanitizer has made a report.
  kOutsideUse,  // A thread outside has used an object of the bubble's.
  // These two have a culprit: the goroutine that failed.
  kCrash,  // A panic or a fatal error.
  kExpectation,
};

// A goroutine that was there at the end.
struct Survivor {
  Actor number = 0;
  Actor parent = 0;
  bool is_culprit = false;
  // Parked; if the run was out of steps, then for half of the limit.
  bool blocked = false;
  bool awaits_left_lock = false;
  const void* wait_object = nullptr;
  ObjectKind wait_kind = {};
  Site made_at = kNoSite;                // Of that object, if it is a channel.
  std::vector<LockHolder> holders = {};  // Of that object, if it is a lock.
  Snapshot snapshot = {};
};

// Runs `fn` on a goroutine that no count or dump shows, and waits for it. A
// supervisor lives on one: a plain thread would need two futex calls each time
// that it woke, where a goroutine only switches.
void RunOnHiddenGoroutine(absl::FunctionRef<void()> fn);

// Between these two calls, a signal that crashes an explored run first prints
// how to replay it.
void CatchCrashes();
void StopCatchingCrashes();

// Runs round the function of each goroutine in a bubble.
using GoroutineWrapper = absl::FunctionRef<void(absl::FunctionRef<void()>)>;

// How to make one run. The defaults are Test's, and ExploreOptions describes
// the fields that it has too.
struct RunPlan {
  bool explores = false;
  Strategy* strategy = nullptr;  // If it explores.
  uint64_t seed = 0;             // For the program's own random numbers.
  bool seed_replays = false;     // Whether the seed alone makes this run again.
  // Under Test, how often the clock may jump while the main goroutine stays
  // blocked, unless some timer outlasts all those jumps.
  int64_t max_steps = 2'000'000;
  // A run that is still at work after `max_steps` may go on up to this step.
  int64_t overtime = 0;
  bool early_timers = false;
  Nanos guard = kNever;
  Nanos linger = 0;
  Nanos patience = kNever;
  // If false, a wait that only the outside could end is stuck at once.
  bool waits_for_outside = true;
  // How long a goroutine may be blocked in the kernel, in real time, before the
  // others go on without it.
  Nanos kernel_grace = 50 * kMillisecond;
  // Whether, if the outside may end some wait, the clock jumps after
  // `kernel_grace`. Otherwise it then runs no faster than real time.
  bool outruns_outside = false;
  // Whether Test or Explore was called on a goroutine.
  bool caller_is_goroutine = false;
  const GoroutineWrapper* wrapper = nullptr;
  // For a replay whose steps are to have call sites: how many steps it will
  // have. Only the two ends of a long run get them.
  std::optional<int64_t> locate = {};
};

// What a bubble notes about a run as it goes on.
struct RunFacts {
  RunPlan plan = {};  // Its pointers last only as long as the run.
  Verdict verdict = Verdict::kPassed;
  int64_t steps = 0;  // Under Test, the clock's alone.
  Nanos skipped = 0;  // By timers that fired early.
  bool main_has_ended = false;
  bool waited_for_outside = false;
  bool waited_in_kernel = false;  // And the others went on meanwhile.
  // Two goroutines took locks that are not scheduled, in an order that no
  // strategy can vary.
  bool shared_foreign_locks = false;
};

// How a run ended. It outlasts the run's goroutines.
struct RunResult : RunFacts {
  // What two failures share if they are the same: the verdict, and the stack of
  // the culprit, or else those of the blocked goroutines.
  using Signature = std::pair<Verdict, std::set<std::vector<uintptr_t>>>;
  Signature MakeSignature() const;

  bool failed() const { return verdict != Verdict::kPassed; }

  // Whether an expectation failed after a time-out had fired, with `guard` or
  // more skipped. The code is then probably correct.
  bool by_guard = false;
  bool timers_remain = false;
  bool has_outsiders = false;    // See `HasOutsiders`. Set for a deadlock.
  bool left_goroutines = false;  // Some could be neither stopped nor freed.
  RunLog log;                    // Empty under Test.

  // For a failure.
  std::string message;  // The culprit's.
  // The culprit, and then oldest first. Under Explore their snapshots and
  // holders have numbers in place of ids, which would differ in a replay.
  std::vector<Survivor> survivors;
};

// What the last `steps` steps of a run consisted of. This does not call malloc.
struct Activity {
  Activity(const RunLog& log, int64_t steps);
  bool OnlyPolls() const { return polls && !changes_something; }

  bool polls = false;
  bool changes_something = false;
  bool waits_for_timers = false;
};

class TestBubble final : public Bubble {
 public:
  // Makes one run. If that fails, `on_failure` is called with `result` filled
  // in, before the run's goroutines are ended.
  static void Run(
      absl::FunctionRef<void()> body, const RunPlan& plan, RunResult& result,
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

  // Fails the run of bubble `id`, and returns whether the process may go on.
  // See `on_use_outside_bubble`.
  static bool OnUseOutside(uint32_t id, const char* text);

  // The caller's record, if the bubble schedules its standard primitives.
  static BubbleMember* StdCaller();
  // pthread_cond_wait, or with `limit` its timed forms, for a caller that holds
  // `mutex` by `OnStdLock`.
  int WaitForCondition(BubbleMember& self, pthread_cond_t* condition,
                       pthread_mutex_t* mutex, clockid_t clock,
                       const timespec* limit) noexcept;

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
  void OnTimeOut(Nanos deadline) override;
  int OnStdLock(const StdLockCall& call) override;
  void OnFailure(Goroutine& goroutine, std::string_view message,
                 const Snapshot& culprit) override;
  void OnCrash() override;

  ListLinks<TestBubble> links;  // Among the idle ones, or the busy ones.
  // Set by ThreadSanitizer's hook, which must call no instrumented code, and so
  // cannot use an atomic. Explored goroutines run one at a time.
  bool race_seen = false;
  // What that hook prints, since the sanitizer may end the process.
  char race_note[96] = {};  // NOLINT(modernize-avoid-c-arrays)
  int race_note_size = 0;

 private:
  // A failed run goes through them in this order; see teardown.cc.
  enum class Phase : uint8_t {
    kRunning,
    kStopping,
    kWindingDown,
    kSeekingSafePoints,
    kUnwinding
  };
  // A goroutine counts as blocked in the kernel once so many looks in a row, in
  // one step, have found it there.
  static constexpr int kSightingsOfKernelWait = 2;

  enum class Action : uint8_t { kSleep, kFireTimers, kReturn };
  // Whether the calling goroutine is about to park or end, and so can pass its
  // P to the goroutine that it admits.
  enum class Caller : bool { kStays, kLeaves };

  // What each run starts anew.
  struct RunState : RunFacts {
    RunLog* log = nullptr;  // Not to be touched once the run has failed.
    BubbleMember* waiter = nullptr;  // The goroutine in synctest::Wait.
    BubbleMember* last = nullptr;    // See `Candidates`.
    int64_t step_limit = 0;  // Decided when the strategy runs out of steps.
    // How long the supervisor has slept in vain since the last step.
    Nanos idle_time = 0;
    Nanos next_nap = kNever;  // It must look again within this time.
    bool timer_chosen = false;
    bool spawned = false;       // By the timer that is firing.
    Nanos first_skip = kNever;  // The time just before the first early timer.
    bool guard_fired = false;   // See `OnTimeOut`.
    Actor foreign_locker =
        0;  // The latest to take a lock that is not scheduled.
    // The supervisor has just seen that none of those in the kernel has woken.
    bool kernel_checked = false;
    bool outran_outside = false;  // The clock is about to; see `RunPlan`.
    const char* outside_use = nullptr;
    Nanos clock_limit = kNever;  // No later timer fires.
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

  // The goroutines' side, in bubble.cc. Down to `OwnRandom` they need the lock.
  void MakeReady(BubbleMember& member);
  void Admit(BubbleMember& member, Caller caller);
  void Dismiss(BubbleMember& member);
  static void Release(Goroutine& goroutine, Caller caller);
  void Dispatch(Caller caller);
  bool TakeStep(Caller caller);
  bool OutOfSteps();
  Candidates::Clock ClockAsCandidate() const;
  bool TimerIsInReach() const;
  void Stop(Verdict verdict);
  void WakeSupervisor(Caller caller);
  bool IsLogging() const { return explores() && !failed(); }
  void Record(LogEntry::Kind kind, int64_t value, const Intent& intent = {});
  SeededRandom& OwnRandom();
  BubbleMember* CallingMember() const;
  Site SiteOfCaller();
  static void AwaitTurn();
  static void RunWrapped(Task& task, Task::Action action);

  // In std_primitives.cc.
  int TakeStdLock(BubbleMember& self, const StdLockCall& call);
  int TakeRealLock(BubbleMember& self, const StdLockCall& call);
  int ClaimStdLock(BubbleMember& self, const StdLockCall& call);
  void ReleaseStdLock(BubbleMember& self, const void* lock);
  static void ForfeitStdLocks(BubbleMember& self);

  // The supervisor's side, in supervisor.cc. From `NextAction` on they need the
  // lock.
  void Begin(const RunPlan& plan, RunLog& log);
  void End(bool reusable);
  void Supervise();
  void FireTimers();
  bool StopIfMainNeverWakes();
  void Summarize(RunResult& result);
  void ListSurvivors(RunResult& result);
  Action NextAction();
  Action ActionWhenAllBlocked();
  bool GivesOutsideTime(bool on_condition);
  std::optional<bool> HasOutsiders() const;
  bool NoneRuns();
  void LookForKernelWaits();
  bool Sleep(Nanos patience);

  // The end of a failed run, in teardown.cc. Those that return false have found
  // a goroutine that can be neither stopped nor freed.
  bool AwaitAllStopped();
  bool WindDown();
  BubbleMember* NextToWindDown(bool culprit_waits);
  bool TearDown();
  bool RunToSafePoints();
  bool RunAlone(BubbleMember& member);
  void WithdrawWait(BubbleMember& member);
  bool Finish(BubbleMember& member);
  void PassPointAfterFailure(BubbleMember& self);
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
  // Those that are admitted, and how many of them are not known to be blocked
  // in the kernel.
  List<BubbleMember> admitted_;
  int64_t running_ = 0;
  List<BubbleMember> ready_;
  // Parked, and durably if the object is held.
  List<BubbleMember> maybe_durable_;
  Waiter* supervisor_ = nullptr;  // Null while it is awake.
  std::string message_;
  Snapshot culprit_;

  // Guards the rest. Its holder may allocate. Only
  // admitted goroutines write these, so the supervisor, which cannot take this
  // lock under `lock_`, reads them when none is running.
  SpinLock objects_lock_;
  Holds holds_;
  // Where each channel was made, until it is freed.
  absl::flat_hash_map<const void*, Site> channels_;
};

}  // namespace gort::internal

#endif  // GORT_TESTING_INTERNAL_BUBBLE_H_
