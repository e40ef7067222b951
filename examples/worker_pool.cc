// Fan-out and fan-in: four workers share one channel of jobs and one of
// results. They look for the longest Collatz sequence.
//
// Output:
//   6171 takes 261 steps

#include <cstdint>
#include <cstdio>

#include "gort/chan/chan.h"
#include "gort/gort.h"
#include "gort/sync/sync.h"

struct Result {
  int start = 0;
  int steps = 0;
};

void Work(gort::RecvChan<int> jobs, gort::SendChan<Result> results) {
  for (int start : jobs) {
    int steps = 0;
    for (int64_t n = start; n != 1; n = n % 2 == 0 ? n / 2 : 3 * n + 1) ++steps;
    results.Send({start, steps});
  }
}

int main() {
  return gort::Main([] {
    auto jobs = gort::MakeChan<int>(64);
    auto results = gort::MakeChan<Result>(64);
    gort::Go([=] {
      for (int start = 1; start < 10'000; ++start) jobs.Send(start);
      jobs.Close();
    });
    gort::Go([=] {
      gort::sync::WaitGroup workers;
      for (int i = 0; i < 4; ++i) workers.Go([=] { Work(jobs, results); });
      workers.Wait();
      results.Close();
    });

    Result longest;
    for (Result result : results) {
      if (result.steps > longest.steps) longest = result;
    }
    std::printf("%d takes %d steps\n", longest.start, longest.steps);
  });
}
