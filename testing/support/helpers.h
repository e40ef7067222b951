// Small helpers for gort's own tests.

#ifndef GORT_TESTING_SUPPORT_HELPERS_H_
#define GORT_TESTING_SUPPORT_HELPERS_H_

#include <string>
#include <utility>

#include "gort/chan/chan.h"
#include "gort/gort.h"
#include "gort/internal/sched/events.h"
#include "gort/panic.h"

namespace gort {

// The text of the panic that `fn` throws, or "no panic".
template <typename Fn>
std::string PanicOf(Fn fn) {
  try {
    static_cast<void>(fn());
  } catch (const Panic& panic) {
    return panic.what();
  }
  return "no panic";
}

// Whether a receive from `channel` could proceed at once; if so it did.
template <typename Channel>
bool TryRecv(const Channel& channel) {
  return Select(Recv(channel), Default()) == 0;
}

// Returns once every other goroutine is parked.
inline void AwaitAllBlocked() {
  while (!internal::AllOthersBlocked()) Gosched();
}

// A test's body is on a plain thread. This runs `fn` on a goroutine, and waits.
template <typename Fn>
void OnGoroutine(Fn fn) {
  const auto finished = MakeChan<Unit>();
  Go([&fn, finished] {
    fn();
    finished.Close();
  });
  finished.Recv();
}

template <typename Fn>
void OnThreadAndGoroutine(Fn fn) {
  fn();
  OnGoroutine(std::move(fn));
}

}  // namespace gort

#endif  // GORT_TESTING_SUPPORT_HELPERS_H_
