// Runs scenarios side by side, while GOMAXPROCS changes, for a given time.
//
//   stress SECONDS [SEED]
//
// The seed fixes what each actor does, but not how the threads interleave.

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <fstream>
#include <iostream>
#include <random>
#include <thread>

#include "absl/strings/numbers.h"
#include "gort/debug/debug.h"
#include "gort/gort.h"
#include "gort/internal/base/race.h"
#include "gort/sync/sync.h"
#include "gort/time/time.h"
#include "gort/verification/stress/scenarios.h"

namespace gort::stress {
namespace {

using namespace std::chrono_literals;

constexpr int kLanes = 4;
constexpr auto kRound = 500ms;
constexpr auto kStall = 60s;
// Caches of stacks, threads and heap may come and go by this much.
constexpr int64_t kMemorySlack = 32 << 20;

uint32_t seed = 0;
std::atomic<int64_t> rounds = 0;

// A plain thread, which owes nothing to the scheduler.
void Watch() {
  for (int64_t seen = -1; rounds != seen; std::this_thread::sleep_for(kStall)) {
    seen = rounds;
  }
  Check(false, "there is progress");
}

int64_t ResidentBytes() {
  int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * getpagesize();
}

// Ends with everything parked or gone, so that no later wake-up can make up for
// a lost one. Returns how many scenarios ran.
int64_t RunRound(Dice& dice, int procs) {
  const time::Time end = time::Now() + kRound;
  const int lanes = dice.OneIn(3) ? 1 : kLanes;
  std::atomic<int64_t> finished = 0;
  RunActors(dice, lanes, [&](int, Dice& own) {
    do {
      const int count = static_cast<int>(Scenarios().size());
      Scenarios()[static_cast<size_t>(own.Below(count))].run(own);
      if (own.OneIn(20))
        GOMAXPROCS(own.OneIn(3) ? 1 + own.Below(procs + 2) : procs);
      ++finished;
    } while (time::Now() < end);
  });
  GOMAXPROCS(procs);
  while (NumGoroutine() > 1) time::Sleep(1ms);
  ++rounds;
  return finished;
}

void Run(std::chrono::seconds length) {
  const int procs = GOMAXPROCS(0);
  const time::Time began = time::Now();
  Dice dice(seed);
  int64_t scenarios = 0;
  int64_t early_peak = 0;
  int64_t late_low = INT64_MAX;
  while (time::Since(began) < length) {
    const bool early = time::Since(began) < std::max(length / 4, 1s);
    scenarios += RunRound(dice, procs);
    if (early) early_peak = std::max(early_peak, ResidentBytes());
    if (time::Since(began) >= length * 3 / 4) {
      late_low = std::min(late_low, ResidentBytes());
    }
  }
  const debug::SchedulerStats stats = debug::ReadSchedulerStats();
  std::cout << "seed " << seed << ", " << procs << " Ps, " << length.count()
            << " s: " << scenarios << " scenarios, " << stats.switches
            << " switches, " << stats.steals << " steals, " << stats.handoffs
            << " hand-offs, " << stats.preemptions << " preemptions; resident "
            << (early_peak >> 20) << " MiB early, " << (late_low >> 20)
            << " MiB late" << std::endl;
  // A sanitizer's own memory does grow.
  Check(internal::kRaceDetector || internal::kAddressSanitizer ||
            late_low <= early_peak + kMemorySlack,
        "memory does not grow");
}

}  // namespace

void Check(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "stress: with seed %u it is not true that %s\n\n", seed,
               what);
  std::fputs(debug::AllStacks().c_str(), stderr);
  _exit(1);
}

}  // namespace gort::stress

int main(int argc, char** argv) {
  using gort::stress::seed;
  int seconds = 0;
  seed = std::random_device()();
  if (argc < 2 || argc > 3 || !absl::SimpleAtoi(argv[1], &seconds) ||
      seconds < 1 || (argc == 3 && !absl::SimpleAtoi(argv[2], &seed))) {
    std::cerr << "usage: " << argv[0] << " SECONDS [SEED]\n";
    return 2;
  }
  std::thread(gort::stress::Watch).detach();
  return gort::Main([=] { gort::stress::Run(std::chrono::seconds(seconds)); });
}
