// This program, a library that it links and the plugin that argv[1] names are
// all built with hidden visibility, and must share one runtime.

#include <dlfcn.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>

#include "gort/chan/chan.h"
#include "gort/gort.h"
#include "plugin.h"
#include "thread_locks.h"

namespace {

using Start = decltype(&StartInPlugin);

void Expect(bool holds, const char* claim) {
  if (holds) return;
  std::fprintf(stderr, "It is not so that %s.\n", claim);
  std::exit(1);
}

// Returns the id of the goroutine that `start` started.
int64_t ShareAChannelWith(Start start) {
  auto ids = gort::MakeChan<int64_t>();
  Expect(start(ids) == gort::GoroutineId(), "both sides see one caller");
  const int64_t id = ids.Recv();
  Expect(id > gort::GoroutineId(), "the new goroutine has a new id");
  Expect(!ids.RecvOk(), "the channel is closed");
  try {
    ids.Close();
    Expect(false, "a second close panics");
  } catch (const gort::Panic&) {
  }
  return id;
}

}  // namespace

int main(int argc, char** argv) {
  Expect(argc == 2, "the one argument names the plugin");
  return gort::Main([path = argv[1]] {
    const int64_t first = ShareAChannelWith(&StartInLibrary);
    void* plugin = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    Expect(plugin != nullptr, "the plugin loads");
    const auto start = reinterpret_cast<Start>(dlsym(plugin, "StartInPlugin"));
    Expect(start != nullptr, "the plugin exports its function");
    Expect(ShareAChannelWith(start) != first, "goroutine ids are unique");
    Expect(LocksKeepTheirThread(), "a pthread mutex keeps its thread");
  });
}
