// Plays a script, from standard input, against a publish-subscribe broker. A
// port of ../go, which describes the commands.

#include <chrono>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "gort/chan/chan.h"
#include "gort/context/context.h"
#include "gort/examples/ports/broker/cpp/broker.h"
#include "gort/gort.h"
#include "gort/io/bufio.h"
#include "gort/os/os.h"
#include "gort/sync/sync.h"
#include "gort/time/time.h"

namespace broker {
namespace {

namespace bufio = gort::bufio;
namespace context = gort::context;
namespace os = gort::os;
namespace sync = gort::sync;
namespace time = gort::time;
using gort::Chan;
using gort::Defers;
using gort::Go;
using gort::MakeChan;
using gort::Panic;
using gort::RecvChan;
using gort::Unit;
using namespace std::chrono_literals;

using Words = std::span<const std::string>;

const absl::Status kSyntax = absl::InvalidArgumentError("bad command");

struct Consumer {
  void Run(const std::string& habit, RecvChan<Message> messages,
           RecvChan<Unit> script_ended) try {
    if (habit == "stalled") script_ended.Recv();
    std::map<std::string, int> last;
    for (const Message& message : messages) {
      ++received;
      if (message.sequence <= last[message.topic]) ++out_of_order;
      last[message.topic] = message.sequence;
      if (habit == "slow") time::Sleep(100us);
      if (habit == "faulty") throw Panic("cannot handle " + message.topic);
    }
  } catch (const Panic& panic) {
    crash = panic.what();
  }

  SubscriptionPtr subscription;
  int received = 0;
  int out_of_order = 0;
  std::string crash;
};

// Returns -1 unless the word is a number from 0 to a million.
int Number(const std::string& word) {
  int n;
  return absl::SimpleAtoi(word, &n) && n >= 0 && n <= 1'000'000 ? n : -1;
}

time::Duration Millis(const std::string& word) { return Number(word) * 1ms; }

class Player {
 public:
  absl::Status Play(const std::string& verb, Words args);

  // Lets every consumer end, and prints what each saw.
  void Finish();

 private:
  absl::Status Subscribe(const std::string& name, const std::string& prefix,
                         int buffer, time::Duration patience,
                         const std::string& habit);
  absl::Status Publish(int count, time::Duration timeout, Words topics);
  absl::Status Shutdown(time::Duration timeout);

  std::map<std::string, std::shared_ptr<Consumer>> consumers_;
  sync::WaitGroup consuming_;
  Chan<Unit> ended_ = MakeChan<Unit>();
  int sequence_ = 0;
  Broker broker_;  // Last, so that its goroutines end before the rest goes.
};

absl::Status Player::Subscribe(const std::string& name,
                               const std::string& prefix, int buffer,
                               time::Duration patience,
                               const std::string& habit) {
  const std::set<std::string> habits = {"eager", "slow", "stalled", "faulty"};
  if (consumers_.contains(name) || buffer < 0 || patience < 0ms ||
      !habits.contains(habit)) {
    return kSyntax;
  }
  auto c = std::make_shared<Consumer>();
  consuming_.Add(1);
  auto subscription = broker_.Subscribe(
      prefix, buffer, patience, [this, c, habit](RecvChan<Message> messages) {
        Defers defer;
        defer.Add([&] { consuming_.Done(); });
        c->Run(habit, messages, ended_);
      });
  if (!subscription.ok()) {
    consuming_.Done();
    return subscription.status();
  }
  c->subscription = *subscription;
  consumers_[name] = c;
  return absl::OkStatus();
}

absl::Status Player::Publish(int count, time::Duration timeout, Words topics) {
  if (count < 0 || timeout < 0ms) return kSyntax;
  Defers defer;
  auto [ctx, cancel] = context::WithTimeout(context::Background(), timeout);
  defer.Add(cancel);
  const int first = sequence_ + 1;
  sequence_ += count;
  auto errs = MakeChan<absl::Status>();
  for (const std::string& topic : topics) {
    Go([=, this] {
      absl::Status err;
      for (int i = 0; i < count && err.ok(); ++i) {
        err = broker_.Publish(ctx, {topic, first + i});
      }
      errs.Send(err);
    });
  }
  absl::Status failure;
  for (size_t i = 0; i < topics.size(); ++i) failure.Update(errs.Recv());
  return failure;
}

absl::Status Player::Shutdown(time::Duration timeout) {
  Defers defer;
  auto [ctx, cancel] = context::WithTimeout(context::Background(), timeout);
  defer.Add(cancel);
  return broker_.Shutdown(ctx);
}

absl::Status Player::Play(const std::string& verb, Words args) {
  if (verb == "subscribe" && args.size() == 5) {
    return Subscribe(args[0], args[1], Number(args[2]), Millis(args[3]),
                     args[4]);
  }
  if (verb == "unsubscribe" && args.size() == 1 &&
      consumers_.contains(args[0])) {
    consumers_[args[0]]->subscription->End(kUnsubscribed);
    return absl::OkStatus();
  }
  if (verb == "publish" && args.size() >= 3) {
    return Publish(Number(args[0]), Millis(args[1]), args.subspan(2));
  }
  if (verb == "shutdown" && args.size() == 1 && Millis(args[0]) >= 0ms) {
    return Shutdown(Millis(args[0]));
  }
  return kSyntax;
}

void Player::Finish() {
  ended_.Close();
  if (absl::Status err = Shutdown(1h); !err.ok()) {
    absl::PrintF("last shutdown: %s\n", err.message());
  }
  consuming_.Wait();
  for (const auto& [name, c] : consumers_) {
    std::string fate(c->subscription->Err().message());
    if (!c->crash.empty()) fate = "panic: " + c->crash;
    absl::PrintF("%s: %d received, %d out of order, %s\n", name, c->received,
                 c->out_of_order, fate);
  }
  absl::PrintF("%d published\n", broker_.Published());
}

void PlayScript() {
  Player player;
  Defers defer;
  defer.Add([&] { player.Finish(); });
  const bufio::Scanner script = bufio::NewScanner(os::Stdin);
  for (int line = 1; script.Scan(); ++line) {
    const std::vector<std::string> words = absl::StrSplit(
        script.Text(), absl::ByAnyChar(" \t\r"), absl::SkipEmpty());
    if (words.empty() || words[0].starts_with("#")) continue;
    const absl::Status err = player.Play(words[0], Words(words).subspan(1));
    if (!err.ok()) absl::PrintF("line %d: %s\n", line, err.message());
  }
}

}  // namespace
}  // namespace broker

int main() { return gort::Main(broker::PlayScript); }
