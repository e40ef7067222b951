// A pool of std::jthreads whose queue is a channel. Each stops at its own stop
// token. No goroutine runs, so gort starts no thread of its own.
//
// Output:
//   the squares add up to 385
//   nothing more came

#include <chrono>
#include <iostream>
#include <stop_token>
#include <thread>
#include <vector>

#include "gort/chan/chan.h"
#include "gort/context/context.h"
#include "gort/interop/stop_token.h"
#include "gort/time/time.h"

using namespace std::chrono_literals;

namespace {

void Work(const std::stop_token& token, const gort::RecvChan<int>& jobs,
          const gort::SendChan<int>& results) {
  const auto [ctx, cancel] =
      gort::context::WithStopToken(gort::context::Background(), token);
  int job = 0;
  while (gort::Select(gort::Recv(jobs, &job), gort::Recv(ctx.Done())) == 0) {
    gort::Select(gort::Send(results, job * job), gort::Recv(ctx.Done()));
  }
}

}  // namespace

int main() {
  constexpr int kJobs = 10;
  const auto jobs = gort::MakeChan<int>(kJobs);
  const auto results = gort::MakeChan<int>();
  std::vector<std::jthread> pool(4);  // Its destructor stops and joins them.
  for (std::jthread& thread : pool) thread = std::jthread(Work, jobs, results);

  for (int job = 1; job <= kJobs; ++job) jobs.Send(job);
  int sum = 0;
  for (int i = 0; i < kJobs; ++i) sum += results.Recv();
  std::cout << "the squares add up to " << sum << "\n";

  if (gort::Select(gort::Recv(results), gort::time::Timeout(10ms)) == 1) {
    std::cout << "nothing more came\n";
  }
}
