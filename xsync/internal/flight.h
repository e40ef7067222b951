// The part of singleflight that does not depend on the result's type.

#ifndef GORT_XSYNC_INTERNAL_FLIGHT_H_
#define GORT_XSYNC_INTERNAL_FLIGHT_H_

#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "gort/chan/chan.h"
#include "gort/internal/report/caught_exception.h"
#include "gort/sync/sync.h"

namespace gort::internal {

class FlightTable;

// One call of a function. Its "leader" runs it, and "followers" share its
// result. They can join it only while it is in the table, and under the table's
// lock.
class Flight {
 public:
  virtual ~Flight() = default;

  // For the leader: runs `body`, leaves the table, and returns whether anyone
  // joined. If `body` does not return, this passes that on to the followers.
  bool Fly(absl::FunctionRef<void()> body);
  // For the leader, once the result is complete.
  void Announce() {
    if (joined()) landed_.Close();
  }

  // For a follower. Ends as the leader's `body` did.
  void Await();

 private:
  friend class FlightTable;

  bool joined() const { return landed_ != nullptr; }

  // Whether anyone waits on a channel, where no exception can reach them.
  virtual bool HasListeners() const = 0;

  std::shared_ptr<FlightTable> table_;
  std::string key_;
  bool exited_ = false;
  CaughtException exception_;
  // Made by the first follower, since most flights have none.
  Chan<Unit> landed_;
};

class FlightTable : public std::enable_shared_from_this<FlightTable> {
 public:
  // Finds the flight for `key` or has one made, and shows it to `board` under
  // the lock. Returns it, and whether it is new.
  std::pair<std::shared_ptr<Flight>, bool> Join(
      std::string_view key, absl::FunctionRef<std::shared_ptr<Flight>()> make,
      absl::FunctionRef<void(Flight&)> board);

  void Forget(std::string_view key);

  // Does nothing if `flight` was forgotten.
  void Remove(const Flight& flight);

 private:
  sync::Mutex mu_;  // Guards what follows.
  // Weak, since flights own the table. Their leaders own them.
  absl::flat_hash_map<std::string, std::weak_ptr<Flight>> flights_;
};

}  // namespace gort::internal

#endif  // GORT_XSYNC_INTERNAL_FLIGHT_H_
