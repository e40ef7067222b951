// The relay thread makes every send and every change of wishes, so that no send
// can follow the change that forbids it. It unblocks exactly the signals that
// have channels, and ends when there is none. While it lives it is a plain
// thread that is not parked in gort, which is why no deadlock is reported.

#include "gort/signal/internal/relay.h"

#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <mutex>
#include <system_error>
#include <utility>

#include "absl/functional/function_ref.h"
#include "gort/chan/chan.h"
#include "gort/gort.h"
#include "gort/internal/base/upcalls.h"
#include "gort/panic.h"
#include "gort/signal/internal/disposition.h"

namespace gort::internal {
namespace {

using Edit = absl::FunctionRef<void(int, SignalWishes&)>;

// Returns the mask that the thread had.
sigset_t BlockAllSignals() {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  return before;
}

void Await(sem_t& semaphore) {
  while (sem_wait(&semaphore) != 0) {
  }
}

class Relay {
 public:
  Relay() {
    sem_init(&wake_, 0, 0);
    sem_init(&done_, 0, 0);
  }

  void Submit(const Edit& edit) {
    const std::lock_guard hold(submitting_);
    if (running_in_ != getpid()) Start();
    request_ = &edit;
    sem_post(&wake_);
    Await(done_);
    if (!has_channels_) {
      running_in_ = 0;
      pthread_join(thread_, nullptr);
    }
  }

 private:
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
    Apply([](int, SignalWishes& wishes) { wishes.channels.clear(); });
    for (bool needed = true; needed;) {
      Await(wake_);
      for (int signal = 1; signal < NSIG; ++signal) {
        if (TakeCaught(signal)) Send(signal);
      }
      if (const Edit* const edit = request_.exchange(nullptr)) {
        needed = has_channels_ = Apply(*edit);
        sem_post(&done_);
      }
    }
  }

  // Returns whether any signal has a channel.
  bool Apply(const Edit& edit) {
    // First, so that this thread never performs an original action, which the
    // program may have meant to block.
    BlockAllSignals();
    sigset_t mask;
    sigfillset(&mask);
    bool has_channels = false;
    for (int signal = 1; signal < NSIG; ++signal) {
      if (!IsDivertible(signal)) continue;
      SignalWishes next = wishes_[signal];
      edit(signal, next);
      if (next != wishes_[signal]) {
        if (SetDisposition(signal, DispositionFor(next), wake_)) Send(signal);
        wishes_[signal] = std::move(next);
      }
      if (!wishes_[signal].channels.empty()) {
        sigdelset(&mask, signal);
        has_channels = true;
      }
    }
    pthread_sigmask(SIG_SETMASK, &mask, nullptr);
    return has_channels;
  }

  static Disposition DispositionFor(const SignalWishes& wishes) {
    if (!wishes.channels.empty()) return Disposition::kCatch;
    return wishes.ignored ? Disposition::kIgnore : Disposition::kOriginal;
  }

  void Send(int signal) const {
    try {
      for (const SendChan<int>& channel : wishes_[signal].channels) {
        static_cast<void>(channel.TrySend(signal));
      }
    } catch (const Panic&) {
      Fatal("os/signal: send on closed channel: call signal::Stop first");
    }
  }

  std::mutex submitting_;  // Held for a whole Submit. Guards the next two.
  pid_t running_in_ = 0;   // A forked child has no thread, whatever it copied.
  pthread_t thread_ = {};

  sem_t wake_;  // Posted for a request, and by the signal handler.
  sem_t done_;  // Posted when a request is in force.
  std::atomic<const Edit*> request_ = nullptr;
  bool has_channels_ = false;  // The reply, which `done_` publishes.

  SignalWishes wishes_[NSIG];  // The thread's own.
};

}  // namespace

void EditSignalWishes(Edit edit) {
  // Never destroyed: a signal may come during exit.
  static Relay& relay = *new Relay;
  Blocking([&] { relay.Submit(edit); });
}

}  // namespace gort::internal
