#include "gort/rand.h"

#include <pthread.h>

#include "gort/internal/base/thread_state.h"
#include "gort/internal/sched/wait/schedule_point.h"

namespace gort {
namespace {

// Otherwise all the children of a process would draw the same numbers.
[[maybe_unused]] const int reseeds_after_fork =
    pthread_atfork(nullptr, nullptr, [] { internal::ThisThread().random = 0; });

constinit RandSource source;

}  // namespace

RandSource::result_type RandSource::operator()() const {
  return internal::RandomBits();
}

RandSource& Rand() { return source; }

}  // namespace gort
