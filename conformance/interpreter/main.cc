// Runs scripts on gort. ../compare/script.go defines scripts and transcripts;
// ../oracle is this program's twin in Go.

#include <deque>
#include <iostream>
#include <mutex>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "gort/conformance/interpreter/step.h"
#include "gort/conformance/interpreter/world.h"
#include "gort/gort.h"
#include "gort/internal/sched/events.h"

namespace gort::conformance {
namespace {

void Start(Step step) {
  // A wait for the disk would pass for a blocked step.
  if (step.UsesFiles()) return step.PerformAndLog();
  World& world = step.world();
  {
    const std::lock_guard hold(world.log_mutex);
    world.unfinished.insert(step.number());
  }
  Go([&world, step = std::move(step)]() mutable {
    Defers defer;
    defer.Add([&] {
      const std::lock_guard hold(world.log_mutex);
      world.unfinished.erase(step.number());
    });
    step.PerformAndLog();
  });
}

void YieldUntilAllBlocked() {
  for (Gosched(); !internal::AllOthersBlocked(); Gosched()) {
    std::this_thread::yield();  // Another M may be waiting for this core.
  }
}

// One P fires its timers in order, so all earlier ones precede this one.
void PassShortTimers() {
  const auto fired = MakeChan<Unit>();
  time::AfterFunc(kShortDuration, [fired] { fired.Close(); });
  fired.Recv();
}

void Settle(World& world) {
  YieldUntilAllBlocked();
  if (world.timer_due_soon.exchange(false)) {
    PassShortTimers();
    YieldUntilAllBlocked();
  }
}

void PrintEvents(World& world, int number) {
  const std::lock_guard hold(world.log_mutex);
  std::cout << number << ':';
  for (const auto& [step, text] : world.events) {
    std::cout << " [" << step << ' ' << text << ']';
  }
  std::cout << '\n';
  world.events.clear();
}

void RunScript(const std::vector<std::string>& script, World& world) {
  const auto goroutines = NumGoroutine();
  for (int number = 0; const std::string& line : script) {
    Step step(world, number, line);
    if (step.MayEndProcess()) std::cout.flush();
    Start(std::move(step));
    Settle(world);
    PrintEvents(world, number++);
  }
  std::cout << NumGoroutine() - goroutines << " blocked:";
  const std::lock_guard hold(world.log_mutex);
  for (const int number : world.unfinished) std::cout << ' ' << number;
  std::cout << '\n' << std::endl;
}

void Serve() {
  // Goroutines stay blocked on their world's objects, so none is destroyed.
  static auto& worlds = *new std::deque<World>;
  std::vector<std::string> script;
  for (std::string line; std::getline(std::cin, line);) {
    if (line.empty()) {
      RunScript(std::exchange(script, {}), worlds.emplace_back());
    } else {
      script.push_back(line);
    }
  }
}

}  // namespace
}  // namespace gort::conformance

int main() {
  std::ios::sync_with_stdio(false);
  return gort::Main(gort::conformance::Serve);
}
