// A goroutine changes thread only in a call that can wait, or in Gosched.

#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <functional>
#include <memory>
#include <set>
#include <stop_token>
#include <utility>

#include "absl/status/status.h"
#include "gort/atomic/atomic.h"
#include "gort/chan/chan.h"
#include "gort/context/context.h"
#include "gort/gort.h"
#include "gort/internal/base/race.h"
#include "gort/internal/sched/pin.h"
#include "gort/internal/sched/scheduler.h"
#include "gort/interop/stop_token.h"
#include "gort/io/io.h"
#include "gort/net/net.h"
#include "gort/rand.h"
#include "gort/sync/sync.h"
#include "gort/test_support.h"
#include "gort/testing/support/helpers.h"
#include "gort/time/time.h"
#include "gort/xsync/errgroup.h"
#include "gort/xsync/rate.h"
#include "gort/xsync/semaphore.h"
#include "gtest/gtest.h"

namespace gort {
namespace {

using namespace std::chrono_literals;

// A thread's mark is the id of the last goroutine to have set it.
[[gnu::noinline]] __attribute__((no_sanitize("thread"))) int64_t MarkThread() {
  static thread_local int64_t mark = 0;
  asm volatile("" ::: "memory");
  const int64_t before = mark;
  mark = GoroutineId();
  return before;
}

// Whether `call` returns on its thread, with no other goroutine run there.
bool KeepsThread(const std::function<void()>& call) {
  MarkThread();
  call();
  return MarkThread() == GoroutineId();
}

// The two states in which a waiting call gives way.
enum class Pressure { kSliceIsOver, kProcessorIsLost };

void Apply(Pressure pressure) {
  const internal::Pinned pinned;
  internal::ThreadState& thread = pinned.thread();
  if (thread.processor == nullptr) return;
  if (pressure == Pressure::kSliceIsOver) {
    thread.processor->expired_slice = thread.processor->slices.get();
    thread.attention |= internal::kYieldRequested;
  } else {
    internal::SchedulerLock lock;
    thread.attention |= internal::kDetached;
    HandOff(lock, Detach(thread));
  }
}

// Runs its test on one P, which a rival always wants.
class UnderPressureTest : public testing::TestWithParam<Pressure> {
 protected:
  UnderPressureTest() {
    rival_.Go([this] {
      for (; !stop_; Gosched()) MarkThread();
    });
  }
  ~UnderPressureTest() override {
    stop_ = true;
    rival_.Wait();
  }

  static bool Keeps(const std::function<void()>& call) {
    Gosched();
    Apply(GetParam());
    return KeepsThread(call);
  }

 private:
  const WithProcs one_{1};
  std::atomic<bool> stop_ = false;
  sync::WaitGroup rival_;
};

INSTANTIATE_TEST_SUITE_P(Each, UnderPressureTest,
                         testing::Values(Pressure::kSliceIsOver,
                                         Pressure::kProcessorIsLost));

#pragma GCC diagnostic ignored "-Wunused-result"  // Only the thread matters.
#define EXPECT_KEEPS(...) \
  EXPECT_TRUE(Keeps([&] { static_cast<void>((__VA_ARGS__)); })) << #__VA_ARGS__

TEST_P(UnderPressureTest, CallsThatCanWaitGiveWay) {
  OnGoroutine([] {
    const auto box = MakeChan<int>(1);
    sync::Mutex mutex;
    // Whether it comes back to the same, untouched thread is a race.
    while (Keeps([&] { box.Send(1), box.Recv(); })) {
    }
    while (Keeps([&] { mutex.Lock(), mutex.Unlock(); })) {
    }
  });
}

TEST_P(UnderPressureTest, RuntimeCallsKeepTheThread) {
  OnGoroutine([] {
    GoroutineLocal<int> local;
    EXPECT_KEEPS(Go([] { MarkThread(); }));
    EXPECT_KEEPS(Blocking(getppid));
    EXPECT_KEEPS(Blocking([] { usleep(5000); }));
    EXPECT_KEEPS(WithStack(1 << 20, [] {}));
    EXPECT_KEEPS(GOMAXPROCS(2), GOMAXPROCS(1));
    EXPECT_KEEPS(NumGoroutine(), NumCPU(), StackBounds(), ++*local);
    EXPECT_KEEPS(LockOSThread(), UnlockOSThread());
    EXPECT_KEEPS(SetMaxThreads(SetMaxThreads(5000)));
  });
}

TEST_P(UnderPressureTest, ChannelCallsKeepTheThread) {
  OnGoroutine([] {
    const auto box = MakeChan<int>(2);
    Selector selector;
    selector.Add(Recv(box));
    selector.Add(Default());
    EXPECT_KEEPS(MakeChan<int>().Len(), box.Cap());
    EXPECT_KEEPS(box.TrySend(1), box.TryRecv(), box.TryRecv());
    EXPECT_KEEPS(Select(Send(box, 1), Recv(box), Default()));
    EXPECT_KEEPS(selector.Select());
    EXPECT_KEEPS(box.Close());
  });
}

TEST_P(UnderPressureTest, SyncCallsKeepTheThread) {
  OnGoroutine([]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    sync::Mutex mutex;
    sync::RWMutex shared;
    sync::Cond cond(mutex);
    sync::WaitGroup group;
    sync::Once once;
    sync::Pool<int> pool;
    sync::Map<int, int> map;
    atomic::Int64 number;
    atomic::Value<int> value;
    EXPECT_TRUE(Keeps([&]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
      if (mutex.TryLock()) mutex.Unlock();
      if (shared.TryLock()) shared.Unlock();
      if (shared.TryRLock()) shared.RUnlock();
    }));
    EXPECT_KEEPS(cond.Signal(), cond.Broadcast());
    EXPECT_KEEPS(group.Add(1), group.Done(), group.Go([] {}));
    EXPECT_KEEPS(once.Do([] {}), once.Do([] {}));
    EXPECT_KEEPS(pool.Put(std::make_unique<int>()), pool.Get());
    EXPECT_KEEPS(map.Store(1, 1), map.Load(1), map.LoadOrStore(2, 2));
    EXPECT_KEEPS(map.Swap(1, 3), map.CompareAndSwap(1, 3, 4));
    EXPECT_KEEPS(map.Range([](int, int) { return true; }));
    EXPECT_KEEPS(map.CompareAndDelete(1, 4), map.LoadAndDelete(2));
    EXPECT_KEEPS(map.Delete(2), map.Clear());
    EXPECT_KEEPS(number.Add(1), number.Load(), value.Store(1), value.Load());
    group.Wait();
  });
}

TEST_P(UnderPressureTest, TimeAndContextCallsKeepTheThread) {
  OnGoroutine([] {
    auto cancelable = context::WithCancel(context::Background());
    auto& [parent, cancel_parent] = cancelable;
    const context::Context ctx = parent;
    const context::CancelFunc cancel = cancel_parent;
    const time::Timer timer = time::NewTimer(1h);
    const time::Ticker ticker = time::NewTicker(1h);
    EXPECT_KEEPS(time::Now(), time::After(1h), time::NewTimer(1h));
    EXPECT_KEEPS(time::NewTicker(1h).Stop(), time::AfterFunc(1h, [] {}).Stop());
    EXPECT_KEEPS(timer.Reset(2h), timer.Stop());
    EXPECT_KEEPS(ticker.Reset(2h), ticker.Stop());
    EXPECT_KEEPS(ctx.Err().ok(), ctx.Done(), context::Cause(ctx).ok());
    EXPECT_KEEPS(context::WithCancel(ctx));
    EXPECT_KEEPS(context::WithTimeout(ctx, 1h));
    EXPECT_KEEPS(context::WithDeadline(ctx, time::Now() + 1h));
    EXPECT_KEEPS(context::AfterFunc(ctx, [] {})());
    EXPECT_KEEPS(context::WithStopToken(ctx, std::stop_token()));
    EXPECT_KEEPS(cancel());
  });
}

TEST_P(UnderPressureTest, XsyncCallsKeepTheThread) {
  OnGoroutine([] {
    semaphore::Weighted seats(1);
    rate::Limiter limiter(100, 1);
    errgroup::Group group;
    EXPECT_KEEPS(seats.TryAcquire(1));
    EXPECT_KEEPS(seats.Release(1));
    EXPECT_KEEPS(limiter.Allow());
    EXPECT_KEEPS(limiter.Reserve().Cancel());
    EXPECT_KEEPS(group.TryGo([] { return absl::OkStatus(); }));
    EXPECT_TRUE(group.Wait().ok());
  });
}

TEST_P(UnderPressureTest, ClosingAStreamKeepsTheThread) {
  OnGoroutine([] {
    const net::Listener listener = net::Listen("tcp", "127.0.0.1:0").value();
    const auto pipe = net::Pipe();
    const auto stream = io::Pipe();
    const net::Conn socket = net::Dial("tcp", listener.Addr().String()).value();
    sync::WaitGroup readers;
    for (const net::Conn& conn : {pipe.first, socket}) {
      readers.Go([conn] {
        char byte = 0;
        EXPECT_FALSE(conn.Read(&byte, 1).err.ok());
      });
      EXPECT_KEEPS(conn.SetDeadline(time::Now() + 1h).ok());
      EXPECT_KEEPS(conn.Close().ok());
    }
    EXPECT_KEEPS(listener.Close().ok());
    EXPECT_KEEPS(stream.first.Close().ok(), stream.second.Close().ok());
    readers.Wait();
  });
}

// Runs `step` on several goroutines at once, and returns how often it failed.
int FailuresInACrowd(int steps, const std::function<bool()>& step) {
  const WithProcs two(2);
  std::atomic<int> failures = 0;
  sync::WaitGroup group;
  for (int i = 0; i < 6; ++i) {
    group.Go([&] {
      for (int left = steps; left > 0; --left) failures += step() ? 0 : 1;
    });
  }
  group.Wait();
  return failures;
}

TEST(ContentionTest, UnlockKeepsTheThreadWhenItHandsTheLockOver) {
  sync::Mutex mutex;
  EXPECT_EQ(FailuresInACrowd(20,
                             [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
                               mutex.Lock();
                               usleep(500);  // The others starve.
                               return KeepsThread(
                                   [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
                                     mutex.Unlock();
                                   });
                             }),
            0);
}

TEST(ContentionTest, PrivateLocksKeepTheThread) {
  using Large = std::array<char, 1 << 20>;  // Its move holds the lock for long.
  static const Large kValue = {};
  const auto box = MakeChan<Large>(1);
  EXPECT_EQ(FailuresInACrowd(50,
                             [&] {
                               return KeepsThread(
                                   [&] { box.TrySend(kValue), box.TryRecv(); });
                             }),
            0);
  sync::Map<int, int> map;
  EXPECT_EQ(
      FailuresInACrowd(internal::kRaceDetector ? 1000 : 20'000,
                       [&] { return KeepsThread([&] { map.Store(1, 1); }); }),
      0);
}

void ExitWithNumberOfThreadsUsed() {
  setenv("GODEBUG", "threadpergoroutine=1", 1);
  std::array<pid_t, 20> threads = {};
  sync::WaitGroup group;
  for (pid_t& thread : threads) {
    group.Go([&thread] {
      const bool fresh = MarkThread() == 0;
      const bool kept = KeepsThread([] {
        UnlockOSThread();
        time::Sleep(1ms);
        Gosched();
      });
      if (fresh && kept) thread = gettid();
    });
  }
  group.Wait();
  std::set<pid_t> distinct(threads.begin(), threads.end());
  distinct.erase(0);
  std::_Exit(static_cast<int>(distinct.size()));
}

TEST(ThreadPerGoroutineDeathTest, EachHasAFreshThreadForLife) {
  EXPECT_EXIT(ExitWithNumberOfThreadsUsed(), testing::ExitedWithCode(20), "");
}

}  // namespace
}  // namespace gort
