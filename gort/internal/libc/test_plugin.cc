// A library for locks_test.cc, which calls it back while it is loaded
// and unloaded.

#include <mutex>

extern "C" void GortTestInsideLoader();

[[gnu::constructor]] static void OnLoad() { GortTestInsideLoader(); }
[[gnu::destructor]] static void OnUnload() { GortTestInsideLoader(); }

extern "C" void GortTestCallUnderLock(void (*function)()) {
  std::mutex mutex;
  const std::lock_guard hold(mutex);
  function();
}
