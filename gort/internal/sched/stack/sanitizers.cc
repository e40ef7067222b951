// What TSan, ASan and Valgrind are told of stacks and switches. To TSan each
// goroutine is a thread of its own, and a switch orders nothing.

#include <sys/mman.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <mutex>
#include <span>

#include "gort/internal/base/race.h"
#include "gort/internal/base/thread_state.h"
#include "gort/internal/sched/spawn/call.h"
#include "gort/internal/sched/stack/context.h"

#if defined(GORT_INTERNAL_TSAN)
#include <sanitizer/tsan_interface.h>
extern "C" void AnnotateBenignRaceSized(const char* file, int line,
                                        const volatile void* address,
                                        size_t size, const char* description);
#elif defined(GORT_INTERNAL_ASAN)
#include <sanitizer/asan_interface.h>
#include <sanitizer/lsan_interface.h>
#endif

#define GORT_UNCHECKED __attribute__((no_sanitize("address", "thread")))

namespace gort::internal {

#if defined(GORT_INTERNAL_TSAN)

// TSan takes a thread's start for a write to all its thread-locals, so each
// goroutine that runs there must be ordered after it. The M has synchronized
// with no goroutine yet, so that edge hides no race.
void Fiber::AdoptThread() {
  handle_ = __tsan_get_current_fiber();
  RaceRelease(&ThisThread());
  // Goroutines take turns to own errno, and the variables through which
  // std::call_once passes its function.
  const auto ignore = [](const auto& variable) {
    AnnotateBenignRaceSized(__FILE__, __LINE__, &variable, sizeof variable,
                            "a thread's own");
  };
  ignore(errno);
#if defined(__GLIBCXX__)
  ignore(std::__once_callable);
  ignore(std::__once_call);
#endif
}

void Fiber::Create(std::span<const std::byte>) {
  handle_ = __tsan_create_fiber(0);
}

void Fiber::Destroy() { __tsan_destroy_fiber(handle_); }

// TSan refuses to destroy a fiber whose accesses it is ignoring, and a
// suspended goroutine may be abandoned. So the ignoring ends for as long as it
// is suspended.
GORT_UNCHECKED void Fiber::Switch(std::atomic<void*>& save, void* resume,
                                  Fiber& to, bool) {
  const uint16_t depth = ThisThread().race_depth;
  EndIgnoring();
  __tsan_switch_to_fiber(to.handle_, __tsan_switch_to_fiber_no_sync);
  gort_switch(&save, resume);
  __tsan_acquire(&ThisThread());
  BeginIgnoring();
  ThisThread().race_depth = depth;
}

GORT_UNCHECKED void Fiber::Begin() {
  __tsan_acquire(&ThisThread());
  BeginIgnoring();
  ThisThread().race_depth = 1;  // The pin that the scheduler passes on.
}

std::span<const std::byte> Fiber::Moved(std::span<const std::byte>) {
  return {};
}

// Mapping memory anew is the one way to make TSan forget its accesses.
void ScrubStack(std::span<std::byte> stack, const void*) {
  static_cast<void>(
      mmap(stack.data(), stack.size(), PROT_READ | PROT_WRITE,
           MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK,
           -1, 0));
}

#elif defined(GORT_INTERNAL_ASAN)

void Fiber::AdoptThread() { Create(CurrentStackBounds()); }

void Fiber::Create(std::span<const std::byte> stack) {
  handle_ = nullptr;
  base_ = stack.data();
  size_ = stack.size();
}

// Only a context that was abandoned still has a fake stack. ASan frees one when
// its owner leaves for good, so pose as the owner.
GORT_UNCHECKED void Fiber::Destroy() {
  if (handle_ == nullptr) return;
  void* own = nullptr;
  const void* base = nullptr;
  size_t size = 0;
  __sanitizer_start_switch_fiber(&own, base_, size_);
  __sanitizer_finish_switch_fiber(handle_, &base, &size);
  __sanitizer_start_switch_fiber(nullptr, base, size);
  __sanitizer_finish_switch_fiber(own, nullptr, nullptr);
  handle_ = nullptr;
}

GORT_UNCHECKED void Fiber::Switch(std::atomic<void*>& save, void* resume,
                                  Fiber& to, bool for_good) {
  // Frames that never return leave their marks for the stack's next user.
  if (for_good) __asan_handle_no_return();
  __sanitizer_start_switch_fiber(for_good ? nullptr : &handle_, to.base_,
                                 to.size_);
  gort_switch(&save, resume);
  __sanitizer_finish_switch_fiber(handle_, nullptr, nullptr);
  handle_ = nullptr;
}

GORT_UNCHECKED void Fiber::Begin() {
  __sanitizer_finish_switch_fiber(nullptr, nullptr, nullptr);
}

// An exception that crosses stacks has unpoisoned only the one it came from.
GORT_UNCHECKED std::span<const std::byte> Fiber::Moved(
    std::span<const std::byte> stack) {
  void* fake_stack = nullptr;
  const void* left = nullptr;
  size_t size = 0;
  base_ = stack.data();
  size_ = stack.size();
  __sanitizer_start_switch_fiber(&fake_stack, base_, size_);
  __sanitizer_finish_switch_fiber(fake_stack, &left, &size);
  if (std::uncaught_exceptions() > 0) __asan_handle_no_return();
  return {static_cast<const std::byte*>(left), size};
}

void ScrubStack(std::span<std::byte> stack, const void* sp) {
  const auto* lowest = static_cast<const std::byte*>(sp);
  __asan_unpoison_memory_region(
      lowest, static_cast<size_t>(stack.data() + stack.size() - lowest));
}

void AddLeakRoot(const void* begin, size_t size) {
  __lsan_register_root_region(begin, size);
}

void RemoveLeakRoot(const void* begin, size_t size) {
  __lsan_unregister_root_region(begin, size);
}

GORT_UNCHECKED void ExcuseLeaks(const void* begin, const void* end) {
  for (auto* word = static_cast<const void* const*>(begin); word < end;
       ++word) {
    __lsan_ignore_object(*word);
  }
}

#else

void ScrubStack(std::span<std::byte>, const void*) {}

#endif

#ifndef GORT_INTERNAL_ASAN
void AddLeakRoot(const void*, size_t) {}
void RemoveLeakRoot(const void*, size_t) {}
void ExcuseLeaks(const void*, const void*) {}
#endif

namespace {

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

bool UnderValgrind() {
  return AskValgrind({/*RUNNING_ON_VALGRIND*/ 0x1001}) != 0;
}

void AnnounceStack(const std::byte* base, size_t size) {
  const auto begin = reinterpret_cast<uintptr_t>(base);
  AskValgrind({/*STACK_REGISTER*/ 0x1501, begin, begin + size});
}

}  // namespace gort::internal
