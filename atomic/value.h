// Atomics that keep what was loaded from them alive, as Go's collector does.

#ifndef GORT_ATOMIC_VALUE_H_
#define GORT_ATOMIC_VALUE_H_

#include <concepts>
#include <memory>
#include <optional>
#include <utility>

#include "gort/internal/base/race.h"
#include "gort/internal/base/spin_lock.h"
#include "gort/internal/sched/wait/schedule_point.h"

namespace gort::atomic {

// The owning form of Pointer: an atomic std::shared_ptr, null at first.
//
//   atomic::SharedPointer<Routes> routes;
//   routes.Store(std::make_shared<Routes>(Parse(file)));  // A writer.
//   routes.Load()->Find(path);                            // Readers.
//
// Prefer it to std::atomic<std::shared_ptr<T>>, whose users spin while a
// preempted goroutine holds its lock. This one's holder is never preempted, and
// no destructor runs under it.
template <typename T>
class SharedPointer {
 public:
  constexpr SharedPointer() = default;
  explicit SharedPointer(std::shared_ptr<T> value) : value_(std::move(value)) {}
  SharedPointer(const SharedPointer&) = delete;
  SharedPointer& operator=(const SharedPointer&) = delete;

  std::shared_ptr<T> Load() const {
    internal::BubblePoint(internal::Op::kAtomicLoad, this);
    internal::SpinLockHolder hold(lock_);
    internal::RaceAcquire(this);
    return value_;
  }

  void Store(std::shared_ptr<T> value) {
    internal::BubblePoint(internal::Op::kAtomicStore, this);
    internal::SpinLockHolder hold(lock_);
    internal::RaceAcquire(this);  // The caller may destroy the old value.
    Exchange(value);
  }

  // Returns the old value.
  std::shared_ptr<T> Swap(std::shared_ptr<T> value) {
    internal::BubblePoint(internal::Op::kAtomicSwap, this);
    internal::SpinLockHolder hold(lock_);
    internal::RaceAcquire(this);
    Exchange(value);
    return value;
  }

  // Stores `value` if it points to the same object as `old`.
  bool CompareAndSwap(const std::shared_ptr<T>& old, std::shared_ptr<T> value) {
    internal::BubblePoint(internal::Op::kAtomicCompareAndSwap, this);
    internal::SpinLockHolder hold(lock_);
    internal::RaceAcquire(this);
    if (value_ != old) return false;
    Exchange(value);
    return true;
  }

 private:
  // The old value leaves in the caller's parameter, which outlives the hold.
  void Exchange(std::shared_ptr<T>& value) {
    internal::RaceRelease(this);
    value_.swap(value);
  }

  mutable internal::SpinLock lock_;
  std::shared_ptr<T> value_;
};

// Go's atomic.Value: holds nothing at first, and then an immutable `T`.
//
//   atomic::Value<Config> config;
//   config.Store(ReadConfig());
//   std::shared_ptr<const Config> now = config.Load();  // Survives any Store.
//
// Go's panics for a nil or a differently typed value are compile errors here.
template <typename T>
class Value {
 public:
  constexpr Value() = default;

  // Null before the first store.
  std::shared_ptr<const T> Load() const { return box_.Load(); }

  void Store(T value) { box_.Store(Box(std::move(value))); }

  // Returns the old value, or null.
  std::shared_ptr<const T> Swap(T value) {
    return box_.Swap(Box(std::move(value)));
  }

  // Stores `value` if the present one equals `old`.
  bool CompareAndSwap(const T& old, T value)
    requires std::equality_comparable<T>
  {
    const std::shared_ptr<const T> box = Box(std::move(value));
    for (;;) {
      const std::shared_ptr<const T> present = Load();
      if (present == nullptr || !(*present == old)) return false;
      if (box_.CompareAndSwap(present, box)) return true;
    }
  }

  // Stores `value` if there is none yet: Go's `CompareAndSwap(nil, value)`.
  bool CompareAndSwap(std::nullopt_t, T value) {
    return box_.CompareAndSwap(nullptr, Box(std::move(value)));
  }

 private:
  static std::shared_ptr<const T> Box(T&& value) {
    return std::make_shared<T>(std::move(value));
  }

  SharedPointer<const T> box_;
};

}  // namespace gort::atomic

#endif  // GORT_ATOMIC_VALUE_H_
