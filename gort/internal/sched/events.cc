#include "gort/internal/sched/events.h"

#include <algorithm>
#include <array>

#include "gort/internal/base/fatal.h"
#include "gort/internal/base/spin_lock.h"

namespace gort::internal {
namespace {

// Guards writes to `sinks`, `block_observer` and `any_subscriber`.
constinit SpinLock lock;
constinit std::array<std::atomic<EventSink>, 4> sinks = {};

void Summarize() {
  any_subscriber =
      block_observer != nullptr ||
      std::ranges::any_of(sinks, [](EventSink s) { return s != nullptr; });
}

}  // namespace

constinit std::atomic<bool> any_subscriber = false;
constinit std::atomic<DelayObserver> block_observer = nullptr;
constinit std::atomic<DelayObserver> lock_observer = nullptr;

void Subscribe(EventSink sink) {
  const SpinLockHolder hold(lock);
  if (std::find(sinks.begin(), sinks.end(), sink) != sinks.end()) return;
  const auto free = std::find(sinks.begin(), sinks.end(), nullptr);
  if (free == sinks.end()) Fatal("too many subscribers to scheduler events");
  *free = sink;
  any_subscriber = true;
}

void Unsubscribe(EventSink sink) {
  const SpinLockHolder hold(lock);
  std::replace(sinks.begin(), sinks.end(), sink, EventSink());
  Summarize();
}

void ObserveBlocking(DelayObserver observer) {
  const SpinLockHolder hold(lock);
  block_observer = observer;
  Summarize();
}

void EmitToSubscribers(Event event, const Processor* processor,
                       const Goroutine& goroutine, int detail) {
  for (const EventSink sink : sinks) {
    if (sink != nullptr) sink(event, processor, goroutine, detail);
  }
}

}  // namespace gort::internal
