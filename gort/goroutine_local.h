// What `thread_local` is to a thread.

#ifndef GORT_GOROUTINE_LOCAL_H_
#define GORT_GOROUTINE_LOCAL_H_

#include "gort/internal/sched/spawn/locals.h"

namespace gort {

// One `T` for each goroutine or plain thread that uses it.
//
//   constinit GoroutineLocal<std::string> request_id;
//   *request_id = "a41f";
//
// A value is value-initialized on first use, and is not inherited. Its own
// goroutine destroys it at its end, newest first; the destructor may block.
// If the GoroutineLocal is destroyed first, as a member of some object may be,
// that destroys all its values, except at exit, and waits for any that their
// goroutines are destroying.
template <typename T>
class GoroutineLocal {
 public:
  constexpr GoroutineLocal() = default;
  GoroutineLocal(const GoroutineLocal&) = delete;
  GoroutineLocal& operator=(const GoroutineLocal&) = delete;

  T& Get() const {
    internal::LocalKey::Value* found = key_.Find();
    if (found == nullptr) {
      found = new Value;
      key_.Add(found);
    }
    return static_cast<Value*>(found)->value;
  }

  T& operator*() const { return Get(); }
  T* operator->() const { return &Get(); }

 private:
  struct Value final : internal::LocalKey::Value {
    T value = T();
  };

  internal::LocalKey key_;
};

}  // namespace gort

#endif  // GORT_GOROUTINE_LOCAL_H_
