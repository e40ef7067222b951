// The thirteen workloads of the headline figure.

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "gort/atomic/atomic.h"
#include "gort/benchmarks/gort/workloads.h"
#include "gort/benchmarks/harness.h"
#include "gort/chan/chan.h"
#include "gort/context/context.h"
#include "gort/gort.h"
#include "gort/sync/sync.h"

namespace gort::benchmarks {
namespace {

using namespace std::chrono_literals;

void Spawn(int size) {
  std::array<int, 1000> runs{};
  for (int left = size; left > 0; left -= 1000) {
    sync::WaitGroup wg;
    for (int i = 0; i < std::min(left, 1000); ++i) {
      wg.Go([&runs, i] { ++runs[i]; });
    }
    wg.Wait();
  }
  int total = 0;
  for (int count : runs) total += count;
  CheckEqual(total, size);
}

void Yield(int size) {
  atomic::Int64 total;
  InParallel(8, [&](int) {
    int yields = 0;
    for (; yields < size / 8; ++yields) Gosched();
    total.Add(yields);
  });
  CheckEqual(total.Load(), size / 8 * 8);
}

void PingPong(int size) {
  auto ping = MakeChan<int>(), pong = MakeChan<int>();
  Go([=] {
    for (int ball : ping) pong.Send(ball + 1);
  });
  int ball = 0;
  for (int i = 0; i < size; ++i) {
    ping.Send(ball);
    ball = pong.Recv();
  }
  ping.Close();
  CheckEqual(ball, size);
}

void Produce(const Chan<int64_t>& out, int count) {
  for (int i = 0; i < count; ++i) out.Send(i);
}

void Queue(int size, int pairs) {
  auto queue = MakeChan<int64_t>(128);
  Go([=] {
    InParallel(pairs, [&](int) { Produce(queue, size / pairs); });
    queue.Close();
  });
  atomic::Int64 total;
  InParallel(pairs, [&](int) {
    int64_t sum = 0;
    for (int64_t value : queue) sum += value;
    total.Add(sum);
  });
  CheckEqual(total.Load(), pairs * SumBelow(size / pairs));
}

void SelectOfFour(int size) {
  std::array<Chan<int64_t>, 4> in;
  for (auto& c : in) {
    c = MakeChan<int64_t>(128);
    Go(Produce, c, size / 4);
  }
  int64_t sum = 0;
  for (int i = 0; i < size / 4 * 4; ++i) {
    int64_t value = 0;
    Select(Recv(in[0], &value), Recv(in[1], &value), Recv(in[2], &value),
           Recv(in[3], &value));
    sum += value;
  }
  CheckEqual(sum, 4 * SumBelow(size / 4));
}

void MutexCounter(int size) {
  sync::Mutex mu;
  int64_t counter = 0;
  InParallel(16, [&](int) {
    for (int i = 0, count = size / 16; i < count; ++i) {
      mu.Lock();
      ++counter;
      mu.Unlock();
    }
  });
  CheckEqual(counter, size / 16 * 16);
}

void ReadMostly(int size) {
  sync::RWMutex mu;
  int64_t writes = 0, copy = 0;
  InParallel(16, [&](int) {
    int64_t torn = 0;
    for (int i = 0, count = size / 16; i < count; ++i) {
      if (i % 100 == 99) {
        mu.Lock();
        copy = ++writes;
        mu.Unlock();
      } else {
        mu.RLock();
        torn |= writes ^ copy;
        mu.RUnlock();
      }
    }
    CheckEqual(torn, 0);
  });
  CheckEqual(writes, size / 16 / 100 * 16);
}

void TakeTurns(int size) {
  sync::Mutex mu;
  sync::Cond changed(mu);
  int turn = 0;
  InParallel(2, [&](int player) {
    for (int i = 0; i < size / 2; ++i) {
      mu.Lock();
      while (turn % 2 != player) changed.Wait();
      ++turn;
      changed.Signal();
      mu.Unlock();
    }
  });
  CheckEqual(turn, size / 2 * 2);
}

void Filter(RecvChan<int> in, SendChan<int> out, int prime) {
  for (int n : in) {
    if (n % prime != 0) out.Send(n);
  }
  out.Close();
}

void Sieve(int size) {
  const std::vector<int> primes = FirstPrimes(size);
  auto numbers = MakeChan<int>();
  Go([numbers, last = primes.back()] {
    for (int n = 2; n <= last; ++n) numbers.Send(n);
    numbers.Close();
  });
  for (int want : primes) {
    const int prime = numbers.Recv();
    CheckEqual(prime, want);
    auto rest = MakeChan<int>();
    Go(Filter, numbers, rest, prime);
    numbers = rest;
  }
  CheckEqual(numbers.Recv(), 0);
}

// Is the root of a tree of `count` goroutines, numbered from `first`, and sends
// the sum of their numbers.
void SkynetNode(SendChan<int64_t> parent, int first, int count) {
  int64_t sum = first;
  if (count > 1) {
    auto sums = MakeChan<int64_t>();
    const int end = first + count, share = (count + 8) / 10;
    int children = 0;
    for (int next = first + 1; next < end; next += share, ++children) {
      Go(SkynetNode, sums, next, std::min(share, end - next));
    }
    for (; children > 0; --children) sum += sums.Recv();
  }
  parent.Send(sum);
}

void Skynet(int size) {
  auto sum = MakeChan<int64_t>();
  Go(SkynetNode, sum, 0, size);
  CheckEqual(sum.Recv(), SumBelow(size));
}

struct Request {
  int argument;
  SendChan<int> reply;
};

// Returns -1 on time-out.
int Call(const Chan<Request>& requests, int argument) {
  auto [ctx, cancel] = context::WithTimeout(context::Background(), 1min);
  auto reply = MakeChan<int>(1);
  requests.Send({argument, reply});
  int result = -1;
  Select(Recv(reply, &result), Recv(ctx.Done()));
  cancel();
  return result;
}

void Requests(int size) {
  auto requests = MakeChan<Request>();
  for (int i = 0; i < 8; ++i) {
    Go([=] {
      for (const Request& request : requests)
        request.reply.Send(request.argument + 1);
    });
  }
  InParallel(64, [&](int) {
    for (int i = 0; i < size / 64; ++i) CheckEqual(Call(requests, i), i + 1);
  });
  requests.Close();
}

}  // namespace

void WhileParked(int count, absl::FunctionRef<void()> action) {
  auto release = MakeChan<Unit>();
  sync::WaitGroup started, ended;
  atomic::Int64 released;
  started.Add(count);
  for (int i = 0; i < count; ++i) {
    ended.Go([&] {
      started.Done();
      release.Recv();
      released.Add(1);
    });
  }
  started.Wait();
  action();
  CheckEqual(released.Load(), 0);
  release.Close();
  ended.Wait();
  CheckEqual(released.Load(), count);
}

void AddSet() {
  AddTimed("spawn", Spawn);
  AddTimed("yield", Yield);
  AddTimed("ping-pong", PingPong);
  AddTimed("spsc", [](int size) { Queue(size, 1); });
  AddTimed("mpmc", [](int size) { Queue(size, 8); });
  AddTimed("select", SelectOfFour);
  AddTimed("mutex", MutexCounter);
  AddTimed("rwmutex", ReadMostly);
  AddTimed("cond", TakeTurns);
  AddTimed("sieve", Sieve);
  AddTimed("skynet", Skynet);
  AddTimed("request", Requests);
  AddTimed("park", [](int size) { WhileParked(size, [] {}); });
  AddTimed("park-256k", [](int size) {
    SetDefaultStackSize(256 << 10);
    WhileParked(size, [] {});
  });
}

}  // namespace gort::benchmarks
