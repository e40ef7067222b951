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

#ifndef __GLIBC__
#error "gort needs glibc: it does not support musl or any other C library"
#include "gort needs glibc"  // Stops the compiler after that one error.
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

// A system call, as procfs shows one that is in progress.
struct SystemCall {
  long number = -1;  // Negative for none.
  std::size_t first_argument = 0;
  std::size_t sp = 0;
  std::size_t pc = 0;  // Just after the instruction that made it.
};

// Whether a signal interrupted a system call that was blocked. If that was
// `call`, it is made again when the handler returns, also where the kernel
// would have it fail with `eintr`.
template <typename Context>
bool RestartInterruptedCall(Context& context, const SystemCall& call,
                            int eintr) {
#if defined(__x86_64__)
  constexpr int kRax = 13, kRip = 16;
  constexpr unsigned char kInstruction[] = {0x0f, 0x05};
  auto& pc = context.uc_mcontext.gregs[kRip];
  auto& result = context.uc_mcontext.gregs[kRax];
  const auto overwritten = call.number;
#else
  constexpr unsigned char kInstruction[] = {0x01, 0x00, 0x00, 0xd4};
  auto& pc = context.uc_mcontext.pc;
  auto& result = context.uc_mcontext.regs[0];
  const auto overwritten = call.first_argument;
#endif
  // The kernel either fails the call, or steps back to make it again.
  const bool failed = static_cast<long>(result) == -eintr;
  if (failed && ProgramCounterOf(context) == call.pc &&
      StackPointerOf(context) == call.sp) {
    pc -= sizeof kInstruction;
    result = overwritten;
    return true;
  }
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const auto* code = reinterpret_cast<const unsigned char*>(pc) -
                     (failed ? sizeof kInstruction : 0);
  for (const unsigned char byte : kInstruction) {
    if (*code++ != byte) return false;
  }
  return true;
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
