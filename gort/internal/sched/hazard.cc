// A shared slot belongs to no thread, so nothing needs doing when a thread
// ends. Each thread remembers the last one that it used, and moves on when it
// finds that one taken: threads that run at the same time soon have a cache
// line each.

#include "gort/internal/sched/hazard.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdint>
#include <utility>

#include "gort/internal/base/chaos.h"
#include "gort/internal/base/environment.h"
#include "gort/internal/base/fence.h"
#include "gort/internal/base/race.h"
#include "gort/internal/base/spin_lock.h"
#include "gort/internal/base/thread_state.h"

namespace gort::internal {

namespace {

// The slots before this one each belong to an M.
constexpr uint32_t kFirstShared = 1024;
static_assert(std::has_single_bit(kFirstShared));

// While a crowd of readers has left extra slots open, one scan in so many tries
// to close them.
constexpr uint32_t kScansPerClosing = 64;

// A reader searches the usual slots and so many more, lowest first, which keeps
// the higher ones idle and closable. It finds them all taken only when many
// readers are blocked with a slot, and then turns to `ClaimInCrowd`.
constexpr uint32_t kSpareSlots = 64;

struct SlotTable {
  std::atomic<uint32_t> light = 0;  // How many Ms have a slot.

  SpinLock lock;                    // Guards writes to the next three.
  std::atomic<uint32_t> open = 0;   // How many shared slots writers scan.
  std::atomic<uint32_t> usual = 0;  // So many of those are never closed.
  // Beyond `first_slots`, the nth has the slots from 2^n. They are never freed.
  HazardSlot* segments[32] = {};
  // How far the present round of `ClaimInCrowd` has come, and how many claims
  // it has served. Guarded by `lock`.
  uint32_t round_position = 0;
  uint32_t round_claims = 0;

  alignas(kCacheLine) std::atomic<uint32_t> searches = 0;
  std::atomic<uint32_t> long_scans = 0;

  HazardSlot first_slots[2 * kFirstShared];
};
constinit SlotTable table;

HazardSlot& SlotAt(uint32_t index) {
  if (index < 2 * kFirstShared) [[likely]] {
    return table.first_slots[index];
  }
  return table
      .segments[std::bit_width(index) - 1][index - std::bit_floor(index)];
}

// The store to `open` is the reader's fence.
HazardSlot& OpenSlot(Region region, uint32_t usual) {
  const SpinLockHolder hold(table.lock);
  const uint32_t index = kFirstShared + table.open.load();
  HazardSlot*& segment = table.segments[std::bit_width(index) - 1];
  if (index >= 2 * kFirstShared && segment == nullptr) {
    segment = new HazardSlot[index];
  }
  HazardSlot& slot = SlotAt(index);
  slot.word.store(static_cast<uint64_t>(region));
  table.usual.store(usual);
  table.open.fetch_add(1);
  return slot;
}

// Claims a free one of the shared slots from `position` up to `end`, or returns
// null. Either way, `position` is left past the slots that were tried.
HazardSlot* ClaimAmong(uint32_t& position, uint32_t end, Region region) {
  while (position < end) {
    HazardSlot& slot = SlotAt(kFirstShared + position++);
    if (slot.word.load() == HazardSlot::kFree && slot.TryClaim(region)) {
      return &slot;
    }
  }
  return nullptr;
}

// Goes on from where the last such search stopped, and returns null if a slot
// must be opened. A new round over the slots begins only once the last has
// served half as many claims as there are slots. So a claim costs constant time
// on average, and slots are opened only while half of them were seen taken.
HazardSlot* ClaimInCrowd(Region region) {
  const SpinLockHolder hold(table.lock);
  const uint32_t open = table.open.load();
  ++table.round_claims;
  HazardSlot* const slot = ClaimAmong(table.round_position, open, region);
  if (slot != nullptr || table.round_claims < open / 2) return slot;
  table.round_position = table.round_claims = 0;
  return ClaimAmong(table.round_position, open, region);
}

// A thread whose hint is a closed slot fails to claim it.
void CloseIdleSlots() {
  const SpinLockHolder hold(table.lock);
  uint32_t open = table.open.load();
  while (
      open > table.usual.load() &&
      SlotAt(kFirstShared + open - 1).TryClaim(Region{HazardSlot::kClosed})) {
    table.open.store(--open);
  }
}

bool Protects(const HazardSlot& slot, const Reclaimable& object) {
  const uint64_t word = slot.word.load();
  if (word % 2 == 0) return word == reinterpret_cast<uintptr_t>(&object);
  const auto region = static_cast<uint64_t>(object.region);
  const auto is_whole = [](uint64_t bits) {
    return bits % (1 << kHashBits) == 1;
  };
  return word == region || (word >> kHashBits == region >> kHashBits &&
                            (is_whole(word) || is_whole(region)));
}

// Returns whether the reader in slot `index` now owns `object`. A reader keeps
// its slot until it has taken its garbage, so that no user of another
// container, with unknown locks held, runs the destructor.
bool HandOver(Reclaimable& object, uint32_t index) {
  HazardSlot& slot = SlotAt(index);
  ChaosPoint();
  const SpinLockHolder hold(slot.lock);
  slot.has_garbage.store(true);
  if (index < kFirstShared) HeavyFence();
  if (!Protects(slot, object)) return false;
  object.next = std::exchange(slot.garbage, &object);
  slot.next_index = index + 1;
  return true;
}

// The slots before `index` need no second look: a reader that came after the
// first cannot have found the object. So a stream of readers cannot keep it.
void ScanFrom(uint32_t index, Reclaimable& object) {
  {
    const RaceHidden hidden;
    const auto is_taken_before = [&](uint32_t end) {
      for (; index < end; ++index) {
        if (Protects(SlotAt(index), object) && HandOver(object, index))
          return true;
      }
      return false;
    };
    if (index < kFirstShared && is_taken_before(table.light.load())) return;
    index = std::max(index, kFirstShared);
    const uint32_t open = table.open.load();
    if (is_taken_before(kFirstShared + open)) return;
    if (open > table.usual.load() &&
        table.long_scans.fetch_add(1) % kScansPerClosing == 0) {
      CloseIdleSlots();
    }
  }
  RaceAcquire(&object);
  RaceAcquire(&object.next);
  delete &object;
}

}  // namespace

uint32_t UsualHazardSlots() { return static_cast<uint32_t>(2 * CpuCount()); }

// Machines are reused and never freed, so their slots need no giving back.
HazardSlot* NewLightHazardSlot() {
  const RaceHidden hidden;
  for (uint32_t index = table.light.load(); index < kFirstShared;) {
    if (table.light.compare_exchange_weak(index, index + 1))
      return &SlotAt(index);
  }
  return nullptr;
}

HazardSlot& HazardSlot::ClaimAnother(Region region) {
  const auto usual = UsualHazardSlots();
  uint32_t position = table.searches.fetch_add(1) % usual;
  const uint32_t open = table.open.load();
  HazardSlot* slot =
      ClaimAmong(position, std::min(open, usual + kSpareSlots), region);
  if (slot == nullptr && position < open) slot = ClaimInCrowd(region);
  if (slot == nullptr) slot = &OpenSlot(region, usual);
  ThisThread().hazard_hint = slot;
  return *slot;
}

void HazardSlot::LeaveWithGarbage() {
  Reclaimable* list;
  uint32_t index;
  {
    const RaceHidden hidden;
    Set(kLeaving);  // After ReleaseLazily: no writer may add to the list now.
    if (const SpinLockHolder hold(lock); true) {
      has_garbage.store(false);
      list = std::exchange(garbage, nullptr);
      index = next_index;
    }
    Set(kFree);
  }
  while (list != nullptr) {
    Reclaimable& object = *list;
    if (const RaceHidden hidden; true) list = object.next;
    ScanFrom(index, object);
  }
}

void Retire(Reclaimable& object) {
  object.EndUse();
  bool light;
  if (const RaceHidden hidden; true) light = object.HasLightReaders();
  // A light reader's claim is now visible, or its load has yet to come.
  if (light) HeavyFence();
  ScanFrom(light ? 0 : kFirstShared, object);
}

}  // namespace gort::internal
