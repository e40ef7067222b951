// Each program works under some schedule. A wrong result is a panic, or a
// failed expectation.

#include "gort/testing/bugs/bugs.h"

#include <chrono>
#include <condition_variable>
#include <future>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <span>
#include <string_view>
#include <thread>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "gort/atomic/atomic.h"
#include "gort/chan/chan.h"
#include "gort/context/context.h"
#include "gort/gort.h"
#include "gort/sync/sync.h"
#include "gort/time/time.h"
#include "gtest/gtest.h"

namespace gort_bugs {
namespace {

using namespace gort;  // NOLINT(google-build-using-namespace)
using ::gort::sync::Mutex;
using ::gort::sync::RWMutex;
using ::gort::sync::WaitGroup;
using std::lock_guard;
using std::shared_lock;
using namespace std::chrono_literals;
namespace sync = gort::sync;
namespace time = gort::time;

void Require(bool condition, const char* otherwise) {
  if (!condition) throw Panic(otherwise);
}

// Runs the functions at once, and waits for them all.
template <typename... Fn>
void Together(Fn... fn) {
  WaitGroup all;
  (all.Go(std::move(fn)), ...);
  all.Wait();
}

void LockBoth(Mutex& first, Mutex& second) {
  const lock_guard outer(first);
  const lock_guard inner(second);
}

// ---- Locks ----

void OppositeTransfers(bool fixed) {
  Mutex checking;
  Mutex savings;
  Together([&] { LockBoth(checking, savings); },
           [&] {
             fixed ? LockBoth(checking, savings) : LockBoth(savings, checking);
           });
}

void RingOfThreeLocks(bool fixed) {
  Mutex a;
  Mutex b;
  Mutex c;
  Together([&] { LockBoth(a, b); }, [&] { LockBoth(b, c); },
           [&] { fixed ? LockBoth(a, c) : LockBoth(c, a); });
}

// The registry calls its listener under its own lock, and the listener removes
// itself under its own.
void CallbackUnderLock(bool fixed) {
  Mutex registry;
  Mutex listener;
  const auto notify = [&] {
    std::unique_lock hold(registry);
    if (fixed) hold.unlock();
    const lock_guard callback(listener);
  };
  Together(notify, [&] { LockBoth(listener, registry); });
}

void NestedReadLock(bool fixed) {
  RWMutex config;
  const auto read_one = [&] { const shared_lock hold(config); };
  const auto read_all = [&] {
    const shared_lock hold(config);
    if (!fixed) read_one();
  };
  Together(read_all, [&] { const lock_guard hold(config); });
}

void ReaderAwaitsReader(bool fixed) {
  RWMutex index;
  const auto scan = [&] {
    const shared_lock hold(index);
    Together([&] {
      if (!fixed) const shared_lock helper_hold(index);
    });
  };
  Together(scan, [&] { const lock_guard hold(index); });
}

void LockHeldOverSend(bool fixed) {
  Mutex state;
  const auto events = MakeChan<int>();
  const auto publish = [&] {
    std::unique_lock hold(state);
    if (fixed) hold.unlock();
    events.Send(1);
  };
  const auto subscribe = [&] {
    {
      const lock_guard hold(state);
    }
    events.Recv();
  };
  Together(publish, subscribe);
}

void EarlyReturnKeepsLock(bool fixed) {
  Mutex mutex;
  bool closed = false;
  const auto write = [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    mutex.Lock();
    if (closed && !fixed) return;
    mutex.Unlock();
  };
  Together(write, [&] {
    const lock_guard hold(mutex);
    closed = true;
  });
  const lock_guard flush(mutex);
}

void UnlockAfterFailedTry(bool fixed) {
  Mutex mutex;
  const auto refresh = [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    if (mutex.TryLock() || !fixed) mutex.Unlock();
  };
  Together(refresh, refresh);
}

// ---- Channels and timers ----

void SenderAbandonedOnTimeout(bool fixed) {
  const auto reply = MakeChan<int>(fixed ? 1 : 0);
  Go([reply] { reply.Send(42); });
  Select(Recv(reply), Recv(time::After(1s)));
}

void FirstErrorStrandsTheRest(bool fixed) {
  const auto succeeded = MakeChan<bool>(fixed ? 3 : 0);
  for (const bool ok : {true, true, false}) {
    Go([succeeded, ok] { succeeded.Send(ok); });
  }
  for (int left = 3; left > 0 && succeeded.Recv(); --left) {
  }
}

void DroppedNotification(bool fixed) {
  const auto wake = MakeChan<Unit>(fixed ? 1 : 0);
  Together([&] { wake.Recv(); },
           [&] {
             time::Sleep(100us);  // "The other is waiting by now."
             Select(Send(wake, Unit{}), Default());
           });
}

void CloseSkippedOnCancel(bool fixed) {
  auto [ctx, cancel] = context::WithTimeout(context::Background(), 1s);
  const auto items = MakeChan<int>();
  const auto produce = [items, fixed, ctx = ctx] {
    for (int i = 0; i < 3; ++i) {
      if (Select(Send(items, i), Recv(ctx.Done())) == 1 && !fixed) return;
    }
    items.Close();
  };
  Together(produce, [&] {
    while (items.RecvOk()) {
    }
  });
  cancel();
}

void CheckThenClose(bool fixed) {
  const auto quit = MakeChan<Unit>();
  sync::Once once;
  const auto stop = [&] {
    if (fixed) return once.Do([&] { quit.Close(); });
    if (Select(Recv(quit), Default()) == 1) quit.Close();
  };
  Together(stop, stop);
}

void SendRacesClose(bool fixed) {
  const auto jobs = MakeChan<int>(1);
  Mutex mutex;
  bool closed = false;
  const auto submit = [&] {
    std::unique_lock hold(mutex);
    if (closed) return;
    if (!fixed) hold.unlock();
    jobs.Send(1);
  };
  Together(submit, [&] {
    const lock_guard hold(mutex);
    closed = true;
    jobs.Close();
  });
}

// With both ready, select may take `quit` first.
void QuitOvertakesWork(bool fixed) {
  const auto work = MakeChan<int>(1);
  const auto quit = MakeChan<Unit>();
  int handled = 0;
  const auto serve = [&] {
    while (Select(Recv(work), Recv(quit)) == 0) ++handled;
    while (fixed && Select(Recv(work), Default()) == 0) ++handled;
  };
  Together(serve, [&] {
    work.Send(1);
    quit.Close();
  });
  Require(handled == 1, "a job was lost");
}

// Stop does not take back a function that has started.
void StopResultIgnored(bool fixed) {
  const auto finished = MakeChan<Unit>();
  const time::Timer watchdog =
      time::AfterFunc(1s, [finished] { finished.Close(); });
  if (watchdog.Stop() || !fixed) finished.Close();
  finished.Recv();
}

// ---- Cond ----

// A count of items under a lock.
struct Shelf {
  void Put(void (sync::Cond::*tell)()) {
    const lock_guard hold(mutex);
    ++items;
    (changed.*tell)();
  }
  void AwaitItem() {
    while (items == 0) changed.Wait();
  }

  Mutex mutex;
  sync::Cond changed{mutex};
  int items = 0;
};

void SignalBeforeWait(bool fixed) {
  Shelf shelf;
  const auto consume = [&] {
    const lock_guard hold(shelf.mutex);
    fixed ? shelf.AwaitItem() : shelf.changed.Wait();
  };
  Together(consume, [&] { shelf.Put(&sync::Cond::Signal); });
}

void SignalForBroadcast(bool fixed) {
  Shelf shelf;
  const auto watch = [&] {
    const lock_guard hold(shelf.mutex);
    shelf.AwaitItem();
  };
  Together(watch, watch, [&] {
    shelf.Put(fixed ? &sync::Cond::Broadcast : &sync::Cond::Signal);
  });
}

void IfForWhile(bool fixed) {
  Shelf shelf;
  const auto take = [&] {
    const lock_guard hold(shelf.mutex);
    if (fixed) shelf.AwaitItem();
    if (shelf.items == 0) shelf.changed.Wait();
    Require(shelf.items-- > 0, "took from an empty shelf");
  };
  Together(take, take, [&] {
    shelf.Put(&sync::Cond::Signal);
    shelf.Put(&sync::Cond::Signal);
  });
}

// ---- WaitGroup ----

struct Tally {
  WaitGroup group;
  atomic::Int32 finished;
};

void AddInsideGoroutine(bool fixed) {
  const auto tally = std::make_shared<Tally>();
  if (fixed) tally->group.Add(1);
  Go([tally, fixed] {
    if (!fixed) tally->group.Add(1);
    tally->finished.Add(1);
    tally->group.Done();
  });
  tally->group.Wait();
  Require(tally->finished.Load() == 1, "Wait returned early");
}

void AddAfterGo(bool fixed) {
  const auto group = std::make_shared<WaitGroup>();
  if (fixed) group->Add(1);
  Go([group] { group->Done(); });
  if (!fixed) group->Add(1);
  group->Wait();
}

void GroupReusedUnderWaiter(bool fixed) {
  WaitGroup batch;
  const auto seen = MakeChan<Unit>();
  batch.Add(1);
  const auto watch = [&] {
    batch.Wait();
    seen.Close();
  };
  Together(watch, [&] {
    batch.Done();
    if (fixed) seen.Recv();
    batch.Add(1);
    batch.Done();
  });
}

// ---- context and atomics ----

void CancelForgottenOnError(bool fixed) {
  auto [ctx, cancel] = context::WithCancel(context::Background());
  Go([ctx = ctx] { ctx.Done().Recv(); });
  const auto connected = MakeChan<Unit>();
  Go([connected] { connected.Close(); });
  if (Select(Recv(connected), Recv(time::After(1s))) == 1 && !fixed) return;
  cancel();
}

void SendIgnoresCancel(bool fixed) {
  auto [ctx, cancel] = context::WithCancel(context::Background());
  const auto numbers = MakeChan<int>();
  Go([numbers, fixed, ctx = ctx] {
    while (ctx.Err().ok()) {
      Select(Send(numbers, 1), Recv(fixed ? ctx.Done() : nullptr));
    }
  });
  numbers.Recv();
  cancel();
}

void LostUpdate(bool fixed) {
  atomic::Int32 hits;
  const auto hit = [&] {
    fixed ? static_cast<void>(hits.Add(1)) : hits.Store(hits.Load() + 1);
  };
  Together(hit, hit);
  Require(hits.Load() == 2, "a hit was lost");
}

// A reader that sees one version before and after takes it that nothing
// changed. All 32 writes must fall between its looks, as they do in no random
// walk.
void VersionWrapsAround(bool fixed) {
  constexpr int kWrites = 32;
  atomic::Int32 writes;
  const auto version = [&](int count) {
    return fixed ? count : count % kWrites;
  };
  const auto write = [&] {
    for (int i = 0; i < kWrites; ++i) writes.Add(1);
  };
  Together(write, [&] {
    const int before = writes.Load();
    const int after = writes.Load();
    Require(before == after || version(before) != version(after),
            "a change went unseen");
  });
}

// ---- Tickers, sleepers and long loops ----

// Stop does not close a ticker's channel.
void StopLeavesTickLoop(bool fixed) {
  const time::Ticker ticker = time::NewTicker(1s);
  const auto quit = MakeChan<Unit>();
  Go([ticker, quit = fixed ? quit : nullptr] {
    while (Select(Recv(ticker.C), Recv(quit)) == 0) {
    }
  });
  time::Sleep(3s);
  ticker.Stop();
  quit.Close();
}

// It never blocks for good, so only the clock shows that it will not end.
void HeartbeatIgnoresQuit(bool fixed) {
  const auto quit = MakeChan<Unit>();
  Go([quit, fixed] {
    while (!(fixed && quit.TryRecv())) time::Sleep(5s);
  });
  quit.Close();
}

// The ticker keeps the program alive, so it never deadlocks as a whole.
void WakeUpLostBesideTicker(bool fixed) {
  const auto ready = MakeChan<Unit>(fixed ? 1 : 0);
  const auto quit = MakeChan<Unit>();
  Go([ready, quit] {
    const time::Ticker ticker = time::NewTicker(10s);
    static_cast<void>(ready.TrySend({}));
    while (Select(Recv(ticker.C), Recv(quit)) == 0) {
    }
  });
  ready.Recv();
  quit.Close();
}

// The bug comes long after the body has returned.
void RetryOutlivesQueue(bool fixed) {
  const auto queue = MakeChan<int>(1);
  const auto quit = MakeChan<Unit>();
  Go([queue, quit, fixed] {
    time::Sleep(30s);
    if (!(fixed && quit.TryRecv())) queue.Send(1);
    if (fixed) queue.Close();
  });
  quit.Close();
  if (!fixed) queue.Close();
}

// The sleeper is harmless, and must not be reported in place of the sender.
void SleeperBesideStrandedSender(bool fixed) {
  Go([] { time::Sleep(45s); });
  const auto first = MakeChan<int>(fixed ? 1 : 0);
  for (int replica = 0; replica < 2; ++replica) {
    Go([first, replica] { first.Send(replica); });
  }
  first.Recv();
}

// Reset arms a timer again although its function has started.
void ResetAfterExpiry(bool fixed) {
  const auto expired = MakeChan<Unit>();
  const time::Timer lease =
      time::AfterFunc(10s, [expired] { expired.Close(); });
  time::Sleep(9s);
  if (!fixed || lease.Stop()) lease.Reset(10s);
  expired.Recv();
}

void SleepsDueTogether(bool fixed) {
  atomic::Bool written;
  const auto write = [&] {
    time::Sleep(1s);
    written.Store(true);
  };
  WaitGroup writer;
  writer.Go(write);
  time::Sleep(1s);
  if (fixed) writer.Wait();
  const bool seen = written.Load();
  writer.Wait();
  Require(seen, "read before the write");
}

// "It will have started by the end of so long a loop."
void LongLoopInPlaceOfWait(bool fixed) {
  atomic::Bool started;
  atomic::Int32 items;
  WaitGroup helper;
  helper.Go([&] { started.Store(true); });
  for (int i = 0; i < 300; ++i) items.Add(1);
  if (fixed) helper.Wait();
  const bool seen = started.Load();
  helper.Wait();
  Require(seen, "the helper had not started");
}

// A flag that is raised only briefly may be missed.
void PollerMissesPulse(bool fixed) {
  atomic::Bool raised;
  const auto poll = [&] {
    while (!raised.Load()) Gosched();
  };
  Together(poll, [&] {
    raised.Store(true);
    if (!fixed) raised.Store(false);
  });
}

// A report takes the lock again, but only for a long batch.
void LongBatchLocksTwice(bool fixed) {
  Mutex mutex;
  const auto report = [&] { const lock_guard hold(mutex); };
  for (int item = 1; item <= 100; ++item) {
    std::unique_lock hold(mutex);
    if (fixed) hold.unlock();
    if (item == 100) report();
  }
}

// The flush loses what is added between its halves. It needs the tick to come
// while the others are at work, and no time-out guards anything.
void FlushLosesAnUpdate(bool fixed) {
  atomic::Int32 pending;
  int flushed = 0;
  const auto quit = MakeChan<Unit>();
  const auto flush = [&] {
    const time::Ticker ticker = time::NewTicker(1s);
    while (Select(Recv(ticker.C), Recv(quit)) == 0) {
      flushed += fixed ? pending.Swap(0) : pending.Load();
      if (!fixed) pending.Store(0);
    }
  };
  Together(flush, [&] {
    for (int i = 0; i < 3; ++i) pending.Add(1);
    quit.Close();
  });
  EXPECT_EQ(flushed + pending.Load(), 3);
}

// ---- The standard library's primitives ----

void StdCheckThenAct(bool fixed) {
  std::mutex mutex;
  int seats = 1;
  const auto book = [&] {
    std::unique_lock hold(mutex);
    if (seats == 0) return;
    if (!fixed) hold.unlock(), hold.lock();
    Require(seats-- > 0, "a seat was sold twice");
  };
  Together(book, book);
}

void StdLockOrder(bool fixed) {
  std::mutex a;
  std::mutex b;
  const auto lock_both = [&](std::mutex& first, std::mutex& second) {
    if (fixed) return static_cast<void>(std::scoped_lock(first, second));
    const lock_guard outer(first);
    const lock_guard inner(second);
  };
  Together([&] { lock_both(a, b); }, [&] { lock_both(b, a); });
}

// A cache is filled under its write lock by code that needs the lock of a
// caller, who is reading the cache.
void StdReaderInACycle(bool fixed) {
  std::shared_mutex cache;
  Mutex session;
  const auto read = [&] {
    const shared_lock reading(cache);
    const lock_guard hold(session);
  };
  Together(read, [&] {
    std::unique_lock hold(session);
    if (fixed) hold.unlock();
    const lock_guard writing(cache);
  });
}

void StdOnceUnderLock(bool fixed) {
  std::once_flag once;
  std::mutex registry;
  const auto set_up = [&] {
    std::call_once(once, [&] { const lock_guard hold(registry); });
  };
  Together(set_up, [&] {
    if (fixed) set_up();
    const lock_guard hold(registry);
    set_up();
  });
}

// The flag is raised without the lock, between the test and the wait.
void StdNotifyIsLost(bool fixed) {
  std::mutex mutex;
  std::condition_variable changed;
  atomic::Bool ready;
  const auto await = [&] {
    std::unique_lock hold(mutex);
    while (!ready.Load()) changed.wait(hold);
  };
  Together(await, [&] {
    std::unique_lock hold(mutex, std::defer_lock);
    if (fixed) hold.lock();
    ready.Store(true);
    changed.notify_one();
  });
}

// The promise is kept before the result is stored, and its reader waits in the
// kernel.
void FutureReadyTooSoon(bool fixed) {
  std::promise<void> promise;
  std::future<void> future = promise.get_future();
  atomic::Bool stored;
  bool seen = false;
  const auto read = [&] {
    future.wait();
    seen = stored.Load();
  };
  Together(read, [&] {
    if (fixed) stored.Store(true);
    promise.set_value();
    stored.Store(true);
  });
  Require(seen, "the result was not there");
}

// ---- Crashes, and threads outside the bubble ----

// The lock covers the test of the pointer, but not its use.
void ResetBetweenTestAndUse(bool fixed) {
  Mutex mutex;
  int value = 1;
  volatile int* config = &value;
  const auto use = [&] {
    std::unique_lock hold(mutex);
    if (config == nullptr) return;
    if (!fixed) hold.unlock(), hold.lock();
    *config = 2;  // NOLINT(clang-analyzer-core.NullDereference)
  };
  Together(use, [&] {
    const lock_guard hold(mutex);
    config = nullptr;
  });
}

// A library calls back on a thread of its own, where the bubble's channel must
// not be used. The twin has a goroutine pass the answer on.
void ThreadSendsIntoTheBubble(bool fixed) {
  const auto reply = MakeChan<int>(1);
  int answer = 0;
  std::thread([&] {
    fixed ? static_cast<void>(answer = 1) : reply.Send(1);
  }).join();
  if (fixed) reply.Send(answer);
  reply.Recv();
}

constexpr std::string_view kHeld = "deadlock: lock held while blocked: ";
constexpr std::string_view kCycle = "deadlock: lock cycle: ";
constexpr std::string_view kDeadlock = "deadlock: all goroutines in bubble";
constexpr std::string_view kLeak = "leak: main bubble goroutine has exited";

#define GORT_BUG(name, ...) {#name, &name, __VA_ARGS__}

constexpr Bug kBugs[] = {
    GORT_BUG(OppositeTransfers, kCycle, "held by goroutine 2\n"),
    GORT_BUG(RingOfThreeLocks, kCycle, "held by goroutine 4, which waits"),
    GORT_BUG(CallbackUnderLock, kCycle, "held by goroutine 2\n"),
    GORT_BUG(NestedReadLock, kCycle, "behind the writer goroutine 3"),
    GORT_BUG(ReaderAwaitsReader, kHeld, "4 [sync.RWMutex.RLock"),
    GORT_BUG(LockHeldOverSend, kHeld,
             "held by goroutine 2, which is blocked [chan send] on chan #1"),
    GORT_BUG(EarlyReturnKeepsLock, "deadlock: lock never released",
             "held by goroutine 2, which has ended"),
    GORT_BUG(UnlockAfterFailedTry, "unlock of unlocked mutex"),
    GORT_BUG(SenderAbandonedOnTimeout, kLeak, "goroutine 2 [chan send]"),
    GORT_BUG(FirstErrorStrandsTheRest, kLeak, " [chan send]:"),
    GORT_BUG(DroppedNotification, kDeadlock, "3: takes case 1, default"),
    GORT_BUG(CloseSkippedOnCancel, kDeadlock, "goroutine 3 [chan receive]"),
    GORT_BUG(CheckThenClose, "close of closed channel"),
    GORT_BUG(SendRacesClose, "send on closed channel"),
    GORT_BUG(QuitOvertakesWork, "a job was lost"),
    GORT_BUG(StopResultIgnored, "close of closed channel"),
    GORT_BUG(SignalBeforeWait, kDeadlock, "goroutine 2 [sync.Cond.Wait]"),
    GORT_BUG(SignalForBroadcast, kDeadlock, " [sync.Cond.Wait]:"),
    GORT_BUG(IfForWhile, "took from an empty shelf"),
    GORT_BUG(AddInsideGoroutine, "Wait returned early"),
    GORT_BUG(AddAfterGo, "negative WaitGroup counter"),
    GORT_BUG(GroupReusedUnderWaiter, "WaitGroup is reused"),
    GORT_BUG(CancelForgottenOnError, kLeak, "goroutine 2 [chan receive]"),
    GORT_BUG(SendIgnoresCancel, kLeak, "goroutine 2 [select]"),
    GORT_BUG(LostUpdate, "a hit was lost"),
    GORT_BUG(VersionWrapsAround, "a change went unseen"),
    GORT_BUG(StopLeavesTickLoop, kLeak, "goroutine 2 [select]"),
    GORT_BUG(HeartbeatIgnoresQuit, kLeak, "A timer is still set after linger"),
    GORT_BUG(WakeUpLostBesideTicker, "deadlock: goroutine 1 never woke"),
    GORT_BUG(RetryOutlivesQueue, "send on closed channel"),
    GORT_BUG(SleeperBesideStrandedSender, kLeak, "goroutine 2: ends"),
    GORT_BUG(ResetAfterExpiry, "close of closed channel", "timer fired early"),
    GORT_BUG(SleepsDueTogether, "read before the write"),
    GORT_BUG(LongLoopInPlaceOfWait, "the helper had not started"),
    GORT_BUG(PollerMissesPulse, "livelock: "),
    GORT_BUG(LongBatchLocksTwice, "deadlock: double lock: goroutine 1"),
    GORT_BUG(FlushLosesAnUpdate, "failed expectation", "timer fired early"),
    GORT_BUG(StdCheckThenAct, "a seat was sold twice"),
    GORT_BUG(StdLockOrder, kCycle, "waits for std::mutex #2, held by"),
    GORT_BUG(StdReaderInACycle, kCycle, "is held for reading by goroutine 2"),
    GORT_BUG(StdOnceUnderLock, kCycle, "waits for std::once_flag #1"),
    GORT_BUG(StdNotifyIsLost, kDeadlock, "2: blocks [std::condition_variable]"),
    GORT_BUG(FutureReadyTooSoon, "the result was not there"),
    GORT_BUG(ResetBetweenTestAndUse, "Explore crashed in this run", "",
             Bug::kCrashes),
    GORT_BUG(ThreadSendsIntoTheBubble, "channel from outside bubble",
             "make that channel before", Bug::kThreaded),
};

#undef GORT_BUG

}  // namespace

std::span<const Bug> All() { return kBugs; }

}  // namespace gort_bugs
