// A select first reads each channel's readiness without a lock, picks among the
// ready ones at random, and locks only that one. To block, or to take the
// default, it must know that none is ready at one moment, so then it locks all
// of them, in address order. No element moves while more than one is locked.
//
// A time limit that has passed is ready like any other case. Otherwise the
// earliest is the deadline of the park, and competes for the select by the same
// claim as the channels do.

#include "gort/chan/internal/selection.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <optional>

#include "absl/cleanup/cleanup.h"
#include "gort/chan/internal/transfer.h"
#include "gort/internal/base/chaos.h"
#include "gort/internal/base/clock.h"
#include "gort/internal/sched/wait/park.h"
#include "gort/internal/sched/wait/schedule_point.h"
#include "gort/internal/sched/wait/timer.h"

namespace gort::internal {

class Selection {
 public:
  Selection(std::span<Operation> operations, Channel** scratch,
            int default_index, WaitReason reason, const OwnCases* own = nullptr,
            Rank* rank = nullptr)
      : operations_(operations),
        scratch_(scratch),
        default_index_(default_index),
        reason_(reason),
        own_(own),
        rank_(rank) {}

  [[gnu::always_inline]] Choice Run(const char* foreign_text) {
    for (;;) {
      if (Operation* ready = PickReady(foreign_text)) {
        const Outcome outcome = Attempt(*ready);
        if (outcome != Outcome::kBlocked) return Chosen(*ready, outcome);
      } else if (default_index_ != kNoDefault) {
        if (NoneReady()) return {default_index_, false};
      } else if (ParkedCall call = {.is_select = true, .rank = rank_};
                 Block(call)) {
        return Chosen(*call.winner.load(), call.outcome);
      }
    }
  }

  static bool IsTimeOut(const Operation& operation) {
    const Channel* channel = operation.channel;
    if (channel == nullptr) return operation.limit != nullptr;
    return channel->source_ != nullptr && channel->source_->IsTimeOut();
  }

 private:
  bool can_wait() const { return default_index_ == kNoDefault; }

  int PositionOf(const Operation& operation) const {
    return static_cast<int>(&operation - operations_.data());
  }

  Choice Chosen(const Operation& operation, Outcome outcome) const {
    return {PositionOf(operation), Conclude(operation, outcome)};
  }

  [[gnu::always_inline]] Operation* PickReady(const char* foreign_text) {
    // The ready ones form a list, through links that are otherwise unused now.
    Operation* ready = nullptr;
    uint32_t count = 0;
    for (Operation& operation : operations_) {
      Channel* channel = operation.channel;
      if (channel == nullptr && operation.limit == nullptr) continue;
      if (channel != nullptr && !channel->ordinary_) [[unlikely]] {
        Prepare(*channel, foreign_text);
      }
      const bool looks_ready = channel != nullptr
                                   ? channel->LooksReady(operation.is_send())
                                   : HasPassed(*operation.limit);
      operation.links.next = ready;
      ready = looks_ready ? &operation : ready;
      count += looks_ready ? 1 : 0;
    }
    for (uint32_t skip = count > 1 ? RandomBelow(count) : 0; skip > 0; --skip) {
      ready = ready->links.next;
    }
    return ready;
  }

  void Prepare(Channel& channel, const char* foreign_text) {
    channel.CheckBubble(foreign_text);
    if (channel.source_ != nullptr) {
      has_source_ = true;
      channel.source_->Refresh();
    }
  }

  // The clock is read once, and not at all for a time-out that is not needed.
  Nanos Start() {
    if (!start_.has_value()) start_ = Now();
    return *start_;
  }

  bool HasPassed(const TimeLimit& limit) {
    return limit.nanos <= (limit.relative ? 0 : Start());
  }

  struct Expiry {
    Nanos when = kNever;
    Operation* operation = nullptr;
  };

  // Equal limits have equal chances.
  Expiry EarliestLimit() {
    Expiry earliest;
    uint32_t ties = 0;
    for (Operation& operation : operations_) {
      if (operation.limit == nullptr) continue;
      const auto [nanos, relative] = *operation.limit;
      const Nanos when =
          ShortOfNever(relative ? SaturatingAdd(Start(), nanos) : nanos);
      if (when > earliest.when) continue;
      ties = when == earliest.when ? ties + 1 : 1;
      if (ties == 1 || RandomBelow(ties) == 0) earliest = {when, &operation};
    }
    return earliest;
  }

  [[gnu::always_inline]] Outcome Attempt(Operation& operation) {
    if (operation.limit != nullptr) return Outcome::kDone;
    Channel& channel = *operation.channel;
    // Many may be watching for one close, so that takes no lock.
    if (!kRaceDetector && !operation.is_send() && channel.IsDrained()) {
      return Outcome::kClosed;
    }
    if (operation.is_send() && own_ != nullptr) (*own_)(PositionOf(operation));
    operation.edge.Capture();
    ChaosPoint();
    if (!channel.LockIfSoon()) [[unlikely]] {
      if (can_wait() && own_ != nullptr) (*own_)(kAllCases);  // It will yield.
      channel.Lock(can_wait());
    }
    Channel::Locked locked(channel);
    if (rank_ != nullptr) [[unlikely]] {
      const Box::Node* const returned = channel.given_back_.front();
      *rank_ = returned != nullptr ? returned->rank : NextRank();
    }
    return operation.is_send() ? channel.TrySend(operation, locked)
                               : channel.TryReceive(operation, locked);
  }

  void OrderChannels() {
    Channel** end = scratch_;
    for (const Operation& operation : operations_) {
      if (operation.channel != nullptr) *end++ = operation.channel;
    }
    if (end - scratch_ != 2) {
      std::sort(scratch_, end, std::less<>());
    } else if (std::less<>()(scratch_[1], scratch_[0])) {
      std::swap(scratch_[0], scratch_[1]);
    }
    channels_ = {scratch_, std::unique(scratch_, end)};
  }

  // A lock may be held for long, by an element that allocates. Waiting for it
  // with a timer's channel locked would stall the scheduler, so this lets go,
  // waits, and returns false.
  bool LockAll() {
    for (size_t held = 0; held < channels_.size(); ++held) {
      if (channels_[held]->LockIfSoon()) continue;
      for (Channel* channel : channels_.first(held)) channel->Unlock();
      channels_[held]->Lock(can_wait());
      channels_[held]->lock_.Unlock();
      return false;
    }
    return true;
  }

  void UnlockAll() {
    for (Channel* channel : channels_) channel->Unlock();
  }

  // If none is ready, returns true with all channels locked.
  bool LockIfNoneReady() {
    if (!LockAll()) return false;
    const bool none =
        std::ranges::none_of(operations_, [](const Operation& op) {
          return op.channel != nullptr && op.channel->LooksReady(op.is_send());
        });
    if (!none) UnlockAll();
    return none;
  }

  bool NoneReady() {
    // One case beside the default needs no lock.
    if (operations_.size() == 2) {
      const Operation& only = operations_[default_index_ == 0 ? 1 : 0];
      return only.channel == nullptr || !only.channel->IsReady(only.is_send());
    }
    OrderChannels();
    if (!LockIfNoneReady()) return false;
    UnlockAll();
    return true;
  }

  // Returns false if the select must start over.
  bool Block(ParkedCall& call) {
    // While the caller is parked, others may drop a handle or change a value.
    if (own_ != nullptr) (*own_)(kAllCases);
    const Expiry expiry = EarliestLimit();
    OrderChannels();
    TellSources(&ChannelSource::BeginWait);
    const absl::Cleanup end_wait = [&] {
      TellSources(&ChannelSource::EndWait);
    };
    if (!LockIfNoneReady()) return false;
    const bool durable = std::ranges::all_of(
        channels_, [](const Channel* c) { return c->bubble_id_ != 0; });
    call.waiter = &PrepareToPark(
        reason_, channels_.size() == 1 ? channels_.front() : nullptr, durable);
    Enqueue(call);
    UnlockAll();
    const bool in_bubble = InBubble();
    Operation nothing = {};
    const bool woken = ParkUntil(expiry.when, [&] {
      const bool undecided = call.Claim(nothing);
      // A bubble may never resume it. A P's timer must not wait for a channel's
      // lock, and need not: whoever meets a decided operation drops it.
      if (in_bubble) DequeueAllBut(nullptr);
      return undecided;
    });
    if (!woken) {
      call.winner = expiry.operation;
      call.outcome = Outcome::kDone;
    }
    DequeueAllBut(call.winner);
    return call.outcome != Outcome::kBlocked;
  }

  // In the order of the cases, which is then that of timers due at the same
  // time. The order of addresses would differ in a replay.
  void TellSources(void (ChannelSource::*tell)()) const {
    if (!has_source_) return;
    for (const Operation& operation : operations_) {
      const Channel* channel = operation.channel;
      if (channel != nullptr && channel->source_ != nullptr) {
        (channel->source_->*tell)();
      }
    }
  }

  // A channel serves receivers in the order in which they take its lock,
  // whether they then receive or queue. So a number drawn under that lock ranks
  // the element. Relaxed: the lock orders the draws that matter.
  static Rank NextRank() {
    static constinit std::atomic<Rank> last = kUnranked;
    return last.fetch_add(1, std::memory_order_relaxed) + 1;
  }

  void Enqueue(ParkedCall& call) {
    if (rank_ != nullptr) *rank_ = NextRank();
    for (Operation& operation : operations_) {
      if (operation.channel == nullptr) continue;
      operation.call = &call;
      operation.edge.Capture();
      operation.channel->QueueOf(operation).PushBack(operation);
    }
  }

  // Taking each lock also waits out a waker that is still looking at us.
  void DequeueAllBut(const Operation* winner) {
    for (Operation& operation : operations_) {
      if (operation.channel == nullptr || &operation == winner) continue;
      ChaosPoint();
      operation.channel->Lock();
      operation.channel->QueueOf(operation).Remove(operation);
      operation.channel->Unlock();
    }
  }

  const std::span<Operation> operations_;
  Channel** const scratch_;
  const int default_index_;
  const WaitReason reason_;
  const OwnCases* const own_;
  Rank* const rank_;
  bool has_source_ = false;
  std::optional<Nanos> start_;
  std::span<Channel*> channels_;  // Each once, in lock order.
};

void NoteCases(std::span<const Operation> operations, int default_index) {
  for (const Operation& operation : operations) {
    NoteObject(&operation - operations.data() == default_index
                   ? ObjectEvent::kDefaultCase
               : operation.limit != nullptr ? ObjectEvent::kTimeLimitCase
               : operation.is_send()        ? ObjectEvent::kSendCase
                                            : ObjectEvent::kReceiveCase,
               operation.channel);
  }
}

Choice RunSelect(std::span<Operation> operations, Channel** scratch,
                 int default_index, const OwnCases* own, Rank* rank) {
  bool in_bubble = false;
  if (SchedulePointPending()) [[unlikely]] {
    in_bubble = InBubble();
    // Others may run now, and may drop a handle or change a value.
    if (own != nullptr && (in_bubble || default_index == kNoDefault)) {
      (*own)(kAllCases);
    }
    if (default_index == kNoDefault) GiveWayIfDue();
    if (in_bubble) NoteCases(operations, default_index);
    SchedulePointSlow(Op::kSelect, nullptr);
  }
  const Choice choice =
      Selection(
          operations, scratch, default_index,
          operations.empty() ? WaitReason::kSelectNoCases : WaitReason::kSelect,
          own, rank)
          .Run("select on synctest channel from outside bubble");
  if (in_bubble) [[unlikely]] {
    NoteSelected(choice.index);
    // A time-out that has no other case to beat is a sleep.
    if (operations.size() > 1 &&
        Selection::IsTimeOut(operations[static_cast<size_t>(choice.index)])) {
      NoteTimeOut();
    }
  }
  return choice;
}

Choice Poll(const Operation& operation) {
  const ChannelRef keep =
      ChannelRef::Share(InBubble() ? operation.channel : nullptr);
  std::array<Operation, 2> operations = {operation, {}};
  std::array<Channel*, 2> scratch;
  return RunSelect(operations, scratch.data(), /*default_index=*/1);
}

bool PerformAlone(Channel* channel, void* data, EmplaceFn emplace) {
  Operation operation = {channel, data, emplace};
  const bool send = operation.is_send();
  const ChannelRef keep = ChannelRef::Share(operation.channel);
  SchedulePoint(send ? Op::kChanSend : Op::kChanReceive, operation.channel);
  if (operation.channel == nullptr) {
    ParkForever(send ? WaitReason::kChanSendNil : WaitReason::kChanReceiveNil);
  }
  Channel* scratch = nullptr;
  return Selection({&operation, 1}, &scratch, kNoDefault,
                   send ? WaitReason::kChanSend : WaitReason::kChanReceive)
      .Run(send ? "send on synctest channel from outside bubble"
                : "receive on synctest channel from outside bubble")
      .ok;
}

}  // namespace gort::internal
