#include "gort/net/internal/shared_lookup.h"

#include <map>
#include <memory>
#include <mutex>

#include "absl/cleanup/cleanup.h"
#include "gort/chan/chan.h"
#include "gort/gort.h"
#include "gort/internal/base/list.h"
#include "gort/internal/sched/bubble.h"
#include "gort/internal/sched/spawn/spawn.h"
#include "gort/net/internal/failure.h"

namespace gort::net::internal {
namespace {

struct Lookup {
  const std::string name;
  const NameService names;
  const Chan<Unit> done = MakeChan<Unit>();
  absl::StatusOr<Endpoints> answer =
      absl::UnknownError("");  // Published by closing `done`.

  // Guarded by the table's mutex.
  int callers = 0;
  gort::internal::ListLinks<Lookup> links = {};
};

class Table {
 public:
  std::shared_ptr<Lookup> Join(const std::string& name,
                               const NameService& names) {
    const std::lock_guard hold(mutex_);
    // Callers in several bubbles may share a look-up, so it belongs to none.
    const gort::internal::BubbleScope outside(nullptr);
    std::shared_ptr<Lookup>& lookup = lookups_[name];
    if (lookup == nullptr) {
      lookup.reset(new Lookup{name, names});
      queue_.PushBack(*lookup);
      if (workers_ < kMaxLookups) {
        gort::internal::Spawn([this] { Work(); });
        ++workers_;
      }
    }
    ++lookup->callers;
    return lookup;
  }

  void Leave(Lookup& lookup) {
    const std::lock_guard hold(mutex_);
    if (--lookup.callers == 0 && queue_.Remove(lookup)) {
      lookups_.erase(lookup.name);
    }
  }

 private:
  void Work() {
    while (const std::shared_ptr<Lookup> lookup = NextOrRetire()) {
      lookup->answer =
          Blocking([&] { return lookup->names.host(lookup->name); });
      {
        const std::lock_guard hold(mutex_);
        lookups_.erase(lookup->name);
      }
      lookup->done.Close();
    }
  }

  std::shared_ptr<Lookup> NextOrRetire() {
    const std::lock_guard hold(mutex_);
    if (const Lookup* next = queue_.PopFront()) return lookups_.at(next->name);
    --workers_;
    return nullptr;
  }

  // Guards the rest. Not a sync::Mutex, at whose schedule points a bubble could
  // abandon its holder.
  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Lookup>>
      lookups_;  // Queued or running.
  gort::internal::List<Lookup> queue_;
  int workers_ = 0;
};

Table& TheTable() {
  static Table& table = *new Table;  // Workers may outlive static destructors.
  return table;
}

}  // namespace

absl::StatusOr<Endpoints> SharedLookup(const context::Context& ctx,
                                       const std::string& name,
                                       const NameService& names) {
  if (absl::Status s = ContextError(ctx); !s.ok()) return s;
  const std::shared_ptr<Lookup> lookup = TheTable().Join(name, names);
  const absl::Cleanup leave = [&] { TheTable().Leave(*lookup); };
  if (Select(Recv(lookup->done), Recv(ctx.Done())) == 0) return lookup->answer;
  return ContextError(ctx);
}

}  // namespace gort::net::internal
