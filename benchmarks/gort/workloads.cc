#include "gort/benchmarks/gort/workloads.h"

#include <ctime>
#include <fstream>
#include <string>
#include <string_view>

#include "gort/benchmarks/harness.h"
#include "gort/gort.h"

namespace gort::benchmarks {

int64_t Work(int64_t seed, int nanos) {
  constexpr int kNanosPerStep = 2;
  uint64_t x = seed;
  for (int i = 0; i < nanos / kNanosPerStep; ++i) x = Scramble(x);
  return static_cast<int64_t>(x >> 32);
}

void KernelSleep(int micros) {
  timespec left = {.tv_sec = 0, .tv_nsec = 1000L * micros};
  while (nanosleep(&left, &left) != 0) continue;
}

int64_t ProcessStatus(std::string_view field) {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(field)) return std::stoll(line.substr(field.size()));
  }
  throw Panic("/proc/self/status has no " + std::string(field));
}

}  // namespace gort::benchmarks

int main(int argc, char** argv) {
  using namespace gort::benchmarks;
  if (argc > 1 && std::string_view(argv[1]) == "--no-runtime") {
    AddPlainThreads();
    argv[1] = argv[0];
    return RunWorkloads(argc - 1, argv + 1);
  }
  AddSet();
  AddApplications();
  AddStreams();
  AddFeatures();
  AddIdioms();
  AddThreadLocks();
  AddLoads();
  AddThroughput();
  AddScale();
  AddLatency();
  return gort::Main([&] {
    // Like Go's testing package, run the workloads on an ordinary goroutine.
    int code = 0;
    InParallel(1, [&](int) { code = RunWorkloads(argc, argv); });
    return code;
  });
}
