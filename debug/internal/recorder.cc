#include "gort/debug/internal/recorder.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <memory>
#include <span>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "gort/internal/base/os.h"
#include "gort/internal/base/spin_lock.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/report/snapshot.h"
#include "gort/internal/sched/events.h"
#include "gort/internal/sched/goroutine.h"

namespace gort::debug::internal {
namespace {

using gort::internal::Event;
using gort::internal::Goroutine;
using gort::internal::Nanos;
using gort::internal::Processor;
using gort::internal::RaceHidden;
using gort::internal::RealNow;
using gort::internal::SpinLockHolder;

// Keeps the latest values, in memory that it does not own.
template <typename T>
class Ring {
 public:
  Ring() = default;
  explicit Ring(std::span<std::byte> memory)
      : slots_(reinterpret_cast<T*>(memory.data()), memory.size() / sizeof(T)) {
  }

  void Push(const T& value) {
    if (!slots_.empty())
      std::construct_at(&slots_[pushed_++ % slots_.size()], value);
  }

  size_t pushed() const { return pushed_; }
  size_t size() const { return std::min(pushed_, slots_.size()); }
  // Oldest first.
  const T& operator[](size_t index) const {
    return slots_[(pushed_ - size() + index) % slots_.size()];
  }

 private:
  std::span<T> slots_;
  size_t pushed_ = 0;
};

struct Naming {
  int64_t goroutine;
  gort::internal::ShortName name;
};

struct Rings {
  Ring<Record> records;
  Ring<Naming> namings;
};

// Each P has its own, so that they do not contend. Shards are never freed: an
// event may come after the recording has stopped, and finds empty rings.
struct alignas(gort::internal::kCacheLine) Shard {
  gort::internal::SpinLock lock;
  Rings rings;
};

constinit std::array<Shard, 64> shards;
// Relaxed: any value names a shard.
constinit std::atomic<size_t> shards_in_use = 1;

constinit std::span<std::byte> memory;
constinit Nanos began = 0;

Shard& ShardOf(int processor) {
  return shards[static_cast<size_t>(std::max(processor, 0)) %
                shards_in_use.load(std::memory_order_relaxed)];
}

Record Describe(Nanos time, Event event, const Processor* processor,
                const Goroutine& goroutine) {
  const bool has_creator = goroutine.id != gort::internal::kMainGoroutineId;
  return {.time = time,
          .goroutine = goroutine.id,
          .detail = event == Event::kRun && has_creator
                        ? reinterpret_cast<intptr_t>(goroutine.created_by) - 1
                        : 0,
          .processor = processor == nullptr
                           ? kNoProcessor
                           : static_cast<int16_t>(IdOf(*processor)),
          .event = event,
          .wait_reason = goroutine.wait_reason};
}

void OnEvent(Event event, const Processor* processor,
             const Goroutine& goroutine, int detail) {
  const RaceHidden hidden;
  Record record = Describe(RealNow(), event, processor, goroutine);
  if (event == Event::kSteal) record.detail = detail;
  if (event == Event::kSpawn || event == Event::kReady) {
    const Goroutine* actor = gort::internal::ThisThread().goroutine;
    record.detail = actor == nullptr ? 0 : actor->id;
  }
  Shard& shard = ShardOf(record.processor);
  const SpinLockHolder hold(shard.lock);
  shard.rings.records.Push(record);
  // A goroutine that is about to run cannot be freeing its name.
  if (event != Event::kRun) return;
  const gort::internal::GoroutineExtras* extras = goroutine.extras;
  if (extras != nullptr && !extras->name.empty()) {
    shard.rings.namings.Push(
        {goroutine.id, gort::internal::ShortName(extras->name)});
  }
}

// They may cause no event for as long as the recording lasts.
void RecordRunningGoroutines() {
  gort::internal::ForEachRunning([](const Processor* processor,
                                    const Goroutine* running) {
    Shard& shard = ShardOf(IdOf(*processor));
    const SpinLockHolder hold(shard.lock);
    shard.rings.records.Push(Describe(began, Event::kRun, processor, *running));
  });
}

void Collect(const Rings& rings, Recording& recording) {
  const Ring<Record>& records = rings.records;
  recording.dropped += static_cast<int64_t>(records.pushed());
  Nanos tie = 0;  // Keeps the order of events that the clock cannot tell apart.
  for (size_t i = 0; i < records.size(); ++i) {
    tie = i > 0 && records[i].time == records[i - 1].time ? tie + 1 : 0;
    if (records[i].time < recording.began) continue;
    recording.records.emplace_back(records[i]).time += tie;
  }
  for (size_t i = 0; i < rings.namings.size(); ++i) {
    const Naming& naming = rings.namings[i];
    recording.names.try_emplace(naming.goroutine, naming.name.view());
  }
}

}  // namespace

void StartRecording(size_t bytes) {
  gort::internal::EnsureStarted();
  const RaceHidden hidden;
  const size_t count = std::clamp<size_t>(
      static_cast<size_t>(gort::internal::ReadSchedulerCounts().procs), 1,
      shards.size());
  const size_t quarter = bytes / count / 4 / alignof(Record) * alignof(Record);
  memory = {gort::internal::MapPages(bytes, "a trace"), bytes};
  for (size_t i = 0; i < count; ++i) {
    const std::span<std::byte> share =
        memory.subspan(4 * quarter * i, 4 * quarter);
    const SpinLockHolder hold(shards[i].lock);
    shards[i].rings = {Ring<Record>(share.subspan(quarter)),
                       Ring<Naming>(share.first(quarter))};
  }
  shards_in_use = count;
  began = RealNow();
  gort::internal::Subscribe(&OnEvent);
  RecordRunningGoroutines();
}

Recording StopRecording() {
  const RaceHidden hidden;
  gort::internal::Subscribe(nullptr);
  Recording recording;
  recording.began = began;
  std::array<Rings, shards.size()> all;
  for (size_t i = 0; i < shards.size(); ++i) {
    const SpinLockHolder hold(shards[i].lock);
    all[i] = std::exchange(shards[i].rings, {});
    if (const Ring<Record>& ring = all[i].records;
        ring.pushed() > ring.size()) {
      recording.began = std::max(recording.began, ring[0].time);
    }
  }
  recording.ended = RealNow();
  recording.processors = gort::internal::ReadSchedulerCounts().procs_ever;
  const absl::Cleanup unmap = [] { munmap(memory.data(), memory.size()); };
  for (const Rings& rings : all) Collect(rings, recording);
  recording.dropped -= std::ssize(recording.records);
  std::ranges::sort(recording.records, {}, &Record::time);
  return recording;
}

}  // namespace gort::debug::internal
