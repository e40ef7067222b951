#ifndef GORT_EXAMPLES_PORTS_MUX_CPP_STREAM_H_
#define GORT_EXAMPLES_PORTS_MUX_CPP_STREAM_H_

#include <memory>
#include <mutex>
#include <span>
#include <string_view>
#include <utility>

#include "gort/examples/ports/mux/cpp/session.h"
#include "gort/io/io.h"

namespace mux {

namespace io = gort::io;

// A net::Conn with CloseWrite. It must be closed.
class Stream : public net::CustomConn {
 public:
  Stream(std::weak_ptr<Session> session, uint32_t id)
      : session_(std::move(session)), id_(id) {}

  io::Result Read(std::span<char> buffer) override;
  io::Result Write(std::string_view data) override;
  // Makes the peer read io::Eof after what was written.
  absl::Status CloseWrite() override;
  absl::Status Close() override;

  net::Addr LocalAddr() const override {
    const auto session = session_.lock();
    return session ? session->conn_.LocalAddr() : nullptr;
  }
  net::Addr RemoteAddr() const override {
    const auto session = session_.lock();
    return session ? session->conn_.RemoteAddr() : nullptr;
  }
  absl::Status SetReadDeadline(time::Time t) override {
    return MoveDeadline(reading_, t);
  }
  absl::Status SetWriteDeadline(time::Time t) override {
    return MoveDeadline(writing_, t);
  }

  // Returns whether the frame was valid.
  bool Receive(Kind kind, uint32_t value, std::string_view body);
  // For the end of the session. What has arrived can still be read.
  void End(const absl::Status& err);

 private:
  // A stream's reading or its writing.
  struct Side {
    bool Expired() const {
      return !deadline.IsZero() && time::Now() >= deadline;
    }

    sync::Mutex turn;  // Held for a whole call.
    const Chan<Unit> wake = MakeChan<Unit>(1);
    time::Time deadline;
    absl::Status err;
  };

  absl::Status MoveDeadline(Side& side, time::Time t);
  void Changed();
  void Await(Side& side, std::unique_lock<sync::Mutex>& hold);
  absl::Status Send(Kind kind, size_t value = 0, std::string_view body = "");
  void Forget(bool last);

  // Weak, because the session owns its streams: two shared_ptrs would keep each
  // other alive. It expires only after the session has ended.
  const std::weak_ptr<Session> session_;
  const uint32_t id_;

  sync::Mutex mu_;  // Guards the rest. A side's turn comes first.
  Side reading_, writing_;
  io::Buffer inbox_;
  size_t consumed_ = 0;  // Read, and not yet given back as credit.
  size_t credit_ = kWindow;
  bool closed_ = false, peer_closed_ = false;
};

}  // namespace mux

#endif  // GORT_EXAMPLES_PORTS_MUX_CPP_STREAM_H_
