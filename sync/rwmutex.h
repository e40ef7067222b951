// A lock for many readers or one writer.
//
// Calls that can wait: Lock and RLock.

#ifndef GORT_SYNC_RWMUTEX_H_
#define GORT_SYNC_RWMUTEX_H_

#include <cstdint>

#include "absl/base/thread_annotations.h"
#include "gort/internal/base/race.h"
#include "gort/internal/sched/wait/schedule_point.h"
#include "gort/sync/internal/lock_word.h"
#include "gort/sync/locker.h"

namespace gort::internal {
class WakeList;
}  // namespace gort::internal

namespace gort::sync {

// Go's sync.RWMutex.
//
//   sync::RWMutex mu;
//   Config config ABSL_GUARDED_BY(mu);
//
//   Config Get() { std::shared_lock lock(mu); return config; }
//   void Set(Config c) { std::lock_guard lock(mu); config = c; }
//
// A waiting writer holds back new readers, and its Unlock admits all of those
// before the next writer, so neither side starves. It follows that taking a
// read lock twice deadlocks if a writer comes in between. A read lock cannot be
// upgraded, nor a write lock downgraded.
//
// Like Mutex, it belongs to no goroutine, takes eight bytes, can be `constinit`
// and may be destroyed by its last user.
class ABSL_LOCKABLE RWMutex {
 public:
  constexpr RWMutex() = default;
  RWMutex(const RWMutex&) = delete;
  RWMutex& operator=(const RWMutex&) = delete;

  // Blocks until the caller is the only holder.
  void Lock() ABSL_EXCLUSIVE_LOCK_FUNCTION();

  [[nodiscard]] bool TryLock() ABSL_EXCLUSIVE_TRYLOCK_FUNCTION(true);

  // If it is not locked for writing, that is the fatal error "sync: Unlock of
  // unlocked RWMutex".
  void Unlock() ABSL_UNLOCK_FUNCTION();

  // Blocks while a writer holds the lock or is next in line. Over 2^25 read
  // locks at once are a fatal error.
  void RLock() ABSL_SHARED_LOCK_FUNCTION() {
    if (internal::SchedulePointPending()) [[unlikely]] {
      RLockSlow();
    } else {
      JoinCount();
    }
  }

  [[nodiscard]] bool TryRLock() ABSL_SHARED_TRYLOCK_FUNCTION(true);

  // If it is not locked for reading, that is the fatal error "sync: RUnlock of
  // unlocked RWMutex".
  void RUnlock() ABSL_UNLOCK_FUNCTION() {
    if (internal::InBubble()) [[unlikely]] {
      RUnlockSlow();
    } else {
      LeaveCount();
    }
  }

  // A Locker whose Lock and Unlock are RLock and RUnlock.
  constexpr Locker RLocker() { return Locker(this, kReaderMethods); }

  // The standard library's names, for std::shared_lock and its kin.
  void lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() { Lock(); }
  [[nodiscard]] bool try_lock() ABSL_EXCLUSIVE_TRYLOCK_FUNCTION(true) {
    return TryLock();
  }
  void unlock() ABSL_UNLOCK_FUNCTION() { Unlock(); }
  void lock_shared() ABSL_SHARED_LOCK_FUNCTION() { RLock(); }
  [[nodiscard]] bool try_lock_shared() ABSL_SHARED_TRYLOCK_FUNCTION(true) {
    return TryRLock();
  }
  void unlock_shared() ABSL_UNLOCK_FUNCTION() { RUnlock(); }

 private:
  // rwmutex.cc explains the bits.
  static constexpr uint64_t kWriter = internal::LockWord::kLocked;
  static constexpr uint64_t kDraining = internal::LockWord::kReadersParked << 1;
  static constexpr uint64_t kReader = kDraining << 33;  // Above the holder.
  static constexpr uint64_t kTooManyReaders = uint64_t{1} << 63;

  static const internal::LockMethods kReaderMethods;

  // Two names for the race detector: readers do not order one another.
  const void* writer_edge() const { return this; }
  const void* reader_edge() const {
    return reinterpret_cast<const char*>(this) + 4;
  }

  [[gnu::always_inline]] void JoinCount() {
    internal::RaceHidden hidden;
    const uint64_t before = word_.bits.fetch_add(kReader);
    if ((before & (kWriter | kTooManyReaders)) != 0) [[unlikely]] {
      AwaitWriter(before);
    }
    internal::RaceAcquire(writer_edge());
  }

  [[gnu::always_inline]] void LeaveCount() {
    internal::RaceHidden hidden;
    internal::RaceRelease(reader_edge());
    const uint64_t before = word_.bits.fetch_sub(kReader);
    if (before < kReader || (before & kDraining) != 0) [[unlikely]] {
      FinishLeaving(before);
    }
  }

  static void CheckRoomForReader(uint64_t state);
  void RLockSlow();
  void RUnlockSlow();
  void AwaitReaders();
  void NoteWriter();
  void AwaitWriter(uint64_t before);
  void FinishLeaving(uint64_t before);
  void WakeWriterIfLast(uint64_t before);
  void AdmitReaders(internal::WakeList& admitted);

  internal::LockWord word_;
};

}  // namespace gort::sync

#endif  // GORT_SYNC_RWMUTEX_H_
