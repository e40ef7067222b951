#include "gort/examples/ports/broker/cpp/broker.h"

#include <mutex>
#include <shared_mutex>
#include <utility>

#include "gort/gort.h"

namespace broker {

namespace context = gort::context;
namespace time = gort::time;
using gort::Default;
using gort::Defers;
using gort::MakeChan;
using gort::Recv;
using gort::RecvChan;
using gort::Select;
using gort::Send;

Subscription::Subscription(std::string prefix, int buffer,
                           time::Duration patience)
    : prefix_(std::move(prefix)),
      patience_(patience),
      messages_(MakeChan<Message>(buffer)) {}

void Subscription::End(const absl::Status& reason) {
  end_once_.Do([&] {
    err_ = reason;
    ended_.Close();
    std::lock_guard lock(sending_);
    messages_.Close();
  });
}

absl::Status Subscription::Err() const {
  return Select(Recv(ended_), Default()) == 0 ? err_ : absl::OkStatus();
}

absl::Status Subscription::Deliver(const context::Context& ctx,
                                   const Message& message) {
  std::shared_lock lock(sending_);
  if (!Err().ok()) return absl::OkStatus();
  // Only a full buffer costs a timer.
  if (Select(Send(messages_, message), Default()) == 0) return absl::OkStatus();
  switch (Select(Send(messages_, message), Recv(ended_),
                 Recv(time::After(patience_)), Recv(ctx.Done()))) {
    case 2:
      return kTooSlow;
    case 3:
      return ctx.Err();
  }
  return absl::OkStatus();
}

absl::StatusOr<SubscriptionPtr> Broker::Subscribe(
    const std::string& prefix, int buffer, time::Duration patience,
    std::function<void(RecvChan<Message>)> consume) {
  auto s = std::make_shared<Subscription>(prefix, buffer, patience);
  std::lock_guard lock(mu_);
  if (closed_) return kShutDown;
  subscriptions_.insert(s);
  consumers_.Go([this, s, consume = std::move(consume)] {
    Defers defer;
    defer.Add([&] { s->finished_.Close(); });
    defer.Add([&] { Remove(s, kUnsubscribed); });
    consume(s->messages_);
  });
  return s;
}

void Broker::Remove(const SubscriptionPtr& s, const absl::Status& reason) {
  s->End(reason);
  std::lock_guard lock(mu_);
  subscriptions_.erase(s);
}

absl::Status Broker::Publish(const context::Context& ctx,
                             const Message& message) {
  const auto targets = StartPublishing(message.topic);
  if (!targets.ok()) return targets.status();
  Defers defer;
  defer.Add([&] { publishing_.Done(); });
  for (const SubscriptionPtr& s : *targets) {
    if (absl::Status err = s->Deliver(ctx, message); err == kTooSlow) {
      Remove(s, err);
    } else if (!err.ok()) {
      return err;
    }
  }
  published_.Add(1);
  return absl::OkStatus();
}

absl::StatusOr<std::vector<SubscriptionPtr>> Broker::StartPublishing(
    const std::string& topic) {
  std::shared_lock lock(mu_);
  if (closed_) return kShutDown;
  publishing_.Add(1);
  std::vector<SubscriptionPtr> targets;
  for (const SubscriptionPtr& s : subscriptions_) {
    if (topic.starts_with(s->prefix_)) targets.push_back(s);
  }
  return targets;
}

absl::Status Broker::Shutdown(const context::Context& ctx) {
  mu_.Lock();
  closed_ = true;
  const std::set<SubscriptionPtr> remaining = subscriptions_;
  mu_.Unlock();

  // A copy, since AfterFunc's goroutine may outlive this call.
  const auto end_all = [remaining] {
    for (const SubscriptionPtr& s : remaining) s->End(kShutDown);
  };
  Defers defer;
  defer.Add(context::AfterFunc(ctx, end_all));
  publishing_.Wait();
  end_all();
  for (const SubscriptionPtr& s : remaining) {
    if (Select(Recv(s->finished_), Recv(ctx.Done())) == 1) return ctx.Err();
  }
  return absl::OkStatus();
}

}  // namespace broker
