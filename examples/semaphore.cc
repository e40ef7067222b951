// A buffered channel as a semaphore: of ten batches, three upload at a time.
//
// Output:
//   uploaded 95 records in 10 batches

#include <algorithm>
#include <chrono>
#include <cstdio>

#include "gort/atomic/atomic.h"
#include "gort/chan/chan.h"
#include "gort/gort.h"
#include "gort/sync/sync.h"
#include "gort/time/time.h"

using namespace std::chrono_literals;

// Stands for a service that breaks under more than three connections.
class Service {
 public:
  static constexpr int kMaxConnections = 3;

  void Upload(int records) {
    if (connections_.Add(1) > kMaxConnections) throw gort::Panic("overloaded");
    gort::time::Sleep(1ms);
    stored_.Add(records);
    connections_.Add(-1);
  }

  int Stored() const { return stored_.Load(); }

 private:
  gort::atomic::Int32 connections_, stored_;
};

int main() {
  return gort::Main([] {
    constexpr int kRecords = 95, kBatchSize = 10;
    Service service;
    auto slots = gort::MakeChan<gort::Unit>(Service::kMaxConnections);
    gort::sync::WaitGroup uploads;
    int batches = 0;
    for (int left = kRecords; left > 0; left -= kBatchSize, ++batches) {
      // Taking the slot here, not in the goroutine, bounds the goroutines too.
      slots.Send({});
      uploads.Go([&service, slots, records = std::min(left, kBatchSize)] {
        service.Upload(records);
        slots.Recv();
      });
    }
    uploads.Wait();
    std::printf("uploaded %d records in %d batches\n", service.Stored(),
                batches);
  });
}
