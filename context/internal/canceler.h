// context::CancelFunc and CancelCauseFunc. A std::function would do, but for
// the allocation that it needs to hold a node.

#ifndef GORT_CONTEXT_INTERNAL_CANCELER_H_
#define GORT_CONTEXT_INTERNAL_CANCELER_H_

#include <concepts>
#include <cstddef>
#include <functional>
#include <type_traits>
#include <utility>

#include "gort/context/internal/cancel_node.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/sched/wait/schedule_point.h"

namespace gort::internal {

// `Cause` is absl::Status or nothing.
template <typename... Cause>
class Canceler {
 public:
  Canceler() = default;
  Canceler(std::nullptr_t) {}
  explicit Canceler(Trigger trigger) : trigger_(std::move(trigger)) {}

  template <typename Fn>
    requires(!std::same_as<Fn, Canceler> && std::invocable<Fn&, Cause...>)
  Canceler(Fn fn) : other_(std::move(fn)) {}

  void operator()(Cause... cause) const {
    SchedulePoint(Op::kContextCancelFunc, trigger_.get());
    if (CancelNode* const node = trigger_.get()) {
      node->Cancel({CancelReason::Kind::kCanceled, std::move(cause)...});
    } else if (other_) {
      other_(std::move(cause)...);
    } else {
      ThrowNilDereference();
    }
  }

  explicit operator bool() const { return trigger_.get() != nullptr || other_; }
  bool operator==(std::nullptr_t) const { return !*this; }

 private:
  Trigger trigger_;
  std::function<void(Cause...)> other_;
};

}  // namespace gort::internal

#endif  // GORT_CONTEXT_INTERNAL_CANCELER_H_
