// net::Pipe and net::PipeListener.
//
// Each direction of a pipe has a queue of Reads and a queue of Writes. Whoever
// changes anything then settles every call that can end, by moving its bytes or
// giving it an error, before it drops the lock. So a call parks at most once,
// wakes with its result, and is never affected by what happens after that
// moment.

#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string_view>
#include <utility>

#include "gort/errors/errors.h"
#include "gort/internal/base/clock.h"
#include "gort/internal/base/list.h"
#include "gort/internal/base/race.h"
#include "gort/internal/base/spin_lock.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/sched/wait/park.h"
#include "gort/internal/sched/wait/schedule_point.h"
#include "gort/internal/sched/wait/timer.h"
#include "gort/io/io.h"
#include "gort/net/custom.h"
#include "gort/net/errors.h"
#include "gort/time/time.h"

namespace gort::net {
namespace {

using gort::internal::kNever;
using gort::internal::List;
using gort::internal::Nanos;
using gort::internal::Op;
using gort::internal::SpinLock;
using gort::internal::SpinLockHolder;

// How a call ended. It is not a Status, since making one allocates, which is
// not allowed under a spin lock.
enum class Ending : uint8_t { kNone, kMoved, kClosed, kEof, kTimedOut };

// A Read or a Write, on its caller's stack.
struct Call {
  std::span<char> room = {};
  std::string_view data = {};
  size_t moved = 0;
  Ending ending = Ending::kNone;
  Nanos deadline = kNever;                   // When it ended.
  gort::internal::Waiter* waiter = nullptr;  // Null until it parks.
  gort::internal::ListLinks<Call> links = {};
};

// What the two ends of a pipe share.
class Link {
 public:
  // One end's Reads, or its Writes. It is also the timer for their deadline.
  class Side final : public gort::internal::Timer {
   public:
    explicit Side(Link& link) : link_(link) {}

   private:
    friend class Link;

    Nanos Fire(Nanos /*now*/) noexcept override {
      link_.Change([&] { expired_ = true; });
      return kNever;
    }

    Link& link_;
    // Guarded by the link's `lock_`.
    List<Call> calls_;
    Nanos deadline_ = kNever;
    bool expired_ = false;
    bool closed_ = false;
    size_t offers_ = 0;  // How many Reads may end without a Write.
  };

  struct End {
    Side reads;
    Side writes;
  };

  End& end(size_t index) { return ends_[index]; }

  void Perform(Side& side, Call& call, Op operation) {
    gort::internal::SchedulePoint(operation, this);
    if (bubble_ != 0 && bubble_ != gort::internal::CurrentBubbleId()) {
      gort::internal::Fatal("synctest pipe used from outside bubble");
    }
    gort::internal::RaceRelease(this);
    lock_.Lock();
    if (side.deadline_ != kNever && side.deadline_ <= gort::internal::Now()) {
      side.expired_ = true;
    }
    side.calls_.PushBack(call);
    List<Call> ended = Settle();
    const bool waits = call.ending == Ending::kNone;
    if (waits) {
      call.waiter = &gort::internal::PrepareToPark(
          gort::internal::WaitReason::kIoWait, this, /*durable=*/bubble_ != 0);
    }
    UnlockAndWake(ended);
    if (waits) {
      gort::internal::Park([&] {
        const SpinLockHolder hold(lock_);
        return call.ending == Ending::kNone && side.calls_.Remove(call);
      });
    }
    gort::internal::RaceAcquire(this);
    if (call.ending == Ending::kTimedOut) {
      gort::internal::NoteTimeOut(call.deadline);
    }
  }

  // Returns false if either end is closed.
  bool SetDeadline(Side& side, time::Time deadline) {
    gort::internal::SchedulePoint(Op::kNetControl, this);
    gort::internal::RaceRelease(this);
    const Nanos when =
        deadline.IsZero() ? kNever : deadline.time_since_epoch().count();
    const bool expired = when <= gort::internal::Now();
    const SpinLockHolder hold(timer_lock_);
    if (any_closed_) return false;
    side.Stop();
    Change([&] {
      side.deadline_ = when;
      side.expired_ = expired;
    });
    if (when != kNever && !expired) side.Start(when);
    return true;
  }

  // Lets one Read end with no data, now or later. Returns false if its end is
  // closed.
  bool Offer(Side& reads) {
    bool open = false;
    Change([&] {
      open = !reads.closed_;
      reads.offers_ += open;
    });
    return open;
  }

  // Returns false if either end was closed already.
  bool Close(End& end, bool only_writes) {
    gort::internal::SchedulePoint(Op::kNetClose, this);
    gort::internal::RaceRelease(this);
    const SpinLockHolder hold(timer_lock_);
    Change([&] {
      end.writes.closed_ = true;
      end.reads.closed_ |= !only_writes;
    });
    if (only_writes) return !any_closed_;
    for (End& each : ends_) {
      each.reads.Stop();
      each.writes.Stop();
    }
    return !std::exchange(any_closed_, true);
  }

 private:
  template <typename Fn>
  void Change(Fn change) {
    lock_.Lock();
    change();
    UnlockAndWake(Settle());
  }

  // Returns the parked calls that have ended.
  List<Call> Settle() {
    List<Call> ended;
    SettleDirection(ends_[0].writes, ends_[1].reads, ended);
    SettleDirection(ends_[1].writes, ends_[0].reads, ended);
    return ended;
  }

  static void SettleDirection(Side& writes, Side& reads, List<Call>& ended) {
    const auto end_first = [&](Side& side, Ending ending) {
      Call& call = *side.calls_.PopFront();
      call.ending = ending;
      call.deadline = side.deadline_;
      if (call.waiter != nullptr) ended.PushBack(call);
    };
    const auto end_all = [&](Side& side, Ending ending) {
      while (!side.calls_.empty()) end_first(side, ending);
    };
    if (reads.closed_) end_all(reads, Ending::kClosed);
    if (writes.closed_) end_all(reads, Ending::kEof);
    if (reads.closed_ || writes.closed_) end_all(writes, Ending::kClosed);
    if (reads.expired_) end_all(reads, Ending::kTimedOut);
    if (writes.expired_) end_all(writes, Ending::kTimedOut);

    for (; !reads.calls_.empty() && reads.offers_ > 0; --reads.offers_) {
      end_first(reads, Ending::kMoved);
    }
    while (!reads.calls_.empty() && !writes.calls_.empty()) {
      Call& read = *reads.calls_.front();
      Call& write = *writes.calls_.front();
      read.moved =
          write.data.copy(read.room.data(), read.room.size(), write.moved);
      write.moved += read.moved;
      end_first(reads, Ending::kMoved);
      if (write.moved == write.data.size()) end_first(writes, Ending::kMoved);
    }
  }

  // A call that has ended stays parked, and so alive, until it is woken here.
  void UnlockAndWake(List<Call> ended) {
    const gort::internal::RaceHidden hidden;
    lock_.Unlock();
    while (const Call* call = ended.PopFront()) Ready(*call->waiter);
  }

  const uint32_t bubble_ = gort::internal::CurrentBubbleId();
  // Orders starts and stops of the timers. `lock_` cannot do that, because a
  // timer takes it when it fires. The order is this, a timer heap's, `lock_`.
  SpinLock timer_lock_;
  bool any_closed_ = false;  // Guarded by `timer_lock_`.
  SpinLock lock_;
  std::array<End, 2> ends_ = {End{Side(*this), Side(*this)},
                              End{Side(*this), Side(*this)}};
};

Addr PipeAddr() {
  return Addr(internal::Endpoint{.protocol = internal::Protocol::kPipe,
                                 .path = "pipe"});
}

class PipeEnd final : public CustomConn {
 public:
  PipeEnd(std::shared_ptr<Link> link, size_t index)
      : link_(std::move(link)), end_(link_->end(index)) {}
  ~PipeEnd() override { link_->Close(end_, /*only_writes=*/false); }

  IoResult Read(std::span<char> buffer) override {
    Call call = {.room = buffer};
    link_->Perform(end_.reads, call, Op::kNetRead);
    return ResultOf(call, "read pipe");
  }

  IoResult Write(std::string_view data) override {
    Call call = {.data = data};
    link_->Perform(end_.writes, call, Op::kNetWrite);
    return ResultOf(call, "write pipe");
  }

  absl::Status Close() override {
    link_->Close(end_, /*only_writes=*/false);
    return absl::OkStatus();
  }

  absl::Status CloseWrite() override {
    link_->Close(end_, /*only_writes=*/true);
    return absl::OkStatus();
  }

  Addr LocalAddr() const override { return PipeAddr(); }
  Addr RemoteAddr() const override { return PipeAddr(); }

  absl::Status SetReadDeadline(time::Time deadline) override {
    if (link_->SetDeadline(end_.reads, deadline)) return absl::OkStatus();
    return io::ErrClosedPipe;
  }

  absl::Status SetWriteDeadline(time::Time deadline) override {
    if (link_->SetDeadline(end_.writes, deadline)) return absl::OkStatus();
    return io::ErrClosedPipe;
  }

 private:
  static IoResult ResultOf(const Call& call, std::string_view operation) {
    switch (call.ending) {
      case Ending::kClosed:
        return {call.moved, io::ErrClosedPipe};
      case Ending::kEof:
        return {call.moved, io::Eof};
      case Ending::kTimedOut:
        return {call.moved, errors::Wrap(ErrDeadlineExceeded, operation)};
      default:
        return {call.moved};
    }
  }

  const std::shared_ptr<Link> link_;
  Link::End& end_;
};

// The pipes that have been dialled and not yet accepted. An Accept waits as a
// Read of a link that carries no bytes, and has one offer for each pipe.
class Backlog final : public CustomListener {
 public:
  ~Backlog() override { link_.Close(end_, /*only_writes=*/false); }

  // Returns false if the listener is closed.
  bool Add(const Conn& conn) {
    gort::internal::SchedulePoint(Op::kNetWrite, &link_);
    const std::lock_guard hold(mutex_);
    if (!link_.Offer(end_.reads)) return false;
    queue_.push_back(conn);
    return true;
  }

  absl::StatusOr<Conn> Accept() override {
    Call call;
    link_.Perform(end_.reads, call, Op::kNetRead);
    if (call.ending == Ending::kTimedOut) {
      return errors::Wrap(ErrDeadlineExceeded, "accept pipe");
    }
    const std::lock_guard hold(mutex_);
    // Close may have emptied the queue since the offer was taken.
    if (call.ending != Ending::kMoved || queue_.empty()) {
      return errors::Wrap(ErrClosed, "accept pipe");
    }
    Conn conn = std::move(queue_.front());
    queue_.pop_front();
    return conn;
  }

  absl::Status Close() override {
    const bool was_open = link_.Close(end_, /*only_writes=*/false);
    std::deque<Conn> unaccepted;  // Dropping them closes them, after the lock.
    const std::lock_guard hold(mutex_);
    unaccepted.swap(queue_);
    return was_open ? absl::OkStatus() : errors::Wrap(ErrClosed, "close pipe");
  }

  net::Addr Addr() const override { return PipeAddr(); }

  absl::Status SetDeadline(time::Time deadline) override {
    if (link_.SetDeadline(end_.reads, deadline)) return absl::OkStatus();
    return errors::Wrap(ErrClosed, "set pipe");
  }

 private:
  Link link_;
  Link::End& end_ = link_.end(0);
  // Guards `queue_`. A sync::Mutex could move Close to another thread.
  std::mutex mutex_;
  std::deque<Conn> queue_;
};

}  // namespace

std::pair<Conn, Conn> Pipe() {
  const auto link = std::make_shared<Link>();
  return {std::make_shared<PipeEnd>(link, 0),
          std::make_shared<PipeEnd>(link, 1)};
}

std::pair<Listener, std::function<absl::StatusOr<Conn>()>> PipeListener() {
  const auto backlog = std::make_shared<Backlog>();
  // The reference is weak, so that dropping the listener closes it.
  return {backlog, [weak = std::weak_ptr(backlog)]() -> absl::StatusOr<Conn> {
            const auto [near, far] = Pipe();
            const std::shared_ptr<Backlog> listener = weak.lock();
            if (listener != nullptr && listener->Add(far)) return near;
            return errors::FromErrno(ECONNREFUSED, "dial pipe: connect");
          }};
}

}  // namespace gort::net
