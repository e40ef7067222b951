// Locks and maps on plain threads, in a process that never starts the runtime.

#include <sys/syscall.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <thread>

#include "gort/internal/base/fence.h"
#include "gort/internal/process/test_program.h"
#include "gort/sync/map.h"
#include "gort/sync/rwmutex.h"
#include "gort/sync/wait_group.h"
#include "gtest/gtest.h"

namespace gort::sync {
namespace {

// From now on, asking the kernel to interrupt other cores is a fatal error.
void ForbidInterrupts() {
  internal::EnableMembarrier();
  Refuse(SYS_membarrier, EPERM);
}

TEST(NoRuntimeTest, AWriterWaitsForAReaderWithoutInterruptingIt) {
  const auto program = [] {
    ForbidInterrupts();
    RWMutex lock;
    std::shared_lock reading(lock);
    std::thread writer([&] {
      const std::lock_guard hold(lock);
      std::printf("write ");
    });
    std::thread([&] {
      while (std::shared_lock(lock, std::try_to_lock))
        std::this_thread::yield();
    }).join();
    std::printf("read ");
    reading.unlock();
    writer.join();
    return 0;
  };
  EXPECT_EQ(RunProgram(program), "read write [0]");
}

TEST(NoRuntimeTest, AMapDestroysValuesWithoutInterruptingItsReaders) {
  const auto program = [] {
    ForbidInterrupts();
    Map<int, std::shared_ptr<void>> map;
    std::atomic<bool> finished = false;
    std::thread reader([&] {
      for (; !finished; std::this_thread::yield()) map.Load(0);
    });
    int destroyed = 0;
    for (int i = 0; i < 500; ++i) {
      WaitGroup alive;
      alive.Add(1);
      map.Store(0, {nullptr, [&](void*) { ++destroyed, alive.Done(); }});
      i % 2 == 0 ? map.Delete(0) : map.Clear();
      alive.Wait();
    }
    finished = true;
    reader.join();
    std::printf("%d ", destroyed);
    return 0;
  };
  EXPECT_EQ(RunProgram(program), "500 [0]");
}

}  // namespace
}  // namespace gort::sync
