#include <algorithm>
#include <array>
#include <cstdint>

#include "gort/internal/report/report.h"
#include "gort/internal/sched/goroutine.h"
#include "gort/internal/sched/machine.h"
#include "gort/internal/sched/scheduler.h"

namespace gort::internal {
namespace {

uintptr_t AddressOf(const void* object) {
  return reinterpret_cast<uintptr_t>(object);
}

// offsetof is only for standard layouts.
template <typename Whole>
uintptr_t OffsetIn(const Whole& whole, const void* part) {
  return AddressOf(part) - AddressOf(&whole);
}

}  // namespace

struct LayoutEntry {
  const char* key;  // Null after the last.
  uintptr_t value;
};

extern "C" {
[[gnu::used]] constinit std::array<LayoutEntry, 24> gort_layout = {};
}

void PublishLayout() {
  static std::array<const char*, 64> reasons;
  for (size_t i = 0; i < reasons.size(); ++i) {
    reasons[i] = WaitReasonText(static_cast<WaitReason>(i));
  }
  const Goroutine g{};
  [[maybe_unused]] const GoroutineExtras extras;
  const Machine m;
  std::ranges::copy(
      std::to_array<LayoutEntry>({
          {"slabs", AddressOf(&goroutine_slabs)},
          {"slab.goroutines",
           sizeof(GoroutineSlab) - sizeof(GoroutineSlab::goroutines)},
          {"slab.size", sizeof(GoroutineSlab)},
          {"g.size", sizeof g},
          {"g.id", OffsetIn(g, &g.id)},
          {"g.status", OffsetIn(g, &g.status_word)},
          {"g.wait_reason", OffsetIn(g, &g.wait_reason)},
          {"g.sp", OffsetIn(g, &g.context.sp)},
          {"g.stack", OffsetIn(g, &g.stack)},
          {"g.extras", OffsetIn(g, &g.extras)},
#if defined(__GLIBCXX__) && _GLIBCXX_USE_CXX11_ABI  // A pointer, then a size.
          {"extras.name", OffsetIn(extras, &extras.name)},
#endif
          {"machines", AddressOf(&sched.all_machines)},
          {"m.next", OffsetIn(m, &m.next_of_all)},
          {"m.running", OffsetIn(m, &m.running)},
          {"m.tid", OffsetIn(m, &m.tid)},
          {"wait_reasons", AddressOf(reasons.data())},
      }),
      gort_layout.begin());
}

}  // namespace gort::internal
