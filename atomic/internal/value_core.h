// The part of Value that does not depend on its type.
//
// The present value is in a box, which readers protect by a hazard pointer. A
// box that proves to be read often gets two aids. Each would cost a short-lived
// box more than it saves.
//
// The first is several copies of its std::shared_ptr, each with a count of its
// own, so that readers on different cores write different cache lines.
//
// The second is the mark kLight, which lets goroutines protect the box with no
// atomic operation. The store that replaces it then pays for a HeavyFence.

#ifndef GORT_ATOMIC_INTERNAL_VALUE_CORE_H_
#define GORT_ATOMIC_INTERNAL_VALUE_CORE_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "gort/internal/base/arch.h"
#include "gort/internal/base/clock.h"
#include "gort/internal/base/race.h"
#include "gort/internal/base/thread_state.h"
#include "gort/internal/sched/hazard.h"

namespace gort::internal {

class ValueCore {
  struct Box;

 public:
  using Owner = std::shared_ptr<const void>;

  // Keeps the value that was present at its start.
  class [[nodiscard]] Reader {
   public:
    [[gnu::always_inline]] explicit Reader(const ValueCore& core) {
      if (!TryEnterLightly(core)) [[unlikely]] {
        held_ = core.Enter();
      }
      RaceAcquire(&core);
    }
    Reader(const Reader&) = delete;
    Reader& operator=(const Reader&) = delete;
    [[gnu::always_inline]] ~Reader() {
      if (held_.box != nullptr) held_.box->EndUse();
      if (light_) [[likely]] {
        held_.slot->ReleaseLightly();
      } else {
        held_.slot->Release();
      }
    }

    // Null if there is none.
    const void* get() const {
      return held_.box == nullptr ? nullptr : held_.box->value.get();
    }

    // An owner of the value, which must be there, for the caller to copy.
    [[gnu::always_inline]] const Owner& owner() const {
      const RaceHidden hidden;
      const Copies* const copies = held_.box->copies.load();
      if (copies == nullptr) return held_.box->value;
      const auto line = reinterpret_cast<uintptr_t>(held_.slot) / kCacheLine;
      return (*copies)[line & (copies->size() - 1)];
    }

   private:
    friend class ValueCore;

    struct Held {
      HazardSlot* slot;
      Box* box;
    };

    [[gnu::always_inline]] bool TryEnterLightly(const ValueCore& core) {
      ThreadState& thread = ThisThread();
      if (NeedsAttention(thread, kInBubble)) [[unlikely]]
        return false;
      HazardSlot* const slot =
          HazardSlot::TryClaimLightly(thread, RegionOf(&core));
      if (slot == nullptr) [[unlikely]]
        return false;
      uintptr_t word;
      if (const RaceHidden hidden; true) word = core.word_.load();
      if ((word & kLight) == 0) [[unlikely]] {
        slot->ReleaseLightly();
        return false;
      }
      held_ = {slot, BoxIn(word)};
      if (held_.box == nullptr) __builtin_unreachable();
      slot->Narrow(*held_.box);
      return light_ = true;
    }

    Held held_;
    bool light_ = false;
  };

  constexpr ValueCore() = default;
  ValueCore(const ValueCore&) = delete;
  ValueCore& operator=(const ValueCore&) = delete;
  ~ValueCore();

  // Returns the old value.
  Owner Swap(Owner value);

  // Stores `value` if the present one, or the lack of one, is still `seen`'s.
  bool CompareAndSwap(const Reader& seen, const Owner& value);

 private:
  using Copies = std::vector<Owner>;  // Their number is a power of two.

  struct Box final : Reclaimable {
    Box(const ValueCore& core, Owner owner);
    ~Box() override;
    bool HasLightReaders() const override { return light.load(); }
    bool CountRead();
    void MakeCopies();

    const Owner value;
    std::atomic<const Copies*> copies = nullptr;
    std::atomic<bool> light = false;  // Set before kLight is.
    std::atomic<uint32_t> reads = 0;  // Roughly, until it has copies.
    std::atomic<Nanos> last_review = 0;
  };

  static constexpr uintptr_t kLight = 1;

  static Box* BoxIn(uintptr_t word) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return reinterpret_cast<Box*>(word & ~kLight);
  }

  Reader::Held Enter() const;

  mutable std::atomic<uintptr_t> word_ = 0;  // A box, and perhaps kLight.
};

}  // namespace gort::internal

#endif  // GORT_ATOMIC_INTERNAL_VALUE_CORE_H_
