// A program to point the tools at. Its argument says what it does.

#include <dlfcn.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <fstream>
#include <map>
#include <mutex>
#include <string>
#include <string_view>

#include "gort/chan/chan.h"
#include "gort/debug/debug.h"
#include "gort/gort.h"
#include "gort/sync/sync.h"
#include "gort/testing/support/helpers.h"
#include "gort/time/time.h"

using namespace gort;

// Some functions end in this, so that an optimizer leaves them their frames.
[[gnu::noinline]] void Checkpoint() { asm volatile(""); }

[[gnu::noinline]] void Worker(RecvChan<int> jobs) {
  for (const int job : jobs) std::printf("job %d\n", job);
}

struct Log {
  [[gnu::always_inline]] static void Flush(sync::Mutex* mu) {
    mu->Lock();
    mu->Unlock();
  }
};

[[gnu::noinline]] void Flusher(sync::Mutex* mu) {
  Log::Flush(mu);
  Checkpoint();
}

[[gnu::noinline]] int Descend(int depth) {
  volatile int kept = depth;
  return depth < 0 ? 0 : Descend(depth + 1) + kept;
}

// Leaves two Workers and a Flusher parked.
[[gnu::noinline]] Chan<int> StartService(std::string_view name = "flusher") {
  static sync::Mutex mu;
  const auto jobs = MakeChan<int>();
  std::unique_lock(mu).release();
  for (int i = 0; i < 2; ++i) Go(Worker, jobs);
  Go({.name = name}, Flusher, &mu);
  AwaitAllBlocked();
  return jobs;
}

[[gnu::noinline]] void Shutdown(Chan<int> jobs) {
  jobs.Close();
  Checkpoint();
}

[[gnu::noinline]] void Rally(int strokes) {
  if (strokes < 0) __builtin_trap();
  const auto ball = MakeChan<int>();
  Go([=] {
    for (const int stroke : ball) ball.Send(stroke + 1);
  });
  for (int i = 0; i < strokes; ++i) {
    ball.Send(i);
    ball.Recv();
  }
  ball.Close();
}

[[gnu::noinline]] void Transfer(sync::Mutex* from, sync::Mutex* to) {
  const std::lock_guard first(*from);
  time::Sleep(std::chrono::milliseconds(10));
  to->Lock();
  to->Unlock();
}

[[gnu::noinline]] void Increment(int* counter) {
  ++*counter;
  Checkpoint();
}

namespace {

constexpr char kAwkwardName[] = "a \"b\"\n\\ \xc3\xa9 \xff";

int Check(const absl::Status& status) {
  if (!status.ok()) std::fprintf(stderr, "%s\n", status.ToString().c_str());
  return status.ok() ? 0 : 1;
}

int Dump() {
  StartService();
  std::fputs(debug::AllStacks().c_str(), stdout);
  return 0;
}

int Deadlock() {
  StartService();
  return MakeChan<int>().Recv();
}

int Cycle() {
  sync::Mutex a;
  sync::Mutex b;
  for (;;) {
    sync::WaitGroup wg;
    wg.Go(Transfer, &a, &b);
    wg.Go(Transfer, &b, &a);
    wg.Wait();
  }
}

int CloseTwice() {
  const Chan<int> jobs = StartService();
  Shutdown(jobs);
  Shutdown(jobs);
  return 0;
}

int Overflow() {
  Go(Descend, 0);
  return MakeChan<int>().Recv();
}

int Profile() {
  StartService();
  std::ofstream file("goroutines.pprof");
  return Check(debug::WriteGoroutineProfile(file));
}

// Each name makes a sample of its own.
int WideProfile() {
  const auto jobs = MakeChan<int>();
  for (int i = 0; i < 1000; ++i) {
    Go({.name = std::string(100, 'w') + std::to_string(i)}, Worker, jobs);
  }
  std::ofstream file("goroutines.pprof");
  return Check(debug::WriteGoroutineProfile(file));
}

int Contention() {
  debug::SetBlockProfileRate(1);
  debug::SetMutexProfileFraction(1);
  sync::Mutex mu;
  for (int i = 0; i < 3; ++i) {
    sync::WaitGroup wg;
    std::unique_lock hold(mu);
    wg.Go(Flusher, &mu);
    AwaitAllBlocked();
    time::Sleep(std::chrono::milliseconds(10));
    hold.unlock();
    wg.Wait();
  }
  std::ofstream block("block.pprof");
  std::ofstream mutex("mutex.pprof");
  absl::Status status = debug::WriteBlockProfile(block);
  status.Update(debug::WriteMutexProfile(mutex));
  return Check(status);
}

int Trace() {
  std::ofstream file("trace.json");
  absl::Status status = debug::StartTrace(file);
  StartService(kAwkwardName);
  Rally(100);
  Blocking([] {
    while (debug::ReadSchedulerStats().handoffs == 0) usleep(1000);
  });
  status.Update(debug::StopTrace());
  return Check(status);
}

// For a debugger, which stops at `Rally`.
int Inspect() {
  StartService();
  for (int i = 0; i < 3; ++i) Go([] {});
  AwaitAllBlocked();
  Rally(100);
  time::Sleep(std::chrono::milliseconds(25));
  return 0;
}

int Crash() {
  StartService();
  Rally(-1);
  return 0;
}

// Loads ./plugin.so, which is test_plugin.cc, after a first look at a stack.
int Plugin() {
  debug::Stack();
  void* const call = dlsym(dlopen("./plugin.so", RTLD_NOW), "CallFromPlugin");
  if (call != nullptr)
    reinterpret_cast<void (*)(void (*)())>(call)(debug::PrintStack);
  return call == nullptr ? 1 : 0;
}

// Deep and shallow calls, and exceptions, on stacks that are reused.
int Churn() {
  for (int round = 0; round < 5; ++round) {
    sync::WaitGroup wg;
    for (int i = 0; i < 40; ++i) {
      wg.Go([] {
        Rally(5);
        WithStack(1 << 20, [] { Rally(1); });
        PanicOf([] { Chan<int>().Close(); });
      });
    }
    wg.Wait();
  }
  return Dump();
}

int UseAfterFree() {
  int* volatile counter = new int(0);
  delete counter;
  OnGoroutine([&] { Increment(counter); });
  return 0;
}

int Race() {
  int counter = 0;
  sync::WaitGroup wg;
  for (int i = 0; i < 2; ++i) wg.Go([&] { Increment(&counter); });
  wg.Wait();
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string_view, int (*)()> modes = {
      {"churn", Churn},
      {"contention", Contention},
      {"crash", Crash},
      {"cycle", Cycle},
      {"deadlock", Deadlock},
      {"dump", Dump},
      {"inspect", Inspect},
      {"overflow", Overflow},
      {"panic", CloseTwice},
      {"plugin", Plugin},
      {"profile", Profile},
      {"race", Race},
      {"trace", Trace},
      {"use-after-free", UseAfterFree},
      {"wide-profile", WideProfile}};
  if (argc == 2 && modes.contains(argv[1])) return Main(modes.at(argv[1]));
  std::fputs("usage: specimen MODE, which is one of:", stderr);
  for (const auto& [name, run] : modes)
    std::fprintf(stderr, " %s", name.data());
  std::fputs("\n", stderr);
  return 64;
}
