// Redefining a function of libc's, and calling the definition that this hides.
//
//   GORT_REDEFINE(int, pthread_once, "___")(pthread_once_t* o, void (*f)()) {
//     return GORT_NEXT(pthread_once)(o, f);
//   }
//
// The hidden definition, called the next one, is that of a sanitizer, of a
// preloaded library or of libc. The dynamic loader finds it, unless it was
// linked into the same file as ours, as libc is by -static and Clang's
// sanitizers always are. There it can be reached only by a second name: a
// sanitizer's starts with "__interceptor_", and libc's with the prefix that is
// given to GORT_REDEFINE.

#ifndef GORT_INTERNAL_LIBC_NEXT_H_
#define GORT_INTERNAL_LIBC_NEXT_H_

#include <dlfcn.h>

#include "gort/internal/base/race.h"
#include "gort/internal/base/upcalls.h"

// For code that a sanitizer itself calls, before it is ready to check anything.
// Such code may call only functions that are marked so too, or always inlined.
#ifdef __clang__
#define GORT_UNINSTRUMENTED __attribute__((disable_sanitizer_instrumentation))
#else
#define GORT_UNINSTRUMENTED __attribute__((no_sanitize("address", "thread")))
#endif

// Our definitions are weak, so that a program may have its own. A sanitizer's
// are weak too, and come first on the link line, so beside one ours are strong.
#if defined(GORT_INTERNAL_TSAN) || defined(GORT_INTERNAL_ASAN)
#define GORT_LINKAGE __attribute__((used))
#define GORT_SECOND_NAME(name, prefix) "__interceptor_" #name
#else
#define GORT_LINKAGE __attribute__((used, weak))
#define GORT_SECOND_NAME(name, prefix) prefix #name
#endif

// Begins the definition of `name`, up to its parameters. The next definition is
// looked up at load, because a lookup waits for any thread that is in dlopen.
#define GORT_REDEFINE(Result, name, prefix)                                    \
  [[gnu::weak]] extern char second_##name asm(GORT_SECOND_NAME(name, prefix)); \
  static constinit gort::internal::NextDefinition next_##name = {              \
      #name, &second_##name,                                                   \
      "a static program that calls " #name                                     \
      " must link with -Wl,-u," prefix #name};                                 \
  [[gnu::constructor(101)]] static void Find_##name() { next_##name.Find(); }  \
  extern "C" GORT_LINKAGE Result name

#define GORT_NEXT(name) reinterpret_cast<decltype(&name)>(next_##name.Get())

namespace gort::internal {

struct NextDefinition {
  // dlsym allocates only when it fails, so an allocator may lead here. Nothing
  // follows us if libc was loaded first; its definition is then the default.
  //
  // RTLD_NEXT searches after the shared object that calls dlsym, so each object
  // must call its own copy of this function. That is why it is hidden.
  [[gnu::cold, gnu::noinline, gnu::visibility("hidden")]]
  GORT_UNINSTRUMENTED void* Find() {
    Dl_info theirs;
    Dl_info ours;
    const bool in_same_file =
        by_second_name != nullptr &&
        (dladdr(by_second_name, &theirs) == 0 ||
         (dladdr(this, &ours) != 0 && ours.dli_fbase == theirs.dli_fbase));
    void* next = in_same_file ? by_second_name : dlsym(RTLD_NEXT, name);
    if (next == nullptr) next = dlsym(RTLD_DEFAULT, name);
    __atomic_store_n(&found, next, __ATOMIC_RELAXED);
    return next;
  }

  // Relaxed: the pointer is all that is published.
  [[gnu::always_inline]] void* Get() {
    void* next = __atomic_load_n(&found, __ATOMIC_RELAXED);
    if (next == nullptr) next = Find();
    if (next == nullptr) Fatal(text_if_missing);
    return next;
  }

  const char* name;
  void* by_second_name;  // Null unless something else brought it in.
  const char* text_if_missing;
  void* found = nullptr;
};

}  // namespace gort::internal

#endif  // GORT_INTERNAL_LIBC_NEXT_H_
