#include "gort/internal/sched/shared_queue.h"

#include <sys/mman.h>

#include <algorithm>
#include <utility>

#include "gort/internal/base/os.h"
#include "gort/internal/sched/goroutine.h"

namespace gort::internal {

Goroutine* SharedQueue::PopFirstBound() {
  for (size_t at = head_; at != tail_; ++at) {
    if (slot(at)->bound == nullptr) continue;
    for (; at != head_; --at) std::swap(slot(at), slot(at - 1));
    return PopFront();
  }
  return nullptr;
}

// It never shrinks: a slot is small beside the G that it once held.
void SharedQueue::Grow() {
  const size_t capacity = std::max<size_t>(2 * capacity_, 512);
  auto** slots = reinterpret_cast<Goroutine**>(
      MapPages(capacity * sizeof(Goroutine*), "the run queue"));
  for (size_t at = head_; at != tail_; ++at)
    slots[at & (capacity - 1)] = slot(at);
  if (slots_ != nullptr) munmap(slots_, capacity_ * sizeof(Goroutine*));
  slots_ = slots;
  capacity_ = capacity;
}

}  // namespace gort::internal
