#include "gort/internal/sched/processor.h"

#include <algorithm>
#include <cassert>
#include <cstddef>
#include <new>

namespace gort::internal {
namespace {

// Costs nothing until touched, and lets sysmon add Ps without allocating.
alignas(Processor) std::byte storage[kMaxProcessors * sizeof(Processor)];
constinit std::atomic<size_t> constructed = 0;

}  // namespace

std::span<Processor> AllProcessors() {
  return {reinterpret_cast<Processor*>(storage), constructed.load()};
}

void GrowProcessors(int count) {
  for (size_t id = constructed; id < static_cast<size_t>(count); ++id) {
    auto* processor = new (storage + id * sizeof(Processor)) Processor;
    assert(reinterpret_cast<ProcessorIdentity*>(processor) == processor);
    processor->id = static_cast<int>(id);
    constructed = id + 1;
  }
}

Nanos EarliestTimer() {
  Nanos earliest = kNever;
  for (const Processor& processor : AllProcessors()) {
    earliest = std::min(earliest, processor.timers.next());
  }
  return earliest;
}

bool AnyLocalWork() {
  return std::ranges::any_of(AllProcessors(), [](const Processor& processor) {
    return !processor.queue.empty();
  });
}

}  // namespace gort::internal
