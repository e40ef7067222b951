// Go's commonest idioms, each on one object that 8 goroutines share.

#include <cstdint>
#include <string>
#include <vector>

#include "gort/atomic/atomic.h"
#include "gort/benchmarks/gort/workloads.h"
#include "gort/benchmarks/harness.h"
#include "gort/chan/chan.h"
#include "gort/context/context.h"
#include "gort/sync/sync.h"

namespace gort::benchmarks {
namespace {

// Shares `size` calls of `step` among 8 goroutines. Each must return true.
void Repeat(int size, const auto& step) {
  InParallel(8, [&](int) {
    int passed = 0;
    for (int i = 0, count = size / 8; i < count; ++i) passed += step();
    CheckEqual(passed, size / 8);
  });
}

// Repeats `step` on a context that is not canceled until the end.
void RepeatOnContext(int size, const auto& step) {
  const auto parent = context::WithCancel(context::Background());
  Repeat(size, [&] { return step(parent.first); });
  parent.second();
  CheckEqual(step(parent.first), false);
}

void PollDone(int size) {
  RepeatOnContext(size, [](const context::Context& ctx) {
    return Select(Recv(ctx.Done()), Default()) != 0;
  });
}

void PollErr(int size) {
  RepeatOnContext(size,
                  [](const context::Context& ctx) { return ctx.Err().ok(); });
}

void Derive(int size) {
  RepeatOnContext(size, [](const context::Context& ctx) {
    auto [child, cancel] = context::WithCancel(ctx);
    const bool live = child.Err().ok();
    cancel();
    return live;
  });
}

struct Config {
  int64_t limit;
};

void LoadValue(int size) {
  atomic::Value<Config> config;
  config.Store({7});
  Repeat(size, [&] { return config.Load()->limit == 7; });
}

void BorrowValue(int size) {
  atomic::Value<Config> config;
  config.Store({7});
  Repeat(size, [&] { return config.Borrow()->limit == 7; });
}

void LoadHotKey(int size) {
  sync::Map<int, int> map;
  for (int key = 0; key < 1024; ++key) map.Store(key, key);
  Repeat(size, [&] { return map.Load(7) == 7; });
}

void StoreStrings(int size) {
  constexpr int kKeys = 1024;
  std::vector<std::string> keys, values;
  sync::Map<std::string, std::string> map;
  for (int i = 0; i < kKeys; ++i) {
    keys.push_back("session-" + std::to_string(i));
    values.push_back("the state of the session " + std::to_string(i));
    map.Store(keys[i], values[i]);
  }
  InParallel(8, [&](int worker) {
    uint64_t random = worker + 1;
    for (int i = 0; i < size / 8; ++i) {
      random = Scramble(random);
      map.Store(keys[random % kKeys], values[random % kKeys]);
    }
  });
  for (int i = 0; i < kKeys; ++i) {
    CheckEqual(map.Load(keys[i]) == values[i], true);
  }
}

}  // namespace

void AddIdioms() {
  AddTimed("poll-done", PollDone);
  AddTimed("poll-err", PollErr);
  AddTimed("derive", Derive);
  AddTimed("value-load", LoadValue);
  AddTimed("value-borrow", BorrowValue);
  AddTimed("map-hot-key", LoadHotKey);
  AddTimed("map-strings", StoreStrings);
}

}  // namespace gort::benchmarks
