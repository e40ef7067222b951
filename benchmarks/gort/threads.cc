// What gort is to code that was written for threads. Each workload has a twin,
// NAME-bare, that does the same without gort.

#include <dlfcn.h>
#include <pthread.h>

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "gort/benchmarks/gort/workloads.h"
#include "gort/benchmarks/harness.h"
#include "gort/chan/chan.h"

namespace gort::benchmarks {
namespace {

// The bounded queue that a program would otherwise write.
class BareQueue {
 public:
  explicit BareQueue(size_t capacity) : capacity_(capacity) {}

  void Send(int64_t value) {
    {
      std::unique_lock lock(mu_);
      has_room_.wait(lock, [&] { return values_.size() < capacity_; });
      values_.push_back(value);
    }
    has_value_.notify_one();
  }

  int64_t Recv() {
    std::unique_lock lock(mu_);
    has_value_.wait(lock, [&] { return !values_.empty(); });
    const int64_t value = values_.front();
    values_.pop_front();
    lock.unlock();
    has_room_.notify_one();
    return value;
  }

 private:
  const size_t capacity_;
  std::mutex mu_;
  std::condition_variable has_room_, has_value_;
  std::deque<int64_t> values_;  // Guarded by mu_.
};

struct ChanQueue : Chan<int64_t> {
  explicit ChanQueue(int capacity)
      : Chan<int64_t>(MakeChan<int64_t>(capacity)) {}
};

template <typename Queue, int kSenders>
void ToOne(int size) {
  Queue queue(128);
  const int each = size / kSenders;
  std::vector<std::thread> senders(kSenders);
  for (std::thread& sender : senders) {
    sender = std::thread([&] {
      for (int i = 0; i < each; ++i) queue.Send(i);
    });
  }
  int64_t sum = 0;
  for (int i = 0; i < each * kSenders; ++i) sum += queue.Recv();
  for (std::thread& sender : senders) sender.join();
  CheckEqual(sum, kSenders * SumBelow(each));
}

template <typename Queue>
void RoundTrip(int size) {
  Queue ping(1), pong(1);
  std::thread partner([&] {
    for (int i = 0; i < size; ++i) pong.Send(ping.Recv() + 1);
  });
  int64_t ball = 0;
  for (int i = 0; i < size; ++i) {
    ping.Send(ball);
    ball = pong.Recv();
  }
  partner.join();
  CheckEqual(ball, size);
}

void StdMutex(int size) {
  static std::mutex mu;
  static int64_t counter;
  counter = 0;
  for (int i = 0; i < size; ++i) {
    const std::lock_guard hold(mu);
    ++counter;
  }
  CheckEqual(counter, size);
}

// gort defines the pthread functions too, so these come from libc by name.
void LibcMutex(int size) {
  using Function = int (*)(pthread_mutex_t*);
  void* const libc = dlopen("libc.so.6", RTLD_NOW | RTLD_NOLOAD);
  CheckEqual(libc != nullptr, true);
  const auto lock =
      reinterpret_cast<Function>(dlsym(libc, "pthread_mutex_lock"));
  const auto unlock =
      reinterpret_cast<Function>(dlsym(libc, "pthread_mutex_unlock"));
  static pthread_mutex_t mu = PTHREAD_MUTEX_INITIALIZER;
  static int64_t counter;
  counter = 0;
  for (int i = 0; i < size; ++i) {
    if (lock(&mu) == 0) ++counter;
    unlock(&mu);
  }
  CheckEqual(counter, size);
  dlclose(libc);
}

}  // namespace

void AddPlainThreads() {
  AddTimed("threads-1-to-1", ToOne<ChanQueue, 1>);
  AddTimed("threads-1-to-1-bare", ToOne<BareQueue, 1>);
  AddTimed("threads-16-to-1", ToOne<ChanQueue, 16>);
  AddTimed("threads-16-to-1-bare", ToOne<BareQueue, 16>);
  AddTimed("threads-round-trip", RoundTrip<ChanQueue>);
  AddTimed("threads-round-trip-bare", RoundTrip<BareQueue>);
}

void AddThreadLocks() {
  AddTimed("std-mutex", StdMutex);
  AddTimed("std-mutex-bare", LibcMutex);
}

}  // namespace gort::benchmarks
