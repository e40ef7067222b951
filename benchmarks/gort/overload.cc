#include "gort/benchmarks/gort/overload.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <iterator>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "gort/benchmarks/gort/workloads.h"
#include "gort/benchmarks/harness.h"
#include "gort/chan/chan.h"
#include "gort/gort.h"
#include "gort/net/net.h"
#include "gort/sync/sync.h"
#include "gort/time/time.h"

namespace gort::benchmarks {
namespace {

using namespace std::chrono_literals;
using Clock = Window::Clock;

constexpr auto kRest = 10ms;  // Between a probe's samples.

// The waits that one probe has seen.
class Waits {
 public:
  explicit Waits(const Window& window) : window_(window) {}

  // Sleeps, and says whether the load is still there to take a sample under.
  bool Rest(time::Duration duration = kRest) const {
    time::Sleep(duration);
    return window_.IsOpen();
  }

  bool IsOpen() const { return window_.IsOpen(); }

  void Add(Clock::duration wait) {
    millis_.push_back(std::chrono::duration<double, std::milli>(wait).count());
  }
  void AddSince(Clock::time_point runnable) { Add(Clock::now() - runnable); }

  void Report(const std::string& way, Figures& figures) {
    figures[way + "-samples"] = static_cast<double>(millis_.size());
    // A probe that never got to take a sample has waited throughout.
    if (millis_.empty()) millis_.push_back(1000 * window_.Seconds());
    std::ranges::sort(millis_);
    CheckEqual(millis_.front() >= 0, true);
    figures[way + "-median"] = millis_[millis_.size() / 2];
    figures[way + "-p99"] = millis_[millis_.size() * 99 / 100];
  }

 private:
  const Window& window_;
  std::vector<double> millis_;
};

void Started(Waits& waits) {
  while (waits.Rest()) {
    const Clock::time_point start = Clock::now();
    InParallel(1, [&](int) { waits.AddSince(start); });
  }
}

// For each sample, a new goroutine calls `block`, and a rest later the prober
// calls `wake`. The wait counts from then.
void Woken(Waits& waits, const auto& prepare, const auto& block,
           const auto& wake) {
  for (bool open = true; open;) {
    prepare();
    Clock::time_point resumed;
    sync::WaitGroup sleeper;
    sleeper.Go([&] {
      block();
      resumed = Clock::now();
    });
    open = waits.Rest();
    const Clock::time_point woken = Clock::now();
    wake();
    sleeper.Wait();
    if (open) waits.Add(resumed - woken);
  }
}

void ByChannel(Waits& waits) {
  const auto c = MakeChan<int>(1);
  Woken(waits, [] {}, [&] { CheckEqual(c.Recv(), 1); }, [&] { c.Send(1); });
}

void ByLock(Waits& waits) {
  sync::Mutex mu;
  const auto pass = [&] {
    mu.Lock();
    mu.Unlock();
  };
  const sync::Locker held = mu;  // Across two functions.
  Woken(waits, [&] { held.Lock(); }, pass, [&] { held.Unlock(); });
}

void BySocket(Waits& waits) {
  const auto ends = Connect(net::Listen("tcp", "127.0.0.1:0").value());
  char byte;
  Woken(
      waits, [] {}, [&] { CheckEqual(ends.first.Read(&byte, 1).n == 1, true); },
      [&] { CheckEqual(ends.second.Write("x").n == 1, true); });
}

void ByTimer(Waits& waits) {
  while (waits.IsOpen()) {
    const Clock::time_point due = Clock::now() + kRest;
    time::Sleep(kRest);
    waits.AddSince(due);
  }
}

// A sample is the longest pause in 25 ms of work, which outlasts a time slice.
// The long rests keep this probe from being much of a load itself.
void Preempted(Waits& waits) {
  const int64_t want = Compute(kSeed, 10);
  while (waits.Rest(10 * kRest)) {
    Clock::duration longest = {};
    Clock::time_point last = Clock::now();
    for (int i = 0; i < 2500; ++i) {
      CheckEqual(Compute(kSeed, 10), want);
      const Clock::time_point now = Clock::now();
      longest = std::max(longest, now - std::exchange(last, now));
    }
    waits.Add(longest);
  }
}

// The call is long enough to lose its P. gort lets the caller run on without
// one until its next call to gort, so the sample ends after such a call.
void BackFromSystemCall(Waits& waits) {
  const auto c = MakeChan<int>(1);
  while (waits.Rest()) {
    const Clock::time_point due = Clock::now() + 30ms;
    KernelSleep(30'000);
    c.Send(1);
    CheckEqual(c.Recv(), 1);
    waits.AddSince(due);
  }
}

constexpr std::pair<const char*, void (*)(Waits&)> kWays[] = {
    {"started", Started},
    {"channel", ByChannel},
    {"lock", ByLock},
    {"timer", ByTimer},
    {"socket", BySocket},
    {"preempted", Preempted},
    {"syscall", BackFromSystemCall},
};

double WindowSeconds() {
  const char* const text = std::getenv("BENCHMARK_SECONDS");
  return text == nullptr ? 3 : std::stod(text);
}

}  // namespace

Window::Window()
    : length_(WindowSeconds()),
      end_(Clock::now() +
           std::chrono::duration_cast<Clock::duration>(length_)) {}

Figures ProbeUnder(absl::FunctionRef<void(Window&)> load) {
  Window window;
  // Idle threads end, so the peak has to be watched for, from outside.
  std::atomic<bool> ended = false;
  int64_t threads = 0;
  std::thread watcher([&] {
    do {
      KernelSleep(20'000);
      threads = std::max(threads, ProcessStatus("Threads:") - 1);
    } while (!ended.load());
  });

  std::vector<Waits> waits(std::size(kWays), Waits(window));
  sync::WaitGroup started, probes;
  for (size_t way = 0; way < waits.size(); ++way) {
    started.Add(1);
    probes.Go([&, way] {
      started.Done();
      kWays[way].second(waits[way]);
    });
  }
  started.Wait();
  load(window);
  probes.Wait();
  ended.store(true);
  watcher.join();

  Figures figures = {
      {"rate", static_cast<double>(window.Units()) / window.Seconds()},
      {"threads", threads}};
  for (size_t way = 0; way < waits.size(); ++way) {
    waits[way].Report(kWays[way].first, figures);
  }
  return figures;
}

std::pair<net::Conn, net::Conn> Connect(const net::Listener& listener) {
  net::Conn client = net::Dial("tcp", listener.Addr().String()).value();
  return {std::move(client), listener.Accept().value()};
}

}  // namespace gort::benchmarks
