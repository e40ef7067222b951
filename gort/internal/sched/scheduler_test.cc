// Nothing stalls the scheduler: fairness, hand-off and preemption. A stall ends
// in the dump that testing/support/main.cc arranges.

#include "gort/internal/sched/scheduler.h"

#include <poll.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "gort/chan/chan.h"
#include "gort/gort.h"
#include "gort/internal/base/race.h"
#include "gort/internal/sched/goroutine.h"
#include "gort/internal/sched/test_support.h"
#include "gort/sync/sync.h"
#include "gort/test_support.h"
#include "gort/testing/support/helpers.h"
#include "gort/time/time.h"
#include "gtest/gtest.h"

namespace gort {
namespace {

using namespace std::chrono_literals;
using internal::kRaceDetector;

int MoreThanProcs() { return GOMAXPROCS(0) + 2; }

void ExpectTimersAndChannelsAreServed() {
  OnGoroutine([] {
    const auto woke = MakeChan<time::Time>();
    for (int i = 0; i < 5; ++i) {
      const time::Time began = time::Now();
      time::AfterFunc(1ms, [=] { woke.Send(time::Now()); });
      EXPECT_GE(woke.Recv() - began, 1ms);
    }
  });
}

int64_t Preemptions() {
  const internal::SchedulerLock lock;
  return internal::sched.preemptions;
}

TEST(ParkTest, BlockedOperationWaitsAndLeavesItsThreadFree) {
  const WithProcs one(1);
  const auto channel = MakeChan<int>();
  const auto self = MakeChan<internal::Goroutine*>();
  const int64_t threads = ProcessStatus("Threads");
  std::vector<internal::Goroutine*> parked;
  for (int i = 0; i < 200; ++i) {
    Go([=] {
      self.Send(internal::ThisThread().goroutine);
      channel.Recv();
    });
    parked.push_back(self.Recv());
  }
  AwaitAllBlocked();
  for (const internal::Goroutine* goroutine : parked) {
    EXPECT_EQ(goroutine->status(), internal::GoroutineStatus::kWaiting);
    EXPECT_EQ(goroutine->wait_reason, internal::WaitReason::kChanReceive);
  }
  EXPECT_LT(ProcessStatus("Threads"), threads + 20);
  channel.Close();
}

TEST(FairnessTest, PairThatWakesEachOtherStarvesNobody) {
  const WithProcs one(1);
  std::atomic<int> others = 0;
  const auto ping = MakeChan<Unit>();
  sync::WaitGroup group;
  group.Go([&] {
    group.Go([&] { ++others; });  // Left in the P's own queue.
    group.Go([&] {
      for ([[maybe_unused]] const Unit unit : ping) {
      }
    });
    while (others < 2) ping.Send({});
    ping.Close();
  });
  Await([&] { return others == 1; });
  group.Go([&] { ++others; });  // In the global queue.
  group.Wait();
}

// Each starts the next before it can be asked to yield, so `runnext` is never
// empty.
void Relay(std::shared_ptr<std::atomic<int>> others) {
  if (*others < 2) Go(Relay, std::move(others));
}

TEST(FairnessTest, EndlessRelayStarvesNeitherQueue) {
  const WithProcs one(1);
  const auto others = std::make_shared<std::atomic<int>>(0);
  Go([=] {
    Go([=] { ++*others; });  // Left in the P's own queue.
    Relay(others);
  });
  Await([&] { return *others == 1; });
  Go([=] { ++*others; });  // In the global queue.
  Await([&] { return *others == 2; });
}

TEST(FairnessTest, LoopsOfYieldsOrShortestSleepsStarveNobody) {
  const Loopers yielders(MoreThanProcs(), Gosched);
  const Loopers sleepers(MoreThanProcs(), [] { time::Sleep(1ns); });
  ExpectTimersAndChannelsAreServed();
}

TEST(FairnessTest, GoschedRunsEverythingThatWasRunnable) {
  const WithProcs one(1);
  OnGoroutine([] {
    std::atomic<int> ran = 0;
    for (int i = 0; i < 20; ++i) Go([&] { ++ran; });
    for (int yields = 0; ran < 20; ++yields) {
      // One is enough, unless a slice happens to end.
      EXPECT_LT(yields, 5);
      Gosched();
    }
  });
}

// Sysmon makes up for a missing wake-up, but up to a second late. So these look
// at the scheduler's books.

bool WorkWaitsWhileAllSleep() {
  using internal::sched;
  const internal::SchedulerLock lock;
  return !sched.global.empty() && sched.running_processors == 0 &&
         !sched.starved;
}

// Each goroutine arrives as the M that ran the last one is on its way to sleep.
TEST(WakeTest, WorkNeverWaitsWhileAllThreadsSleep) {
  const WithProcs one(1);
  const auto ran = std::make_shared<std::atomic<int>>(0);
  for (int round = 1; round <= (kRaceDetector ? 100 : 2000); ++round) {
    if (round % 100 == 0) AwaitAllBlocked();
    for (int lag = round % 50; lag > 0; --lag) internal::CpuRelax();
    Go([ran] { ++*ran; });
    for (internal::Backoff backoff; *ran < round; backoff.Wait()) {
      ASSERT_FALSE(WorkWaitsWhileAllSleep());
    }
  }
}

TEST(WakeTest, EarlierTimerReachesThePoller) {
  using internal::sched;
  const auto poller_until = []() -> std::optional<internal::Nanos> {
    const internal::SchedulerLock lock;
    if (sched.poller == nullptr) return std::nullopt;
    return sched.poll_until;
  };
  OnGoroutine([] {});
  while (poller_until() != internal::kNever) std::this_thread::yield();
  const time::Timer timer = time::AfterFunc(1h, [] {});
  // Told already, or awake and yet to choose its next time.
  EXPECT_NE(poller_until(), internal::kNever);
  while (poller_until() != internal::EarliestTimer()) std::this_thread::yield();
  timer.Stop();
}

TEST(StealTest, IdleProcessorTakesWorkFromOneThatComputes) {
  const WithProcs two(2);
  const auto steals = [] {
    int64_t sum = 0;
    for (const auto& p : internal::AllProcessors()) sum += p.steals.get();
    return sum;
  };
  OnGoroutine([&] {
    for (const int64_t before = steals(); steals() == before;) {
      std::atomic<bool> ran = false;
      Go([&] { ran = true; });
      while (!ran) {
      }
    }
  });
}

TEST(ProcsTest, ChangesUnderLoadLoseNoGoroutineOrTimer) {
  const WithProcs restore(GOMAXPROCS(0));
  const Loopers sleepers(16, [] { time::Sleep(50us); });
  OnThreadAndGoroutine([] {
    int previous = GOMAXPROCS(0);
    for (const int procs : {5, 1, 64, 2, 1, 3, 100'000, 2}) {
      EXPECT_EQ(GOMAXPROCS(procs), previous);
      previous = std::min(procs, 1024);
      EXPECT_EQ(GOMAXPROCS(-1), previous);
      ExpectTimersAndChannelsAreServed();
    }
  });
}

TEST(ProcsTest, RetiredProcessorKeepsNoGoroutine) {
  for (int round = 0; round < 10; ++round) {
    const WithProcs two(2);
    std::atomic<int> steps = 0;
    const auto meet = [&](int count) {
      for (++steps; steps < count;) {
      }
    };
    sync::WaitGroup group;
    for (int i = 0; i < 2; ++i) {
      group.Go([&, i] {
        meet(2);
        group.Go([&] { ++steps; });  // In `runnext`, with no P to steal it.
        meet(4);
        if (i == 0) GOMAXPROCS(1);
        while (internal::sched.procs != 1) {
        }
      });
    }
    group.Wait();
    EXPECT_EQ(steps, 6);
  }
}

// Blocks more goroutines than there are Ps in `block`, until `release`.
void ExpectHandOff(const std::function<void()>& block,
                   const std::function<void()>& release) {
  const int count = MoreThanProcs();
  std::atomic<int> entered = 0;
  sync::WaitGroup group;
  for (int i = 0; i < count; ++i) {
    group.Go([&] {
      ++entered;
      block();
    });
  }
  Await([&] { return entered == count; });
  ExpectTimersAndChannelsAreServed();
  release();
  group.Wait();
}

TEST(HandOffTest, PlainBlockingCallsStallNobody) {
  std::array<int, 2> pipe_ends{};
  ASSERT_EQ(pipe(pipe_ends.data()), 0);
  ExpectHandOff(
      [&] {
        char byte = 0;
        EXPECT_EQ(read(pipe_ends[0], &byte, 1), 0);
      },
      [&] { close(pipe_ends[1]); });
  close(pipe_ends[0]);

  std::mutex mutex;
  std::unique_lock held(mutex);
  ExpectHandOff([&] { const std::lock_guard hold(mutex); },
                [&] { held.unlock(); });

  std::promise<void> promise;
  const std::shared_future<void> future = promise.get_future();
  ExpectHandOff([&] { future.wait(); }, [&] { promise.set_value(); });

  std::atomic<bool> stop = false;
  ExpectHandOff(
      [&] {
        while (!stop) usleep(5'000);
      },
      [&] { stop = true; });
}

TEST(HandOffTest, BlockingLosesTheProcessorEvenIfItComputes) {
  const WithProcs one(1);
  OnGoroutine([] {
    std::atomic<bool> ran = false;
    const int64_t handoffs = internal::ReadSchedulerCounts().handoffs;
    Blocking([&] {
      Blocking([&] { Go([&] { ran = true; }); });
      while (!ran) {
      }
    });
    EXPECT_GT(internal::ReadSchedulerCounts().handoffs, handoffs);
    EXPECT_EQ(PanicOf([] { Blocking([] { throw Panic("out"); }); }), "out");
    EXPECT_FALSE(internal::ThisThread().goroutine->in_blocking_call);
  });
}

TEST(PreemptTest, BareLoopsStallNobody) {
  const Loopers spinners(MoreThanProcs(), [] {});
  ExpectTimersAndChannelsAreServed();
}

TEST(PreemptTest, LoopsInsideLibcStallNobody) {
  const Loopers allocators(MoreThanProcs(), [] {
    void* volatile block = std::malloc(100'000);
    std::snprintf(static_cast<char*>(block), 100, "%f", 1.5);
    std::free(block);
  });
  ExpectTimersAndChannelsAreServed();
}

TEST(PreemptTest, SpinBarrierOpensPastTheCapOnPausedThreads) {
  const int count = kRaceDetector ? 12 : internal::Scheduler::kPausedLimit + 16;
  const WithProcs several(kRaceDetector ? 1 : 4);
  std::atomic<int> arrived = 0;
  sync::WaitGroup group;
  for (int i = 0; i < count; ++i) {
    group.Go([&] {
      for (++arrived; arrived < count;) {
      }
    });
  }
  int most_paused = 0;
  Await([&] {
    most_paused = std::max(most_paused, PausedThreads());
    return arrived == count;
  });
  group.Wait();
  EXPECT_GE(most_paused, kRaceDetector ? 0 : internal::Scheduler::kPausedLimit)
      << "the limit was never met";
}

TEST(PreemptTest, SurplusSpinnersArePaused) {
  if (kRaceDetector) GTEST_SKIP() << "TSan holds signals back";
  const WithProcs one(1);
  const Loopers spinners(5, [] {});
  Await([] { return PausedThreads() >= 4; });
}

TEST(PreemptTest, HolderOfARuntimeLockLosesItsProcessorButIsNotPaused) {
  const WithProcs one(1);
  // It yields, so it wants the P even where threads cannot be paused.
  const Loopers rival(1, Gosched);
  OnGoroutine([] {
    const auto detached = [] {
      return NeedsAttention(internal::ThisThread(), internal::kDetached);
    };
    const auto cpu = [] {
      return internal::ReadClock(CLOCK_THREAD_CPUTIME_ID);
    };
    internal::SpinLock lock;
    const internal::SpinLockHolder hold(lock);
    while (!detached()) {
    }
    // A pause would end with a P.
    const internal::Nanos end = cpu() + 30 * internal::kMillisecond;
    while (detached() && cpu() < end) {
    }
    EXPECT_TRUE(detached());
  });
}

TEST(PreemptTest, GoroutineYieldsOnRequestInACallThatCanWait) {
  const WithProcs one(1);
  const auto yields = [] {
    return internal::AllProcessors().front().yields_on_request.get();
  };
  const int64_t before = yields();
  const auto channel = MakeChan<int>(2);
  const Loopers callers(2, [&] { channel.Send(1), channel.Recv(); });
  Await([&] { return yields() > before; });
}

TEST(PreemptTest, NeverInterruptsASystemCall) {
  const Loopers spinners(MoreThanProcs(), [] {});
  sync::WaitGroup group;
  for (int i = 0; i < 8; ++i) {
    group.Go([] {
      for (int round = 0; round < 10; ++round) {
        const timespec brief = {.tv_sec = 0, .tv_nsec = 300'000};
        EXPECT_EQ(nanosleep(&brief, nullptr), 0);
        EXPECT_EQ(poll(nullptr, 0, 2), 0);
        for (const time::Time until = time::Now() + 1ms; time::Now() < until;) {
        }
      }
    });
  }
  group.Wait();
}

std::atomic<int> signals_seen = 0;

void CountSignals(int signal) {
  struct sigaction action = {};
  action.sa_handler = [](int) { ++signals_seen; };
  sigaction(signal, &action, nullptr);
}

TEST(SignalTest, ProgramsOwnHandlerGetsItsSignalsAndNoOthers) {
  if (kRaceDetector) GTEST_SKIP() << "TSan holds signals back";
  const WithProcs one(1);
  for (int installs = 0; installs < 2; ++installs) {
    // Until the next preemption it replaces gort's, and may get a pending
    // pause.
    CountSignals(SIGURG);
    const Loopers spinners(4, [] {});
    Await([] { return PausedThreads() >= 3; });
    signals_seen = 0;
    Await([before = Preemptions()] { return Preemptions() > before + 3; });
    raise(SIGURG);
    EXPECT_EQ(signals_seen, 1);
  }
}

TEST(SignalTest, StormEndsNoWaitEarly) {
  CountSignals(SIGUSR1);
  std::atomic<bool> stop = false;
  std::thread storm([&, main = pthread_self()] {
    for (; !stop; std::this_thread::yield()) {
      pthread_kill(main, SIGUSR1);
      const internal::SchedulerLock lock;
      for (auto* m = internal::sched.all_machines; m; m = m->next_of_all) {
        if (m->alive) tgkill(getpid(), m->tid, SIGUSR1);
      }
    }
  });
  OnThreadAndGoroutine([] {
    for (int i = 0; i < 10; ++i) {
      const time::Time began = time::Now();
      time::Sleep(2ms);
      time::After(2ms).Recv();
      EXPECT_GE(time::Since(began), 4ms);
    }
  });
  stop = true;
  storm.join();
}

}  // namespace
}  // namespace gort
