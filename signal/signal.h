// Go's package os/signal: signals as values on a channel.
//
//   auto [ctx, stop] = signal::NotifyContext(context::Background(), SIGINT,
//                                            SIGTERM);
//   Serve(ctx);
//   stop();  // A second ^C now ends the process.
//
// Each function takes its signals as arguments or as a span, and none means
// all. As in Go, they leave alone SIGKILL, SIGSTOP, SIGPROF and any number that
// is no signal. A fault, such as a real SIGSEGV, is never relayed or ignored,
// and neither is the SIGURG with which gort pauses a goroutine.
//
// While any signal is relayed, one thread waits for it. So it arrives even if
// the program's own threads block it, and no deadlock is reported. A forked
// child has no such thread, and treats signals as before Notify.
//
// Signals come from outside any synctest bubble, so one that reaches a bubble's
// channel is a fatal error.
//
// No call here can wait. Each holds its thread for a moment, as a system call
// does.

#ifndef GORT_SIGNAL_SIGNAL_H_
#define GORT_SIGNAL_SIGNAL_H_

#include <concepts>
#include <csignal>  // IWYU pragma: export
#include <span>
#include <utility>
#include <vector>

#include "gort/chan/chan.h"
#include "gort/context/context.h"

namespace gort::signal {

// Sends the number of each signal that arrives to `channel`, in place of its
// usual action. It never waits for room, so give the channel a buffer, and call
// Stop before closing it. More calls add more signals, and each channel gets a
// copy. Panics if the channel is nil.
void Notify(SendChan<int> channel, std::span<const int> signals);
template <std::same_as<int>... Signals>
void Notify(SendChan<int> channel, Signals... signals) {
  Notify(std::move(channel), std::vector<int>{signals...});
}

// Undoes every Notify of `channel`, which gets nothing after this returns. A
// signal that no other channel wants has its earlier action again. One that
// races with Stop gets the one treatment or the other, and is never lost.
void Stop(const SendChan<int>& channel);

// A child of `parent` that is also canceled by one of `signals`, with a Cause
// such as "interrupt signal received". The signals stay diverted until the
// function is called, which cancels it too.
[[nodiscard]] std::pair<context::Context, context::CancelFunc> NotifyContext(
    context::Context parent, std::span<const int> signals);
template <std::same_as<int>... Signals>
[[nodiscard]] std::pair<context::Context, context::CancelFunc> NotifyContext(
    context::Context parent, Signals... signals) {
  return NotifyContext(std::move(parent), std::vector<int>{signals...});
}

// Undoes Notify for `signals`, and ignores them.
void Ignore(std::span<const int> signals);
template <std::same_as<int>... Signals>
void Ignore(Signals... signals) {
  Ignore(std::vector<int>{signals...});
}

// Whether `signal` is ignored, by Ignore or as the process inherited.
[[nodiscard]] bool Ignored(int signal);

// Undoes Notify and Ignore for `signals`.
void Reset(std::span<const int> signals);
template <std::same_as<int>... Signals>
void Reset(Signals... signals) {
  Reset(std::vector<int>{signals...});
}

}  // namespace gort::signal

#endif  // GORT_SIGNAL_SIGNAL_H_
