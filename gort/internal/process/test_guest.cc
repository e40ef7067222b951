// A plugin that is linked to its own copy of gort.

#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <thread>

#include "gort/gort.h"

namespace {

std::atomic<int64_t> steps = 0;

struct Witness {
  ~Witness() {
    const int64_t before = steps;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    std::printf("%s", steps == before ? "still" : "moving");
  }
};

}  // namespace

// Returns once a goroutine counts, which it does for ever.
extern "C" const std::atomic<int64_t>* GortTestStartCounting() {
  gort::Go([] {
    for (;;) ++steps;
  });
  while (steps == 0) std::this_thread::yield();
  static const Witness witness;
  return &steps;
}
