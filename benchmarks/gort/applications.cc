// Workloads in the shape of programs: they compute between their operations.

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "gort/benchmarks/gort/workloads.h"
#include "gort/benchmarks/harness.h"
#include "gort/chan/chan.h"
#include "gort/context/context.h"
#include "gort/examples/ports/mux/cpp/session.h"
#include "gort/gort.h"
#include "gort/io/io.h"
#include "gort/net/net.h"
#include "gort/sync/sync.h"
#include "gort/time/time.h"

namespace gort::benchmarks {
namespace {

using namespace std::chrono_literals;

void Pairs(int size, int pairs) {
  const int64_t want = Work(Work(kSeed, 1000), 1000);
  InParallel(pairs, [&](int) {
    auto questions = MakeChan<int64_t>(), answers = MakeChan<int64_t>();
    Go([=] {
      for (int64_t question : questions) answers.Send(Work(question, 1000));
    });
    for (int i = 0; i < size / pairs; ++i) {
      questions.Send(Work(kSeed, 1000));
      CheckEqual(answers.Recv(), want);
    }
    questions.Close();
  });
}

void Stages(int size) {
  auto in = MakeChan<int64_t>(128);
  Go(SendSeeds, in, size);
  int64_t want = kSeed;
  for (int stage = 0; stage < 4; ++stage) {
    auto out = MakeChan<int64_t>(128);
    Go([=] {
      for (int64_t value : in) out.Send(Work(value, 600));
      out.Close();
    });
    in = out;
    want = Work(want, 600);
  }
  int count = 0;
  for (int64_t value : in) {
    CheckEqual(value, want);
    ++count;
  }
  CheckEqual(count, size);
}

void Phases(int size, int micros) {
  const int64_t want = Compute(kSeed, micros);
  std::array<Chan<int64_t>, 4> starts;
  std::array<int64_t, 4> results = {};
  sync::WaitGroup barrier, workers;
  for (int i = 0; i < 4; ++i) {
    starts[i] = MakeChan<int64_t>(1);
    workers.Go([&, i] {
      for (int64_t seed : starts[i]) {
        results[i] += Compute(seed, micros);
        barrier.Done();
      }
    });
  }
  for (int phase = 1; phase <= size; ++phase) {
    barrier.Add(4);
    for (const auto& start : starts) start.Send(kSeed);
    barrier.Wait();
    for (int64_t result : results) CheckEqual(result, phase * want);
  }
  for (const auto& start : starts) start.Close();
  workers.Wait();
}

// Only the bursts are timed, not the idleness between them.
Figures Bursts(int size) {
  const int64_t want = Compute(kSeed, 20);
  double micros = 0;
  for (int i = 0; i < size; ++i) {
    time::Sleep(2ms);
    const time::Time start = time::Now();
    InParallel(16, [&](int) { CheckEqual(Compute(kSeed, 20), want); });
    micros += MicrosSince(start);
  }
  return {{"ns", 1000 * micros / size}};
}

int64_t SumOfLeaves(int leaves) {
  if (leaves == 1) return Compute(kSeed, 2);
  int64_t left = 0;
  sync::WaitGroup wg;
  wg.Go([&] { left = SumOfLeaves(leaves / 2); });
  const int64_t right = SumOfLeaves(leaves - leaves / 2);
  wg.Wait();
  return left + right;
}

void ForkJoin(int size) {
  CheckEqual(SumOfLeaves(size), size * Compute(kSeed, 2));
}

void Transfers(int size) {
  struct Account {
    sync::Mutex mu;
    int64_t balance = 0;
    int64_t entries = 0;
  };
  std::array<Account, 64> accounts;
  InParallel(16, [&](int teller) {
    uint64_t random = teller + 1;
    for (int i = 0; i < size / 16; ++i) {
      random = Scramble(random);
      const uint64_t from = random % 64;
      const uint64_t to = (from + 1 + random / 64 % 63) % 64;
      const int64_t request = Work(kSeed + i, 500);
      sync::Mutex& first = accounts[std::min(from, to)].mu;
      sync::Mutex& second = accounts[std::max(from, to)].mu;
      first.Lock();
      second.Lock();
      const int64_t amount = Work(request, 200);
      accounts[from].balance -= amount;
      accounts[to].balance += amount;
      ++accounts[from].entries;
      second.Unlock();
      first.Unlock();
    }
  });
  int64_t balance = 0, entries = 0;
  for (const Account& account : accounts) {
    balance += account.balance;
    entries += account.entries;
  }
  CheckEqual(balance, 0);
  CheckEqual(entries, size / 16 * 16);
}

void Publish(int size) {
  const int64_t want = Work(kSeed, 300);
  std::vector<Chan<int64_t>> inboxes(200);
  sync::WaitGroup subscribers;
  for (Chan<int64_t>& inbox : inboxes) {
    inbox = MakeChan<int64_t>(16);
    subscribers.Go([&] {
      int64_t sum = 0;
      for (int64_t message : inbox) sum += Work(message, 300);
      CheckEqual(sum, size * want);
    });
  }
  for (int i = 0; i < size; ++i) {
    for (const auto& inbox : inboxes) inbox.Send(kSeed);
  }
  for (const auto& inbox : inboxes) inbox.Close();
  subscribers.Wait();
}

// Returns the sum of the answers that came in time.
int64_t AskEight() {
  auto [ctx, cancel] = context::WithTimeout(context::Background(), 1min);
  auto answers = MakeChan<int64_t>(8);
  for (int i = 0; i < 8; ++i) Go([=] { answers.Send(Compute(kSeed, 2)); });
  int64_t sum = 0;
  for (int i = 0; i < 8; ++i) {
    int64_t answer = 0;
    Select(Recv(answers, &answer), Recv(ctx.Done()));
    sum += answer;
  }
  cancel();
  return sum;
}

void ScatterGather(int size) {
  const int64_t want = 8 * Compute(kSeed, 2);
  InParallel(16, [&](int) {
    for (int i = 0; i < size / 16; ++i) CheckEqual(AskEight(), want);
  });
}

void Sleepers(int size) {
  const int64_t want = Compute(kSeed, 1);
  InParallel(std::max(size / 10, 1), [&](int sleeper) {
    for (int i = 0; i < 10; ++i) {
      time::Sleep(1ms + (sleeper + i) % 10 * 100us);
      CheckEqual(Compute(kSeed, 1), want);
    }
  });
}

void BlockingCalls(int size, int micros) {
  const int64_t want = Compute(kSeed, 5);
  InParallel(32, [&](int) {
    for (int i = 0; i < size / 32; ++i) {
      Blocking([&] { KernelSleep(micros); });
      CheckEqual(Compute(kSeed, 5), want);
    }
  });
}

// A request or its answer. Only the first word matters.
struct Message {
  std::span<char> bytes() {
    return {reinterpret_cast<char*>(words.data()), sizeof words};
  }

  std::array<int64_t, 32> words = {};
};

void AnswerRequests(const net::Conn& stream) {
  for (Message m; io::ReadFull(stream, m.bytes()).err.ok();) {
    m.words[0] = Work(m.words[0], 1000);
    CheckEqual(stream.Write(&m, sizeof m).n, sizeof m);
  }
  stream.Close().IgnoreError();
}

void SendRequests(const net::Conn& stream, int64_t seed, int count) {
  const int64_t want = Work(seed, 1000);
  for (int i = 0; i < count; ++i) {
    Message m = {{seed}};
    CheckEqual(stream.Write(&m, sizeof m).n, sizeof m);
    CheckEqual(io::ReadFull(stream, m.bytes()).n, sizeof m);
    CheckEqual(m.words[0], want);
  }
  stream.Close().IgnoreError();
}

// Each stream has its own seed, so an answer on the wrong one is noticed.
void Multiplex(int size) {
  const auto start = [](const absl::StatusOr<net::Conn>& conn, bool server) {
    return mux::Session::Start(
        conn.value(), {.server = server, .keep_alive = 1s, .timeout = 1min});
  };
  const net::Listener listener = net::Listen("tcp", "127.0.0.1:0").value();
  const auto client = start(net::Dial("tcp", listener.Addr().String()), false);
  const auto server = start(listener.Accept(), true);
  const context::Context ctx = context::Background();
  InParallel(2 * 32, [&](int i) {
    if (i % 2 == 0) {
      SendRequests(client->Open(ctx).value(), kSeed + i, size / 32);
    } else {
      AnswerRequests(server->Accept(ctx).value());
    }
  });
  client->Close();
  server->Close();
}

// The limit of a workload whose operation computes `kPieces` times for
// `kNanos`: that computation alone, shared evenly among the Ps.
template <int kNanos, int kPieces>
void Ideal(int size) {
  const int64_t want = Work(kSeed, kNanos);
  const int procs = GOMAXPROCS(0);
  InParallel(procs, [&](int first) {
    for (int i = first; i < size * kPieces; i += procs) {
      CheckEqual(Work(kSeed, kNanos), want);
    }
  });
}

}  // namespace

void SendSeeds(const Chan<int64_t>& out, int count) {
  for (int i = 0; i < count; ++i) out.Send(kSeed);
  out.Close();
}

void WorkerPool(int size, int nanos, int buffer) {
  const int64_t want = Work(kSeed, nanos);
  auto jobs = MakeChan<int64_t>(buffer), results = MakeChan<int64_t>(buffer);
  Go(SendSeeds, jobs, size);
  for (int i = 0; i < 8; ++i) {
    Go([=] {
      for (int64_t seed : jobs) results.Send(Work(seed, nanos));
    });
  }
  for (int i = 0; i < size; ++i) CheckEqual(results.Recv(), want);
}

void AddApplications() {
  AddTimed("jobs-300ns", [](int size) { WorkerPool(size, 300, 128); });
  AddTimed("jobs-1us", [](int size) { WorkerPool(size, 1000, 128); });
  AddTimed("jobs-3us", [](int size) { WorkerPool(size, 3000, 128); });
  AddTimed("direct-300ns", [](int size) { WorkerPool(size, 300, 0); });
  AddTimed("direct-1us", [](int size) { WorkerPool(size, 1000, 0); });
  AddTimed("direct-2us", [](int size) { WorkerPool(size, 2000, 0); });
  AddTimed("direct-3us", [](int size) { WorkerPool(size, 3000, 0); });
  AddTimed("pairs-2", [](int size) { Pairs(size, 2); });
  AddTimed("pairs-16", [](int size) { Pairs(size, 16); });
  AddTimed("stages", Stages);
  AddTimed("phases-10us", [](int size) { Phases(size, 10); });
  AddTimed("phases-100us", [](int size) { Phases(size, 100); });
  AddProbe("bursts", Bursts);
  AddTimed("fork-join", ForkJoin);
  AddTimed("transfers", Transfers);
  AddTimed("publish", Publish);
  AddTimed("scatter", ScatterGather);
  AddTimed("sleepers", Sleepers);
  AddTimed("blocking-10us", [](int size) { BlockingCalls(size, 10); });
  AddTimed("blocking-200us", [](int size) { BlockingCalls(size, 200); });
  AddTimed("mux", Multiplex);

  AddTimed("jobs-300ns-ideal", Ideal<300, 1>);
  AddTimed("jobs-1us-ideal", Ideal<1000, 1>);
  AddTimed("jobs-3us-ideal", Ideal<3000, 1>);
  AddTimed("direct-300ns-ideal", Ideal<300, 1>);
  AddTimed("direct-1us-ideal", Ideal<1000, 1>);
  AddTimed("direct-2us-ideal", Ideal<2000, 1>);
  AddTimed("direct-3us-ideal", Ideal<3000, 1>);
  AddTimed("pairs-2-ideal", Ideal<1000, 2>);
  AddTimed("pairs-16-ideal", Ideal<1000, 2>);
  AddTimed("stages-ideal", Ideal<600, 4>);
  AddTimed("phases-10us-ideal", Ideal<10'000, 4>);
  AddTimed("phases-100us-ideal", Ideal<100'000, 4>);
  AddTimed("bursts-ideal", Ideal<20'000, 16>);
  AddTimed("fork-join-ideal", Ideal<2000, 1>);
  AddTimed("transfers-ideal", Ideal<350, 2>);
  AddTimed("publish-ideal", Ideal<300, 200>);
  AddTimed("scatter-ideal", Ideal<2000, 8>);
  AddTimed("sleepers-ideal", Ideal<1000, 1>);
  AddTimed("blocking-10us-ideal", Ideal<5000, 1>);
  AddTimed("blocking-200us-ideal", Ideal<5000, 1>);
  AddTimed("mux-ideal", Ideal<1000, 1>);
}

}  // namespace gort::benchmarks
