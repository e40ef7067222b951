#include "gort/examples/ports/mux/cpp/session.h"

#include <arpa/inet.h>

#include <mutex>
#include <utility>

#include "gort/examples/ports/mux/cpp/stream.h"
#include "gort/gort.h"
#include "gort/io/bufio.h"

namespace mux {

std::shared_ptr<Session> Session::Start(net::Conn conn, Config config) {
  std::shared_ptr<Session> session(new Session(std::move(conn), config));
  gort::Go(&Session::Run,
           session);  // Keeps the session alive until it has ended.
  return session;
}

absl::StatusOr<net::Conn> Session::Open(const context::Context& ctx) {
  switch (Select(gort::Send(slots_, Unit{}), Recv(done_), Recv(ctx.Done()))) {
    case 1:
      return Err();
    case 2:
      return ctx.Err();
  }
  const std::lock_guard hold(mu_);
  if (!err_.ok()) return err_;
  const uint32_t id = opened_++ * 2 + (config_.server ? 1 : 0);
  streams_[id] = std::make_shared<Stream>(weak_from_this(), id);
  Enqueue(Kind::kOpen, id, 0, "");
  return streams_[id];
}

absl::StatusOr<net::Conn> Session::Accept(const context::Context& ctx) {
  net::Conn stream;
  if (Select(Recv(incoming_, &stream), Recv(ctx.Done())) == 1) return ctx.Err();
  if (!stream) return Err();
  return stream;
}

void Session::Close() {
  Fail(net::ErrClosed);
  finished_.Recv();
}

absl::Status Session::Err() {
  const std::lock_guard hold(mu_);
  return err_;
}

void Session::Run() {
  sync::WaitGroup sender;
  sender.Go([this] {
    if (const absl::Status err = SendLoop(); !err.ok()) {
      Fail(errors::Wrap(err, "mux: send"));
      conn_.Close().IgnoreError();
    }
  });
  Fail(ReceiveLoop());
  conn_.Close().IgnoreError();
  sender.Wait();
  incoming_.Close();
  finished_.Close();
}

void Session::Fail(const absl::Status& err) {
  std::unique_lock hold(mu_);
  if (!err_.ok()) return;
  Enqueue(Kind::kGoodbye, 0, 0, "");
  err_ = err;
  const auto streams = std::exchange(streams_, {});
  hold.unlock();
  for (const auto& [id, stream] : streams) stream->End(err);
  done_.Close();
}

// Needs `mu_`.
void Session::Enqueue(Kind kind, uint32_t id, uint32_t value,
                      std::string_view body) {
  const uint32_t header[] = {htonl(static_cast<uint32_t>(kind)), htonl(id),
                             htonl(value)};
  queue_.append(reinterpret_cast<const char*>(header), sizeof header);
  queue_.append(body);
  queued_.TrySend({});
}

// Never waits: the windows bound the queue.
absl::Status Session::Send(Kind kind, uint32_t id, uint32_t value,
                           std::string_view body) {
  const std::lock_guard hold(mu_);
  if (err_.ok()) Enqueue(kind, id, value, body);
  return err_;
}

// Drops a stream that both sides have closed. The last to close says so in the
// same step, since the peer may then open another at once.
void Session::Forget(uint32_t id, bool last) {
  mu_.Lock();
  streams_.erase(id);
  if (last && err_.ok()) Enqueue(Kind::kClose, id, 0, "");
  mu_.Unlock();
  if (Ours(id)) slots_.Recv();
}

absl::Status Session::SendLoop() {
  const time::Ticker pings = time::NewTicker(config_.keep_alive);
  std::string batch;
  for (bool last = false; !last; batch.clear()) {
    if (Select(Recv(pings.C), Recv(queued_)) == 0) {
      Send(Kind::kPing, 0, 0, "").IgnoreError();
      continue;
    }
    mu_.Lock();
    batch.swap(queue_);
    last = !err_.ok();
    mu_.Unlock();
    conn_.SetWriteDeadline(time::Now() + config_.timeout).IgnoreError();
    if (const auto [n, err] = conn_.Write(batch); !err.ok()) return err;
  }
  return absl::OkStatus();
}

// Goes on after Close, until the peer hangs up: closing a socket with input
// unread would reset it, and the peer might lose data.
absl::Status Session::ReceiveLoop() {
  const io::Reader in = gort::bufio::NewReaderSize(conn_, kWindow);
  uint32_t header[3] = {};
  std::string body;
  for (;; body.clear()) {
    if (Err().ok()) {
      conn_.SetReadDeadline(time::Now() + config_.timeout).IgnoreError();
    }
    absl::Status err =
        io::ReadFull(in, {reinterpret_cast<char*>(header), sizeof header}).err;
    const Kind kind{ntohl(header[0])};
    const uint32_t id = ntohl(header[1]);
    const uint32_t value = ntohl(header[2]);
    if (err.ok() && kind == Kind::kData) {
      if (value > kMaxBody) return ErrProtocol;
      body.resize(value);
      err = io::ReadFull(in, body).err;
    }
    // Without a goodbye, the end must not pass for that of a stream.
    if (err == io::Eof) err = io::ErrUnexpectedEof;
    if (!err.ok()) return errors::Wrap(err, "mux: receive");
    if (kind == Kind::kGoodbye) return ErrGoodbye;
    if (!Dispatch(kind, id, value, body)) return ErrProtocol;
  }
}

// Returns whether the frame was valid.
bool Session::Dispatch(Kind kind, uint32_t id, uint32_t value,
                       std::string_view body) {
  std::unique_lock hold(mu_);
  if (!err_.ok() || kind == Kind::kPong) return true;
  if (kind == Kind::kPing) {
    // Any frame is a sign of life.
    if (queue_.empty()) Enqueue(Kind::kPong, 0, 0, "");
    return true;
  }
  const auto stream = streams_.contains(id) ? streams_[id] : nullptr;
  if (kind == Kind::kOpen) {
    if (stream || Ours(id) || streams_.size() >= 2 * kMaxStreams) return false;
    streams_[id] = std::make_shared<Stream>(weak_from_this(), id);
    return incoming_.TrySend(streams_[id]);
  }
  hold.unlock();
  return stream && stream->Receive(kind, value, body);
}

}  // namespace mux
