// An error's "chain" is one payload: its own identity, and then those of all
// the errors that it wraps or joins, each ended by a semicolon.
//
//   io.EOF;          a StatusConstant with a name
//   #5f3a;           made by New or Join, with a serial number
//   >12#5f3b;        made by Wrap, round the last 12 bytes of the message
//   =5:no such key;  a status without a chain: its code and its message
//
// So Is searches a flat list, and nothing recurses. A chain is a Cord that
// grows at the front and shares the rest, so that adding to it or taking from
// it costs the logarithm of its length.

#include "gort/errors/errors.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <random>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/string_view.h"
#include "gort/errors/internal/identity.h"
#include "gort/panic.h"

namespace gort {
namespace {

constexpr char kChainPayload[] = "gort/errors";

// Some builds of Abseil have a string_view of their own.
absl::string_view View(std::string_view text) {
  return {text.data(), text.size()};
}

// Serial numbers start at a random place in each process, a forked one too, so
// that an error from another process is not taken for one of ours.
std::string NewIdentity() {
  static std::atomic<uint64_t> serial = [] {
    pthread_atfork(nullptr, nullptr, [] {
      serial = std::mt19937_64(serial.load() + getpid())();
    });
    // Not std::random_device, which in libc++ needs a free descriptor.
    uint64_t start = getpid();
    std::ignore = getentropy(&start, sizeof start);
    return start;
  }();
  return absl::StrCat(
      "#", absl::Hex(serial.fetch_add(1, std::memory_order_relaxed)), ";");
}

absl::Cord ChainOf(const absl::Status& err) {
  if (auto chain = err.GetPayload(kChainPayload)) return *std::move(chain);
  const std::string identity = absl::StrCat(
      "=", static_cast<int>(err.code()), ":",
      absl::StrReplaceAll(err.message(), {{"%", "%25"}, {";", "%3B"}}), ";");
  return absl::Cord(identity);
}

// With its semicolon, even if another process has sent a chain without one.
std::string FirstIdentity(const absl::Cord& chain) {
  return std::string(chain.char_begin(),
                     std::find(chain.char_begin(), chain.char_end(), ';')) +
         ";";
}

// An error with the code of `like`, and its payloads other than the chain.
absl::Status Restate(const absl::Status& like, absl::string_view message) {
  absl::Status err(like.code(), message);
  like.ForEachPayload([&](absl::string_view name, const absl::Cord& value) {
    if (name != kChainPayload) err.SetPayload(name, value);
  });
  return err;
}

absl::Status WithChain(absl::Status err, absl::string_view identity,
                       absl::Cord causes = {}) {
  causes.Prepend(identity);
  err.SetPayload(kChainPayload, std::move(causes));
  return err;
}

}  // namespace

namespace internal {

StatusConstant::operator absl::Status() const {
  absl::Status err(code, message);
  if (name == nullptr) return err;
  return WithChain(std::move(err), absl::StrCat(name, ";"));
}

bool StatusConstant::Equals(const absl::Status& status) const {
  if (status.code() != code || status.message() != message) return false;
  const auto chain = status.GetPayload(kChainPayload);
  return name == nullptr ? !chain : chain && *chain == absl::StrCat(name, ";");
}

absl::Status RewordError(const absl::Status& cause, std::string_view message) {
  return WithChain(Restate(cause, View(message)), NewIdentity(),
                   ChainOf(cause));
}

}  // namespace internal

namespace errors {

absl::Status New(std::string_view text) {
  return New(absl::StatusCode::kUnknown, text);
}

absl::Status New(absl::StatusCode code, std::string_view text) {
  if (code == absl::StatusCode::kOk) throw Panic("errors: New with code OK");
  return WithChain(absl::Status(code, View(text)), NewIdentity());
}

absl::Status Wrap(const absl::Status& err, std::string_view context) {
  if (err.ok()) return err;
  return WithChain(
      Restate(err, absl::StrCat(View(context), ": ", err.message())),
      absl::StrCat(">", err.message().size(), NewIdentity()), ChainOf(err));
}

absl::Status Unwrap(const absl::Status& err) {
  auto chain = err.GetPayload(kChainPayload);
  if (!chain) return absl::OkStatus();
  const std::string own = FirstIdentity(*chain);
  size_t length = 0;
  if (own[0] != '>' || own.size() >= chain->size() ||
      !absl::SimpleAtoi(own.substr(1, own.find('#') - 1), &length)) {
    return absl::OkStatus();
  }
  chain->RemovePrefix(own.size());
  absl::string_view message = err.message();
  message.remove_prefix(message.size() - std::min(length, message.size()));
  absl::Status cause = Restate(err, message);
  if (!chain->StartsWith("=")) {
    cause.SetPayload(kChainPayload, *std::move(chain));
  }
  return cause;
}

bool Is(const absl::Status& err, const absl::Status& target) {
  if (err.ok() || target.ok()) return err.ok() && target.ok();
  std::string chain = ";";
  for (const absl::Cord all = ChainOf(err); const auto chunk : all.Chunks()) {
    chain.append(chunk.data(), chunk.size());
  }
  return absl::StrContains(chain, ";" + FirstIdentity(ChainOf(target)));
}

absl::Status Join(std::span<const absl::Status> errs) {
  const absl::Status* first = nullptr;
  std::string message;
  absl::Cord causes;
  for (const absl::Status& err : errs) {
    if (err.ok()) continue;
    absl::StrAppend(&message, first == nullptr ? "" : "\n", err.message());
    if (first == nullptr) first = &err;
    causes.Prepend(ChainOf(err));
  }
  if (first == nullptr) return absl::OkStatus();
  absl::Status joined(first->code(), message);
  for (const absl::Status& err : errs) {
    err.ForEachPayload([&](absl::string_view name, const absl::Cord& value) {
      if (!joined.GetPayload(name)) joined.SetPayload(name, value);
    });
  }
  return WithChain(std::move(joined), NewIdentity(), std::move(causes));
}

}  // namespace errors
}  // namespace gort
