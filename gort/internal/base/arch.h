// What differs between processors, apart from the switch itself.

#ifndef GORT_INTERNAL_BASE_ARCH_H_
#define GORT_INTERNAL_BASE_ARCH_H_

#if __cplusplus < 202002L
#error "gort needs C++20: pass -std=c++20 (in Bazel, --cxxopt=-std=c++20)"
#include "gort needs C++20"  // Stops the compiler after that one error.
#endif
#if !defined(__linux__) || !(defined(__x86_64__) || defined(__aarch64__))
#error "gort supports only Linux, on x86-64 and aarch64"
#endif

#include <cstddef>

namespace gort::internal {

inline constexpr std::size_t kCacheLine = 64;

// One turn of a busy wait: some tens of nanoseconds.
inline void CpuRelax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#else
  asm volatile("isb");
#endif
}

// Of the code that a signal interrupted. `Context` is ucontext_t.
template <typename Context>
std::size_t StackPointerOf(const Context& context) {
#if defined(__x86_64__)
  constexpr int kRsp = 15;
  return static_cast<std::size_t>(context.uc_mcontext.gregs[kRsp]);
#else
  return context.uc_mcontext.sp;
#endif
}

template <typename Context>
std::size_t ProgramCounterOf(const Context& context) {
#if defined(__x86_64__)
  constexpr int kRip = 16;
  return static_cast<std::size_t>(context.uc_mcontext.gregs[kRip]);
#else
  return context.uc_mcontext.pc;
#endif
}

// The address of this thread's `gort_thread_state`. A compiler assumes that a
// function stays on one thread and reuses thread-local addresses; it cannot
// reuse the result of a volatile asm, even under LTO.
[[gnu::always_inline]] inline void* ThreadStateAddress() {
  char* address;
#if defined(__x86_64__)
  asm volatile(
      "movq %%fs:0, %0\n\t"
      "addq gort_thread_state@gottpoff(%%rip), %0"
      : "=r"(address)
      :
      : "cc");
#else
  std::size_t offset;
  asm volatile(
      "mrs %0, tpidr_el0\n\t"
      "adrp %1, :gottprel:gort_thread_state\n\t"
      "ldr %1, [%1, #:gottprel_lo12:gort_thread_state]"
      : "=r"(address), "=r"(offset));
  address += offset;
#endif
  return address;
}

}  // namespace gort::internal

#endif  // GORT_INTERNAL_BASE_ARCH_H_
