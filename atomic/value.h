// Atomics that keep what was loaded from them alive, as Go's collector does.
//
// No call here can wait, unless the destructor of a replaced value does.

#ifndef GORT_ATOMIC_VALUE_H_
#define GORT_ATOMIC_VALUE_H_

#include <concepts>
#include <memory>
#include <optional>
#include <utility>

#include "gort/atomic/internal/value_core.h"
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
    internal::SchedulePoint(internal::Op::kAtomicLoad, this);
    internal::SpinLockHolder hold(lock_);
    internal::RaceAcquire(this);
    return value_;
  }

  void Store(std::shared_ptr<T> value) {
    Exchange(internal::Op::kAtomicStore, value);
  }

  // Returns the old value.
  std::shared_ptr<T> Swap(std::shared_ptr<T> value) {
    Exchange(internal::Op::kAtomicSwap, value);
    return value;
  }

  // Stores `value` if it points to the same object as `old`.
  bool CompareAndSwap(const std::shared_ptr<T>& old, std::shared_ptr<T> value) {
    return Exchange(internal::Op::kAtomicCompareAndSwap, value, &old);
  }

 private:
  // The old value leaves in `value`, so that it is destroyed without the lock.
  [[gnu::always_inline]] bool Exchange(
      internal::Op operation, std::shared_ptr<T>& value,
      const std::shared_ptr<T>* expected = nullptr) {
    internal::SchedulePoint(operation, this);
    internal::SpinLockHolder hold(lock_);
    internal::RaceAcquire(this);  // Even a Store may destroy the old value.
    if (expected != nullptr && value_ != *expected) return false;
    internal::RaceRelease(this);
    value_.swap(value);
    return true;
  }

  mutable internal::SpinLock lock_;
  std::shared_ptr<T> value_;
};

// Go's atomic.Value: holds nothing at first, and then an immutable `T`.
//
//   atomic::Value<Config> config;
//   config.Store(ReadConfig());
//   std::shared_ptr<const Config> now = config.Load();  // Survives any Store.
//   int limit = config.Borrow()->limit;  // Cheaper, for a brief look.
//
// Reads scale with cores. In return, the store that replaces a value which has
// been read thousands of times takes a system call.
//
// Go's panics for a nil or a differently typed value are compile errors here.
template <typename T>
class Value {
 public:
  // What Borrow returns: a pointer to the value, or null, which keeps that
  // value alive until the end of its own scope. It cannot be copied or moved.
  class [[nodiscard]] Borrowed {
   public:
    const T* get() const { return static_cast<const T*>(reader_.get()); }
    const T& operator*() const { return *get(); }
    const T* operator->() const { return get(); }
    explicit operator bool() const { return get() != nullptr; }

   private:
    friend class Value;

    [[gnu::always_inline]] explicit Borrowed(const internal::ValueCore& core)
        : reader_(core) {}

    const internal::ValueCore::Reader reader_;
  };

  constexpr Value() = default;

  // Null before the first store. Two results of one value compare equal, but
  // need not share a `use_count`.
  std::shared_ptr<const T> Load() const {
    const Borrowed value(core_);
    if (!value) return nullptr;
    return std::shared_ptr<const T>(value.reader_.owner(), value.get());
  }

  // A Load that counts no reference. The borrower may block, and may call
  // Store. No writer waits for it: a replaced value dies with the last borrow
  // that began before the store was over. But each store to a Value or a Map
  // looks at every open borrow, so use Load for what thousands of goroutines
  // keep while they wait.
  [[gnu::always_inline]] Borrowed Borrow() const { return Borrowed(core_); }

  void Store(T value) { Exchange(internal::Op::kAtomicStore, value); }

  // Returns the old value, or null.
  std::shared_ptr<const T> Swap(T value) {
    return std::static_pointer_cast<const T>(
        Exchange(internal::Op::kAtomicSwap, value));
  }

  // Stores `value` if the present one equals `old`.
  bool CompareAndSwap(const T& old, T value)
    requires std::equality_comparable<T>
  {
    const Owner owner = Own(value);
    for (;;) {
      const Borrowed present(core_);
      if (!present || !(*present == old)) return false;
      if (core_.CompareAndSwap(present.reader_, owner)) return true;
    }
  }

  // Stores `value` if there is none yet: Go's `CompareAndSwap(nil, value)`.
  bool CompareAndSwap(std::nullopt_t, T value) {
    const Borrowed present(core_);
    return !present && core_.CompareAndSwap(present.reader_, Own(value));
  }

 private:
  using Owner = internal::ValueCore::Owner;

  static Owner Own(T& value) { return std::make_shared<T>(std::move(value)); }

  Owner Exchange(internal::Op operation, T& value) {
    Owner owner = Own(value);
    internal::SchedulePoint(operation, &core_);
    return core_.Swap(std::move(owner));
  }

  internal::ValueCore core_;
};

}  // namespace gort::atomic

#endif  // GORT_ATOMIC_VALUE_H_
