// The runtime's two data structures, apart from the scheduler.

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <random>
#include <thread>
#include <utility>
#include <vector>

#include "gort/internal/sched/run_queue.h"
#include "gort/internal/sched/wait/timer.h"
#include "gtest/gtest.h"

namespace gort::internal {
namespace {

TEST(RunQueueTest, IsFirstInFirstOutAndThievesTakeTheOlderHalf) {
  std::vector<Goroutine> all(RunQueue::kCapacity + 1);
  RunQueue queue;
  RunQueue thief;
  for (size_t i = 0; i < all.size(); ++i) {
    EXPECT_EQ(queue.PushBack(all[i]), i < RunQueue::kCapacity);
  }
  EXPECT_EQ(queue.SetNext(all.back()), nullptr);
  EXPECT_EQ(thief.StealFrom(queue), &all.front());
  EXPECT_EQ(thief.size(), 127);
  for (size_t i = 1; i < RunQueue::kCapacity; ++i) {
    EXPECT_EQ((i < 128 ? thief : queue).PopFront(), &all[i]);
  }
  EXPECT_EQ(queue.SetNext(all.front()), &all.back());
  EXPECT_EQ(thief.StealFrom(queue), &all.front());
  EXPECT_TRUE(queue.empty());
}

TEST(RunQueueTest, EachGoroutineIsTakenOnceUnderTheft) {
  constexpr int kRounds = 100;
  std::vector<Goroutine> all(2000);
  std::vector<std::atomic<int>> taken(all.size());
  const auto take = [&](const Goroutine* goroutine) {
    if (goroutine != nullptr)
      ++taken[static_cast<size_t>(goroutine - all.data())];
    return goroutine != nullptr;
  };
  RunQueue queue;
  std::atomic<bool> done = false;
  std::thread thief([&] {
    for (RunQueue own; !done;) {
      take(own.StealFrom(queue));
      while (take(own.PopFront())) {
      }
    }
  });
  for (size_t i = 0; i < kRounds * all.size(); ++i) {
    Goroutine* displaced = queue.SetNext(all[i % all.size()]);
    while (displaced != nullptr && !queue.PushBack(*displaced)) {
      take(queue.PopFront());
    }
    if (i % 3 == 0) take(i % 2 == 0 ? queue.TakeNext() : queue.PopFront());
  }
  while (take(queue.TakeNext()) || take(queue.PopFront())) {
  }
  done = true;
  thief.join();
  EXPECT_EQ(std::count(taken.begin(), taken.end(), kRounds), std::ssize(taken));
}

using Firing = std::pair<Nanos, size_t>;

struct Recorder final : Timer {
  Nanos Fire(Nanos /*now*/) noexcept override {
    log->push_back(identity);
    return kNever;
  }

  Firing identity;
  std::vector<Firing>* log = nullptr;
};

TEST(TimerHeapTest, FiresByTimeThenByArmingAndNotOnceStopped) {
  static constinit TimerHeap heap;
  std::vector<Recorder> timers(20'000);
  std::vector<Firing> fired;
  std::vector<Firing> expected;
  std::minstd_rand random;
  for (size_t i = 0; i < timers.size(); ++i) {
    timers[i].identity = {random() % 1000, i};
    timers[i].log = &fired;
    heap.Add(timers[i], timers[i].identity.first);
  }
  for (Recorder& timer : timers) {
    if (random() % 3 == 0) {
      EXPECT_TRUE(timer.Stop());
    } else if (timer.identity.first <= 900) {
      expected.push_back(timer.identity);
    }
  }
  std::ranges::sort(expected);
  heap.FireDue(900, timers.size());
  EXPECT_TRUE(fired == expected);
  EXPECT_EQ(heap.next(), 901);
  EXPECT_FALSE(timers[fired.front().second].Stop());
  heap.Clear();
  EXPECT_EQ(heap.next(), kNever);
}

}  // namespace
}  // namespace gort::internal
