// The loads of the overload suite.

#include <sys/resource.h>

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <mutex>
#include <utility>
#include <vector>

#include "gort/benchmarks/gort/overload.h"
#include "gort/benchmarks/gort/workloads.h"
#include "gort/benchmarks/harness.h"
#include "gort/chan/chan.h"
#include "gort/context/context.h"
#include "gort/gort.h"
#include "gort/net/net.h"
#include "gort/sync/sync.h"
#include "gort/time/time.h"

namespace gort::benchmarks {
namespace {

using namespace std::chrono_literals;

// A computation whose result is checked.
class Job {
 public:
  explicit Job(int micros) : micros_(micros), want_(Compute(kSeed, micros)) {}
  void operator()() const { CheckEqual(Compute(kSeed, micros_), want_); }

 private:
  const int micros_;
  const int64_t want_;
};

// The load in which `count` goroutines repeat `step`, which is a unit of work.
Figures Repeating(int count, const auto& step) {
  return ProbeUnder([&](Window& window) {
    InParallel(count, [&](int goroutine) {
      while (window.Count()) step(goroutine);
    });
  });
}

Figures Spinners(int size) {
  const Job job(50);
  return Repeating(size, [&](int) { job(); });
}

Figures Pollers(int size) {
  const Job job(5);
  const auto parent = context::WithCancel(context::Background());
  Figures figures = Repeating(size, [&](int) {
    job();
    CheckEqual(parent.first.Err().ok(), true);
  });
  parent.second();
  return figures;
}

Figures Pairs(int size) {
  const Job job(5);
  return ProbeUnder([&](Window& window) {
    InParallel(size, [&](int) {
      auto questions = MakeChan<int>(), answers = MakeChan<int>();
      Go([=] {
        for (int question : questions) answers.Send(question + 1);
      });
      for (int i = 0; window.Count(); ++i) {
        job();
        questions.Send(i);
        CheckEqual(answers.Recv(), i + 1);
      }
      questions.Close();
    });
  });
}

Figures Server(int size) {
  rlimit files;  // Go raises this limit by itself.
  CheckEqual(getrlimit(RLIMIT_NOFILE, &files), 0);
  files.rlim_cur = files.rlim_max;
  CheckEqual(setrlimit(RLIMIT_NOFILE, &files), 0);

  const Job job(50);
  const net::Listener listener = net::Listen("tcp", "127.0.0.1:0").value();
  std::vector<net::Conn> clients;
  sync::WaitGroup handlers;
  for (int i = 0; i < size; ++i) {
    const auto ends = Connect(listener);
    clients.push_back(ends.first);
    handlers.Go([&job, conn = ends.second] {
      for (char byte; conn.Read(&byte, 1).n == 1;) {
        job();
        CheckEqual(conn.Write(&byte, 1).err.ok(), true);
      }
    });
  }
  Figures figures = Repeating(size, [&](int client) {
    char byte = 0;
    CheckEqual(clients[client].Write("x").err.ok(), true);
    CheckEqual(clients[client].Read(&byte, 1).err.ok(), true);
    CheckEqual(byte, 'x');
  });
  for (const net::Conn& client : clients) CheckEqual(client.Close().ok(), true);
  handlers.Wait();
  return figures;
}

Figures TimerStorm(int size) {
  const Job job(5);
  return Repeating(size, [&](int) {
    time::Sleep(1ms);
    job();
  });
}

Figures SystemCalls(int size) {
  const Job job(20);
  return Repeating(size, [&](int) {
    KernelSleep(1000);
    job();
  });
}

// Four goroutines log all the time, and the others now and then. A line takes
// two locks that gort does not own: a std::mutex, and that of a FILE.
Figures Logging(int size) {
  const Job job(5);
  std::mutex mu;
  std::FILE* const log = std::fopen("/dev/null", "w");
  CheckEqual(log != nullptr, true);
  Figures figures = Repeating(4 + size, [&](int goroutine) {
    if (goroutine >= 4) time::Sleep(20ms);
    job();
    {
      const std::lock_guard hold(mu);
      job();
    }
    CheckEqual(std::fprintf(log, "goroutine %d\n", goroutine) > 0, true);
  });
  std::fclose(log);
  return figures;
}

Figures SpawnFlood(int size) {
  const Job job(5);
  return ProbeUnder([&](Window& window) {
    InParallel(4, [&](int) {
      while (window.IsOpen()) {
        InParallel(size, [&](int) {
          if (window.Count()) job();
        });
      }
    });
  });
}

}  // namespace

void AddLoads() {
  AddProbe("load-spinners", Spinners);
  AddProbe("load-pollers", Pollers);
  AddProbe("load-pairs", Pairs);
  AddProbe("load-server", Server);
  AddProbe("load-timers", TimerStorm);
  AddProbe("load-syscalls", SystemCalls);
  AddProbe("load-logging", Logging);
  AddProbe("load-spawns", SpawnFlood);
}

}  // namespace gort::benchmarks
