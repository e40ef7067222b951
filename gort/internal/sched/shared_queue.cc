#include "gort/internal/sched/shared_queue.h"

#include <sys/mman.h>

#include <algorithm>

#include "gort/internal/base/os.h"

namespace gort::internal {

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
