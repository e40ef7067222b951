// A consumer's program: a pool of workers sums the squares up to 100.

#include <cerrno>
#include <chrono>
#include <cstdio>

#include "gort/chan/chan.h"
#include "gort/context/context.h"
#include "gort/gort.h"
#include "gort/xsync/errgroup.h"
#include "thread_locks.h"

#ifndef GORT_INCLUDE_ERRNO_H_
#error "The build must put gort's errno.h before libc's."
#endif

namespace {

absl::Status Square(gort::context::Context ctx, gort::RecvChan<int> jobs,
                    gort::SendChan<int> squares) {
  for (int job : jobs) {
    if (gort::Select(gort::Send(squares, job * job), gort::Recv(ctx.Done())) ==
        1) {
      return ctx.Err();
    }
  }
  return absl::OkStatus();
}

}  // namespace

int main() {
  return gort::Main([] {
    auto [ctx, cancel] = gort::context::WithTimeout(gort::context::Background(),
                                                    std::chrono::hours(1));
    auto jobs = gort::MakeChan<int>(100), squares = gort::MakeChan<int>();
    for (int job = 1; job <= 100; ++job) jobs.Send(job);
    jobs.Close();

    gort::errgroup::Group workers;
    for (int i = 0; i < 8; ++i) {
      workers.Go([=] { return Square(ctx, jobs, squares); });
    }
    int sum = 0;
    for (int i = 0; i < 100; ++i) sum += squares.Recv();
    const absl::Status status = workers.Wait();
    cancel();
    std::printf("%s, sum %d\n", status.ToString().c_str(), sum);
    return status.ok() && sum == 338350 && LocksKeepTheirThread() ? 0 : 1;
  });
}
