#include "gort/interop/internal/background_select.h"

#include "absl/cleanup/cleanup.h"
#include "gort/chan/chan.h"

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
  const Choice choice = selector_.Choose();
  if (choice.index != selector_.Len() - 1) choice_ = choice;
  return choice_.has_value();
}

int BackgroundSelect::Finish() {
  selector_.entry(choice_->index).Finish(choice_->ok);
  return choice_->index;
}

void BackgroundSelect::Undo() {
  if (choice_.has_value()) selector_.entry(choice_->index).Undo(choice_->ok);
}

}  // namespace gort::internal
