// The locks of libc's that belong to a thread.
//
// glibc records which thread owns a mutex, a write lock, a running
// pthread_once, a locked FILE and the loader's locks. A goroutine that holds
// one must not change thread, and no other goroutine may run on its thread,
// since that would pass for the owner. The scheduler sees to both whenever
// HoldsThreadLock is true, and this file makes it true: it redefines the
// functions that take and release such locks, to count them in
// `ThreadState::os_locks`.
//
// This folder is a library over the core, which works without it. Only here may
// gort define a symbol of libc's, or read a structure that is private to glibc.

#include <dlfcn.h>
#include <elf.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <threads.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <climits>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <new>

#include "gort/internal/base/os.h"
#include "gort/internal/base/thread_state.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/libc/next.h"
#include "gort/internal/process/lifecycle.h"
#include "gort/internal/sched/bubble.h"

namespace gort::internal {

extern char key_functions;  // In keys.cc.

namespace {

// A linker takes from an archive only the files that something refers to. These
// references bring in keys.cc and, under -static, libc's functions for FILEs.
[[gnu::used]] constexpr const char* kAlsoLinked = &key_functions;
asm(".globl _IO_flockfile, _IO_ftrylockfile, _IO_funlockfile, fmemopen");

// POSIX and C11 both report success by 0. A robust mutex whose owner has died
// is taken too.
[[gnu::always_inline]] inline int CountLock(int result) {
  if (result == 0 || result == EOWNERDEAD) ThisThread().os_locks.Enter();
  return result;
}

// POSIX forbids unlocking another thread's mutex, but glibc lets it pass, so
// the count must not wrap. The goroutine that locked such a mutex keeps its
// thread for good.
[[gnu::always_inline]] inline int CountUnlock(int result) {
  Depth& held = ThisThread().os_locks;
  if (result == 0 && held.get() != 0) held.Leave();
  return result;
}

// Makes a call by `in_libc`. In a test's bubble the bubble does that, since it
// may first let other goroutines run. The return address tells it whose call
// this is: being inlined, this function has that of its caller.
[[gnu::always_inline]] inline int Offer(Op op, void* lock,
                                        const timespec* until, auto in_libc) {
  if (!InBubble()) [[likely]] {
    return in_libc();
  }
  return ThisThread().bubble->OnStdLock({op, lock, __builtin_return_address(0),
                                         until, decltype(in_libc)(in_libc)});
}

GORT_UNINSTRUMENTED bool IsDefault(const pthread_mutex_t& mutex) {
  return mutex.__data.__kind == PTHREAD_MUTEX_DEFAULT;
}

// Counts a lock that libc holds while it calls the program back.
class [[nodiscard]] CountedScope {
 public:
  CountedScope() { CountLock(0); }
  CountedScope(const CountedScope&) = delete;
  CountedScope& operator=(const CountedScope&) = delete;
  ~CountedScope() { CountUnlock(0); }
};

// libc locks a FILE without calling flockfile, and calls the functions of a
// stream from fopencookie under that lock. This wraps them, to count it.
struct Cookie {
  template <auto kFunction, typename... Args>
  static auto Call(void* cookie, Args... args) {
    const Cookie& self = *static_cast<Cookie*>(cookie);
    const CountedScope scope;
    return (self.functions.*kFunction)(self.inner, args...);
  }

  static int Close(void* cookie) {
    const auto [inner, functions] = *static_cast<Cookie*>(cookie);
    delete static_cast<Cookie*>(cookie);
    const CountedScope scope;
    return functions.close == nullptr ? 0 : functions.close(inner);
  }

  void* inner;
  cookie_io_functions_t functions;
};

// The loader's locks are read where they lie. A wrapper round dlopen would not
// do: it would become dlopen's caller, whose RUNPATH decides where a library is
// sought.
//
// glibc exports neither lock, but they are adjacent recursive mutexes in the
// loader's data: first that of dlopen and dlclose, and then that of
// dl_iterate_phdr. This runs inside dl_iterate_phdr, so the second is the one
// that this thread owns. The lock for thread-local storage comes next in
// memory, but is never held here, so the first match is right.
GORT_UNINSTRUMENTED void FindLoaderLocks(const LoadedSegment& data) {
  const pid_t self = gettid();
  for (size_t at = 0; at + 2 * sizeof(pthread_mutex_t) <= data.size;
       at += alignof(pthread_mutex_t)) {
    auto* pair = reinterpret_cast<pthread_mutex_t*>(data.begin + at);
    if (pair[0].__data.__kind == PTHREAD_MUTEX_RECURSIVE_NP &&
        pair[1].__data.__kind == PTHREAD_MUTEX_RECURSIVE_NP &&
        pair[1].__data.__owner == self) {
      loader_lock_owners = {&pair[0].__data.__owner, &pair[1].__data.__owner};
      return;
    }
  }
}

// Whether the link has kept our definitions from the other shared objects.
constinit bool definitions_are_hidden = false;

// dladdr names only the symbols that are exported. Like dlsym it waits for any
// thread that is in dlopen, so neither is left until the runtime starts.
[[gnu::constructor(101)]] void InspectLink() {
  Dl_info symbol = {};
  definitions_are_hidden =
      *LoaderObject() != '\0' &&
      dladdr(reinterpret_cast<void*>(&pthread_mutex_lock), &symbol) != 0 &&
      symbol.dli_sname == nullptr;
  libc_thread_count =
      static_cast<unsigned*>(dlsym(RTLD_DEFAULT, "__nptl_nthreads"));
}

}  // namespace

void StartLibcLocks() {
  const char* const loader = LoaderObject();
  ForEachSegment([&](const LoadedSegment& segment) {
    if (*loader != '\0' && segment.object == loader &&
        segment.type == PT_LOAD && (segment.flags & PF_W) != 0) {
      FindLoaderLocks(segment);
    }
  });
  if (definitions_are_hidden) {
    Warn(
        "--exclude-libs or a version script hides gort's pthread_mutex_lock "
        "and its kin, so a goroutine may change thread while it holds a shared "
        "library's lock: export them, or link only gort's core");
  }
}

// The lock of a function-local static, which the compiler takes round its
// initializer. These functions replace those of the C++ library, and do not
// call them, since one that is linked statically leaves none to call. TSan
// brings its own.
#ifndef GORT_INTERNAL_TSAN

namespace {

// The ABI fixes only the guard's size and kDone, which compiled code tests. The
// other states are libstdc++'s, so that the two can share a guard.
enum GuardState : uint32_t {
  kFree,
  kDone,
  kRunning = 0x100,
  kAwaited = 0x10100
};

struct StaticGuard {
  void Finish(GuardState next) {
    runner = 0;
    if (state.exchange(next) == kAwaited) Futex(FUTEX_WAKE, INT_MAX);
    CountUnlock(0);
  }

  // Not FutexWait, since libstdc++ leaves out FUTEX_PRIVATE_FLAG.
  void Futex(int operation, uint32_t value) {
    const ErrnoSaver saver;
    syscall(SYS_futex, &state, operation, value, nullptr);
  }

  std::atomic<GuardState> state;
  std::atomic<pid_t> runner;  // The thread that is in the initializer.
};

// The compiler's own name for the type. LTO compares it with ours.
using GuardWord = long long;  // NOLINT(google-runtime-int)

}  // namespace

// The labels avoid a clash with <cxxabi.h>, whose types differ among libraries.
GORT_LINKAGE int AcquireGuard(GuardWord* word) asm("__cxa_guard_acquire");
GORT_LINKAGE void ReleaseGuard(GuardWord* word) asm("__cxa_guard_release");
GORT_LINKAGE void AbortGuard(GuardWord* word) asm("__cxa_guard_abort");

// Returns 1 if the caller is to run the initializer. A waiter blocks its
// thread: to park would move a goroutine that has made no gort call.
int AcquireGuard(GuardWord* word) {
  StaticGuard& guard = *reinterpret_cast<StaticGuard*>(word);
  for (auto seen = kFree; !guard.state.compare_exchange_strong(seen, kRunning);
       seen = kFree) {
    if ((seen & kDone) != 0) return 0;
    if (guard.runner == gettid()) {
      Warn(
          "recursive initialization: a static's initializer has re-entered it");
      std::abort();
    }
    if (guard.state.compare_exchange_strong(seen, kAwaited)) {
      guard.Futex(FUTEX_WAIT, kAwaited);
    }
  }
  CountLock(0);
  guard.runner = gettid();
  return 1;
}

void ReleaseGuard(GuardWord* word) {
  reinterpret_cast<StaticGuard*>(word)->Finish(kDone);
}

void AbortGuard(GuardWord* word) {
  reinterpret_cast<StaticGuard*>(word)->Finish(kFree);
}

#endif  // GORT_INTERNAL_TSAN

}  // namespace gort::internal

using namespace gort::internal;  // NOLINT(google-build-using-namespace)

// A default mutex cannot fail, so it is counted first, and these end in a jump.
GORT_REDEFINE(int, pthread_mutex_lock, "___")(pthread_mutex_t* lock) noexcept {
  return Offer(Op::kStdLock, lock, nullptr, [lock] {
    if (!IsDefault(*lock))
      return CountLock(GORT_NEXT(pthread_mutex_lock)(lock));
    CountLock(0);
    return GORT_NEXT(pthread_mutex_lock)(lock);
  });
}

GORT_REDEFINE(int, pthread_mutex_unlock,
              "___")(pthread_mutex_t* lock) noexcept {
  return Offer(Op::kStdUnlock, lock, nullptr, [lock] {
    if (!IsDefault(*lock))
      return CountUnlock(GORT_NEXT(pthread_mutex_unlock)(lock));
    CountUnlock(0);
    return GORT_NEXT(pthread_mutex_unlock)(lock);
  });
}

// POSIX's other functions come in three shapes.
#define GORT_PLAIN(name, op, Lock, Count)                       \
  GORT_REDEFINE(int, name, "___")(Lock * lock) noexcept {       \
    return Offer(Op::op, lock, nullptr,                         \
                 [=] { return Count(GORT_NEXT(name)(lock)); }); \
  }
#define GORT_TIMED(name, op, Lock)                                         \
  GORT_REDEFINE(int, name, "___")(Lock * lock,                             \
                                  const timespec* until) noexcept {        \
    return Offer(Op::op, lock, until,                                      \
                 [=] { return CountLock(GORT_NEXT(name)(lock, until)); }); \
  }
#define GORT_CLOCKED(name, op, Lock)                                \
  GORT_REDEFINE(int, name, "___")(Lock * lock, clockid_t clock,     \
                                  const timespec* until) noexcept { \
    return Offer(Op::op, lock, until, [=] {                         \
      return CountLock(GORT_NEXT(name)(lock, clock, until));        \
    });                                                             \
  }

GORT_PLAIN(pthread_mutex_trylock, kStdTryLock, pthread_mutex_t, CountLock)
GORT_TIMED(pthread_mutex_timedlock, kStdLock, pthread_mutex_t)
GORT_CLOCKED(pthread_mutex_clocklock, kStdLock, pthread_mutex_t)

// A read lock has no owner, but is counted too, since one function releases
// both kinds.
using RWLock = pthread_rwlock_t;
GORT_PLAIN(pthread_rwlock_rdlock, kStdReadLock, RWLock, CountLock)
GORT_PLAIN(pthread_rwlock_tryrdlock, kStdTryReadLock, RWLock, CountLock)
GORT_TIMED(pthread_rwlock_timedrdlock, kStdReadLock, RWLock)
GORT_CLOCKED(pthread_rwlock_clockrdlock, kStdReadLock, RWLock)
GORT_PLAIN(pthread_rwlock_wrlock, kStdWriteLock, RWLock, CountLock)
GORT_PLAIN(pthread_rwlock_trywrlock, kStdTryWriteLock, RWLock, CountLock)
GORT_TIMED(pthread_rwlock_timedwrlock, kStdWriteLock, RWLock)
GORT_CLOCKED(pthread_rwlock_clockwrlock, kStdWriteLock, RWLock)
GORT_PLAIN(pthread_rwlock_unlock, kStdSharedUnlock, RWLock, CountUnlock)

// Bubbles do not schedule C11's locks, nor a FILE's.
#define GORT_COUNTED(name, Lock, Count)                                        \
  GORT_REDEFINE(int, name, "__")(Lock * lock) noexcept(noexcept(name(lock))) { \
    return Count(GORT_NEXT(name)(lock));                                       \
  }

GORT_COUNTED(mtx_lock, mtx_t, CountLock)
GORT_COUNTED(mtx_trylock, mtx_t, CountLock)
GORT_REDEFINE(int, mtx_timedlock, "__")(mtx_t* lock, const timespec* until) {
  return CountLock(GORT_NEXT(mtx_timedlock)(lock, until));
}
GORT_COUNTED(mtx_unlock, mtx_t, CountUnlock)

GORT_COUNTED(ftrylockfile, FILE, CountLock)

GORT_REDEFINE(void, flockfile, "__")(FILE* file) noexcept {
  GORT_NEXT(flockfile)(file);
  CountLock(0);
}

GORT_REDEFINE(void, funlockfile, "__")(FILE* file) noexcept {
  GORT_NEXT(funlockfile)(file);
  CountUnlock(0);
}

GORT_REDEFINE(int, pthread_once, "___")(pthread_once_t* once, void (*run)()) {
  return Offer(Op::kStdCallOnce, once, nullptr, [=] {
    const CountedScope scope;
    return GORT_NEXT(pthread_once)(once, run);
  });
}

GORT_REDEFINE(void, call_once, "__")(once_flag* once, void (*run)()) {
  const CountedScope scope;
  GORT_NEXT(call_once)(once, run);
}

GORT_REDEFINE(FILE*, fopencookie,
              "_IO_")(void* inner, const char* mode,
                      cookie_io_functions_t functions) noexcept {
  using Functions = cookie_io_functions_t;
  auto* cookie = new (std::nothrow) Cookie{inner, functions};
  if (cookie == nullptr) return nullptr;
  if (functions.read) functions.read = &Cookie::Call<&Functions::read>;
  if (functions.write) functions.write = &Cookie::Call<&Functions::write>;
  if (functions.seek) functions.seek = &Cookie::Call<&Functions::seek>;
  functions.close = &Cookie::Close;
  FILE* file = GORT_NEXT(fopencookie)(cookie, mode, functions);
  if (file == nullptr) delete cookie;
  return file;
}

// Not a lock: see step 1 in process/exit.cc. Under -static the linker prefers
// libc's definition to this weak one.
GORT_REDEFINE(void, exit, "__")(int status) noexcept {
  WatchThreadForExit();
  GORT_NEXT(exit)(status);
  __builtin_unreachable();
}
