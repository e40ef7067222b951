#include "gort/internal/sched/wait/poller.h"

#include <gtest/gtest.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <thread>

#include "gort/gort.h"
#include "gort/testing/support/helpers.h"
#include "gort/time/time.h"

namespace gort::internal {
namespace {

using namespace std::chrono_literals;

// Notes the address by which the poller reached it.
struct Witness final : Pollable {
  void OnEvents(uint32_t /*events*/) noexcept override { reached_as = this; }

  std::atomic<Witness*> reached_as = nullptr;
};

// Makes an eventfd readable, and returns the address that its event came to.
Witness* Deliver(int fd, Witness& witness) {
  EXPECT_EQ(PollerAdd(fd, EPOLLIN, witness), 0);
  AdjustPollWaiters(1);
  eventfd_write(fd, 1);
  while (witness.reached_as == nullptr) std::this_thread::yield();
  AdjustPollWaiters(-1);
  PollerRemove(fd);
  return witness.reached_as;
}

// aarch64 ignores an address's top byte, and some allocators keep a tag there.
TEST(Poller, KeepsEveryBitOfAnAddress) {
#ifdef __aarch64__
  constexpr uintptr_t kTag = uintptr_t{0xa5} << 56;
#else
  constexpr uintptr_t kTag = 0;
#endif
  static Witness witness;
  auto* const tagged =
      reinterpret_cast<Witness*>(reinterpret_cast<uintptr_t>(&witness) | kTag);
  const int fd = eventfd(0, EFD_CLOEXEC);
  EXPECT_EQ(Deliver(fd, *tagged), tagged);
  close(fd);
}

TEST(Poller, WaitsForTimersAndEventsWithNoFreeDescriptor) {
  OnGoroutine([] {});
  static Witness witness;
  const int fd = eventfd(0, EFD_CLOEXEC);
  rlimit limit;
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit none = {0, limit.rlim_max};
  setrlimit(RLIMIT_NOFILE, &none);
  EXPECT_EQ(dup(fd), -1);
  // The second begins as a long wait, and ends as a short one.
  for (const time::Duration length : {1ms, 80ms}) {
    const time::Time start = time::Now();
    OnGoroutine([=] { time::Sleep(length); });
    EXPECT_GE(time::Since(start), length);
  }
  EXPECT_EQ(Deliver(fd, witness), &witness);
  setrlimit(RLIMIT_NOFILE, &limit);
  close(fd);
}

// Returning early would make an idle thread spin. The child starts no runtime,
// so nothing interrupts its wait.
TEST(PollerDeathTest, SleepsToItsDeadlineWithNoFreeDescriptor) {
  const auto wait = [] {
    InitPoller();
    const rlimit none = {0, 0};
    setrlimit(RLIMIT_NOFILE, &none);
    const Nanos deadline = RealNow() + 20 * kMillisecond;
    PollBatch().CollectUntil(deadline);
    _exit(RealNow() >= deadline ? 0 : 1);
  };
  EXPECT_EXIT(wait(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace gort::internal
