// Workloads that need every core, and the containers of sync.

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <memory>
#include <utility>
#include <vector>

#include "gort/benchmarks/gort/workloads.h"
#include "gort/benchmarks/harness.h"
#include "gort/chan/chan.h"
#include "gort/gort.h"
#include "gort/sync/sync.h"

namespace gort::benchmarks {
namespace {

void Pipeline(int size) {
  const int64_t want = Compute(Compute(kSeed, 100), 100);
  auto halfway = MakeChan<int64_t>();
  Go([=] {
    for (int i = 0; i < size; ++i) halfway.Send(Compute(kSeed, 100));
  });
  for (int i = 0; i < size; ++i) CheckEqual(Compute(halfway.Recv(), 100), want);
}

void SharedMap(int size) {
  constexpr int kKeys = 1024;
  sync::Map<int, int> map;
  for (int key = 0; key < kKeys; ++key) map.Store(key, key);
  InParallel(8, [&](int worker) {
    uint64_t random = worker + 1;
    for (int i = 0; i < size / 8; ++i) {
      random = Scramble(random);
      const int key = static_cast<int>(random % kKeys);
      if (i % 10 == 9) {
        map.Store(key, key);
      } else {
        CheckEqual(map.Load(key).value(), key);
      }
    }
  });
}

void SharedPool(int size) {
  using Buffer = std::array<int, 64>;
  sync::Pool<Buffer> pool;
  pool.New = [] { return std::make_unique<Buffer>(); };
  InParallel(8, [&](int) {
    int torn = 0;
    for (int i = 0; i < size / 8; ++i) {
      std::unique_ptr<Buffer> buffer = pool.Get();
      torn |= (*buffer)[0] ^ (*buffer)[63];
      (*buffer)[0] = (*buffer)[63] = i;
      pool.Put(std::move(buffer));
    }
    CheckEqual(torn, 0);
  });
}

Figures Crunch(int size) {
  constexpr int kTaskMicros = 15'000;
  int64_t want = 0;
  double alone = std::numeric_limits<double>::infinity();
  for (int i = 0; i < 10; ++i) {
    const time::Time start = time::Now();
    want = Compute(kSeed, kTaskMicros);
    alone = std::min(alone, MicrosSince(start));
  }
  std::vector<int64_t> threads(size);
  const time::Time start = time::Now();
  InParallel(size, [&](int task) {
    CheckEqual(Compute(kSeed, kTaskMicros), want);
    threads[task] = ProcessStatus("Threads:");
  });
  const double ideal = alone * size / std::min({GOMAXPROCS(0), NumCPU(), size});
  return {{"time", 100 * MicrosSince(start) / ideal},
          {"threads", std::ranges::max(threads)}};
}

}  // namespace

void AddThroughput() {
  AddTimed("workers", [](int size) { WorkerPool(size, 10'000, 128); });
  AddTimed("pipeline", Pipeline);
  AddTimed("map", SharedMap);
  AddTimed("pool", SharedPool);
  AddProbe("crunch", Crunch);
}

}  // namespace gort::benchmarks
