#include "gort/debug/internal/contention.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <new>
#include <span>

#include "gort/debug/debug.h"
#include "gort/internal/base/clock.h"
#include "gort/internal/base/os.h"
#include "gort/internal/base/race.h"
#include "gort/internal/base/spin_lock.h"
#include "gort/internal/report/traceback.h"
#include "gort/internal/sched/events.h"

namespace gort::debug::internal {
namespace {

using gort::internal::Nanos;
using gort::internal::RaceHidden;
using gort::internal::SpinLockHolder;
using gort::internal::Traceback;

class Samples {
 public:
  // Keeps an event of the caller's with this `probability`, and weighs it so
  // that it stands for those that were dropped.
  void Offer(Nanos delay, double probability) {
    const gort::internal::ErrnoSaver saver;
    if (probability < 1 && Uniform() >= probability) return;
    const double weight = 1 / std::min(probability, 1.0);
    Traceback traceback;
    traceback.WalkOwn();
    const std::span<const uintptr_t> pcs = traceback.unbroken_pcs();
    const std::lock_guard hold(lock_);
    try {
      if (table_ == nullptr) table_ = new Contentions;
      Contention& total = (*table_)[{pcs.begin(), pcs.end()}];
      total.count += weight;
      total.nanos += weight * static_cast<double>(delay);
    } catch (const std::bad_alloc&) {
      return;  // Better to lose a sample than to fail an Unlock.
    }
  }

  Contentions Copy() {
    const RaceHidden hidden;
    const std::lock_guard hold(lock_);
    return table_ == nullptr ? Contentions() : *table_;
  }

 private:
  // In [0, 1). Not gort::Rand, whose numbers a bubble must be able to replay.
  double Uniform() {
    uint64_t bits = draws_ += 0x9e37'79b9'7f4a'7c15;
    bits = (bits ^ (bits >> 32)) * 0xd6e8'feb8'6659'fd93;
    return static_cast<double>(bits >> 11) * 0x1p-53;
  }

  std::atomic<uint64_t> draws_ = 0;
  std::mutex lock_;               // No spin lock: its holder allocates.
  Contentions* table_ = nullptr;  // Under `lock_`.
};

constinit Samples block_samples;
constinit Samples mutex_samples;

// Keeps each rate and its observer in step.
constinit gort::internal::SpinLock settings_lock;
constinit std::atomic<Nanos> block_rate = 0;
constinit std::atomic<int> mutex_fraction = 0;

void OnBlock(Nanos delay) {
  const RaceHidden hidden;
  if (const Nanos rate = block_rate; rate > 0) {
    delay = std::max<Nanos>(delay, 1);
    block_samples.Offer(delay,
                        static_cast<double>(delay) / static_cast<double>(rate));
  }
}

void OnHandOver(Nanos delay) {
  const RaceHidden hidden;
  if (const int fraction = mutex_fraction; fraction > 0) {
    mutex_samples.Offer(delay, 1.0 / fraction);
  }
}

}  // namespace

Contentions BlockSamples() { return block_samples.Copy(); }
Contentions MutexSamples() { return mutex_samples.Copy(); }

}  // namespace gort::debug::internal

namespace gort::debug {

void SetBlockProfileRate(int64_t rate) {
  const internal::SpinLockHolder hold(internal::settings_lock);
  internal::block_rate = rate;
  gort::internal::ObserveBlocking(rate > 0 ? &internal::OnBlock : nullptr);
}

int SetMutexProfileFraction(int rate) {
  const internal::SpinLockHolder hold(internal::settings_lock);
  if (rate < 0) return internal::mutex_fraction;
  gort::internal::lock_observer = rate > 0 ? &internal::OnHandOver : nullptr;
  return internal::mutex_fraction.exchange(rate);
}

}  // namespace gort::debug
