// A non-blocking descriptor that many goroutines share, and any may close.
//
// Every use is counted, and Close waits for the count to drain before it closes
// the number. So no system call ever reaches a file that has reused it.

#ifndef GORT_NET_INTERNAL_DESCRIPTOR_H_
#define GORT_NET_INTERNAL_DESCRIPTOR_H_

#include <atomic>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "gort/internal/sched/wait/park.h"
#include "gort/net/internal/owned_fd.h"
#include "gort/net/internal/poll_descriptor.h"
#include "gort/sync/mutex.h"
#include "gort/time/time.h"

namespace gort::net::internal {

class Descriptor {
 public:
  // `poll` watches `fd` already.
  Descriptor(OwnedFd fd, PollDescriptor& poll)
      : fd_(fd.Release()), poll_(poll) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();

  // Calls `attempt` until it is no longer blocked, and parks in between.
  // Callers in one direction take turns, each for the whole of its operation.
  // Fails only for a Close or a deadline. The first call waits for an event if
  // the last operation drained the socket, unless it is `eager`.
  absl::Status Perform(Direction direction,
                       absl::FunctionRef<Outcome(int fd)> attempt,
                       bool eager = false);

  // Calls `use` with the descriptor held open. Fails only for a Close.
  absl::Status Control(absl::FunctionRef<void(int fd)> use);

  // The peer lives in real time, so a deadline that is set inside a bubble
  // comes after as much real time as the bubble's clock shows until it.
  absl::Status SetDeadline(Direction direction, time::Time deadline);

  // Only the first call succeeds, and it returns once the number is closed.
  absl::Status Close();

 private:
  class Use;

  struct Lane {
    sync::Mutex turn;
    Outcome last = Outcome::kDone;  // Guarded by `turn`. Never kBlocked.
  };

  static constexpr uint32_t kClosing = uint32_t{1} << 31;

  bool Enter();
  void Leave();
  void WaitForUsers();
  absl::Status Dispose();

  const int fd_;
  PollDescriptor& poll_;
  // kClosing, and the number of users. Until Close parks, it counts as one.
  std::atomic<uint32_t> state_ = 1;
  gort::internal::Waiter* closer_ = nullptr;  // Published by `state_`.
  Lane read_;
  Lane write_;
};

}  // namespace gort::net::internal

#endif  // GORT_NET_INTERNAL_DESCRIPTOR_H_
