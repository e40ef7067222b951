// Stacks: their size, their guards, and their memory. Most tests need a process
// of their own, which a death test gives them.

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <memory>
#include <span>
#include <string>
#include <thread>

#include "gort/chan/chan.h"
#include "gort/gort.h"
#include "gort/internal/sched/events.h"
#include "gort/internal/sched/goroutine.h"
#include "gort/internal/sched/stack/context.h"
#include "gort/sync/sync.h"
#include "gort/test_support.h"
#include "gort/testing/support/helpers.h"
#include "gtest/gtest.h"

namespace gort {
namespace {

using internal::kSanitized;
using testing::ExitedWithCode;

void ExpectExit(int code, const std::string& text, void (*program)()) {
  EXPECT_EXIT((program(), _exit(0)), ExitedWithCode(code), text);
}

// In a child, where a failed expectation would go unseen.
void RequireBelow(int64_t value, int64_t limit) {
  if (value < limit) return;
  std::fprintf(stderr, "%ld is not below %ld\n", value, limit);
  _exit(1);
}

void UseMappedGuards() { setenv("GODEBUG", "guardregions=0", 1); }

// Resident memory and page tables.
int64_t Footprint() {
  return 1024 * (ProcessStatus("RssAnon") + ProcessStatus("VmPTE"));
}

int64_t CountMappings() {
  std::ifstream maps("/proc/self/maps");
  return std::count(std::istreambuf_iterator<char>(maps), {}, '\n');
}

// Returns once `count` goroutines wait on the result, each having been `depth`
// bytes deep before.
Chan<Unit> ParkMany(int count, int64_t depth = 0) {
  const auto release = MakeChan<Unit>();
  for (int i = 0; i < count; ++i) {
    Go([=] {
      if (depth > 0) UseStack(depth, [] {});
      release.Recv();
    });
  }
  Await(internal::AllOthersBlocked);
  return release;
}

// Writes to the far end only, and probes nothing on the way there.
template <size_t kSize>
[[gnu::noinline, gnu::no_sanitize_address]] void ShortWriteInLargeFrame() {
  volatile char frame[kSize];
  frame[0] = 1;
  frame[1] = frame[0];
}

[[gnu::noinline]] void ApproachTheEnd(void (*then)()) {
  const auto* here = static_cast<std::byte*>(__builtin_frame_address(0));
  if (here - StackBounds().data() < 8 << 10) return then();
  UseStack(0, [=] { ApproachTheEnd(then); });
}

void Recurse() {
  UseStack(INT64_MAX, [] {});
}

void Overshoot() { ApproachTheEnd(&ShortWriteInLargeFrame<250 << 10>); }

const std::string kOverflow =
    "exceeds its [0-9]+-byte stack.*stack_size.*fatal error: stack overflow";

TEST(SizeTest, WhatFitsOnAThreadFits) {
  struct Node {
    std::unique_ptr<Node> next;
  };
  OnGoroutine([] {
    UseStack(7 << 20, [] {});
    std::unique_ptr<Node> list;
    for (int i = 0; i < (kSanitized ? 5'000 : 20'000); ++i) {
      list = std::make_unique<Node>(Node{std::move(list)});
    }
    list.reset();
    using Large = std::array<char, 48 << 10>;
    const auto large = MakeChan<Large>(1);
    EXPECT_LT(Select(Send(large, Large{}), Send(large, Large{}),
                     Send(large, Large{})),
              3);
  });
}

TEST(SizeTest, ALargeFrameLeavesOtherStacksAlone) {
  sync::WaitGroup group;
  for (int i = 0; i < 8; ++i) {
    group.Go([] {
      const auto* here = static_cast<std::byte*>(__builtin_frame_address(0));
      EXPECT_GT(here - StackBounds().data(), 7 << 20);
      ShortWriteInLargeFrame<300 << 10>();
      Gosched();
    });
  }
  group.Wait();
}

TEST(BoundsTest, HoldTheCallersFrame) {
  const auto expect_inside = [](size_t least, size_t most) {
    const std::span<std::byte> stack = StackBounds();
    const auto* here = static_cast<std::byte*>(__builtin_frame_address(0));
    EXPECT_TRUE(here > stack.data() && here < stack.data() + stack.size());
    EXPECT_TRUE(stack.size() >= least && stack.size() <= most) << stack.size();
  };
  OnThreadAndGoroutine([&] {
    WithStack(64 << 10, [&] { expect_inside(64 << 10, 64 << 10); });
    expect_inside(1 << 20, SIZE_MAX);
  });
}

[[gnu::noinline, gnu::no_sanitize_address]] bool FramePointersEndAtNull() {
  const std::span<std::byte> stack = StackBounds();
  auto* frame = static_cast<std::byte*>(__builtin_frame_address(0));
  while (frame >= stack.data() && frame < stack.data() + stack.size()) {
    frame = *reinterpret_cast<std::byte**>(frame);
  }
  return frame == nullptr;
}

TEST(FramePointerTest, TheChainEndsOnTheGoroutinesStack) {
  OnGoroutine([] { EXPECT_TRUE(FramePointersEndAtNull()); });
}

constinit std::atomic<int> direct_switches = 0;
constinit std::atomic<int> inheritances = 0;

// Whoever is about to run a goroutine tells of it: g0, or its predecessor.
void CountShortcuts(internal::Event event,
                    const internal::Processor* /*processor*/,
                    const internal::Goroutine& next, int /*detail*/) {
  const internal::Goroutine* previous = internal::ThisThread().goroutine;
  if (event != internal::Event::kRun || previous == nullptr ||
      previous == &next) {
    return;
  }
  const auto* here = static_cast<std::byte*>(__builtin_frame_address(0));
  ++(here > next.stack->base && here < next.stack->start ? inheritances
                                                         : direct_switches);
}

// A child takes over the stack of its parent, which has not returned from its
// entry frames, and then parks for a child of its own. ASan must mind neither.
TEST(ShortcutTest, GoroutinesSwitchAndPassStacksOnWithoutTheScheduler) {
  if (internal::kRaceDetector) GTEST_SKIP() << "TSan needs a new fiber";
  const WithProcs one(1);
  direct_switches = inheritances = 0;
  internal::Subscribe(&CountShortcuts);
  const auto done = MakeChan<Unit>();
  for (int i = 0; i < 100; ++i) {
    Go([=] {
      Go([=] {
        EXPECT_EQ(PanicOf([] { throw Panic("caught"); }), "caught");
        OnGoroutine([] {});
        done.Send({});
      });
    });
    done.Recv();
  }
  internal::Subscribe(nullptr);
  EXPECT_GT(direct_switches, 0);
  EXPECT_GT(inheritances, 0);
}

TEST(GuardDeathTest, EitherKindReportsAnOverflow) {
  ExpectExit(2, kOverflow, [] { OnGoroutine(Recurse); });
  ExpectExit(2, kOverflow, [] { OnGoroutine(Overshoot); });
  ExpectExit(2, kOverflow, [] { UseMappedGuards(), OnGoroutine(Recurse); });
  ExpectExit(2, kOverflow, [] { UseMappedGuards(), OnGoroutine(Overshoot); });
}

int MappingLimit() {
  int limit = 0;
  std::ifstream("/proc/sys/vm/max_map_count") >> limit;
  return limit;
}

// Leaves room for about `guards` more, whatever vm.max_map_count is.
void SpendMappings(int64_t guards) {
  const int64_t pairs = (MappingLimit() - CountMappings()) / 2 - guards;
  const auto page = static_cast<size_t>(getpagesize());
  auto* pages =
      static_cast<char*>(mmap(nullptr, 2 * page * static_cast<size_t>(pairs),
                              PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  for (int64_t i = 0; i < pairs; ++i, pages += 2 * page) {
    mprotect(pages, page, PROT_READ);
  }
}

bool Guarded() {
  const auto* below = reinterpret_cast<char*>(StackBounds().data() - 1);
  return access(below, F_OK) != 0 && errno == EFAULT;
}

// Each goroutine checks its guard when it starts, after parking on a borrowed
// stack, and back on its own. The last one then overflows.
void RunWithFewGuards(int goroutines) {
  const auto check = [] { RequireBelow(Guarded() ? 0 : 1, 1); };
  const auto release = MakeChan<Unit>();
  sync::WaitGroup group;
  for (int i = 0; i < goroutines; ++i) {
    group.Go([=] {
      check();
      if (i % 8 == 0) {
        WithStack(64 << 10, [&] { check(), release.Recv(), check(); });
      } else {
        release.Recv();
      }
      check();
    });
  }
  Await(internal::AllOthersBlocked);
  const auto last = MakeChan<Unit>();
  Go([=] { last.Recv(), Overshoot(); });
  release.Close();
  group.Wait();
  last.Close();
  Select();
}

TEST(GuardDeathTest, MappedGuardsFollowTheGoroutinesThatRun) {
  if (kSanitized) GTEST_SKIP() << "too many goroutines for a sanitizer";
  ExpectExit(2, kOverflow, [] { UseMappedGuards(), RunWithFewGuards(25'000); });
}

TEST(GuardDeathTest, MappedGuardsLastLongAndThenWarnOnce) {
  if (kSanitized) GTEST_SKIP() << "too many goroutines for a sanitizer";
  if (MappingLimit() > 65530) GTEST_SKIP() << "too many mappings to use up";
  ExpectExit(0, "^enough\ngort: [^\n]*raise vm.max_map_count[^\n]*\n$", [] {
    UseMappedGuards();
    const int limit = MappingLimit();
    ParkMany(limit * 36 / 100);
    std::fputs("enough\n", stderr);
    ParkMany(limit / 20);
    RequireBelow(CountMappings(), limit * 4 / 5);
    // Threads get their mappings from the guards' share.
    const int64_t before = CountMappings();
    for (int i = 0; i < 200; ++i) Go([] { LockOSThread(), Select(); });
    Await([] { return ProcessStatus("Threads") > 200; });
    RequireBelow(CountMappings(), before + 200);
  });
}

TEST(GuardDeathTest, AGuardThatLeavesFreesItsMappings) {
  if (kSanitized) GTEST_SKIP() << "sanitizers need mappings of their own";
  ExpectExit(2, kOverflow, [] {
    UseMappedGuards();
    ParkMany(1000);
    SpendMappings(300);
    const int64_t spent = CountMappings();
    ParkMany(1000);
    RequireBelow(CountMappings(), spent);  // The program can map memory again.
    RunWithFewGuards(2000);
  });
}

TEST(GuardDeathTest, OtherFaultsReachTheProgramsHandler) {
  static constexpr auto kFault = [] {
    *static_cast<volatile char*>(
        mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) = 1;
  };
  ExpectExit(42, "", [] {
    std::signal(SIGSEGV, [](int) { syscall(SYS_exit_group, 42); });
    OnGoroutine(kFault);
  });
  if (kSanitized) return;
  EXPECT_EXIT(OnGoroutine(kFault), testing::KilledBySignal(SIGSEGV), "");
}

class MemoryDeathTest : public testing::Test {
  void SetUp() override {
    if (kSanitized) GTEST_SKIP() << "sanitizers keep memory of their own";
    if (getpagesize() != 4096) GTEST_SKIP() << "the sizes are for 4 KiB pages";
  }
};

int64_t CostOfParking(int count) {
  ParkMany(100);
  const int64_t before = Footprint();
  ParkMany(count);
  return (Footprint() - before) / count;
}

// 8.7 and 5.5 KB, to the nearest tenth.
TEST_F(MemoryDeathTest, AParkedGoroutineIsSmall) {
  ExpectExit(0, "", [] { RequireBelow(CostOfParking(10'000), 8750); });
  ExpectExit(0, "", [] {
    SetDefaultStackSize(256 << 10);
    RequireBelow(CostOfParking(10'000), 5550);
  });
}

// One in sixteen stays, so that no slab can be unmapped; then those end too.
TEST_F(MemoryDeathTest, EndedGoroutinesGiveUpTheirStacks) {
  ExpectExit(0, "", [] {
    ParkMany(100);
    const int64_t before = Footprint();
    const int64_t size_before = ProcessStatus("VmSize");
    const std::array release = {MakeChan<Unit>(), MakeChan<Unit>()};
    for (int i = 0; i < 10'000; ++i) {
      Go([gate = release[i % 16 == 0 ? 1 : 0]] { gate.Recv(); });
    }
    Await(internal::AllOthersBlocked);
    const int64_t resident = ProcessStatus("RssAnon");
    const int64_t peak = Footprint() - before;
    const int64_t peak_size = ProcessStatus("VmSize") - size_before;
    release[0].Close();
    Await([&] { return ProcessStatus("RssAnon") < resident / 3; });
    ParkMany(1000).Close();  // On stacks that have been cooled.
    release[1].Close();
    Await([&] {
      return Footprint() - before < peak / 8 &&
             ProcessStatus("VmSize") - size_before < peak_size / 8;
    });
  });
}

// The pages of the caller's stack that are in memory, in its top 4 MiB.
int64_t ResidentStackPages() {
  const std::span<std::byte> top = StackBounds().last(4 << 20);
  int64_t count = 0;
  for (size_t at = 0; at < top.size(); at += 4096) {
    unsigned char resident = 0;
    if (mincore(&top[at], 1, &resident) == 0) count += resident & 1;
  }
  return count;
}

void TrimAfterDeepWork() {
  UseStack(3 << 20, [] {});
  RequireBelow(700, ResidentStackPages());
  // The frames above the call keep their contents.
  std::array<volatile char, 64 << 10> kept;
  for (volatile char& byte : kept) byte = 7;
  errno = EDOM;
  TrimStack();
  RequireBelow(errno != EDOM, 1);
  RequireBelow(ResidentStackPages(), 40);
  RequireBelow(std::ranges::count_if(kept, [](char c) { return c != 7; }), 1);
  UseStack(3 << 20, [] {});
}

TEST_F(MemoryDeathTest, TrimStackGivesBackThePagesBelowTheCaller) {
  ExpectExit(0, "", [] { OnGoroutine(TrimAfterDeepWork); });
  ExpectExit(0, "", [] { WithStack(4 << 20, TrimAfterDeepWork); });
  ExpectExit(0, "", [] { std::thread(TrimAfterDeepWork).join(); });
  ExpectExit(0, "", TrimAfterDeepWork);
}

TEST_F(MemoryDeathTest, TrimStackTouchesNothingButTheStack) {
  // A mapping in the range into which the main thread's stack may grow.
  ExpectExit(0, "", [] {
    auto* other = static_cast<char*>(
        mmap(StackBounds().data() + 4096, 4096, PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0));
    *other = 1;
    TrimAfterDeepWork();
    RequireBelow(0, *other);
  });
  // A trimmed stack keeps its guard.
  ExpectExit(2, kOverflow, [] { OnGoroutine([] { TrimStack(), Recurse(); }); });
}

// Nobody but its goroutine knows which part of a stack is in use. Here the
// frames that switched to a fiber lie below the fiber's.
TEST_F(MemoryDeathTest, AParkedGoroutinesPagesAreLeftAlone) {
  ExpectExit(0, "", [] {
    static const auto release = MakeChan<Unit>();
    sync::WaitGroup group;
    group.Go([] {
      std::array<char, 64 << 10> fiber_stack;
      ucontext_t home;
      ucontext_t fiber;
      getcontext(&fiber);
      fiber.uc_stack.ss_sp = fiber_stack.data();
      fiber.uc_stack.ss_size = fiber_stack.size();
      fiber.uc_link = &home;
      makecontext(&fiber, [] { release.Recv(); }, 0);
      UseStack(16 << 10, [&] { swapcontext(&home, &fiber); });
    });
    const int64_t before = ProcessStatus("RssAnon");
    ParkMany(100, 1 << 20).Close();
    Await([&] { return ProcessStatus("RssAnon") - before < 4 << 10; });
    release.Close();
    group.Wait();
  });
}

void Limit(int resource, rlim_t bytes) {
  const rlimit limit = {bytes, bytes};
  setrlimit(resource, &limit);
}

void RunHundred() {
  _exit(Main([] { ParkMany(100); }));
}

TEST_F(MemoryDeathTest, AProgramStartsUnderALimit) {
  ExpectExit(0, "", [] { Limit(RLIMIT_AS, 768 << 20), RunHundred(); });
  ExpectExit(0, "", [] { Limit(RLIMIT_DATA, 768 << 20), RunHundred(); });
}

TEST_F(MemoryDeathTest, StacksLeaveRoomForAThousandThreadsIn4GB) {
  ExpectExit(0, "^$", [] {
    Limit(RLIMIT_AS, 4'000'000'000);
    Main([] {
      static std::atomic<int> blocked = 0;
      for (int i = 0; i < 1000; ++i)
        Go([] { Blocking([] { ++blocked, pause(); }); });
      Await([] { return blocked == 1000; });
      _exit(0);
    });
  });
}

TEST_F(MemoryDeathTest, RunningOutNamesTheSetting) {
  ExpectExit(2, "fatal error: out of memory.*SetDefaultStackSize.*ulimit -v",
             [] { Limit(RLIMIT_AS, 1 << 30), ParkMany(10'000); });
}

TEST_F(MemoryDeathTest, LockedStacksStayEmpty) {
  constexpr size_t kMuch = 1 << 30;
  void* probe = mmap(nullptr, kMuch, PROT_NONE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_LOCKED, -1, 0);
  if (probe == MAP_FAILED) GTEST_SKIP() << "ulimit -l allows no thread either";
  munmap(probe, kMuch);
  ExpectExit(0, "", [] {
    if (mlockall(MCL_FUTURE) != 0) std::abort();
    Main([] {
      ParkMany(100);
      RequireBelow(ProcessStatus("RssAnon"), (96 + 8 * GOMAXPROCS(0)) << 10);
    });
  });
}

}  // namespace
}  // namespace gort
