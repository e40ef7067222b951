// Statistics that many goroutines update without a lock: two sums, and a
// maximum kept by compare-and-swap.
//
// Output:
//   8000 requests, 18018000 bytes, largest 8000

#include <cstdint>
#include <iostream>

#include "gort/atomic/atomic.h"
#include "gort/gort.h"
#include "gort/sync/sync.h"

struct Stats {
  void Record(int64_t size) {
    requests.Add(1);
    bytes.Add(size);
    int64_t seen = largest.Load();
    while (size > seen && !largest.CompareAndSwap(seen, size)) {
      seen = largest.Load();
    }
  }

  gort::atomic::Int64 requests, bytes, largest;
};

int main() {
  return gort::Main([] {
    Stats stats;
    gort::sync::WaitGroup clients;
    for (int client = 1; client <= 8; ++client) {
      clients.Go([&stats, client] {
        for (int i = 1; i <= 1000; ++i) stats.Record(int64_t{client} * i);
      });
    }
    clients.Wait();
    std::cout << stats.requests.Load() << " requests, " << stats.bytes.Load()
              << " bytes, largest " << stats.largest.Load() << "\n";
  });
}
