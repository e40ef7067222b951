#include "gort/examples/ports/mux/cpp/stream.h"

#include <algorithm>
#include <utility>

namespace mux {

io::Result Stream::Read(std::span<char> buffer) {
  const std::lock_guard turn(reading_.turn);
  for (std::unique_lock hold(mu_);; Await(reading_, hold)) {
    if (closed_) return {0, net::ErrClosed};
    if (reading_.Expired()) return {0, net::ErrDeadlineExceeded};
    if (inbox_.Len() > 0) {
      const size_t n = inbox_.Read(buffer).n;
      if (consumed_ += n; consumed_ >= kWindow / 2) {
        Send(Kind::kCredit, std::exchange(consumed_, 0)).IgnoreError();
      }
      return {n};
    }
    if (!reading_.err.ok()) return {0, reading_.err};
  }
}

io::Result Stream::Write(std::string_view data) {
  const std::lock_guard turn(writing_.turn);
  std::unique_lock hold(mu_);
  for (size_t written = 0;;) {
    if (!writing_.err.ok()) return {written, writing_.err};
    if (writing_.Expired()) return {written, net::ErrDeadlineExceeded};
    if (credit_ == 0 && written < data.size()) {
      Await(writing_, hold);
      continue;
    }
    const size_t n = std::min({data.size() - written, credit_, kMaxBody});
    const absl::Status err = Send(Kind::kData, n, data.substr(written, n));
    if (!err.ok()) return {written, err};
    credit_ -= n;
    if (written += n; written == data.size()) return {written};
  }
}

absl::Status Stream::CloseWrite() {
  const std::lock_guard hold(mu_);
  if (!writing_.err.ok()) return writing_.err;
  writing_.err = net::ErrClosed;
  writing_.wake.TrySend({});
  return Send(Kind::kEof);
}

absl::Status Stream::Close() {
  const std::lock_guard hold(mu_);
  if (std::exchange(closed_, true)) return net::ErrClosed;
  writing_.err = net::ErrClosed;
  Changed();
  if (peer_closed_) {
    Forget(/*last=*/true);
  } else {
    Send(Kind::kClose).IgnoreError();
  }
  return absl::OkStatus();
}

absl::Status Stream::MoveDeadline(Side& side, time::Time t) {
  const std::lock_guard hold(mu_);
  side.deadline = t;
  side.wake.TrySend({});
  return absl::OkStatus();
}

bool Stream::Receive(Kind kind, uint32_t value, std::string_view body) {
  const std::lock_guard hold(mu_);
  if (peer_closed_) return false;
  if (kind == Kind::kData && inbox_.Len() + consumed_ + value <= kWindow) {
    inbox_.WriteString(body);
  } else if (kind == Kind::kCredit && value <= kWindow - credit_) {
    credit_ += value;
  } else if (kind == Kind::kEof) {
    reading_.err.Update(io::Eof);
  } else if (kind == Kind::kClose) {
    peer_closed_ = true;
    reading_.err.Update(io::Eof);
    writing_.err.Update(ErrReset);
    if (closed_) Forget(/*last=*/false);
  } else {
    return false;
  }
  Changed();
  return true;
}

void Stream::End(const absl::Status& err) {
  const std::lock_guard hold(mu_);
  reading_.err.Update(err);
  writing_.err.Update(err);
  Changed();
}

void Stream::Changed() {
  reading_.wake.TrySend({});
  writing_.wake.TrySend({});
}

// Drops `mu_` until something may have changed.
void Stream::Await(Side& side, std::unique_lock<sync::Mutex>& hold) {
  const time::Time deadline = side.deadline;
  hold.unlock();
  Select(Recv(side.wake), time::Deadline(deadline));
  hold.lock();
}

absl::Status Stream::Send(Kind kind, size_t value, std::string_view body) {
  const auto session = session_.lock();
  return session ? session->Send(kind, id_, value, body) : net::ErrClosed;
}

void Stream::Forget(bool last) {
  if (const auto session = session_.lock()) session->Forget(id_, last);
}

}  // namespace mux
