#include "gort/interop/internal/select.h"

#include <coroutine>
#include <exception>
#include <memory>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "gort/chan/chan.h"
#include "gort/gort.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/sched/spawn/spawn.h"

namespace gort::internal {

bool SelectCanceler::Cancel() const {
  if (decided_ == nullptr) return false;
  if (Select(Send(request_, Unit()), Recv(decided_)) != 0) return false;
  // Until then the other cases hold what their waits took, such as a file.
  decided_.Recv();
  return true;
}

void BackgroundSelect::AddCancellation() {
  canceler_.request_ = MakeChan<Unit>();
  canceler_.decided_ = MakeChan<Unit>();
  selector_.Add(Recv(canceler_.request_));
}

bool BackgroundSelect::Choose() {
  const absl::Cleanup announce = [this] {
    ChannelOf(canceler_.decided_)->CloseOpen();
  };
  const Choice choice = selector_.Choose(&rank_);
  if (choice.index != selector_.Len() - 1) choice_ = choice;
  return choice_.has_value();
}

int BackgroundSelect::Finish() {
  selector_.entry(choice_->index).Finish(choice_->ok);
  return choice_->index;
}

void BackgroundSelect::Undo() {
  if (choice_ && choice_->ok) selector_.entry(choice_->index).Undo(rank_);
}

void AwaitedSelect::Start(const std::shared_ptr<AwaitedSelect>& self,
                          std::coroutine_handle<> coroutine) {
  if (self == nullptr) {
    ThrowPanic("gort: an AsyncSelect can be awaited only once");
  }
  self->coroutine_ = coroutine;
  Go([self] { Run(self); });
}

void AwaitedSelect::Run(const std::shared_ptr<AwaitedSelect>& self) {
  self->goroutine_id_ = GoroutineId();
  bool chosen = true;
  try {
    chosen = self->select_.Choose();
  } catch (...) {
    if (InGoexit()) throw;
    self->panic_ = std::current_exception();
  }
  if (chosen && !self->claimed_) {
    self->post_([self] { self->Resume(); });
  }
  self->post_ = nullptr;
  self->finished_.Close();
}

void AwaitedSelect::Resume() {
  AwaitGoroutine();
  if (!claimed_.exchange(true)) coroutine_.resume();
}

int AwaitedSelect::Finish() {
  if (panic_ != nullptr) std::rethrow_exception(panic_);
  return select_.Finish();
}

void AwaitedSelect::Abandon() {
  if (claimed_.exchange(true)) return;
  if (!coroutine_) return;  // It was never started.
  select_.canceler().Cancel();
  AwaitGoroutine();
  select_.Undo();
}

// Unless that is the caller, inside `post`.
void AwaitedSelect::AwaitGoroutine() const {
  if (goroutine_id_ != GoroutineId()) finished_.Recv();
}

}  // namespace gort::internal
