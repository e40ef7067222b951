// Thread-specific data that follows the goroutine.
//
// Abseil's Mutex, GoogleTest and OpenSSL keep their state for each thread under
// pthread keys: the locks that it holds, its SCOPED_TRACEs, its queue of
// errors. That state belongs to whatever the thread is doing, so a goroutine
// needs its own. This file redefines the four functions of keys. On a
// goroutine, the values of those libraries' keys are kept in a list of the
// goroutine's, and their destructors run when it ends. A switch does nothing
// for this.
//
// Every other key stays with the thread, and must. An allocator's key, for one,
// exists to free a thread_local cache when the thread ends.

#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdint>
#include <new>
#include <string_view>
#include <utility>

#include "absl/base/config.h"
#include "gort/goroutine_local.h"
#include "gort/internal/base/os.h"
#include "gort/internal/base/thread_state.h"
#include "gort/internal/libc/next.h"
#include "gort/internal/sched/goroutine.h"

// The functions by which the three libraries are known where they are linked
// statically. Each is null if the program lacks it.
extern "C" {
[[gnu::weak]] void DeleteThreadLocalValue(void* value);  // GoogleTest's.
[[gnu::weak]] int CRYPTO_THREAD_init_local(pthread_key_t*, void (*)(void*));
// OpenSSL 3.5 and 3.6 make their keys in this one.
[[gnu::weak]] int ossl_thread_init_local(pthread_key_t*, void (*)(void*));
}
namespace absl {
ABSL_NAMESPACE_BEGIN
namespace base_internal {
[[gnu::weak]] struct ThreadIdentity* CurrentThreadIdentityIfPresent();
}
ABSL_NAMESPACE_END
}  // namespace absl

namespace gort::internal {

constinit char key_functions = 0;  // Brings this file into a link.

// A node of a goroutine's list, which is in the order of the keys' numbers. A
// node is complete before it is linked, and stays until the goroutine ends, so
// that a signal handler may read the list.
struct KeyValue {
  KeyValue* next;
  pthread_key_t key;
  uint64_t generation = 0;  // That of the key when `value` was set.
  void* value = nullptr;
};

namespace {

enum KeyOwner : uint8_t { kUndecided, kThread, kGoroutine };

// libc reuses the number of a deleted key, and `generation` keeps the new key
// from finding the old one's values.
struct Key {
  GORT_UNINSTRUMENTED void Reset(void (*new_destructor)(void*), void* caller) {
    destructor = new_destructor;
    creator = caller;
    owner = kUndecided;
    ++generation;
  }

  void (*destructor)(void*);
  void* creator;  // Where pthread_key_create returned to.
  uint64_t generation;
  KeyOwner owner;  // Decided when a goroutine first uses the key.
};

// Not a std::array, whose operator[] a sanitizer would instrument.
constinit Key keys[PTHREAD_KEYS_MAX] = {};

bool IsOpenSslsOrGoogleTests(const Key& key) {
  constexpr uintptr_t kLongestFunction = 256;
  const auto creator = reinterpret_cast<uintptr_t>(key.creator);
  for (auto* function : {&CRYPTO_THREAD_init_local, &ossl_thread_init_local}) {
    const auto begin = reinterpret_cast<uintptr_t>(function);
    if (begin != 0 && creator - begin < kLongestFunction) return true;
  }
  return key.destructor != nullptr && key.destructor == &DeleteThreadLocalValue;
}

// A shared library may hide those functions, or be loaded after gort.
bool IsFromSharedLibrary(const Key& key) {
  const std::string_view path = ObjectAt(key.creator);
  const std::string_view file = path.substr(path.rfind('/') + 1);
  return std::ranges::any_of(
      std::array{"libabsl_base.", "libcrypto.", "libgmock.", "libgtest."},
      [&](const char* name) { return file.starts_with(name); });
}

// Abseil's key is the one that CurrentThreadIdentityIfPresent reads. So this
// calls that function, and if it comes back here, the key is Abseil's.
// Relaxed: every goroutine would come to the same decision.
bool FollowsGoroutine(pthread_key_t number) {
  [[gnu::tls_model("initial-exec")]] static thread_local bool asking_abseil;
  const RaceHidden hidden;
  Key& key = keys[number];
  const std::atomic_ref owner(key.owner);
  if (owner.load(std::memory_order_relaxed) == kUndecided) {
    if (asking_abseil || IsOpenSslsOrGoogleTests(key) ||
        IsFromSharedLibrary(key)) {
      owner = kGoroutine;
    } else if (auto* ask =
                   &absl::base_internal::CurrentThreadIdentityIfPresent) {
      asking_abseil = true;
      ask();
      asking_abseil = false;
    }
    KeyOwner undecided = kUndecided;
    owner.compare_exchange_strong(undecided, kThread);
  }
  return owner.load(std::memory_order_relaxed) == kGoroutine;
}

// For a key that stays with the thread this calls nothing, since an allocator
// may be here with a lock held: see InSystemLibrary.
[[gnu::always_inline]] inline bool IsOwnKey(pthread_key_t key) {
  return ThisThread().goroutine != nullptr && key < PTHREAD_KEYS_MAX &&
         __atomic_load_n(&keys[key].owner, __ATOMIC_RELAXED) != kThread &&
         FollowsGoroutine(key);
}

// Relaxed: only the goroutine itself uses its list. Null until it has used a
// GoroutineLocal.
GoroutineExtras* OwnExtras() {
  return ThisThread().goroutine->extras.load(std::memory_order_relaxed);
}

// The link that leads to the node of `key`, or to where that would be.
KeyValue*& LinkTo(pthread_key_t key) {
  KeyValue** link = &OwnExtras()->key_values;
  while (*link != nullptr && (*link)->key < key) link = &(*link)->next;
  return *link;
}

// Runs the keys' destructors when its goroutine ends. As POSIX has it, each
// still sees the other keys' values, and may set more, for a few rounds. They
// run in glibc's order, which OpenSSL 4 relies on to free its state.
struct KeyDestructors {
  ~KeyDestructors() {
    KeyValue*& list = OwnExtras()->key_values;
    for (int round = 0; round < PTHREAD_DESTRUCTOR_ITERATIONS; ++round) {
      for (KeyValue* node = list; node != nullptr; node = node->next) {
        const Key& key = keys[node->key];
        if (node->value != nullptr && node->generation == key.generation &&
            key.destructor != nullptr) {
          key.destructor(std::exchange(node->value, nullptr));
        }
      }
    }
    while (list != nullptr) delete std::exchange(list, list->next);
  }
};

constinit GoroutineLocal<KeyDestructors> key_destructors;

void* GetOwnValue(pthread_key_t key) {
  const KeyValue* node = OwnExtras() == nullptr ? nullptr : LinkTo(key);
  if (node == nullptr || node->key != key) return nullptr;
  return node->generation == keys[key].generation ? node->value : nullptr;
}

int SetOwnValue(pthread_key_t key, const void* value) try {
  if (OwnExtras() == nullptr || OwnExtras()->key_values == nullptr) {
    key_destructors.Get();
  }
  KeyValue*& node = LinkTo(key);
  if (node == nullptr || node->key != key) {
    auto* added = new KeyValue{node, key};
    std::atomic_signal_fence(std::memory_order_seq_cst);
    node = added;
  }
  node->value = const_cast<void*>(value);
  node->generation = keys[key].generation;
  return 0;
} catch (const std::bad_alloc&) {
  return ENOMEM;
}

}  // namespace
}  // namespace gort::internal

using namespace gort::internal;  // NOLINT(google-build-using-namespace)

GORT_REDEFINE(GORT_UNINSTRUMENTED int, pthread_key_create,
              "___")(pthread_key_t* key, void (*destructor)(void*)) noexcept {
  const int error = GORT_NEXT(pthread_key_create)(key, destructor);
  if (error == 0) keys[*key].Reset(destructor, __builtin_return_address(0));
  return error;
}

GORT_REDEFINE(GORT_UNINSTRUMENTED int, pthread_key_delete,
              "___")(pthread_key_t key) noexcept {
  if (key < PTHREAD_KEYS_MAX) keys[key].Reset(nullptr, nullptr);
  return GORT_NEXT(pthread_key_delete)(key);
}

GORT_REDEFINE(GORT_UNINSTRUMENTED void*, pthread_getspecific,
              "___")(pthread_key_t key) noexcept {
  return IsOwnKey(key) ? GetOwnValue(key) : GORT_NEXT(pthread_getspecific)(key);
}

GORT_REDEFINE(GORT_UNINSTRUMENTED int, pthread_setspecific,
              "___")(pthread_key_t key, const void* value) noexcept {
  return IsOwnKey(key) ? SetOwnValue(key, value)
                       : GORT_NEXT(pthread_setspecific)(key, value);
}
