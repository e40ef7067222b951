// The overload suite: how long runnable goroutines wait, under a load that
// wants more than all the Ps. loads.cc has the loads, and overload.cc the
// probes, one for each way of becoming runnable.

#ifndef GORT_BENCHMARKS_GORT_OVERLOAD_H_
#define GORT_BENCHMARKS_GORT_OVERLOAD_H_

#include <atomic>
#include <chrono>
#include <cstdint>
#include <utility>

#include "absl/functional/function_ref.h"
#include "gort/benchmarks/harness.h"
#include "gort/net/net.h"

namespace gort::benchmarks {

// The time for which a load runs: $BENCHMARK_SECONDS from its construction.
// Each goroutine of the load reads the clock for itself, so the load ends, and
// a starved probe gets to run, whatever the scheduler does.
class Window {
 public:
  using Clock = std::chrono::steady_clock;  // Not a call to gort.

  Window();

  bool IsOpen() const { return Clock::now() < end_; }

  // Counts a unit of the load's work, unless the window has closed.
  bool Count() {
    if (!IsOpen()) return false;
    units_.fetch_add(1, std::memory_order_relaxed);
    return true;
  }

  double Seconds() const { return length_.count(); }
  int64_t Units() const { return units_.load(); }

 private:
  const std::chrono::duration<double> length_;
  const Clock::time_point end_;
  alignas(64) std::atomic<int64_t> units_ = 0;
};

// Runs all the probes beside `load`, which returns once the window has closed.
// The figures are WAY-median and WAY-p99 in ms, WAY-samples, "rate" in units of
// work a second, and "threads" at the peak.
Figures ProbeUnder(absl::FunctionRef<void(Window&)> load);

// The two ends of a loopback TCP connection.
std::pair<net::Conn, net::Conn> Connect(const net::Listener& listener);

}  // namespace gort::benchmarks

#endif  // GORT_BENCHMARKS_GORT_OVERLOAD_H_
