#include "gort/signal/signal.h"

#include <algorithm>
#include <csignal>
#include <cstring>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "gort/chan/chan.h"
#include "gort/context/context.h"
#include "gort/errors/errors.h"
#include "gort/gort.h"
#include "gort/panic.h"
#include "gort/signal/internal/disposition.h"
#include "gort/signal/internal/relay.h"

namespace gort::signal {
namespace {

using ::gort::internal::EditSignalWishes;
using ::gort::internal::SignalWishes;

bool Names(std::span<const int> signals, int signal) {
  return signals.empty() || std::ranges::count(signals, signal) > 0;
}

// Go's words, which are libc's without the capital.
std::string Describe(int signal) {
  if (signal > SIGSYS) return "signal " + std::to_string(signal);
  std::string text = strsignal(signal);
  if (absl::ascii_islower(text[1])) text[0] = absl::ascii_tolower(text[0]);
  return text;
}

}  // namespace

void Notify(SendChan<int> channel, std::span<const int> signals) {
  if (channel == nullptr) throw Panic("os/signal: Notify using nil channel");
  EditSignalWishes([&](int signal, SignalWishes& wishes) {
    if (Names(signals, signal) &&
        std::ranges::count(wishes.channels, channel) == 0) {
      wishes.channels.push_back(channel);
    }
  });
}

void Stop(const SendChan<int>& channel) {
  EditSignalWishes(
      [&](int, SignalWishes& wishes) { std::erase(wishes.channels, channel); });
}

std::pair<context::Context, context::CancelFunc> NotifyContext(
    context::Context parent, std::span<const int> signals) {
  const auto child = context::WithCancelCause(std::move(parent));
  const auto arrivals = MakeChan<int>(1);
  Notify(arrivals, signals);
  Go([child, arrivals] {
    int signal = 0;
    if (Select(Recv(arrivals, &signal), Recv(child.first.Done())) == 0) {
      child.second(errors::New(absl::StatusCode::kCancelled,
                               Describe(signal) + " signal received"));
    }
  });
  return {child.first, [cancel = child.second, arrivals] {
            cancel(absl::OkStatus());
            Stop(arrivals);
          }};
}

void Ignore(std::span<const int> signals) {
  EditSignalWishes([&](int signal, SignalWishes& wishes) {
    if (Names(signals, signal)) wishes = {.channels = {}, .ignored = true};
  });
}

bool Ignored(int signal) {
  return internal::IsDivertible(signal) && internal::IsIgnored(signal);
}

void Reset(std::span<const int> signals) {
  EditSignalWishes([&](int signal, SignalWishes& wishes) {
    if (Names(signals, signal)) wishes = {};
  });
}

}  // namespace gort::signal
