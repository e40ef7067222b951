#include "gort/verification/stress/scenarios.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "gort/atomic/atomic.h"
#include "gort/chan/chan.h"
#include "gort/context/context.h"
#include "gort/gort.h"
#include "gort/net/net.h"
#include "gort/sync/sync.h"
#include "gort/time/time.h"
#include "gort/xsync/errgroup.h"
#include "gort/xsync/semaphore.h"
#include "gort/xsync/singleflight.h"

namespace gort::stress {
namespace {

std::chrono::microseconds Brief(Dice& dice) {
  return std::chrono::microseconds(1 + dice.Below(50));
}

// Its moves allocate, under the channel's lock. `census` counts the living.
struct Parcel {
  Parcel(size_t n, std::shared_ptr<int> c) : number(n), census(std::move(c)) {}
  Parcel(const Parcel&) = default;

  size_t number;
  std::shared_ptr<int> census;
  std::string padding = std::string(40, 'x');
};

void Channels(Dice& dice) {
  constexpr size_t kEach = 100;
  const int pairs = 1 + dice.Below(4);
  const auto census = std::make_shared<int>();
  std::vector<std::atomic<int>> received(static_cast<size_t>(pairs) * kEach);
  const std::array lanes = {MakeChan<Parcel>(dice.Below(3)),
                            MakeChan<Parcel>()};
  atomic::Int32 senders(pairs);
  RunActors(dice, 2 * pairs, [&](int index, Dice& own) {
    for (size_t i = 0; index < pairs && i < kEach; Disturb(own)) {
      const Parcel parcel(static_cast<size_t>(index) * kEach + i, census);
      if (own.OneIn(3)) {
        lanes[i++ % 2].Send(parcel);
      } else if (Select(Send(lanes[0], parcel), Send(lanes[1], parcel),
                        Recv(time::After(Brief(own)))) != 2) {
        ++i;
      }
    }
    if (index < pairs) {
      if (senders.Add(-1) == 0) lanes[0].Close(), lanes[1].Close();
      return;
    }
    for (std::array open = lanes; open[0] != nullptr || open[1] != nullptr;
         Disturb(own)) {
      std::optional<Parcel> got;
      const auto lane =
          static_cast<size_t>(Select(Recv(open[0], &got), Recv(open[1], &got),
                                     Recv(time::After(Brief(own)))));
      if (got.has_value()) {
        ++received[got->number];
      } else if (lane < open.size()) {
        open[lane] = nullptr;
      }
    }
  });
  Check(std::ranges::all_of(received, [](const auto& n) { return n == 1; }),
        "each value is received once");
  Check(census.use_count() == 1, "constructions equal destructions");
}

void Ring(Dice& dice) {
  const int size = 2 + dice.Below(20);
  std::vector<Chan<int>> links(static_cast<size_t>(size));
  for (auto& link : links) link = MakeChan<int>(dice.Below(2));
  RunActors(dice, size, [&](int index, Dice& own) {
    const auto& in = links[static_cast<size_t>(index)];
    const auto& out = links[static_cast<size_t>((index + 1) % size)];
    for (int lap = 0; lap < 30; ++lap, Disturb(own)) {
      const int expected = lap * size + index;
      if (index > 0) Check(in.Recv() == expected, "the token keeps its order");
      out.Send(expected + 1);
      if (index == 0) Check(in.Recv() == expected + size, "the token returns");
    }
  });
}

void Locks(Dice& dice) {
  sync::Mutex mutex;
  sync::RWMutex table;
  int holders = 0, first = 0, second = 0;
  std::atomic<int> writes = 0;
  RunActors(dice, 2 + dice.Below(8), [&](int, Dice& own) {
    for (int i = 0; i < 100; ++i) {
      if (own.OneIn(2)) {
        std::unique_lock hold(mutex, std::defer_lock);
        if (own.OneIn(2)) {
          hold.lock();
        } else if (!hold.try_lock_for(Brief(own))) {
          continue;
        }
        Check(++holders == 1, "a Mutex is exclusive");
        Disturb(own);
        --holders;
      } else if (own.OneIn(5)) {
        const std::lock_guard hold(table);
        ++first, ++writes;
        Disturb(own);
        ++second;
      } else {
        const std::shared_lock hold(table);
        const int seen = first;
        Disturb(own);
        Check(seen == second, "readers exclude writers");
      }
    }
  });
  Check(first == writes, "no write is lost");
}

void Conditions(Dice& dice) {
  const int size = 2 + dice.Below(4);
  sync::Mutex mutex;
  sync::Cond changed(mutex);
  sync::Once once;
  int turn = 0, initialized = 0;
  RunActors(dice, size, [&](int index, Dice& own) {
    once.Do([&] { Disturb(own), ++initialized; });
    Check(initialized == 1, "Once runs once, and first");
    for (int i = 0; i < 40; ++i, Disturb(own)) {
      const std::lock_guard hold(mutex);
      while (turn % size != index) {
        own.OneIn(3) ? static_cast<void>(changed.WaitFor(Brief(own)))
                     : changed.Wait();
      }
      ++turn;
      size == 2 ? changed.Signal() : changed.Broadcast();
    }
  });
}

void Containers(Dice& dice) {
  const int size = 2 + dice.Below(4);
  sync::Map<int, int> counts;
  sync::Pool<int> pool([] { return std::make_unique<int>(0); });
  atomic::Value<std::string> latest;
  RunActors(dice, size, [&](int, Dice& own) {
    for (int i = 0; i < 100; ++i) {
      const int key = own.Below(8);
      for (bool added = false; !added; Disturb(own)) {
        const int count = counts.LoadOrStore(key, 0).first;
        added = counts.CompareAndSwap(key, count, count + 1);
      }
      counts.Store(8 + own.Below(100), 0);
      counts.Delete(8 + own.Below(100));
      std::unique_ptr<int> borrowed = pool.Get();
      Check(++*borrowed == 1, "a pooled object has one user");
      latest.Store(std::string(40, 'x'));
      Check(latest.Load()->size() == 40, "a loaded value lives");
      if (const auto text = latest.Borrow(); own.OneIn(4)) {
        Disturb(own);
        Check(*text == std::string(40, 'x'), "a borrowed value lives");
      }
      --*borrowed;
      pool.Put(std::move(borrowed));
    }
  });
  int total = 0;
  counts.Range([&](int, int count) { return total += count, true; });
  Check(total == 100 * size, "no increment is lost");
}

void Timers(Dice& dice) {
  RunActors(dice, 1 + dice.Below(4), [](int, Dice& own) {
    const auto fired = MakeChan<Unit>(1);
    const time::Ticker ticker = time::NewTicker(Brief(own));
    const time::Timer timer = time::NewTimer(Brief(own));
    for (int i = 0; i < 30; ++i) {
      const time::Timer call =
          time::AfterFunc(Brief(own), [=] { fired.Send({}); });
      Disturb(own);
      const auto delay = Brief(own);
      const time::Time began = time::Now();
      timer.Reset(delay);
      if (Select(Recv(timer.C), Recv(ticker.C)) == 0) {
        Check(time::Since(began) >= delay, "no timer is early or stale");
      }
      if (!call.Stop()) fired.Recv();
    }
    Check(fired.Len() == 0, "a stopped function does not run");
  });
}

void Cancellation(Dice& dice) {
  const auto [root, cancel] =
      context::WithTimeout(context::Background(), 20 * Brief(dice));
  semaphore::Weighted slots(3);
  singleflight::Group<int> flights;
  std::atomic<int> used = 0;
  auto [group, group_context] = errgroup::WithContext(root);
  group.SetLimit(4);
  for (int i = 0; i < 12; ++i) {
    group.Go([&, own = dice.Fork()]() mutable {
      const auto [ctx, done] =
          context::WithTimeout(group_context, 5 * Brief(own));
      const int weight = 1 + own.Below(3);
      if (slots.Acquire(ctx, weight).ok()) {
        Check((used += weight) <= 3, "a semaphore keeps its bound");
        const auto result = flights.Do("key", [&] { return Disturb(own), 7; });
        Check(result.Val == 7, "a shared call returns its value");
        used -= weight;
        slots.Release(weight);
      }
      if (own.OneIn(2)) done();
      ctx.Done().Recv();
      Check(!ctx.Err().ok(), "a context that is done has an error");
      return own.OneIn(12) ? ctx.Err() : absl::OkStatus();
    });
  }
  group.Wait().IgnoreError();
  Check(slots.TryAcquire(3), "a cancelled wait takes nothing");
  cancel();
}

int CountTree(Dice& dice, int depth) {
  Disturb(dice);
  const int children = depth == 0 ? 0 : 5;
  const auto counts = MakeChan<int>(dice.Below(2));
  for (int i = 0; i < children; ++i) {
    Go([=, own = dice.Fork()]() mutable {
      counts.Send(CountTree(own, depth - 1));
    });
  }
  int count = 1;
  for (int i = 0; i < children; ++i) count += counts.Recv();
  return count;
}

void Spawns(Dice& dice) {
  Check(CountTree(dice, 3) == 156, "every goroutine of a tree runs");
  std::atomic<int> ran = 0;
  sync::WaitGroup group;
  for (int i = 0; i < 400; ++i) group.Go([&] { ++ran; });
  group.Wait();
  Check(ran == 400, "every goroutine of a burst runs");
}

void Sockets(Dice& dice) {
  const net::Listener listener = net::Listen("tcp", "127.0.0.1:0").value();
  const net::Conn client = net::Dial("tcp", listener.Addr().String()).value();
  const net::Conn server = listener.Accept().value();
  // A reset leaves no port waiting, of which there are only so many.
  Check(client.SetLinger(0).ok() && server.SetLinger(0).ok(),
        "SetLinger works");
  const size_t size = 1 + static_cast<size_t>(dice.Below(20'000));
  RunActors(dice, 2, [&](int index, Dice& own) {
    for (int i = 0; index == 0 && i < 20; ++i, Disturb(own)) {
      Check(client.Write(std::string(size, 'x')).n == size, "a write is whole");
    }
    std::array<char, 8192> buffer{};
    for (size_t total = 0; index == 1 && total < 20 * size; Disturb(own)) {
      const time::Time deadline =
          own.OneIn(2) ? time::Now() + Brief(own) : time::Time();
      server.SetReadDeadline(deadline).IgnoreError();
      const net::IoResult read = server.Read(buffer);
      Check(read.err.ok() || net::IsTimeout(read.err), "a read only times out");
      total += read.n;
    }
    if (index == 0) {
      Check(net::IsClosed(client.Read(buffer).err), "a close ends a read");
    } else {
      client.Close().IgnoreError();
    }
  });
}

// Holders of a thread's lock do all that any goroutine does.
void ThreadLocks(Dice& dice) {
  std::recursive_mutex mutex;
  std::once_flag once;
  int count = 0;
  const int actors = 2 + dice.Below(6);
  RunActors(dice, actors, [&](int, Dice& own) {
    std::call_once(once, [&] { time::Sleep(Brief(own)); });
    for (int i = 0; i < 5; ++i) {
      const std::lock_guard hold(mutex);
      const int seen = count;
      Disturb(own);
      count = seen + 1;
    }
  });
  Check(count == 5 * actors, "a recursive mutex is exclusive");
}

// Timers start, all at once, goroutines that spin, call gort in a loop, or
// block.
void Overload(Dice& dice) {
  const int count = 4 + dice.Below(30);
  std::atomic<int> begun = 0;
  sync::WaitGroup group;
  group.Add(count);
  for (int i = 0; i < count; ++i) {
    time::AfterFunc(Brief(dice), [&, kind = dice.Below(4)] {
      for (++begun; begun < count;) {
        if (kind == 1) Chan<int>().Len();
        if (kind == 2) usleep(100);
        if (kind == 3) Blocking([] { usleep(100); });
      }
      group.Done();
    });
  }
  group.Wait();
}

constexpr std::array kScenarios = std::to_array<Scenario>({
    {"channels", Channels},
    {"ring", Ring},
    {"locks", Locks},
    {"conditions", Conditions},
    {"containers", Containers},
    {"timers", Timers},
    {"cancellation", Cancellation},
    {"spawns", Spawns},
    {"sockets", Sockets},
    {"thread locks", ThreadLocks},
    {"overload", Overload},
});

}  // namespace

std::span<const Scenario> Scenarios() { return kScenarios; }

}  // namespace gort::stress
