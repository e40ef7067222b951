// The standard library's locks and condition variables, inside a bubble.
//
// libc would block the thread, out of the bubble's sight. So the bubble keeps
// its own record of who holds each lock, and a goroutine takes one like this:
//
//  1. It passes a schedule point.
//  2. It parks, durably, until the record shows that the lock is free, and then
//     enters itself as a holder.
//  3. It takes the real lock. That blocks only if a thread outside holds it.
//
// From 1 until the unlock, the goroutine keeps its thread and no other runs
// there, so thread-local state is as safe as it is on a std::thread.
//
// Locks arrive here from the library of libc's locks, as calls of OnStdLock.
// Condition variables are redefined below, so that only tests have that code.
// A goroutine in a bubble waits on gort's queue for the variable's address, and
// a notification from any thread wakes both that queue and libc's.

#include <dlfcn.h>
#include <pthread.h>
#include <threads.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdint>
#include <ctime>
#include <initializer_list>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/debugging/symbolize.h"
#include "gort/internal/base/clock.h"
#include "gort/internal/base/os.h"
#include "gort/internal/base/race.h"
#include "gort/internal/libc/next.h"
#include "gort/internal/sched/bubble.h"
#include "gort/internal/sched/wait/park.h"
#include "gort/internal/sched/wait/schedule_point.h"
#include "gort/internal/sched/wait/sema.h"
#include "gort/testing/internal/bubble.h"

#ifdef GORT_INTERNAL_TSAN
#include <sanitizer/tsan_interface.h>
#endif

namespace gort::internal {
namespace {

// ---- Whose locks are scheduled ----

bool StartsWithAny(std::string_view text,
                   std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(prefixes, [&](std::string_view prefix) {
    return text.starts_with(prefix);
  });
}

// Whose code takes a lock. Only the program's own C++ is scheduled, since many
// other locks are taken only on first use, which would make a replay differ.
enum class Origin : uint8_t {
  kProgram,
  // C code, or a library of the system's. The program may depend on the order
  // in which goroutines get such a lock.
  kForeign,
  // An allocator, the unwinder, the C++ library or GoogleTest. That order is of
  // no concern to the program, and the bubble itself needs some of them.
  kPlumbing,
};

// This must not allocate.
Origin FindOrigin(const char* pc) {
  Dl_info object = {};
  const std::string_view file =
      dladdr(pc, &object) != 0 ? object.dli_fname : "";
  const bool is_shared = file.find(".so") != file.npos;
  if (InSystemLibrary(reinterpret_cast<uintptr_t>(pc)) ||
      (is_shared &&
       StartsWithAny(file.substr(file.rfind('/') + 1),
                     {"libstdc++.", "libgcc_s.", "libgtest.", "libgmock."}))) {
    return Origin::kPlumbing;
  }
  if (is_shared && StartsWithAny(file, {"/lib", "/usr/lib"}))
    return Origin::kForeign;
  std::array<char, 256> text = {};
  // A stripped program has no names.
  if (!absl::Symbolize(pc, text.data(), text.size())) {
    return is_shared ? Origin::kForeign : Origin::kProgram;
  }
  const std::string_view name = text.data();
  if (StartsWithAny(name, {"testing::", "_ZN7testing", "std::locale",
                           "std::_Sp_locker", "__gnu_cxx::", "_Unwind_"})) {
    return Origin::kPlumbing;
  }
  const bool is_cxx =
      name.starts_with("_Z") || name.find_first_of(":(") != name.npos;
  return is_cxx ? Origin::kProgram : Origin::kForeign;
}

// The same for a return address, with a cache. An entry is four times the
// address, plus the answer.
Origin OriginOf(const void* caller) {
  static constinit std::array<std::atomic<uintptr_t>, 4093> cache = {};
  const auto address = reinterpret_cast<uintptr_t>(caller);
  std::atomic<uintptr_t>& entry = cache[address % cache.size()];
  uintptr_t known = entry;
  if (known / 4 != address) {
    const ErrnoSaver saver;
    const Origin origin = FindOrigin(static_cast<const char*>(caller) - 1);
    entry = known = address * 4 + static_cast<uintptr_t>(origin);
  }
  return static_cast<Origin>(known % 4);
}

// ---- Locks ----

bool Reads(Op op) {
  return op == Op::kStdReadLock || op == Op::kStdTryReadLock;
}

StdHold* FindHold(StdState& state, const void* lock) {
  const std::span holds = std::span(state.holds).first(state.hold_count);
  const auto found = std::ranges::find(holds, lock, &StdHold::lock);
  return found == holds.end() ? nullptr : &*found;
}

// Ties the goroutine to its thread, like KeepThread, but leaves it its steps.
struct [[nodiscard]] KeepThreadAcrossSteps {
  explicit KeepThreadAcrossSteps(StdState& state) : known(state.known_locks) {}
  const KeepThread keep;
  const Raised known;
};

// The code in this file is hidden from ThreadSanitizer, but libc's calls must
// not be: they are what orders the program's accesses.
int CallInSight(absl::FunctionRef<int()> call) {
  RaceShow();
  const absl::Cleanup hide = [] { RaceHide(); };
  return call();
}

// Calls a function of libc's for a mutex, as if there were no bubble.
int CallUnscheduled(StdState& state, int (*function)(pthread_mutex_t*),
                    void* mutex) {
  const Raised bypass(state.bypasses);
  return CallInSight(
      [&] { return function(static_cast<pthread_mutex_t*>(mutex)); });
}

// ---- Time limits ----

// libc takes a time limit as an instant of a real clock, which the caller has
// computed from a reading of that clock. In the bubble, the wait lasts for the
// difference between the two, in virtual time. A loop that waits again with the
// same limit gets the same deadline.
Nanos VirtualDeadline(StdState& state, clockid_t clock, const timespec* limit) {
  constexpr Nanos kFreshReading = kSecond;
  if (limit == nullptr || limit->tv_sec >= kNever / kSecond) return kNever;
  const Nanos real_limit =
      std::max<int64_t>(limit->tv_sec, 0) * kSecond + limit->tv_nsec;
  if (std::exchange(state.real_limit, real_limit) != real_limit) {
    const Nanos now = ReadClock(clock);
    const Nanos reading = state.readings[clock == CLOCK_REALTIME ? 0 : 1];
    state.virtual_limit = ExpiryAfter(
        real_limit - (now - reading < kFreshReading ? reading : now));
  }
  return state.virtual_limit;
}

// For the calls that do not name their clock. The monotonic one counts from the
// machine's start, and so is decades behind the other.
clockid_t LikelyClock(const timespec* limit) {
  return limit != nullptr &&
                 limit->tv_sec < ReadClock(CLOCK_REALTIME) / kSecond / 2
             ? CLOCK_MONOTONIC
             : CLOCK_REALTIME;
}

// std::condition_variable ignores libc's word that a wait has timed out, and
// reads the clock to decide. So the first reading after a virtual time-out
// shows the limit. All others are real, in a bubble too.
std::chrono::nanoseconds ReadStdClock(clockid_t clock) {
  const Nanos now = ReadClock(clock);
  if (!InBubble()) return std::chrono::nanoseconds(now);
  const RaceHidden hidden;
  BubbleMember* const self = TestBubble::StdCaller();
  if (self == nullptr) return std::chrono::nanoseconds(now);
  StdState& state = self->std_state;
  state.readings[clock == CLOCK_REALTIME ? 0 : 1] = now;
  return std::chrono::nanoseconds(std::exchange(state.timed_out, false)
                                      ? std::max(now, state.real_limit)
                                      : now);
}

// ---- Condition variables ----

// Until a goroutine has waited on one in a bubble, gort has no queue to look
// at. Relaxed: the program's mutex orders a notification after the wait that it
// ends.
constinit std::atomic<bool> any_bubble_has_waited = false;

void Notify(pthread_cond_t* condition, Op op) noexcept {
  if (!InBubble() && !any_bubble_has_waited.load(std::memory_order_relaxed))
    return;
  const RaceHidden hidden;
  if (BubbleMember* const self = TestBubble::StdCaller()) {
    const Raised no_unwinding(self->std_state.noexcept_calls);
    const KeepThreadAcrossSteps keep(self->std_state);
    SchedulePoint(op, condition);
  }
  WakeList woken;
  SemaQueue queue(condition);
  if (op == Op::kStdNotifyAll) {
    queue.WakeAll(woken);
  } else if (!queue.empty()) {
    woken.Add(queue.PopFront());
  }
}

int Wait(pthread_cond_t* condition, pthread_mutex_t* mutex, clockid_t clock,
         const timespec* limit, absl::FunctionRef<int()> in_libc) {
  if (InBubble()) {
    const RaceHidden hidden;
    BubbleMember* const self = TestBubble::StdCaller();
    if (self != nullptr && FindHold(self->std_state, mutex) != nullptr) {
      return TestBubble::Current()->WaitForCondition(*self, condition, mutex,
                                                     clock, limit);
    }
  }
  return in_libc();
}

// These public functions bring libc's own definitions into a static program.
[[gnu::used]] constexpr std::array kAlsoLinked = {&cnd_signal, &cnd_broadcast};
[[gnu::used]] constexpr auto kAlsoLinkedWait = &cnd_wait;

}  // namespace

BubbleMember* TestBubble::StdCaller() {
  const ThreadState& thread = ThisThread();
  if (thread.bubble == nullptr || thread.pins.get() != 0 ||
      thread.locks.get() != 0) {
    return nullptr;
  }
  BubbleMember* const self = Current()->CallingMember();
  return self == nullptr || self->std_state.bypasses > 0 ? nullptr : self;
}

int TestBubble::OnStdLock(const StdLockCall& call) {
  const RaceHidden hidden;
  BubbleMember* const self = StdCaller();
  if (self == nullptr) return CallInSight(call.in_libc);
  StdState& state = self->std_state;
  std::optional<Raised> no_unwinding;
  if (call.op != Op::kStdCallOnce) no_unwinding.emplace(state.noexcept_calls);
  if (call.op != Op::kStdUnlock && call.op != Op::kStdSharedUnlock) {
    const Origin origin = OriginOf(call.caller);
    if (origin == Origin::kProgram && state.hold_count < state.holds.size()) {
      return TakeStdLock(*self, call);
    }
    if (origin == Origin::kPlumbing || call.op == Op::kStdCallOnce) {
      return CallInSight(call.in_libc);
    }
    if (const SpinLockHolder hold(lock_); true) {
      const Actor last = std::exchange(run_.foreign_locker, self->number);
      run_.shared_foreign_locks |= last != 0 && last != self->number;
    }
    return TakeRealLock(*self, call);
  }
  const bool scheduled = FindHold(state, call.lock) != nullptr;
  if (scheduled) SchedulePoint(call.op, call.lock);
  const int result = CallInSight(call.in_libc);
  if (scheduled) ReleaseStdLock(*self, call.lock);
  if (ThisThread().os_locks.get() == state.known_locks &&
      std::exchange(self->stops_at_unlock, false)) {
    const ErrnoSaver saver;
    SchedulePoint(Op::kGosched, nullptr);
  }
  return result;
}

int TestBubble::TakeStdLock(BubbleMember& self, const StdLockCall& call) {
  StdState& state = self.std_state;
  const KeepThreadAcrossSteps keep(state);
  SchedulePoint(call.op, call.lock);
  // Only libc knows whether a mutex is recursive.
  const bool again =
      (call.op == Op::kStdLock || call.op == Op::kStdTryLock) &&
      FindHold(state, call.lock) != nullptr &&
      CallUnscheduled(state, pthread_mutex_trylock, call.lock) == 0;
  if (!again) {
    if (const int error = ClaimStdLock(self, call); error != 0) return error;
  }
  state.holds[state.hold_count++] = {call.lock, call.op};
  ++state.known_locks;
  ++self.locks;
  if (again) return 0;
  absl::Cleanup release = [&] { ReleaseStdLock(self, call.lock); };
  // A once is held only while libc runs its function, which may throw.
  if (call.op == Op::kStdCallOnce) return CallInSight(call.in_libc);
  const int result = TakeRealLock(self, call);
  if (result == 0 || result == EOWNERDEAD) std::move(release).Cancel();
  return result;
}

// Under Explore it first tries a mutex, to learn whether it must wait for a
// holder that the bubble has no record of.
int TestBubble::TakeRealLock(BubbleMember& self, const StdLockCall& call) {
  if (!explores() || call.op != Op::kStdLock) return CallInSight(call.in_libc);
  StdState& state = self.std_state;
  const int result = CallUnscheduled(state, pthread_mutex_trylock, call.lock);
  if (result != EBUSY) return result;
  if (FindHold(state, call.lock) != nullptr &&
      WasLeftHeld(call.lock, nullptr)) {
    // The supervisor reports this wait, since no goroutine here holds the lock.
    ReleaseStdLock(self, call.lock);
    PrepareToPark(WaitReason::kStdLock, call.lock);
    Park([] { return true; });
  }
  if (const SpinLockHolder hold(lock_); true) run_.waited_for_outside = true;
  return CallInSight(call.in_libc);
}

// Enters the caller as a holder, once the record allows it. Returns 0, or the
// error of a call that may not wait so long. As in glibc, a writer that waits
// does not keep readers out.
int TestBubble::ClaimStdLock(BubbleMember& self, const StdLockCall& call) {
  const bool reads = Reads(call.op);
  const Nanos deadline =
      VirtualDeadline(self.std_state, LikelyClock(call.limit), call.limit);
  for (;;) {
    SemaWaiter node;
    if (const SpinLockHolder hold(objects_lock_); true) {
      const std::span<const LockHolder> holders = holds_.HoldersOf(call.lock);
      if (holders.empty() || (reads && holders.front().reads)) {
        holds_.Lock(call.lock, {self.number, self.goroutine->id, reads});
        return 0;
      }
      if (TraitsOf(call.op).effect == OpTraits::kTries) return EBUSY;
      SemaQueue queue(call.lock);
      queue.PushBack(node);
      node.waiter =
          &PrepareToPark(WaitReason::kStdLock, call.lock, /*durable=*/true);
    }
    if (!SemaPark(node, deadline)) return ETIMEDOUT;
  }
}

// All waiters wake, so that the strategy chooses who gets the lock.
void TestBubble::ReleaseStdLock(BubbleMember& self, const void* lock) {
  StdState& state = self.std_state;
  StdHold& hold = *FindHold(state, lock);
  const bool reads = Reads(hold.taken_by);
  hold = state.holds[--state.hold_count];
  --state.known_locks;
  if (!reads && FindHold(state, lock) != nullptr) {
    --self.locks;  // It still holds a recursive mutex.
    return;
  }
  OnHeld(lock, -1, Hold::kLock);
  WakeList woken;
  SemaQueue(lock).WakeAll(woken);
}

// For a goroutine that will never run again. Its locks stay held, but its
// thread is free for others.
void TestBubble::ForfeitStdLocks(BubbleMember& self) {
  for (auto& held = ThisThread().os_locks; held.get() > 0;) held.Leave();
#ifdef GORT_INTERNAL_TSAN
  // The sanitizer would take a later lock at the same address for this one.
  for (const StdHold& hold :
       std::span(self.std_state.holds).first(self.std_state.hold_count)) {
    if (hold.taken_by == Op::kStdCallOnce) continue;
    const unsigned flags = Reads(hold.taken_by) ? __tsan_mutex_read_lock : 0;
    __tsan_mutex_pre_unlock(hold.lock, flags);
    __tsan_mutex_post_unlock(hold.lock, flags);
  }
#endif
  self.std_state = {};
}

// A failed run must not unwind from here: the caller's destructors would unlock
// a mutex that it does not hold.
int TestBubble::WaitForCondition(BubbleMember& self, pthread_cond_t* condition,
                                 pthread_mutex_t* mutex, clockid_t clock,
                                 const timespec* limit) noexcept {
  StdState& state = self.std_state;
  const Raised no_unwinding(state.noexcept_calls);
  const KeepThreadAcrossSteps keep(state);
  const Nanos deadline = VirtualDeadline(state, clock, limit);
  any_bubble_has_waited = true;
  SchedulePoint(Op::kStdCondWait, condition);
  // It joins the queue while it still holds the mutex, so no notification is
  // lost.
  SemaWaiter node;
  SemaQueue(condition).PushBack(node);
  CallUnscheduled(state, pthread_mutex_unlock, mutex);
  ReleaseStdLock(self, mutex);
  bool parks = false;
  if (SemaQueue queue(condition); (parks = queue.Contains(node))) {
    node.waiter = &PrepareToPark(WaitReason::kStdCondWait, condition);
  }
  const bool timed_out = parks && !SemaPark(node, deadline);
  const int error = TakeStdLock(
      self, {.op = Op::kStdLock, .lock = mutex, .in_libc = [&] {
               const RaceHidden hidden;
               return CallUnscheduled(state, pthread_mutex_lock, mutex);
             }});
  state.timed_out = timed_out;
  return error == 0 && timed_out ? ETIMEDOUT : error;
}

}  // namespace gort::internal

using namespace gort::internal;  // NOLINT(google-build-using-namespace)

[[gnu::weak]] std::chrono::system_clock::time_point
std::chrono::system_clock::now() noexcept {
  return time_point(duration_cast<duration>(ReadStdClock(CLOCK_REALTIME)));
}

[[gnu::weak]] std::chrono::steady_clock::time_point
std::chrono::steady_clock::now() noexcept {
  return time_point(ReadStdClock(CLOCK_MONOTONIC));
}

GORT_REDEFINE(int, pthread_cond_signal, "___")(pthread_cond_t* cond) noexcept {
  Notify(cond, Op::kStdNotifyOne);
  return GORT_NEXT(pthread_cond_signal)(cond);
}

GORT_REDEFINE(int, pthread_cond_broadcast,
              "___")(pthread_cond_t* cond) noexcept {
  Notify(cond, Op::kStdNotifyAll);
  return GORT_NEXT(pthread_cond_broadcast)(cond);
}

GORT_REDEFINE(int, pthread_cond_wait, "___")(pthread_cond_t* cond,
                                             pthread_mutex_t* mutex) {
  return Wait(cond, mutex, CLOCK_REALTIME, nullptr,
              [&] { return GORT_NEXT(pthread_cond_wait)(cond, mutex); });
}

GORT_REDEFINE(int, pthread_cond_timedwait, "___")(pthread_cond_t* cond,
                                                  pthread_mutex_t* mutex,
                                                  const timespec* limit) {
  return Wait(cond, mutex, LikelyClock(limit), limit, [&] {
    return GORT_NEXT(pthread_cond_timedwait)(cond, mutex, limit);
  });
}

GORT_REDEFINE(int, pthread_cond_clockwait,
              "___")(pthread_cond_t* cond, pthread_mutex_t* mutex,
                     clockid_t clock, const timespec* limit) {
  return Wait(cond, mutex, clock, limit, [&] {
    return GORT_NEXT(pthread_cond_clockwait)(cond, mutex, clock, limit);
  });
}

// On x86-64, glibc keeps older versions of these functions, for another layout
// of the variable. Before glibc 2.36 those are what dlsym finds.
[[gnu::constructor(102)]] static void FindCurrentVersions() {
  for (NextDefinition* next :
       {&next_pthread_cond_signal, &next_pthread_cond_broadcast,
        &next_pthread_cond_wait, &next_pthread_cond_timedwait}) {
    void* const current = dlvsym(RTLD_NEXT, next->name, "GLIBC_2.3.2");
    if (current != nullptr &&
        next->found == dlvsym(RTLD_NEXT, next->name, "GLIBC_2.2.5"))
      next->found = current;
  }
  // Where there is no such version, that is no error of the program's.
  dlerror();
}
