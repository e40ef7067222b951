#include <cstddef>
#include <memory>
#include <mutex>
#include <span>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "gort/chan/chan.h"
#include "gort/internal/base/upcalls.h"
#include "gort/io/io.h"
#include "gort/sync/mutex.h"

namespace gort::internal {

// A writer lends its bytes to one reader at a time, which copies what it can
// and answers with the count. A loan that was accepted is always answered, so
// the writer waits for the answer even if the pipe closes: its bytes stay valid
// while they are read, and its count is exact.
class PipeState {
 public:
  enum End { kReader, kWriter };

  IoResult Read(std::span<char> buffer) {
    std::string_view lent;
    if (IsClosed() || Select(Recv(loans_, &lent), Recv(closed_)) != 0) {
      return {0, ErrorFor(kReader)};
    }
    const size_t n = lent.copy(buffer.data(), buffer.size());
    answers_.Send(n);
    return {n};
  }

  IoResult Write(std::string_view data) {
    if (IsClosed()) return {0, ErrorFor(kWriter)};
    const std::lock_guard turn(writing_);
    size_t total = 0;
    do {
      if (Select(Send(loans_, data.substr(total)), Recv(closed_)) != 0) {
        return {total, ErrorFor(kWriter)};
      }
      total += answers_.Recv();
    } while (total < data.size());
    return {total};
  }

  void Close(End end, absl::Status reason) {
    const std::lock_guard hold(mu_);
    if (reasons_[kReader].ok() && reasons_[kWriter].ok()) closed_.Close();
    reasons_[end].Update(std::move(reason));
  }

 private:
  bool IsClosed() const { return closed_.TryRecv(); }

  // An end that is itself closed does not hear the other's reason.
  absl::Status ErrorFor(End end) {
    const std::lock_guard hold(mu_);
    if (!reasons_[end].ok()) return io::ErrClosedPipe;
    return reasons_[end == kReader ? kWriter : kReader];
  }

  sync::Mutex writing_;  // Held for a whole Write.
  const Chan<std::string_view> loans_ = MakeChan<std::string_view>();
  const Chan<size_t> answers_ = MakeChan<size_t>(1);
  const Chan<Unit> closed_ = MakeChan<Unit>();

  // Guards what follows. A sync::Mutex could move Close to another thread.
  std::mutex mu_;
  absl::Status reasons_[2];  // Why each End was closed; OK while it is open.
};

}  // namespace gort::internal

namespace gort::io {

using ::gort::internal::PipeState;
using ::gort::internal::Retain;

std::pair<PipeReader, PipeWriter> Pipe() {
  std::pair<PipeReader, PipeWriter> ends;
  ends.first.state_ = ends.second.state_ = std::make_shared<PipeState>();
  return ends;
}

// Each call holds a reference of its own: the handle may be reassigned while it
// blocks, or destroyed by a goroutine that it wakes.

Result PipeReader::Read(AnyBuffer buffer) const {
  return Retain(state_)->Read(buffer);
}

absl::Status PipeReader::CloseWithError(absl::Status err) const {
  err.Update(ErrClosedPipe);
  Retain(state_)->Close(PipeState::kReader, std::move(err));
  return absl::OkStatus();
}

Result PipeWriter::Write(AnyBytes data) const {
  return Retain(state_)->Write(data);
}

absl::Status PipeWriter::CloseWithError(absl::Status err) const {
  err.Update(Eof);
  Retain(state_)->Close(PipeState::kWriter, std::move(err));
  return absl::OkStatus();
}

}  // namespace gort::io
