// Go's package sync/atomic. Every operation is sequentially consistent. Inside
// a synctest bubble each is a point at which another goroutine may be chosen to
// run, which the operations of std::atomic are not.
//
// No call here can wait.

#ifndef GORT_ATOMIC_ATOMIC_H_
#define GORT_ATOMIC_ATOMIC_H_

// IWYU pragma: begin_exports
#include "gort/atomic/functions.h"
#include "gort/atomic/value.h"
#include "gort/atomic/word.h"
// IWYU pragma: end_exports

#endif  // GORT_ATOMIC_ATOMIC_H_
