#include "gort/atomic/internal/value_core.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdint>
#include <memory>
#include <new>
#include <utility>

#include "gort/internal/base/arch.h"
#include "gort/internal/base/chaos.h"
#include "gort/internal/base/clock.h"
#include "gort/internal/base/race.h"
#include "gort/internal/base/thread_state.h"
#include "gort/internal/sched/hazard.h"
#include "gort/internal/sched/wait/operation.h"
#include "gort/internal/sched/wait/schedule_point.h"

namespace gort::internal {
namespace {

// A box is read often if so many reads come within so long. By then they have
// cost more than the copies and the HeavyFence will.
constexpr uint32_t kReadsPerReview = 1024;
constexpr Nanos kOften = 10 * kMillisecond;

// Readers choose a copy by their slot, so spare ones make collisions rarer.
constexpr uint32_t kFewestCopies = 16;
constexpr uint32_t kMostCopies = 64;

// Its alignment gives its count a cache line.
struct alignas(kCacheLine) Share {
  ValueCore::Owner value;
};

}  // namespace

ValueCore::Box::Box(const ValueCore& core, Owner owner)
    : value(std::move(owner)) {
  region = RegionOf(&core);
  EndUse();
}

ValueCore::Box::~Box() { delete copies.load(); }

// Returns whether it is read often. Relaxed: a lost count only delays that.
bool ValueCore::Box::CountRead() {
  const uint32_t count = reads.load(std::memory_order_relaxed) + 1;
  reads.store(count, std::memory_order_relaxed);
  if (count % kReadsPerReview != 0) return false;
  const Nanos now = RealNow();
  return now - last_review.exchange(now) < kOften;
}

void ValueCore::Box::MakeCopies() {
  const uint32_t count =
      std::bit_ceil(std::clamp(UsualHazardSlots(), kFewestCopies, kMostCopies));
  try {
    auto made = std::make_unique<Copies>(count);
    for (Owner& copy : *made) {
      copy = Owner(std::make_shared<Share>(Share{value}), value.get());
    }
    const Copies* none = nullptr;
    if (copies.compare_exchange_strong(none, made.get())) {
      static_cast<void>(made.release());
    }
  } catch (const std::bad_alloc&) {
    // Readers go on sharing one count.
  }
}

ValueCore::Reader::Held ValueCore::Enter() const {
  SchedulePoint(Op::kAtomicLoad, this);
  HazardSlot& slot = HazardSlot::Claim(RegionOf(this));
  const RaceHidden hidden;
  uintptr_t word = word_.load();
  Box* const box = BoxIn(word);
  ChaosPoint();
  if (box == nullptr) {
    slot.Set(HazardSlot::kLeaving);
    return {&slot, nullptr};
  }
  slot.Narrow(*box);
  if (InBubble()) return {&slot, box};
  if (box->copies.load() == nullptr) {
    if (box->CountRead()) box->MakeCopies();
  } else if ((word & kLight) == 0 && ThisThread().light_hazard != nullptr) {
    // A writer whose exchange comes after the mark then sees `light`.
    box->light.store(true);
    word_.compare_exchange_strong(word, word | kLight);
  }
  return {&slot, box};
}

ValueCore::~ValueCore() {
  Box* box;
  if (const RaceHidden hidden; true) box = BoxIn(word_.exchange(0));
  if (box != nullptr) Retire(*box);
}

ValueCore::Owner ValueCore::Swap(Owner value) {
  Box* box = new Box(*this, std::move(value));
  RaceRelease(this);
  if (const RaceHidden hidden; true) {
    box = BoxIn(word_.exchange(reinterpret_cast<uintptr_t>(box)));
  }
  RaceAcquire(this);
  if (box == nullptr) return nullptr;
  Owner old = box->value;
  Retire(*box);
  return old;
}

// `seen` keeps its box, so no other box can have that address.
bool ValueCore::CompareAndSwap(const Reader& seen, const Owner& value) {
  SchedulePoint(Op::kAtomicCompareAndSwap, this);
  Box* const old = seen.held_.box;
  auto box = std::make_unique<Box>(*this, value);
  {
    const RaceHidden hidden;
    uintptr_t word = word_.load();
    do {
      RaceAcquire(this);
      if (BoxIn(word) != old) return false;
      RaceRelease(this);
    } while (!word_.compare_exchange_weak(
        word, reinterpret_cast<uintptr_t>(box.get())));
  }
  static_cast<void>(box.release());
  if (old != nullptr) Retire(*old);
  return true;
}

}  // namespace gort::internal
