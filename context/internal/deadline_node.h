// A context that cancels itself when its time is up.
//
// Its timer is armed from the start, unlike a channel's, so neither Err nor a
// receive from Done has to read the clock.

#ifndef GORT_CONTEXT_INTERNAL_DEADLINE_NODE_H_
#define GORT_CONTEXT_INTERNAL_DEADLINE_NODE_H_

#include <optional>
#include <string>

#include "absl/status/status.h"
#include "gort/context/internal/cancel_node.h"
#include "gort/context/internal/node.h"
#include "gort/internal/base/clock.h"
#include "gort/internal/base/ref_ptr.h"
#include "gort/internal/sched/wait/timer.h"
#include "gort/time/instant.h"

namespace gort::internal {

class DeadlineNode final : public CancelNode, private Timer {
 public:
  // With the counts of a context and a cancel function.
  DeadlineNode(RefPtr<ContextNode> parent, time::Time deadline,
               absl::Status cause);

  // Once, after the node is attached. If `now` is too late it cancels instead.
  void Arm(time::Time now);

  std::optional<time::Time> Deadline() override { return deadline_; }

 private:
  void StopTimer() override { Stop(); }
  std::string Describe() const override;
  Nanos Fire(Nanos now) noexcept override;
  void Dropped() noexcept override;

  void Expire();

  const time::Time deadline_;
  const absl::Status cause_;
};

}  // namespace gort::internal

#endif  // GORT_CONTEXT_INTERNAL_DEADLINE_NODE_H_
