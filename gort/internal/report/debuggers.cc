#include "gort/internal/report/debuggers.h"

#include <algorithm>
#include <array>
#include <cstdint>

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

enum ValgrindRequest : uintptr_t {
  kRunningOnValgrind = 0x1001,
  kRegisterStack = 0x1501,
};

// Valgrind looks out for these instructions, and answers. A real processor
// changes nothing, which leaves 0.
uintptr_t AskValgrind(const std::array<uintptr_t, 6>& request) {
  uintptr_t answer = 0;
#if defined(__x86_64__)
  asm volatile(
      "rolq $3, %%rdi; rolq $13, %%rdi; rolq $61, %%rdi; rolq $51, %%rdi\n\t"
      "xchgq %%rbx, %%rbx"
      : "+d"(answer)
      : "a"(request.data())
      : "cc", "memory");
#else
  asm volatile(
      "mov x3, %0; mov x4, %1\n\t"
      "ror x12, x12, #3; ror x12, x12, #13\n\t"
      "ror x12, x12, #51; ror x12, x12, #61\n\t"
      "orr x10, x10, x10; mov %0, x3"
      : "+r"(answer)
      : "r"(request.data())
      : "x3", "x4", "memory");
#endif
  return answer;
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

bool UnderValgrind() { return AskValgrind({kRunningOnValgrind}) != 0; }

void AnnounceStack(const std::byte* base, size_t size) {
  AskValgrind({kRegisterStack, AddressOf(base), AddressOf(base + size)});
}

}  // namespace gort::internal
