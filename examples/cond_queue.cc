// A producer and three consumers on a Cond. A channel would be simpler, but it
// cannot hand out the largest job first.
//
// Output:
//   100 jobs done, total size 5050

#include <cstdio>
#include <mutex>
#include <optional>
#include <queue>

#include "gort/atomic/atomic.h"
#include "gort/gort.h"
#include "gort/sync/sync.h"

class JobQueue {
 public:
  void Push(int size) {
    std::lock_guard lock(mu_);
    jobs_.push(size);
    changed_.Signal();
  }

  void Close() {
    std::lock_guard lock(mu_);
    closed_ = true;
    changed_.Broadcast();
  }

  // Waits for a job. Returns nothing once the queue is closed and empty.
  std::optional<int> PopLargest() {
    std::lock_guard lock(mu_);
    while (jobs_.empty() && !closed_) changed_.Wait();
    if (jobs_.empty()) return std::nullopt;
    const int size = jobs_.top();
    jobs_.pop();
    return size;
  }

 private:
  gort::sync::Mutex mu_;
  gort::sync::Cond changed_{mu_};
  std::priority_queue<int> jobs_;
  bool closed_ = false;
};

int main() {
  return gort::Main([] {
    JobQueue queue;
    gort::atomic::Int32 done, total;
    gort::sync::WaitGroup consumers;
    for (int i = 0; i < 3; ++i) {
      consumers.Go([&] {
        while (std::optional<int> size = queue.PopLargest()) {
          done.Add(1);
          total.Add(*size);
        }
      });
    }
    for (int size = 1; size <= 100; ++size) queue.Push(size);
    queue.Close();
    consumers.Wait();
    std::printf("%d jobs done, total size %d\n", done.Load(), total.Load());
  });
}
