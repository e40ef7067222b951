// A program that depends on single packages gets libc's locks too.

#include "gort/gort.h"
#include "thread_locks.h"

int main() {
  return gort::Main([] { return LocksKeepTheirThread() ? 0 : 1; });
}
