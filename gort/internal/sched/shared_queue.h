// A run queue that all Ps share, under the scheduler's lock: first in, first
// out, and unbounded. It is an array rather than a list through the Gs, so that
// moving a batch touches none of them; those that get here are seldom in cache.

#ifndef GORT_INTERNAL_SCHED_SHARED_QUEUE_H_
#define GORT_INTERNAL_SCHED_SHARED_QUEUE_H_

#include <cstddef>
#include <cstdint>

#include "gort/internal/base/thread_state.h"

namespace gort::internal {

class SharedQueue {
 public:
  bool empty() const { return head_ == tail_; }
  int64_t size() const { return static_cast<int64_t>(tail_ - head_); }

  // How many have ever left it, and have ever joined it.
  int64_t popped() const { return static_cast<int64_t>(head_); }
  int64_t pushed() const { return static_cast<int64_t>(tail_); }

  void PushBack(Goroutine& goroutine) {
    if (tail_ - head_ == capacity_) [[unlikely]] {
      Grow();
    }
    slot(tail_++) = &goroutine;
  }

  Goroutine* PopFront() { return empty() ? nullptr : slot(head_++); }

  // The first that is bound to a thread, or null. Takes linear time.
  Goroutine* PopFirstBound();

 private:
  Goroutine*& slot(size_t position) const {
    return slots_[position & (capacity_ - 1)];
  }

  void Grow();

  Goroutine** slots_ = nullptr;  // Mapped pages: malloc is out of bounds here.
  size_t capacity_ = 0;          // A power of two.
  size_t head_ = 0;
  size_t tail_ = 0;
};

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_SHARED_QUEUE_H_
