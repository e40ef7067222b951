// A cache of spare objects.
//
// Calls that can wait: only the destructor, for a sweep that is under way.

#ifndef GORT_SYNC_POOL_H_
#define GORT_SYNC_POOL_H_

#include <functional>
#include <memory>
#include <utility>

#include "gort/internal/base/race.h"
#include "gort/sync/internal/pool_core.h"

namespace gort::sync {

// Go's sync.Pool: objects that are costly to make, kept for whoever needs one
// next. Each P has its own few, so Get and Put seldom touch shared memory.
//
//   sync::Pool<std::string> buffers([] {
//     return std::make_unique<std::string>();
//   });
//
//   std::unique_ptr<std::string> buffer = buffers.Get();
//   buffer->clear();  // It is as its last user left it.
//   ...
//   buffers.Put(std::move(buffer));
//
// Get may miss an object that was Put. One that lies unused for a few seconds
// is destroyed on a background goroutine, and the rest with the pool. A pool
// starts no thread, so until something else starts the runtime it keeps them
// all. A Put happens before the Get that returns its object.
template <typename T>
class Pool {
 public:
  Pool() = default;
  explicit Pool(std::function<std::unique_ptr<T>()> make)
      : New(std::move(make)) {}

  // A spare object if there is one, else what New makes, else null.
  [[nodiscard]] std::unique_ptr<T> Get() {
    if (void* const spare = core_.Get()) [[likely]] {
      internal::RaceAcquire(spare);
      return std::unique_ptr<T>(static_cast<T*>(spare));
    }
    return New ? New() : nullptr;
  }

  // Does nothing with a null `object`.
  void Put(std::unique_ptr<T> object) {
    if (object == nullptr) return;
    internal::RaceRelease(object.get());
    core_.Put(object.get());
    static_cast<void>(object.release());
  }

  // Optional. Several goroutines may call it at once. Do not change it while
  // others call Get.
  std::function<std::unique_ptr<T>()> New;

 private:
  static void Delete(void* object) { delete static_cast<T*>(object); }

  internal::PoolCore core_{&Delete};
};

}  // namespace gort::sync

#endif  // GORT_SYNC_POOL_H_
