// The libc functions that take and release a lock of the calling thread's,
// defined again so that gort can count those locks. Each forwards to the next
// definition: a sanitizer's, a preloaded library's or libc's.
//
// They are weak, so a program may define its own. A sanitizer's are weak too,
// and come first on the link line, so beside one ours are strong.

#include <dlfcn.h>
#include <pthread.h>
#include <threads.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <ctime>
#include <new>

#include "gort/internal/base/race.h"
#include "gort/internal/base/thread_locks.h"
#include "gort/internal/base/thread_state.h"
#include "gort/internal/base/upcalls.h"

#ifdef GORT_NO_INTERPOSITION

void gort::internal::FindLockFunctions() {}

#else

#define GORT_LOCK_FUNCTIONS(X)  \
  X(pthread_mutex_lock)         \
  X(pthread_mutex_trylock)      \
  X(pthread_mutex_timedlock)    \
  X(pthread_mutex_clocklock)    \
  X(pthread_mutex_unlock)       \
  X(pthread_rwlock_rdlock)      \
  X(pthread_rwlock_tryrdlock)   \
  X(pthread_rwlock_timedrdlock) \
  X(pthread_rwlock_clockrdlock) \
  X(pthread_rwlock_wrlock)      \
  X(pthread_rwlock_trywrlock)   \
  X(pthread_rwlock_timedwrlock) \
  X(pthread_rwlock_clockwrlock) \
  X(pthread_rwlock_unlock)      \
  X(pthread_once)               \
  X(mtx_lock)                   \
  X(mtx_trylock)                \
  X(mtx_timedlock)              \
  X(mtx_unlock)                 \
  X(call_once)                  \
  X(flockfile)                  \
  X(ftrylockfile)               \
  X(funlockfile)                \
  X(fopencookie)

// Each function's second name, if the linker finds one.
#if defined(GORT_INTERNAL_TSAN) || defined(GORT_INTERNAL_ASAN)
#define GORT_INTERPOSED extern "C" [[gnu::used]]
#define GORT_ALIAS(name) __interceptor_##name
#else
#define GORT_INTERPOSED extern "C" [[gnu::used, gnu::weak]]
#define GORT_ALIAS(name) __##name
#endif

#define GORT_DECLARE(name)                          \
  extern "C" [[gnu::weak]] void GORT_ALIAS(name)(); \
  static constinit std::atomic<void (*)()> next_##name;
GORT_LOCK_FUNCTIONS(GORT_DECLARE)

// The definition of `name` that ours hides.
#define GORT_NEXT(name) \
  reinterpret_cast<decltype(&name)>(gort::internal::Next(next_##name))

namespace gort::internal {
namespace {

using Function = void (*)();

// The alias is final if it is a sanitizer's, and in a program without a loader.
// Otherwise it serves while dlsym runs, which may allocate, and so lock.
void Find(std::atomic<Function>& next, const char* name, Function alias) {
  if (Function none = nullptr; !next.compare_exchange_strong(none, alias))
    return;
  if ((kRaceDetector || kAddressSanitizer) && alias != nullptr) return;
  if (void* found = dlsym(RTLD_NEXT, name)) {
    next.store(reinterpret_cast<Function>(found), std::memory_order_relaxed);
  }
}

[[gnu::cold, gnu::noinline]] Function FindOrDie(
    const std::atomic<Function>& next) {
  FindLockFunctions();
  if (const Function found = next.load(std::memory_order_relaxed)) return found;
  Fatal(
      "gort hides a lock function of libc's that a program linked with -static "
      "cannot reach: compile gort with -DGORT_NO_INTERPOSITION");
}

// Relaxed: the pointer is all that is published.
[[gnu::always_inline]] inline Function Next(const std::atomic<Function>& next) {
  const Function found = next.load(std::memory_order_relaxed);
  return found != nullptr ? found : FindOrDie(next);
}

// Both libraries report success by 0. A robust mutex whose owner died is taken.
[[gnu::always_inline]] inline int CountLock(int result) {
  if (result == 0 || result == EOWNERDEAD) ThisThread().os_locks.Enter();
  return result;
}

// POSIX forbids unlocking another thread's mutex, but glibc lets it pass, so
// the count must not wrap. The goroutine that locked it keeps its thread for
// good.
[[gnu::always_inline]] inline int CountUnlock(int result) {
  Depth& held = ThisThread().os_locks;
  if (result == 0 && held.get() != 0) held.Leave();
  return result;
}

// It may run before a sanitizer has started.
__attribute__((no_sanitize("address", "thread"))) bool IsDefault(
    const pthread_mutex_t& mutex) {
  return mutex.__data.__kind == PTHREAD_MUTEX_DEFAULT;
}

// For a lock that libc holds while it calls back.
class [[nodiscard]] CountedScope {
 public:
  CountedScope() { CountLock(0); }
  CountedScope(const CountedScope&) = delete;
  CountedScope& operator=(const CountedScope&) = delete;
  ~CountedScope() { CountUnlock(0); }
};

// A stream's own functions run under its lock, which libc takes out of sight.
struct Cookie {
  template <auto kMember, typename... Args>
  static auto Call(void* cookie, Args... args) {
    const Cookie& self = *static_cast<Cookie*>(cookie);
    const CountedScope scope;
    return (self.functions.*kMember)(self.inner, args...);
  }

  static int Close(void* cookie) {
    const Cookie self = *static_cast<Cookie*>(cookie);
    delete static_cast<Cookie*>(cookie);
    const CountedScope scope;
    return self.functions.close == nullptr ? 0
                                           : self.functions.close(self.inner);
  }

  void* inner;
  cookie_io_functions_t functions;
};

}  // namespace

// dlsym waits for whoever is inside dlopen, so it is not left until first use.
[[gnu::constructor]] void FindLockFunctions() {
#define GORT_FIND(name) Find(next_##name, #name, &GORT_ALIAS(name));
  GORT_LOCK_FUNCTIONS(GORT_FIND)
}

}  // namespace gort::internal

using gort::internal::CountedScope;
using gort::internal::CountLock;
using gort::internal::CountUnlock;
using gort::internal::IsDefault;
using gort::internal::ThisThread;

#define GORT_PLAIN(name, Lock, Count)             \
  GORT_INTERPOSED int name(Lock* lock) noexcept { \
    return Count(GORT_NEXT(name)(lock));          \
  }
#define GORT_TIMED(name, Lock)                                           \
  GORT_INTERPOSED int name(Lock* lock, const timespec* until) noexcept { \
    return CountLock(GORT_NEXT(name)(lock, until));                      \
  }
#define GORT_CLOCKED(name, Lock)                             \
  GORT_INTERPOSED int name(Lock* lock, clockid_t clock,      \
                           const timespec* until) noexcept { \
    return CountLock(GORT_NEXT(name)(lock, clock, until));   \
  }

// A default mutex cannot fail, so it is counted first, and these end in a jump.
GORT_INTERPOSED int pthread_mutex_lock(pthread_mutex_t* lock) noexcept {
  if (!IsDefault(*lock)) return CountLock(GORT_NEXT(pthread_mutex_lock)(lock));
  CountLock(0);
  return GORT_NEXT(pthread_mutex_lock)(lock);
}

GORT_INTERPOSED int pthread_mutex_unlock(pthread_mutex_t* lock) noexcept {
  if (!IsDefault(*lock))
    return CountUnlock(GORT_NEXT(pthread_mutex_unlock)(lock));
  CountUnlock(0);
  if (!NeedsAttention(ThisThread(), gort::internal::kPointAtUnlock))
      [[likely]] {
    return GORT_NEXT(pthread_mutex_unlock)(lock);
  }
  const int result = GORT_NEXT(pthread_mutex_unlock)(lock);
  if (ThisThread().os_locks.get() == 0) gort::internal::PassPointAtUnlock();
  return result;
}

GORT_PLAIN(pthread_mutex_trylock, pthread_mutex_t, CountLock)
GORT_TIMED(pthread_mutex_timedlock, pthread_mutex_t)
GORT_CLOCKED(pthread_mutex_clocklock, pthread_mutex_t)

// A read lock has no owner, but one function releases both kinds.
GORT_PLAIN(pthread_rwlock_rdlock, pthread_rwlock_t, CountLock)
GORT_PLAIN(pthread_rwlock_tryrdlock, pthread_rwlock_t, CountLock)
GORT_TIMED(pthread_rwlock_timedrdlock, pthread_rwlock_t)
GORT_CLOCKED(pthread_rwlock_clockrdlock, pthread_rwlock_t)
GORT_PLAIN(pthread_rwlock_wrlock, pthread_rwlock_t, CountLock)
GORT_PLAIN(pthread_rwlock_trywrlock, pthread_rwlock_t, CountLock)
GORT_TIMED(pthread_rwlock_timedwrlock, pthread_rwlock_t)
GORT_CLOCKED(pthread_rwlock_clockwrlock, pthread_rwlock_t)
GORT_PLAIN(pthread_rwlock_unlock, pthread_rwlock_t, CountUnlock)

GORT_PLAIN(ftrylockfile, FILE, CountLock)

GORT_INTERPOSED void flockfile(FILE* file) noexcept {
  GORT_NEXT(flockfile)(file);
  CountLock(0);
}

GORT_INTERPOSED void funlockfile(FILE* file) noexcept {
  GORT_NEXT(funlockfile)(file);
  CountUnlock(0);
}

GORT_INTERPOSED int mtx_lock(mtx_t* lock) {
  return CountLock(GORT_NEXT(mtx_lock)(lock));
}
GORT_INTERPOSED int mtx_trylock(mtx_t* lock) {
  return CountLock(GORT_NEXT(mtx_trylock)(lock));
}
GORT_INTERPOSED int mtx_timedlock(mtx_t* lock, const timespec* until) {
  return CountLock(GORT_NEXT(mtx_timedlock)(lock, until));
}
GORT_INTERPOSED int mtx_unlock(mtx_t* lock) {
  return CountUnlock(GORT_NEXT(mtx_unlock)(lock));
}

GORT_INTERPOSED int pthread_once(pthread_once_t* once, void (*run)()) {
  const CountedScope scope;
  return GORT_NEXT(pthread_once)(once, run);
}

GORT_INTERPOSED void call_once(once_flag* once, void (*run)()) {
  const CountedScope scope;
  GORT_NEXT(call_once)(once, run);
}

GORT_INTERPOSED FILE* fopencookie(void* inner, const char* mode,
                                  cookie_io_functions_t functions) noexcept {
  using gort::internal::Cookie;
  using Functions = cookie_io_functions_t;
  auto* cookie = new (std::nothrow) Cookie{inner, functions};
  if (cookie == nullptr) return nullptr;
  if (functions.read != nullptr)
    functions.read = &Cookie::Call<&Functions::read, char*, size_t>;
  if (functions.write != nullptr)
    functions.write = &Cookie::Call<&Functions::write, const char*, size_t>;
  if (functions.seek != nullptr)
    functions.seek = &Cookie::Call<&Functions::seek, off64_t*, int>;
  functions.close = &Cookie::Close;
  FILE* file = GORT_NEXT(fopencookie)(cookie, mode, functions);
  if (file == nullptr) delete cookie;
  return file;
}

#endif  // GORT_NO_INTERPOSITION
