// The thread limit is honoured, and never means a hang.

#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <functional>
#include <mutex>

#include "gort/chan/chan.h"
#include "gort/gort.h"
#include "gort/internal/sched/events.h"
#include "gort/internal/sched/scheduler.h"
#include "gort/sync/sync.h"
#include "gort/test_support.h"
#include "gort/testing/support/helpers.h"
#include "gort/time/time.h"
#include "gtest/gtest.h"

namespace gort {
namespace {

using namespace std::chrono_literals;
using testing::ExitedWithCode;

constexpr int kLimit = 8;
constexpr int kCrowd = 60;

int Threads() { return internal::ReadSchedulerCounts().threads; }

void ShortenExhaustionDelay() {
  const internal::SchedulerLock lock;
  internal::sched.exhaustion_delay = 600 * internal::kMillisecond;
}

// From now on libc refuses a thread.
void RefuseThreads() {
  pthread_attr_t huge;
  pthread_attr_init(&huge);
  pthread_attr_setstacksize(&huge, size_t{1} << 60);
  pthread_setattr_default_np(&huge);
}

// Returns once new goroutines are waiting for a thread.
void AwaitShortage() {
  Await([] {
    const internal::SchedulerLock lock;
    return !internal::sched.held_back.empty();
  });
}

// Runs a crowd of `task`, and exits with 0 if the limit has held.
[[noreturn]] void RunCrowd(const std::function<void()>& task) {
  SetMaxThreads(kLimit);
  sync::WaitGroup group;
  for (int i = 0; i < kCrowd; ++i) group.Go(task);
  group.Wait();
  std::_Exit(Threads() <= kLimit ? 0 : 1);
}

// Returns a function that asks a goroutine, which has started, and waits for
// its answer. The first answer comes only once the threads have run out.
std::function<void()> StartHelper() {
  const auto questions = MakeChan<Unit>();
  const auto answers = MakeChan<Unit>();
  Go([=] {
    answers.Send({});
    AwaitShortage();
    for (const Unit question : questions) answers.Send(question);
  });
  answers.Recv();
  return [=] { questions.Send({}), answers.Recv(); };
}

void CrowdRoundAMutex() {
  SetMaxThreads(kLimit);
  static std::mutex mutex;
  RunCrowd([ask = StartHelper()] {
    const std::lock_guard hold(mutex);
    ask();
  });
}

// gort cannot see who holds this.
void CrowdRoundAPool() {
  SetMaxThreads(kLimit);
  static sem_t pool;
  sem_init(&pool, 0, 1);
  RunCrowd([ask = StartHelper()] {
    while (sem_wait(&pool) != 0) {
    }
    ask();
    sem_post(&pool);
  });
}

void CrowdWhoseHolderStartsAChild() {
  static std::mutex mutex;
  static std::atomic<bool> first = true;
  RunCrowd([] {
    const std::lock_guard hold(mutex);
    if (first.exchange(false)) AwaitShortage();
    OnGoroutine([] {});
  });
}

// The child is held back before its parent has parked.
void CrowdWhoseHolderIsSlowToWait() {
  static std::mutex mutex;
  static std::atomic<bool> first = true;
  RunCrowd([] {
    const std::lock_guard hold(mutex);
    if (!first.exchange(false)) return;
    AwaitShortage();
    const auto done = MakeChan<Unit>();
    std::atomic<bool> child_has_run = false;  // A thread may have come free.
    Go([&child_has_run, done] { child_has_run = true, done.Close(); });
    const auto child_is_held_back = [] {
      const internal::SchedulerLock lock;
      return internal::sched.newest_held_parent != 0;
    };
    while (!child_is_held_back() && !child_has_run) usleep(1000);
    done.Recv();
  });
}

TEST(ThreadLimitDeathTest, AHoldersHelperStillRuns) {
  EXPECT_EXIT(CrowdRoundAMutex(), ExitedWithCode(0), "");
  EXPECT_EXIT(CrowdRoundAPool(), ExitedWithCode(0), "");
  EXPECT_EXIT(CrowdWhoseHolderStartsAChild(), ExitedWithCode(0), "");
  EXPECT_EXIT(CrowdWhoseHolderIsSlowToWait(), ExitedWithCode(0), "");
}

TEST(ThreadLimitDeathTest, AHoldersHelperRunsBesideASpinner) {
  const auto program = [] {
    SetMaxThreads(kLimit);
    Go([] {
      for (const std::atomic<bool> never = false; !never;) {
      }
    });
    CrowdRoundAMutex();
  };
  EXPECT_EXIT(program(), ExitedWithCode(0), "");
}

// Behind hundreds of paused threads, a second wait in the queue takes seconds.
// These goroutines never run, since the lock is never dropped.
void ReleaseAheadOfAFullQueue() {
  constexpr size_t kHeld = 3;
  static std::array<internal::Goroutine, kHeld + 512> goroutines;
  internal::SchedulerLock lock;
  for (size_t i = 0; i < goroutines.size(); ++i) {
    (i < kHeld ? internal::sched.held_back : internal::sched.global)
        .PushBack(goroutines[i]);
  }
  internal::ReleaseHeldBack(lock);
  for (const internal::Goroutine& goroutine : goroutines) {
    if (internal::sched.global.PopFront() != &goroutine) std::_Exit(1);
  }
  std::_Exit(internal::sched.HasSharedWork() ? 2 : 0);
}

TEST(ThreadLimitDeathTest, GoroutinesThatWereHeldBackKeepTheirPlace) {
  EXPECT_EXIT(ReleaseAheadOfAFullQueue(), ExitedWithCode(0), "");
}

// The holder's own children take even the last thread.
void CrowdThatTheHolderStarted() {
  static std::mutex mutex;
  static std::atomic<int> arrived = 0;
  sync::WaitGroup group;
  group.Go([&] {
    const std::lock_guard hold(mutex);
    time::Sleep(1ms);  // A second thread has then started.
    RefuseThreads();
    for (int i = 0; i < kCrowd; ++i) {
      group.Go([] {
        ++arrived;
        const std::lock_guard wait(mutex);
      });
    }
    Await([] { return arrived >= Threads() - 1; });
    time::Sleep(1ms);
  });
  group.Wait();
  std::_Exit(arrived);
}

TEST(ThreadLimitDeathTest, AHolderGoesOnWithNoFreeThreadAtAll) {
  EXPECT_EXIT(CrowdThatTheHolderStarted(), ExitedWithCode(kCrowd), "");
}

void CrowdBesideAnUnrelatedHolder() {
  SetMaxThreads(kLimit);
  Go([] {
    std::mutex own;
    const std::lock_guard hold(own);
    time::Sleep(1h);
  });
  RunCrowd([] { usleep(20'000); });
}

TEST(ThreadLimitDeathTest, AParkedHolderDoesNotLiftTheLimit) {
  EXPECT_EXIT(CrowdBesideAnUnrelatedHolder(), ExitedWithCode(0),
              "waiting at the 8-thread limit");
}

void BlockedThreadsThatWaitForANewGoroutine(int threads) {
  SetMaxThreads(threads);
  ShortenExhaustionDelay();
  static std::atomic<int> blocked = 0;
  static std::atomic<uint32_t> open = 0;
  sync::WaitGroup group;
  for (int i = 1; i < threads; ++i) group.Go([] { ++blocked, open.wait(0); });
  while (blocked < threads - 1) usleep(1000);
  group.Go([] { open = 1, open.notify_all(); });
  group.Wait();
  std::_Exit(0);
}

TEST(ThreadLimitDeathTest, TheLastThreadStartsAGoroutineInTheEnd) {
  for (const int threads : {1, 2, kLimit}) {
    EXPECT_EXIT(BlockedThreadsThatWaitForANewGoroutine(threads),
                ExitedWithCode(0), "");
  }
}

[[gnu::noinline]] void BlockForGood() {
  for (;;) pause();
}

void Exhaust(bool by_refusal) {
  ShortenExhaustionDelay();
  if (by_refusal) {
    OnGoroutine([] {});
    RefuseThreads();
  }
  SetMaxThreads(by_refusal ? 1000 : kLimit);
  for (int i = 0; i < kCrowd; ++i) Go(BlockForGood);
  BlockForGood();
}

TEST(ThreadLimitDeathTest, ExhaustionNamesTheLimitAndShowsTheThreads) {
  EXPECT_EXIT(Exhaust(/*by_refusal=*/false), ExitedWithCode(2),
              "fatal error: thread exhaustion: .* 8-thread limit "
              "\\(gort::SetMaxThreads\\).*\\[syscall");
  EXPECT_EXIT(Exhaust(/*by_refusal=*/true), ExitedWithCode(2),
              "fatal error: thread exhaustion: .* refuses another.*ulimit -u");
}

void LockEveryThread(int threads) {
  SetMaxThreads(threads);
  sync::WaitGroup group;
  for (int i = 0; i < threads; ++i) {
    group.Go([] {
      const LockedOSThread locked;
      time::Sleep(100ms);
    });
  }
  group.Wait();
  std::_Exit(0);
}

TEST(ThreadLimitDeathTest, GoroutinesWithThreadsOfTheirOwnNeedNoOther) {
  EXPECT_EXIT(LockEveryThread(1), ExitedWithCode(0), "");
  EXPECT_EXIT(LockEveryThread(3), ExitedWithCode(0), "");
}

// The holder keeps running, but what it polls for never gets a thread.
void HolderThatPollsForTheWholeCrowd() {
  ShortenExhaustionDelay();
  static std::mutex mutex;
  static std::atomic<int> arrived = 0;
  RunCrowd([] {
    ++arrived;
    const std::lock_guard hold(mutex);
    Await([] { return arrived == kCrowd; });
  });
}

TEST(ThreadLimitDeathTest, APollingHolderDoesNotHideExhaustion) {
  EXPECT_EXIT(HolderThatPollsForTheWholeCrowd(), ExitedWithCode(2),
              "thread exhaustion");
}

}  // namespace
}  // namespace gort
