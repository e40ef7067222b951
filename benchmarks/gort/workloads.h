// The workloads on gort. Each file has a twin of the same name in ../go.

#ifndef GORT_BENCHMARKS_GORT_WORKLOADS_H_
#define GORT_BENCHMARKS_GORT_WORKLOADS_H_

#include <chrono>
#include <cstdint>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "gort/chan/chan.h"
#include "gort/sync/sync.h"
#include "gort/time/time.h"

namespace gort::benchmarks {

void AddSet();
void AddApplications();
void AddStreams();
void AddFeatures();
void AddIdioms();
void AddPlainThreads();
void AddThreadLocks();
void AddLoads();
void AddThroughput();
void AddScale();
void AddLatency();

// Runs `body(0)` to `body(count - 1)`, a goroutine each, and waits for them.
void InParallel(int count, const auto& body) {
  sync::WaitGroup wg;
  for (int i = 0; i < count; ++i) wg.Go([&body, i] { body(i); });
  wg.Wait();
}

// Gives each of 4 goroutines its part of `size`, as `steps(count)`.
void Split(int size, const auto& steps) {
  InParallel(4, [&](int) { steps(size / 4); });
}

// Parks `count` goroutines on a channel, calls `action`, and lets them end.
void WhileParked(int count, absl::FunctionRef<void()> action);

inline constexpr int64_t kSeed = 1;

// Sends kSeed `count` times, and closes the channel.
void SendSeeds(const Chan<int64_t>& out, int count);

// Has 8 workers do `size` jobs, between channels of `buffer` slots.
void WorkerPool(int size, int nanos, int buffer);

// One step of a xorshift generator, which must not start from 0.
constexpr uint64_t Scramble(uint64_t x) {
  x ^= x << 13;
  x ^= x >> 7;
  return x ^ (x << 17);
}

// Computes for about `nanos` on a 3 GHz core, with no call to the runtime.
// The work is fixed, so a preempted caller gains nothing by the clock.
int64_t Work(int64_t seed, int nanos);

inline int64_t Compute(int64_t seed, int micros) {
  return Work(seed, 1000 * micros);
}

// Blocks in a plain system call, for less than a second.
void KernelSleep(int micros);

inline double MicrosSince(time::Time start) {
  return std::chrono::duration<double, std::micro>(time::Now() - start).count();
}

// The number after `field` in /proc/self/status.
int64_t ProcessStatus(std::string_view field);

}  // namespace gort::benchmarks

#endif  // GORT_BENCHMARKS_GORT_WORKLOADS_H_
