// A cache. An RWMutex guards the map, and a Once in each entry lets one caller
// load it while only the callers that want the same key wait.
//
// Output:
//   100 callers got page 0 to page 4 from 5 loads

#include <chrono>
#include <iostream>
#include <map>
#include <mutex>
#include <shared_mutex>
#include <string>
#include <vector>

#include "gort/atomic/atomic.h"
#include "gort/gort.h"
#include "gort/sync/sync.h"
#include "gort/time/time.h"

using namespace std::chrono_literals;

gort::atomic::Int32 loads;

std::string LoadPage(int key) {
  loads.Add(1);
  gort::time::Sleep(1ms);
  return "page " + std::to_string(key);
}

class PageCache {
 public:
  const std::string& Get(int key) {
    Entry& entry = EntryFor(key);
    entry.once.Do([&] { entry.page = LoadPage(key); });
    return entry.page;
  }

 private:
  struct Entry {
    gort::sync::Once once;
    std::string page;
  };

  // A std::map never moves its entries, so they can be used without the lock.
  Entry& EntryFor(int key) {
    {
      std::shared_lock reading(mu_);
      if (auto it = entries_.find(key); it != entries_.end()) return it->second;
    }
    std::lock_guard writing(mu_);
    return entries_[key];
  }

  gort::sync::RWMutex mu_;
  std::map<int, Entry> entries_;
};

int main() {
  return gort::Main([] {
    PageCache cache;
    std::vector<std::string> pages(100);
    gort::sync::WaitGroup callers;
    for (int i = 0; i < std::ssize(pages); ++i) {
      callers.Go([&, i] { pages[i] = cache.Get(i % 5); });
    }
    callers.Wait();
    std::cout << pages.size() << " callers got " << pages.front() << " to "
              << pages.back() << " from " << loads.Load() << " loads\n";
  });
}
