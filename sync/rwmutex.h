// A lock for many readers or one writer.

#ifndef GORT_SYNC_RWMUTEX_H_
#define GORT_SYNC_RWMUTEX_H_

#include <cstdint>

#include "absl/base/thread_annotations.h"
#include "gort/internal/base/race.h"
#include "gort/internal/sched/wait/schedule_point.h"
#include "gort/sync/internal/lock_word.h"
#include "gort/sync/internal/seat.h"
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
    } else if (!TryTakeSeat()) {
      JoinCount();
    }
  }

  [[nodiscard]] bool TryRLock() ABSL_SHARED_TRYLOCK_FUNCTION(true);

  // If it is not locked for reading, that is the fatal error "sync: RUnlock of
  // unlocked RWMutex".
  void RUnlock() ABSL_UNLOCK_FUNCTION() {
    if (internal::SchedulePointPending() || !TryLeaveQuietly()) [[unlikely]] {
      RUnlockSlow();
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
  using Seat = internal::Seat;

  // rwmutex.cc explains the bits.
  static constexpr uint32_t kWriter = internal::LockWord::kLocked;
  static constexpr uint32_t kDraining = internal::LockWord::kReadersParked << 1;
  static constexpr uint32_t kReader = kDraining << 1;
  static constexpr uint32_t kTooManyReaders = uint32_t{1} << 31;

  static const internal::LockMethods kReaderMethods;

  // Two names for the race detector: readers do not order one another.
  const void* writer_edge() const { return this; }
  const void* reader_edge() const {
    return reinterpret_cast<const char*>(this) + 4;
  }

  [[gnu::always_inline]] bool TryTakeSeat() {
    internal::RaceHidden hidden;
    if (!seat_.free() || !seat_.TryMake(Seat::kTaken)) {
      return false;
    }
    // A writer sets its bit and then looks at the seat: one of us sees the
    // other.
    if (word_.locked()) [[unlikely]] {
      seat_.Leave();
      return false;
    }
    internal::RaceAcquire(writer_edge());
    return true;
  }

  [[gnu::always_inline]] void JoinCount() {
    internal::RaceHidden hidden;
    const uint32_t before = word_.bits.fetch_add(kReader);
    if ((before & (kWriter | kTooManyReaders)) != 0) [[unlikely]] {
      AwaitWriter(before);
    }
    internal::RaceAcquire(writer_edge());
  }

  // Fails if there may be a writer to wake, or no reader at all.
  [[gnu::always_inline]] bool TryLeaveQuietly() {
    internal::RaceHidden hidden;
    internal::RaceRelease(reader_edge());
    uint32_t state = word_.bits.load();
    if (state >= kReader) {
      return ((state & kDraining) == 0 || state >= 2 * kReader) &&
             word_.bits.compare_exchange_strong(state, state - kReader);
    }
    if (!seat_.taken()) return false;
    seat_.Leave();
    return true;
  }

  static void CheckRoomForReader(uint32_t state);
  void RLockSlow();
  void RUnlockSlow();
  void AwaitReaders();
  void NoteWriter();
  bool IsWriteLocked() const;
  void AwaitWriter(uint32_t before);
  bool TryDropReader();
  void FinishDrop(uint32_t before);
  void AdmitReaders(internal::WakeList& admitted);
  internal::LockWord::Released Release();

  internal::LockWord word_;
  Seat seat_{Seat::kFree};
};

}  // namespace gort::sync

#endif  // GORT_SYNC_RWMUTEX_H_
