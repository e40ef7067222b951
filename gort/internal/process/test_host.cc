// A program without gort. It loads the plugin that its argument names, closes
// it while a goroutine runs there, and returns from main.

#include <dlfcn.h>

#include <atomic>
#include <cstdint>
#include <thread>

int main(int /*argc*/, char** argv) {
  const std::atomic<int64_t>* steps = nullptr;
  void* plugin = dlopen(argv[1], RTLD_NOW);
  if (plugin == nullptr) return 1;
  steps = reinterpret_cast<decltype(steps) (*)()>(
      dlsym(plugin, "GortTestStartCounting"))();
  dlclose(plugin);
  for (const int64_t before = *steps; *steps == before;) {
    std::this_thread::yield();
  }
  return 5;
}
