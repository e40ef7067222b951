#include "gort/xsync/errgroup.h"

#include <chrono>
#include <cstdint>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "gort/chan/chan.h"
#include "gort/context/context.h"
#include "gort/internal/base/process_state.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/sched/bubble.h"
#include "gort/panic.h"

namespace gort::errgroup {

Group::~Group() {
  if (!internal::ProcessIsExiting() && !internal::InFailedBubble() &&
      !running_.WaitFor(std::chrono::seconds(0))) {
    internal::Fatal(
        "errgroup: Group destroyed while goroutines that it started are "
        "running: call Wait on every path");
  }
}

void Group::SetLimit(int64_t n) {
  if (n < 0) {
    slots_ = nullptr;
    return;
  }
  if (const int64_t active = slots_.Len(); active > 0) {
    throw Panic(absl::StrCat("errgroup: modify limit while ", active,
                             " goroutines in the group are still active"));
  }
  slots_ = MakeChan<Unit>(n);
}

absl::Status Group::Wait() {
  running_.Wait();
  // Copied first: whoever the cancellation wakes may destroy the group.
  absl::Status error = error_;
  if (cancel_) cancel_(error);
  return error;
}

Group::Slot Group::AwaitSlot() {
  if (slots_ != nullptr) slots_.Send(Unit{});
  return Slot(slots_);
}

bool Group::TryTakeSlot() {
  return slots_ == nullptr || slots_.TrySend(Unit{});
}

void Group::Record(absl::Status result) {
  if (result.ok()) return;
  failed_.Do([&] {
    error_ = std::move(result);
    if (cancel_) cancel_(error_);
  });
}

std::pair<Group, context::Context> WithContext(context::Context parent) {
  auto [ctx, cancel] = context::WithCancelCause(std::move(parent));
  return std::pair<Group, context::Context>(std::move(cancel), std::move(ctx));
}

}  // namespace gort::errgroup
