#include "gort/internal/base/thread_state.h"

// Only assembly names it, which LTO cannot see. Its alignment stays small,
// since dlopen refuses static TLS that is aligned beyond the TCB.
extern "C" {
[[gnu::used,
  gnu::tls_model(
      "initial-exec")]] constinit thread_local gort::internal::ThreadState
    gort_thread_state = {};
}
