// What gort requires of a build, and what differs between processors, apart
// from the switch itself. Every public header includes this one first.

#ifndef GORT_INTERNAL_BASE_ARCH_H_
#define GORT_INTERNAL_BASE_ARCH_H_

#if __cplusplus < 202002L
#error "gort needs C++20: pass -std=c++20 (in Bazel, --cxxopt=-std=c++20)"
#include "gort needs C++20"  // Stops the compiler after that one error.
#endif
#ifndef __cpp_exceptions
#error "gort needs exceptions: compile without -fno-exceptions"
#include "gort needs exceptions"
#endif
#if !defined(__linux__) || !(defined(__x86_64__) || defined(__aarch64__))
#error "gort supports only Linux, on x86-64 and aarch64"
#endif

#include <cstddef>

#if !defined(__GLIBC__) || __GLIBC__ * 100 + __GLIBC_MINOR__ < 234
#error "gort needs glibc 2.34 or later, and supports no other C library"
#include "gort needs glibc"
#endif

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

// These three describe the code that a signal interrupted. `context` is a
// ucontext_t, whose header is too large to include here.
//
// WasInSystemCall says whether that code was blocked in a system call. The
// kernel has then either made the call fail with EINTR, or stepped back to its
// instruction, to make it again.
// NOLINTBEGIN(performance-no-int-to-ptr)
#if defined(__x86_64__)
std::size_t StackPointerOf(const auto& context) {
  return static_cast<std::size_t>(context.uc_mcontext.gregs[/*REG_RSP*/ 15]);
}
std::size_t ProgramCounterOf(const auto& context) {
  return static_cast<std::size_t>(context.uc_mcontext.gregs[/*REG_RIP*/ 16]);
}
bool WasInSystemCall(const auto& context) {
  const auto* code = reinterpret_cast<const char*>(ProgramCounterOf(context));
  return context.uc_mcontext.gregs[/*REG_RAX*/ 13] == -/*EINTR*/ 4 ||
         (code[0] == 0x0f && code[1] == 0x05);
}
#else
auto StackPointerOf(const auto& context) { return context.uc_mcontext.sp; }
auto ProgramCounterOf(const auto& context) { return context.uc_mcontext.pc; }
bool WasInSystemCall(const auto& context) {
  return static_cast<long>(context.uc_mcontext.regs[0]) == -/*EINTR*/ 4 ||
         *reinterpret_cast<unsigned*>(ProgramCounterOf(context)) == 0xd4000001;
}
#endif
// NOLINTEND(performance-no-int-to-ptr)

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
