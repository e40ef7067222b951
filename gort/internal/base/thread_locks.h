// Locks that belong to a thread.
//
// glibc records which thread owns a mutex, a write lock, a running
// pthread_once, a locked FILE and the loader's locks. Their holder must not
// change thread, and nothing else may run on its thread, which would pass for
// the owner. It should not be paused either, since each waiter for the lock
// then costs a thread.
//
// interpose.cc and static_guard.cc count such locks in `ThreadState::os_locks`.
// The loader's are read where they lie: a wrapper round dlopen would become its
// caller, whose RUNPATH decides where a library is sought.

#ifndef GORT_INTERNAL_BASE_THREAD_LOCKS_H_
#define GORT_INTERNAL_BASE_THREAD_LOCKS_H_

#include <pthread.h>

#include <atomic>
#include <cstdint>

#include "gort/internal/base/thread_state.h"

namespace gort::internal {

// At start-up, before any other function here.
void InitThreadLocks();

// The loader's lock for dlopen and dlclose, followed by that for
// dl_iterate_phdr. Two free ones in a program that has no loader.
extern pthread_mutex_t* loader_locks;

// Relaxed: only the owner's own id is acted on, and it wrote that itself.
[[gnu::always_inline]] inline int OwnerOf(pthread_mutex_t& mutex) {
  return std::atomic_ref(mutex.__data.__owner).load(std::memory_order_relaxed);
}

// Whether the calling thread, whose id is `tid`, holds any.
[[gnu::always_inline]] inline bool HoldsThreadLock(const ThreadState& thread,
                                                   int tid) {
  return thread.os_locks.get() != 0 || OwnerOf(loader_locks[0]) == tid ||
         OwnerOf(loader_locks[1]) == tid;
}

// Whether `pc` is in libc, the loader or a shared allocator, which have locks
// that nothing counts.
bool InSystemLibrary(uintptr_t pc);

// Whether `pc` is in the kernel's code for reading a clock. Allocators call it
// under their locks, but so do spinners, whose pause must not wait.
bool InVdso(uintptr_t pc);

// In interpose.cc. Looks up the functions that it forwards to.
void FindLockFunctions();

}  // namespace gort::internal

#endif  // GORT_INTERNAL_BASE_THREAD_LOCKS_H_
