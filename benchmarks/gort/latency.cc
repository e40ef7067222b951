// How long a goroutine waits when others are in its way. The size is the number
// of samples, and the figures are in microseconds.

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <vector>

#include "gort/atomic/atomic.h"
#include "gort/benchmarks/gort/workloads.h"
#include "gort/benchmarks/harness.h"
#include "gort/gort.h"
#include "gort/sync/sync.h"
#include "gort/time/time.h"

namespace gort::benchmarks {
namespace {

using namespace std::chrono_literals;

Figures Sample(int count, const auto& measure) {
  std::vector<double> samples(count);
  std::ranges::generate(samples, measure);
  std::ranges::sort(samples);
  CheckEqual(samples.front() >= 0, true);
  return {{"median", samples[count / 2]}, {"worst", samples.back()}};
}

// Takes the samples while `rivals` goroutines repeat `step` without a pause.
Figures SampleAmong(int rivals, const auto& step, int count,
                    const auto& measure) {
  atomic::Bool stop;
  sync::WaitGroup wg;
  for (int i = 0; i < rivals; ++i) {
    wg.Go([&] {
      while (!stop.Load()) step();
    });
  }
  Figures figures = Sample(count, measure);
  stop.Store(true);
  wg.Wait();
  return figures;
}

double Oversleep(std::chrono::microseconds duration) {
  const time::Time start = time::Now();
  time::Sleep(duration);
  return MicrosSince(start) - duration.count();
}

Figures AmongSpinners(int size) {
  return SampleAmong(4, [] {}, size, [] { return Oversleep(1ms); });
}

Figures ShortSleep(int size) {
  return Sample(size, [] { return Oversleep(100us); });
}

Figures Nanosleep(int size) {
  return Sample(size, [] {
    const time::Time start = time::Now();
    KernelSleep(100);
    return MicrosSince(start) - 100;
  });
}

// Blocks in a plain read that a runnable goroutine will satisfy. On one P, that
// goroutine runs only when the P has been handed off.
Figures HandOff(int size, time::Duration between_calls) {
  int ends[2];
  CheckEqual(pipe(ends), 0);
  Figures figures = Sample(size, [&] {
    for (auto end = time::Now() + between_calls; time::Now() < end;) Gosched();
    const time::Time start = time::Now();
    double delay = -1;
    sync::WaitGroup writer;
    writer.Go([&] {
      delay = MicrosSince(start);
      CheckEqual(write(ends[1], "x", 1), 1);
    });
    char byte;
    CheckEqual(read(ends[0], &byte, 1), 1);
    writer.Wait();
    return delay;
  });
  for (int end : ends) close(end);
  return figures;
}

// Times `mu.Lock()` while `rivals` goroutines keep taking `their_side` of it.
Figures Starved(int size, auto& mu, int rivals, sync::Locker their_side) {
  const int64_t want = Compute(1, 10);
  const auto hold = [&] {
    their_side.Lock();
    CheckEqual(Compute(1, 10), want);
    their_side.Unlock();
  };
  return SampleAmong(rivals, hold, size, [&] {
    time::Sleep(1ms);
    const time::Time start = time::Now();
    mu.Lock();
    const double wait = MicrosSince(start);
    mu.Unlock();
    return wait;
  });
}

Figures StarvedWaiter(int size) {
  sync::Mutex mu;
  return Starved(size, mu, 1, mu);
}

Figures StarvedWriter(int size) {
  sync::RWMutex mu;
  return Starved(size, mu, 4, mu.RLocker());
}

}  // namespace

void AddLatency() {
  AddProbe("spinners", AmongSpinners);
  AddProbe("sleep", ShortSleep);
  AddProbe("nanosleep", Nanosleep);
  AddProbe("hand-off-rare", [](int size) { return HandOff(size, 50ms); });
  AddProbe("hand-off-often", [](int size) { return HandOff(size, 0ms); });
  AddProbe("starved-mutex", StarvedWaiter);
  AddProbe("starved-writer", StarvedWriter);
}

}  // namespace gort::benchmarks
