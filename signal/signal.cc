// The relay: the thread that carries caught signals to channels.
//
// It makes every send, and also every change to who wants which signal, so no
// send can follow the change that forbids it. It unblocks exactly the signals
// that have channels, and ends when there is none. While it lives it is a plain
// thread that is not parked in gort, which is why no deadlock is reported.

#include "gort/signal/signal.h"

#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <system_error>
#include <unordered_set>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "gort/chan/chan.h"
#include "gort/context/context.h"
#include "gort/errors/errors.h"
#include "gort/gort.h"
#include "gort/internal/base/upcalls.h"
#include "gort/panic.h"
#include "gort/signal/internal/disposition.h"

namespace gort::signal {
namespace {

using ::gort::internal::DescribeSignal;
using ::gort::internal::Disposition;

// A call of one of the four public functions that change something.
struct Request {
  enum Verb { kNotify, kStop, kIgnore, kReset };

  bool Names(int signal) const {
    return signals.empty() || std::ranges::count(signals, signal) > 0;
  }

  Verb verb;
  std::span<const int> signals = {};
  SendChan<int> channel = {};
};

// Returns the mask that the thread had.
sigset_t BlockAllSignals() {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  return before;
}

class Relay {
 public:
  // `request` is in force when this returns.
  static void Submit(const Request& request) {
    // Never destroyed: a signal may come during exit.
    static Relay& relay = *new Relay;
    Blocking([&] { relay.HandOver(request); });
  }

 private:
  // What the program has asked for one signal.
  struct Wishes {
    Disposition WithoutChannels() const {
      return ignored ? Disposition::kIgnore : Disposition::kOriginal;
    }

    std::unordered_set<SendChan<int>> channels;
    bool ignored = false;  // It counts only while there is no channel.
  };

  Relay() { sem_init(&done_, 0, 0); }

  void HandOver(const Request& request) {
    const std::lock_guard hold(submitting_);
    if (running_in_ != getpid()) Start();
    request_ = &request;
    internal::WakeRelay();
    while (sem_wait(&done_) != 0) continue;
    if (!has_channels_) {
      running_in_ = 0;
      pthread_join(thread_, nullptr);
    }
  }

  void Start() {
    const sigset_t mask = BlockAllSignals();
    const int error = pthread_create(
        &thread_, nullptr,
        [](void* self) -> void* {
          static_cast<Relay*>(self)->Run();
          return nullptr;
        },
        this);
    pthread_sigmask(SIG_SETMASK, &mask, nullptr);
    if (error != 0) {
      throw std::system_error(error, std::generic_category(),
                              "os/signal: cannot start a thread");
    }
    running_in_ = getpid();
  }

  void Run() {
    pthread_setname_np(pthread_self(), "gort-signal");
    // Any channels that are there already came from the parent of a fork.
    for (int signal = 1; signal < NSIG; ++signal) {
      Wishes& wishes = wishes_[signal];
      if (wishes.channels.empty()) continue;
      wishes.channels.clear();
      Divert(signal, wishes.WithoutChannels());
    }
    for (bool needed = true; needed;) {
      internal::AwaitRelayWork();
      for (int signal = 1; signal < NSIG; ++signal) {
        if (internal::TakeCaught(signal)) Send(signal);
      }
      if (const Request* const request = request_.exchange(nullptr)) {
        needed = has_channels_ = Apply(*request);
        sem_post(&done_);
      }
    }
  }

  // Returns whether any signal has a channel.
  bool Apply(const Request& request) {
    // First, so that this thread never performs an original action, which the
    // program may have meant to block.
    BlockAllSignals();
    sigset_t mask;
    sigfillset(&mask);
    bool has_channels = false;
    for (int signal = 1; signal < NSIG; ++signal) {
      if (!internal::IsDivertible(signal)) continue;
      if (request.Names(signal)) ApplyTo(signal, request);
      if (!wishes_[signal].channels.empty()) {
        sigdelset(&mask, signal);
        has_channels = true;
      }
    }
    pthread_sigmask(SIG_SETMASK, &mask, nullptr);
    return has_channels;
  }

  void ApplyTo(int signal, const Request& request) {
    Wishes& wishes = wishes_[signal];
    if (request.verb == Request::kNotify) {
      Divert(signal, Disposition::kCatch);
      wishes.channels.insert(request.channel);
    } else if (request.verb != Request::kStop) {
      wishes.ignored = request.verb == Request::kIgnore;
      Divert(signal, wishes.WithoutChannels());
      wishes.channels.clear();
    } else if (wishes.channels.contains(request.channel)) {
      Divert(signal, wishes.channels.size() > 1 ? Disposition::kCatch
                                                : wishes.WithoutChannels());
      wishes.channels.erase(request.channel);
    }
  }

  // This comes before each change to a signal's channels. A signal that was
  // caught before the change goes to the channels that wanted it then.
  void Divert(int signal, Disposition disposition) {
    if (internal::SetDisposition(signal, disposition)) Send(signal);
  }

  void Send(int signal) const {
    try {
      for (const SendChan<int>& channel : wishes_[signal].channels) {
        static_cast<void>(channel.TrySend(signal));
      }
    } catch (const Panic&) {
      internal::Fatal(
          "os/signal: send on closed channel: call signal::Stop first");
    }
  }

  std::mutex submitting_;  // Held for a whole HandOver. Guards the next two.
  pid_t running_in_ = 0;   // A forked child has no thread, whatever it copied.
  pthread_t thread_ = {};

  sem_t done_;  // Posted when a request is in force.
  std::atomic<const Request*> request_ = nullptr;
  bool has_channels_ = false;  // The reply, which `done_` publishes.

  Wishes wishes_[NSIG];  // The thread's own.
};

// What NotifyContext returns: a child made by WithCancelCause, under Go's name.
class SignalContext final : public context::Custom {
 public:
  SignalContext(context::Context child, context::Context origin,
                std::span<const int> signals)
      : Custom(std::move(child)),
        origin_(std::move(origin)),
        signals_(signals.begin(), signals.end()) {}

  std::string String() const override {
    std::string names;
    for (const int signal : signals_) {
      names += (names.empty() ? ", [" : " ") + DescribeSignal(signal);
    }
    return "signal.NotifyContext(" + origin_.String() + names +
           (names.empty() ? ")" : "])");
  }

 private:
  const context::Context origin_;
  const std::vector<int> signals_;
};

}  // namespace

void Notify(SendChan<int> channel, std::span<const int> signals) {
  if (channel == nullptr) throw Panic("os/signal: Notify using nil channel");
  Relay::Submit({Request::kNotify, signals, std::move(channel)});
}

void Stop(const SendChan<int>& channel) {
  Relay::Submit({.verb = Request::kStop, .channel = channel});
}

std::pair<context::Context, context::CancelFunc> NotifyContext(
    context::Context parent, std::span<const int> signals) {
  const auto child = context::WithCancelCause(parent);
  const auto arrivals = MakeChan<int>(1);
  Notify(arrivals, signals);
  Go([child, arrivals] {
    int signal = 0;
    if (Select(Recv(arrivals, &signal), Recv(child.first.Done())) == 0) {
      child.second(errors::New(absl::StatusCode::kCancelled,
                               DescribeSignal(signal) + " signal received"));
    }
  });
  return {std::make_shared<SignalContext>(child.first, parent, signals),
          [cancel = child.second, arrivals] {
            cancel(absl::OkStatus());
            Stop(arrivals);
          }};
}

void Ignore(std::span<const int> signals) {
  Relay::Submit({Request::kIgnore, signals});
}

bool Ignored(int signal) {
  return internal::IsDivertible(signal) && internal::IsIgnored(signal);
}

void Reset(std::span<const int> signals) {
  Relay::Submit({Request::kReset, signals});
}

}  // namespace gort::signal
