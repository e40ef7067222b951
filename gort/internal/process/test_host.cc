// A program without gort. It loads the plugin that its argument names, closes
// it while a goroutine runs there, and returns from main; or, given a second
// argument, ends its main thread.

#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdint>
#include <thread>

int main(int argc, char** argv) {
  const std::atomic<int64_t>* steps = nullptr;
  void* plugin = dlopen(argv[1], RTLD_NOW);
  if (plugin == nullptr) return 1;
  steps = reinterpret_cast<decltype(steps) (*)()>(
      dlsym(plugin, "GortTestStartCounting"))();
  dlclose(plugin);
  for (const int64_t before = *steps; *steps == before;) {
    std::this_thread::yield();
  }
  if (argc > 2) {
    // SIGTERM comes once this thread has ended, from one that blocks it.
    std::thread([main = pthread_self()] {
      sigset_t all;
      sigfillset(&all);
      pthread_sigmask(SIG_BLOCK, &all, nullptr);
      pthread_join(main, nullptr);
      kill(getpid(), SIGTERM);
    }).detach();
    pthread_exit(nullptr);
  }
  return 5;
}
