// A process holds one copy of gort, for good. Two would each take the other's
// goroutines for plain threads, and wake waiters in the wrong tables.

#ifndef GORT_INTERNAL_PROCESS_SINGLE_COPY_H_
#define GORT_INTERNAL_PROCESS_SINGLE_COPY_H_

namespace gort::internal {

// When this copy is loaded. Fatal if the process has another; otherwise keeps
// dlclose from unmapping the code that the runtime's threads and handlers run.
void CheckSingleCopy();

}  // namespace gort::internal

#endif  // GORT_INTERNAL_PROCESS_SINGLE_COPY_H_
