// A variable that belongs to a goroutine, as a `thread_local` does to a thread.
//
// Calls that can wait: a GoroutineLocal's destructor.

#ifndef GORT_GOROUTINE_LOCAL_H_
#define GORT_GOROUTINE_LOCAL_H_

#include "gort/internal/sched/spawn/locals.h"

namespace gort {

// One `T` for each goroutine or plain thread that uses it.
//
//   constinit GoroutineLocal<std::string> request_id;
//   *request_id = "a41f";
//
// A goroutine's value is value-initialized when it first uses it, and a new
// goroutine inherits none. When a goroutine ends it destroys its values, newest
// first. Their destructors may block.
//
// The GoroutineLocal may be destroyed first, as a member of some object can be.
// It then destroys all its values, and waits for any that their goroutines are
// destroying. Once the process is exiting it leaves them alone.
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
