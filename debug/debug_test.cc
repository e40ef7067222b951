#include "gort/debug/debug.h"

#include <regex.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <unwind.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <map>
#include <mutex>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

#include "gort/context/context.h"
#include "gort/debug/internal/contention.h"
#include "gort/debug/test_support.h"
#include "gort/internal/base/os.h"
#include "gort/internal/report/dump.h"
#include "gort/sync/sync.h"
#include "gort/testing/support/helpers.h"
#include "gort/time/time.h"
#include "gort/xsync/errgroup.h"
#include "gtest/gtest.h"

namespace gort {
namespace {

using internal::kRaceDetector;

// Of a POSIX regular expression, in which `.` stops at a newline.
int CountMatches(const std::string& text, const std::string& pattern) {
  regex_t regex;
  EXPECT_EQ(regcomp(&regex, pattern.c_str(), REG_EXTENDED | REG_NEWLINE), 0);
  int count = 0;
  regmatch_t match;
  for (const char* rest = text.c_str();
       regexec(&regex, rest, 1, &match, 0) == 0; rest += match.rm_eo) {
    ++count;
  }
  regfree(&regex);
  return count;
}

testing::AssertionResult Has(const std::string& text,
                             const std::string& pattern, int times = 1) {
  const int count = CountMatches(text, pattern);
  if (count == times) return testing::AssertionSuccess();
  return testing::AssertionFailure() << count << " matches in\n" << text;
}

void AwaitAllEnded() {
  while (NumGoroutine() > 0) Gosched();
}

// Its goroutines wait on `gate_`, or spin, until the test ends.
class DebugTest : public testing::Test {
 protected:
  ~DebugTest() override {
    gate_.Close();
    inside_ = -1000;
    spinners_.Wait();
    AwaitAllEnded();
  }

  void StartSpinners(int count) {
    for (int i = 0; i < count; ++i)
      spinners_.Go([this] { subject::Spin(&inside_); });
    while (inside_ < count) Gosched();
  }

  const Chan<int> gate_ = MakeChan<int>();
  std::atomic<int> inside_ = 0;
  sync::WaitGroup spinners_;
};

const std::string kPlace = "\n\t(/.*\\+0x[0-9a-f]+|.*:[0-9]+)\n";
const std::string kFrames = "(.+\n)*";

TEST_F(DebugTest, ADumpHasGosShapeAndNoRuntimeFrames) {
  int64_t parent = 0;
  OnGoroutine([&] {
    parent = GoroutineId();
    subject::StartReceiver(gate_);
  });
  AwaitAllBlocked();
  const std::string dump = debug::AllStacks();
  EXPECT_TRUE(
      Has(dump, "^goroutine [0-9]+ \\[chan receive\\]:\n" + kFrames +
                    "subject::Receive\\(\\)" + kPlace + kFrames +
                    "created by subject::StartReceiver\\(\\) in goroutine " +
                    std::to_string(parent) + kPlace));
  EXPECT_TRUE(Has(dump, "^(gort::internal|gort_|std::|_Z)", 0));
  // The sanitizers' builds have lines, and so inlined calls.
  EXPECT_TRUE(Has(dump, "gort/internal/", 0));
}

[[gnu::noinline]] void StartInEachWay(sync::WaitGroup& wg,
                                      errgroup::Group& group, Chan<int> gate) {
  const auto wait = [=] { subject::Receive(gate); };
  wg.Go(wait);
  group.Go([=] { return wait(), absl::OkStatus(); });
  time::AfterFunc(std::chrono::seconds(0), wait);
  auto [ctx, cancel] = context::WithCancel(context::Background());
  context::AfterFunc(ctx, wait);
  OnGoroutine(cancel);
}

TEST_F(DebugTest, TheCreatorIsTheProgramsCall) {
  sync::WaitGroup wg;
  errgroup::Group group;
  const auto gate = MakeChan<int>();
  int64_t parent = 0;
  OnGoroutine([&] {
    parent = GoroutineId();
    StartInEachWay(wg, group, gate);
  });
  while (!Has(debug::AllStacks(), "^subject::Receive", 4)) Gosched();
  EXPECT_TRUE(Has(debug::AllStacks(),
                  "^created by .*::StartInEachWay\\(\\) in goroutine " +
                      std::to_string(parent) + "$",
                  4));
  gate.Close();
  wg.Wait();
  EXPECT_TRUE(group.Wait().ok());
}

TEST_F(DebugTest, PlainThreadsThatAreBlockedAreListed) {
  sync::Mutex mu;
  mu.Lock();
  std::thread receiver(subject::Receive, gate_);
  std::thread locker([&] { const std::lock_guard hold(mu); });
  while (!Has(debug::AllStacks(), "^thread ", 2)) std::this_thread::yield();
  const std::string dump = debug::AllStacks();
  EXPECT_TRUE(Has(dump, "^thread [0-9]+ \\[chan receive\\]:\n" + kFrames +
                            "subject::Receive"));
  EXPECT_TRUE(Has(dump, "\\[sync.Mutex.Lock, held by a plain thread\\]:$"));
  gate_.Send(0);
  mu.Unlock();
  receiver.join();
  locker.join();
  EXPECT_TRUE(Has(debug::AllStacks(), "^thread ", 0));
}

TEST_F(DebugTest, AWaitNamesTheHolderEvenIfThatHasEnded) {
  sync::Mutex mu;
  sync::Once once;
  sync::WaitGroup wg;
  std::string locker;
  std::string runner;
  OnGoroutine([&] {
    locker = std::to_string(GoroutineId());
    std::unique_lock(mu).release();
  });
  wg.Go([&] {
    runner = std::to_string(GoroutineId());
    gate_.Send(0);
    once.Do([&] { const std::lock_guard hold(mu); });
  });
  gate_.Recv();
  AwaitAllBlocked();
  wg.Go([&] { once.Do([] {}); });
  AwaitAllBlocked();
  const std::string dump = debug::AllStacks();
  EXPECT_TRUE(
      Has(dump, "\\[sync.Mutex.Lock, held by goroutine " + locker + "]"));
  EXPECT_TRUE(Has(dump, "\\[sync.Once.Do, held by goroutine " + runner + "]"));
  EXPECT_TRUE(Has(dump, "^goroutine " + locker + " has ended"));
  EXPECT_TRUE(Has(dump, "has ended|cycle"));
  std::unique_lock(mu, std::adopt_lock).unlock();
  wg.Wait();
}

std::string CyclesOf(std::vector<internal::LockWait> waits) {
  std::string text;
  internal::FindLockCycles(waits, [&](const internal::LockWait& first) {
    const internal::LockWait* wait = &first;
    do {
      text += std::to_string(wait->waiter);
    } while ((wait = wait->next) != &first);
    text += ";";
  });
  return text;
}

TEST(LockCycleTest, EachIsFoundOnceWhateverLeadsToIt) {
  EXPECT_EQ(CyclesOf({{1, 2}, {2, 3}, {4, 2}}), "");
  EXPECT_EQ(CyclesOf({{5, 5}, {1, 5}}), "5;");
  EXPECT_EQ(CyclesOf({{9, 3}, {4, 2}, {3, 4}, {2, 3}, {1, 3}, {7, 8}, {8, 7}}),
            "342;78;");
  // A writer waits for two readers, and only the second leads back to it.
  EXPECT_EQ(CyclesOf({{1, 2}, {1, 3}, {2, 9}, {3, 4}, {4, 1}}), "134;");
  EXPECT_EQ(CyclesOf({{1, 2}, {1, 3}, {2, 4}, {3, 4}, {4, 9}}), "");
}

double CountAt(const debug::internal::Contentions& samples,
               std::string_view function) {
  double count = 0;
  for (const auto& [pcs, total] : samples) {
    bool found = false;
    internal::NameFrames(pcs, 0, false, [&](const internal::Frame& frame) {
      found = found || frame.function.ends_with(function);
    });
    if (found) count += total.count;
  }
  return count;
}

[[gnu::noinline]] void Acquire(sync::Mutex* mu) {
  mu->Lock();
  mu->Unlock();
  subject::KeepFrame();
}

[[gnu::noinline]] void HoldUpAnother() {
  sync::Mutex mu;
  sync::WaitGroup wg;
  mu.Lock();
  wg.Go(Acquire, &mu);
  AwaitAllBlocked();
  mu.Unlock();
  wg.Wait();
}

TEST_F(DebugTest, TheBlockProfileHasWaitersAndTheMutexProfileUnlockers) {
  using debug::internal::BlockSamples;
  using debug::internal::MutexSamples;
  const double blocks = CountAt(BlockSamples(), "::Acquire()");
  const double unlocks = CountAt(MutexSamples(), "::HoldUpAnother()");
  debug::SetBlockProfileRate(1);
  EXPECT_EQ(debug::SetMutexProfileFraction(1), 0);
  for (int i = 0; i < 5; ++i) HoldUpAnother();
  debug::SetBlockProfileRate(0);
  EXPECT_EQ(debug::SetMutexProfileFraction(-1), 1);
  EXPECT_EQ(debug::SetMutexProfileFraction(0), 1);
  HoldUpAnother();
  EXPECT_EQ(CountAt(BlockSamples(), "::Acquire()"), blocks + 5);
  EXPECT_EQ(CountAt(MutexSamples(), "::HoldUpAnother()"), unlocks + 5);
  EXPECT_EQ(CountAt(MutexSamples(), "::Acquire()"), 0);

  // Samples stand for those that were dropped: 200, give or take 7 deviations.
  debug::SetMutexProfileFraction(2);
  for (int i = 0; i < 200; ++i) HoldUpAnother();
  debug::SetMutexProfileFraction(0);
  EXPECT_NEAR(CountAt(MutexSamples(), "::HoldUpAnother()"), unlocks + 205, 99);
}

// Its result gives its mangled name an ABI tag.
[[gnu::noinline]] std::string OwnStack() { return debug::Stack() + "\n"; }

TEST_F(DebugTest, StackShowsTheCallerOnAnyStack) {
  EXPECT_TRUE(Has(OwnStack(),
                  "^thread [0-9]+ \\[running\\]:\n" + kFrames +
                      "gort::\\(anonymous namespace\\)::OwnStack.*\\(\\)$"));
  OnGoroutine([] {
    LockOSThread();
    std::string stack;
    subject::Recurse(0,
                     [&] { WithStack(1 << 20, [&] { stack = OwnStack(); }); });
    UnlockOSThread();
    EXPECT_TRUE(Has(stack, "^goroutine " + std::to_string(GoroutineId()) +
                               " \\[running, locked to thread\\]:\n" + kFrames +
                               ".*OwnStack.*\n" + kFrames +
                               "subject::Recurse"));
  });
}

TEST_F(DebugTest, ALongWaitShowsItsMinutes) {
  subject::StartReceiver(gate_);
  AwaitAllBlocked();
  internal::ForEachGoroutine([](internal::Goroutine& goroutine) {
    goroutine.waiting_since = internal::RealNow() - 121 * internal::kSecond;
  });
  EXPECT_TRUE(Has(debug::AllStacks(), "\\[chan receive, 2 minutes\\]:$"));
}

TEST_F(DebugTest, ANameStaysOnItsLine) {
  subject::StartReceiver(gate_, "a\"]:\n\\\x1b\xc3\xa9\xff\xed\xa0");
  subject::StartReceiver(gate_, std::string(5000, 'x'));
  AwaitAllBlocked();
  const std::string dump = debug::AllStacks();
  EXPECT_NE(dump.find(R"([chan receive, name "a\"]:\n\\\u001b)"
                      "\u00e9\ufffd\ufffd\ufffd\"]:\n"),
            dump.npos)
      << dump;
  EXPECT_TRUE(Has(dump, "name \"x{124}\\.\\.\\.\"\\]:$"));
}

TEST_F(DebugTest, ADeepStackKeepsBothEnds) {
  Go([gate = gate_] {
    subject::Recurse(500, [&] { subject::Receive(gate); });
  });
  AwaitAllBlocked();
  const std::string dump = debug::AllStacks();
  const size_t gap = dump.find(" frames elided...\nsubject::Recurse");
  ASSERT_NE(gap, dump.npos) << dump;
  EXPECT_LT(dump.find("subject::Receive"), gap);
  const int elided = std::stoi(dump.substr(dump.rfind('.', gap) + 1));
  EXPECT_TRUE(Has(dump, "^subject::Recurse", 501 - elided));
}

TEST_F(DebugTest, AGoroutineThatHasNotStartedShowsItsCreator) {
  const int procs = GOMAXPROCS(1);
  std::string dump;
  static std::atomic<bool> started;
  // The child runs too soon if its parent loses the P, as on the first dump.
  for (bool too_soon = true; too_soon; AwaitAllEnded()) {
    OnGoroutine([&] {
      started = false;
      Go([] { started = true; });
      dump = debug::AllStacks();
      too_soon = started || Has(dump, "\\[running\\]", 2);
    });
  }
  EXPECT_TRUE(
      Has(dump, "\\[runnable\\]:\n.*\\{lambda\\}" + kPlace + "created by"));
  GOMAXPROCS(procs);
}

TEST_F(DebugTest, RunningAndPausedGoroutinesShowTheirStacks) {
  if (kRaceDetector) GTEST_SKIP() << "TSan holds back the signal";
  const int procs = GOMAXPROCS(1);
  StartSpinners(3);
  while (debug::ReadSchedulerStats().paused_threads < 2) Gosched();
  EXPECT_TRUE(Has(debug::AllStacks(), "^subject::Spin\\(\\)$", 3));
  EXPECT_GE(debug::ReadSchedulerStats().preemptions, 2);
  GOMAXPROCS(procs);
}

TEST_F(DebugTest, ASystemCallIsShownAndNotInterrupted) {
  int pipe_ends[2];
  ASSERT_EQ(pipe(pipe_ends), 0);
  const auto result = MakeChan<int>();
  Go([&] { result.Send(subject::Poll(pipe_ends[0], &inside_)); });
  while (
      !Has(debug::AllStacks(), "\\[syscall\\]:\n.*(poll|syscall).*" + kPlace)) {
  }
  for (int i = 0; i < 20; ++i) debug::AllStacks();
  close(pipe_ends[1]);
  EXPECT_EQ(result.Recv(), 1);
  close(pipe_ends[0]);
}

// Spawns, switches, names, throws and ends goroutines until `stop` is closed.
void Churn(Chan<int> stop) {
  while (!TryRecv(stop)) {
    const auto channel = MakeChan<int>();
    subject::StartReceiver(channel,
                           "a name that is too long to be kept inline");
    Gosched();
    channel.Close();
    PanicOf([&] { channel.Close(); });
    OnGoroutine([] {});
  }
}

TEST_F(DebugTest, ToolsAreSafeTogetherWhileTheProgramRuns) {
  for (int i = 0; i < 2; ++i) Go(Churn, gate_);
  sync::WaitGroup wg;
  for (int i = 0; i < 2; ++i) {
    wg.Go([] {
      for (int round = 0; round < 5; ++round) {
        std::ostringstream out;
        EXPECT_TRUE(debug::WriteGoroutineProfile(out).ok());
        const std::string dump = debug::AllStacks();
        EXPECT_GE(CountMatches(dump, "^goroutine "), 3);
        EXPECT_TRUE(
            Has(dump, ", name \"", CountMatches(dump, "kept inline\"")));
      }
    });
  }
  for (int round = 0; round < 5; ++round) {
    std::ostringstream out;
    EXPECT_TRUE(debug::StartTrace(out, {.buffer_size = 1 << 20}).ok());
    OnGoroutine([] {});
    EXPECT_TRUE(debug::StopTrace().ok());
  }
  wg.Wait();
}

// What a sampling profiler does.
struct Profiler {
  static void OnSignal(int /*signal*/) {
    uintptr_t outermost = 0;
    const auto step = [](_Unwind_Context* context, void* last) {
      if (const uintptr_t pc = _Unwind_GetIP(context)) {
        *static_cast<uintptr_t*>(last) = pc;
      }
      return _URC_NO_REASON;
    };
    const bool clean = _Unwind_Backtrace(step, &outermost) == _URC_END_OF_STACK;
    if (const int index = count++; index < kSamples) {
      roots[index] = clean ? outermost : 0;
    }
  }

  static constexpr int kSamples = 3000;
  static inline std::atomic<int> count = 0;
  static inline std::atomic<uintptr_t> roots[kSamples];
};

TEST_F(DebugTest, AProfilersWalkEndsAtTheEntryEvenInMidSwitch) {
  if (kRaceDetector) {
    GTEST_SKIP() << "TSan holds a signal back, and drops it if the fiber ends";
  }
  const int procs = GOMAXPROCS(1);
  std::signal(SIGPROF, &Profiler::OnSignal);
  const auto sample_soon = [] {
    const int timer =
        internal::CreateSignalTimer(CLOCK_MONOTONIC, SIGPROF, nullptr);
    internal::StartSignalTimer(timer, 20 * internal::kMicrosecond);
    return timer;
  };
  OnGoroutine([&] {
    while (Profiler::count < Profiler::kSamples) {
      const int before = Profiler::count;
      const int timer = sample_soon();
      while (Profiler::count == before) OnGoroutine(Gosched);
      syscall(SYS_timer_delete, timer);
    }
  });
  GOMAXPROCS(procs);
  std::map<std::string, int> counts;
  for (const uintptr_t root : Profiler::roots) {
    ASSERT_NE(root, 0U);
    bool in_program = false;
    internal::WithSegmentAt(root, [&](const internal::LoadedSegment& segment) {
      in_program = *segment.object == '\0';
    });
    internal::NameFrame(root, [&](const internal::Frame& frame) {
      // The program's only nameless code is its PLT. lld gives that no unwind
      // tables, so a walk ends there on any thread.
      if (in_program && frame.function == "?") return;
      ++counts[std::string(frame.function)];
    });
  }
  EXPECT_GT(counts["gort_start"], 0);
  counts.erase("gort_start");
  // All that is left is where an M's own stack begins.
  EXPECT_LE(counts.size(), 1U) << testing::PrintToString(counts);
}

void BlockUntilHandOff() {
  const int64_t before = debug::ReadSchedulerStats().handoffs;
  Blocking([&] {
    while (debug::ReadSchedulerStats().handoffs == before) usleep(1000);
  });
}

TEST_F(DebugTest, StatsCountWhatHappened) {
  const debug::SchedulerStats before = debug::ReadSchedulerStats();
  for (int i = 0; i < 10; ++i) subject::StartReceiver(gate_);
  OnGoroutine(BlockUntilHandOff);
  AwaitAllBlocked();
  const debug::SchedulerStats after = debug::ReadSchedulerStats();
  EXPECT_EQ(after.goroutines, 10);
  EXPECT_EQ(after.runnable, 0);
  EXPECT_EQ(after.procs, GOMAXPROCS(0));
  EXPECT_EQ(after.goroutines_created - before.goroutines_created, 11);
  EXPECT_GE(after.switches - before.switches, 11);
  EXPECT_GE(after.handoffs - before.handoffs, 1);
  while (debug::ReadSchedulerStats().idle_procs != after.procs) Gosched();
}

std::string TraceOf(absl::FunctionRef<void()> fn,
                    debug::TraceOptions options = {}) {
  std::ostringstream out;
  EXPECT_TRUE(debug::StartTrace(out, options).ok());
  fn();
  EXPECT_TRUE(debug::StopTrace().ok());
  return out.str();
}

TEST_F(DebugTest, ATraceSaysWhoWokeWhomAndWhyTheyWaited) {
  std::string waker;
  const std::string trace = TraceOf([&] {
    subject::StartReceiver(gate_, "a\"\n");
    AwaitAllBlocked();
    OnGoroutine([&] {
      waker = std::to_string(GoroutineId());
      gate_.Send(1);
      BlockUntilHandOff();
    });
    AwaitAllEnded();
  });
  const std::string slice = R"("name":"G[0-9]+ a\\"\\n".*)";
  EXPECT_TRUE(
      Has(trace, slice + R"("stopped for":"chan receive".*StartReceiver)"));
  EXPECT_TRUE(Has(
      trace,
      slice + R"("flow_in".*"waited for":"chan receive","woken by":)" + waker));
  EXPECT_GE(CountMatches(trace, R"("hand-off".*"goroutine":)" + waker), 1);
  EXPECT_TRUE(Has(trace, R"("dropped events":0\})"));
}

TEST_F(DebugTest, ATraceShowsPreemptionsAndGoroutinesThatWereRunning) {
  const int procs = GOMAXPROCS(1);
  StartSpinners(1);
  const std::string trace = TraceOf([] { OnGoroutine([] {}); });
  EXPECT_GE(CountMatches(trace, R"("ts":0\.000.*"stopped for":"preempted")"), 1)
      << trace;
  EXPECT_GE(CountMatches(trace, R"("name":"preempt")"), 1);
  GOMAXPROCS(procs);
}

TEST_F(DebugTest, ATraceShowsSteals) {
  const int procs = GOMAXPROCS(2);
  const std::string trace = TraceOf([] {
    const int64_t before = debug::ReadSchedulerStats().steals;
    OnGoroutine([&] {
      while (debug::ReadSchedulerStats().steals == before) {
        std::atomic<bool> ran = false;
        Go([&] { ran = true; });
        while (!ran) {
        }
      }
    });
    AwaitAllEnded();
  });
  EXPECT_GE(CountMatches(trace, R"("name":"steal".*"from P":[01])"), 1)
      << trace;
  GOMAXPROCS(procs);
}

TEST_F(DebugTest, AFullTraceKeepsTheLatestEvents) {
  const std::string trace = TraceOf(
      [&] {
        subject::StartReceiver(gate_, "earliest");
        AwaitAllBlocked();
        OnGoroutine([] {
          for (int i = 0; i < 30'000; ++i) Gosched();
        });
        subject::StartReceiver(gate_, "latest");
        AwaitAllBlocked();
      },
      {.buffer_size = 1 << 20});
  EXPECT_EQ(trace.find(R"("dropped events":0})"), trace.npos);
  EXPECT_EQ(trace.find("earliest"), trace.npos);
  EXPECT_NE(trace.find("latest"), trace.npos);
}

TEST_F(DebugTest, MisuseAndFailedStreamsAreErrors) {
  std::ostringstream out;
  EXPECT_TRUE(debug::StopTrace().ok());
  EXPECT_TRUE(
      absl::IsInvalidArgument(debug::StartTrace(out, {.buffer_size = -1})));
  ASSERT_TRUE(debug::StartTrace(out).ok());
  EXPECT_TRUE(absl::IsFailedPrecondition(debug::StartTrace(out)));
  out.setstate(std::ios::badbit);
  EXPECT_TRUE(absl::IsDataLoss(debug::StopTrace()));
  EXPECT_TRUE(absl::IsFailedPrecondition(debug::StartTrace(out)));
  EXPECT_TRUE(absl::IsDataLoss(debug::WriteGoroutineProfile(out)));
  EXPECT_EQ(PanicOf([] { debug::SetTraceback("most"); }),
            "debug: the traceback level \"most\" is not none, single, all, "
            "system or crash");
}

}  // namespace
}  // namespace gort
