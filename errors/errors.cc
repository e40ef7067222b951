// An error's "chain" is one payload: its own identity, and then those of all
// the errors that it wraps or joins, each ended by a semicolon.
//
//   io.EOF;          a StatusConstant with a name
//   #5f3a;           made by New or Join, with a serial number
//   >12#5f3b;        made by Wrap, round the last 12 bytes of the message
//   =5:no such key;  a status without a chain: its code and its message
//
// Other processes read this format. To a reader a serial number is only text,
// in no particular alphabet.
//
// So Is searches a flat list, and nothing recurses. A long chain is a Cord that
// grows at the front and shares the rest, so that adding to it or taking from
// it costs the logarithm of its length.

#include "gort/errors/errors.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <random>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <tuple>
#include <utility>

#include "absl/container/fixed_array.h"
#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/cord.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/string_view.h"
#include "gort/errors/any_text.h"
#include "gort/errors/internal/identity.h"
#include "gort/panic.h"

namespace gort {
namespace {

using internal::StatusConstant;

constexpr char kChainPayload[] = "gort/errors";
constexpr char kErrnoPayload[] = "gort.net/errno";  // In decimal.

// Some builds of Abseil have a string_view of their own.
absl::string_view View(std::string_view text) {
  return {text.data(), text.size()};
}

// Texts end to end. Unlike absl::StrCat, it allocates only for a long result.
class Concatenation {
 public:
  static constexpr size_t kInlineBytes = 256;

  Concatenation(std::initializer_list<AnyText> parts) : bytes_(SizeOf(parts)) {
    char* end = bytes_.data();
    for (const AnyText part : parts) end = std::ranges::copy(part, end).out;
  }

  absl::string_view view() const { return {bytes_.data(), bytes_.size()}; }

 private:
  static size_t SizeOf(std::initializer_list<AnyText> parts) {
    size_t size = 0;
    for (const AnyText part : parts) size += part.size();
    return size;
  }

  absl::FixedArray<char, kInlineBytes> bytes_;
};

// Serial numbers start at a random place in each process, a forked one too, so
// that an error from another process is not taken for one of ours. A thread
// takes a block of them at a time, so that threads share no hot counter.
uint64_t NextSerial() {
  constexpr uint64_t kBlock = 1 << 12;
  static constinit thread_local uint64_t next = 0;
  static constinit thread_local uint64_t end = 0;
  if (next != end) return next++;
  static std::atomic<uint64_t> unused = [] {
    pthread_atfork(nullptr, nullptr, [] {
      unused = std::mt19937_64(unused.load() + next + getpid())();
      next = end;
    });
    // Not std::random_device, which in libc++ needs a free descriptor.
    uint64_t start = getpid();
    std::ignore = getentropy(&start, sizeof start);
    return start;
  }();
  next = unused.fetch_add(kBlock, std::memory_order_relaxed);
  end = next + kBlock;
  return next++;
}

// "#", a new serial number, and ";". Six bits to a digit make it short enough
// for a Cord to hold without allocating.
class NewIdentity {
 public:
  NewIdentity() {
    constexpr char kDigits[] =
        "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz-_";
    uint64_t serial = NextSerial();
    text_.front() = '#';
    for (size_t i = text_.size() - 2; i > 0; --i, serial >>= 6) {
      text_[i] = kDigits[serial % 64];
    }
    text_.back() = ';';
  }

  absl::string_view view() const { return {text_.data(), text_.size()}; }

 private:
  std::array<char, 13> text_;
};

// The identity of a status that has no chain.
absl::Cord PlainIdentity(const absl::Status& err) {
  std::string escaped;
  AnyText message = err.message();
  if (message.find(';') != message.npos || message.find('%') != message.npos) {
    escaped = absl::StrReplaceAll(err.message(), {{"%", "%25"}, {";", "%3B"}});
    message = escaped;
  }
  const absl::AlphaNum code(static_cast<int>(err.code()));
  return absl::Cord(Concatenation{"=", code.Piece(), ":", message, ";"}.view());
}

absl::Cord ChainOf(const absl::Status& err) {
  if (auto chain = err.GetPayload(kChainPayload)) return *std::move(chain);
  return PlainIdentity(err);
}

// Removes the first identity from `chain`, and returns it without its
// semicolon. Another process may have sent a chain that lacks the last one.
std::string_view TakeIdentity(std::string_view& chain) {
  const std::string_view identity = chain.substr(0, chain.find(';'));
  chain.remove_prefix(std::min(chain.size(), identity.size() + 1));
  return identity;
}

// The same for a chain that may be long, which is left as it is.
std::string FirstIdentity(const absl::Cord& chain) {
  return {chain.char_begin(),
          std::find(chain.char_begin(), chain.char_end(), ';')};
}

// An error with the code of `like`, and its payloads other than the chain.
absl::Status Restate(const absl::Status& like, absl::string_view message) {
  absl::Status err(like.code(), message);
  like.ForEachPayload([&](absl::string_view name, const absl::Cord& value) {
    if (name != kChainPayload) err.SetPayload(name, value);
  });
  return err;
}

absl::Status WithChain(absl::Status err, absl::string_view chain) {
  err.SetPayload(kChainPayload, absl::Cord(chain));
  return err;
}

// A short chain stays in one piece, which is quicker to make and to search.
absl::Status WithChain(absl::Status err, absl::string_view identity,
                       absl::Cord causes) {
  if (identity.size() + causes.size() <= Concatenation::kInlineBytes) {
    return WithChain(std::move(err),
                     Concatenation{identity, causes.Flatten()}.view());
  }
  causes.Prepend(identity);
  err.SetPayload(kChainPayload, std::move(causes));
  return err;
}

// The status that a StatusConstant converts to is made once and never freed.
// Copying it writes its reference count, so threads are spread over several
// lists, each with statuses of its own.
struct KeptStatus {
  std::string name;  // Empty for a constant that has none.
  std::string message;
  absl::StatusCode code;
  absl::Status status;
  const KeptStatus* next;
};

std::atomic<const KeptStatus*>& KeptByThisThread() {
  static constinit std::array<std::atomic<const KeptStatus*>, 64> lists = {};
  static constinit std::atomic<size_t> threads = 0;
  static constinit thread_local std::atomic<const KeptStatus*>* mine = nullptr;
  if (mine == nullptr) {
    mine =
        &lists[threads.fetch_add(1, std::memory_order_relaxed) % lists.size()];
  }
  return *mine;
}

// The constant that errors::Is finds in the error of a system call, if any.
const StatusConstant* KindOfErrno(int number) {
  switch (number) {
    case ENOENT:
      return &internal::kErrNotExist;
    case EEXIST:
    case ENOTEMPTY:
      return &internal::kErrExist;
    case EACCES:
    case EPERM:
      return &internal::kErrPermission;
    default:
      return nullptr;
  }
}

}  // namespace

namespace internal {

// Constants are told apart by their text and not by its address, since the
// library that held that text may have been unloaded.
StatusConstant::operator absl::Status() const {
  std::atomic<const KeptStatus*>& list = KeptByThisThread();
  const KeptStatus* const first = list.load(std::memory_order_acquire);
  for (const KeptStatus* kept = first; kept != nullptr; kept = kept->next) {
    if (kept->code != code) continue;
    if (name != nullptr
            ? std::strcmp(kept->name.c_str(), name) == 0
            : kept->name.empty() &&
                  std::strcmp(kept->message.c_str(), message) == 0) {
      return kept->status;
    }
  }
  absl::Status err(code, message);
  if (name != nullptr) err = WithChain(std::move(err), absl::StrCat(name, ";"));
  // Two threads may both add it, which does no harm.
  auto* const kept =
      new KeptStatus{name != nullptr ? name : "", message, code, err, first};
  while (!list.compare_exchange_weak(kept->next, kept,
                                     std::memory_order_acq_rel)) {
  }
  return err;
}

bool StatusConstant::Equals(const absl::Status& status) const {
  if (status.message() != message || status.code() != code) return false;
  auto chain = status.GetPayload(kChainPayload);
  if (name == nullptr || !chain) return name == nullptr && !chain;
  const std::string_view own = name;
  if (chain->size() != own.size() + 1) return false;
  const AnyText text = chain->Flatten();
  return text.starts_with(own) && text.ends_with(';');
}

absl::Status RewordError(const absl::Status& cause, std::string_view message) {
  return WithChain(Restate(cause, View(message)), NewIdentity().view(),
                   ChainOf(cause));
}

}  // namespace internal

namespace errors {

absl::Status New(AnyText text) { return New(absl::StatusCode::kUnknown, text); }

absl::Status New(absl::StatusCode code, AnyText text) {
  if (code == absl::StatusCode::kOk) throw Panic("errors: New with code OK");
  return WithChain(absl::Status(code, View(text)), NewIdentity().view());
}

absl::Status Wrap(const absl::Status& err, AnyText context) {
  if (err.ok()) return err;
  const absl::AlphaNum length(err.message().size());
  return WithChain(
      Restate(err, Concatenation{context, ": ", err.message()}.view()),
      Concatenation{">", length.Piece(), NewIdentity().view()}.view(),
      ChainOf(err));
}

absl::Status Unwrap(const absl::Status& err) {
  auto chain = err.GetPayload(kChainPayload);
  if (!chain) return absl::OkStatus();
  const std::string own = FirstIdentity(*chain);
  size_t length = 0;
  if (!own.starts_with('>') || own.size() + 1 >= chain->size() ||
      !absl::SimpleAtoi(View(own).substr(1, own.find('#') - 1), &length)) {
    return absl::OkStatus();
  }
  chain->RemovePrefix(own.size() + 1);
  absl::string_view message = err.message();
  message.remove_prefix(message.size() - std::min(length, message.size()));
  absl::Status cause = Restate(err, message);
  const bool had_no_chain = chain->StartsWith("=") &&
                            FirstIdentity(*chain).size() + 1 >= chain->size();
  if (!had_no_chain) cause.SetPayload(kChainPayload, *std::move(chain));
  return cause;
}

bool Is(const absl::Status& err, const absl::Status& target) {
  if (err.ok() || target.ok()) return err.ok() && target.ok();
  const absl::Cord target_chain = ChainOf(target);
  std::string storage;
  AnyText wanted;
  if (const auto flat = target_chain.TryFlat()) {
    wanted = *flat;
  } else {
    wanted = storage = FirstIdentity(target_chain);
  }
  wanted = TakeIdentity(wanted);
  absl::Cord chain = ChainOf(err);
  for (AnyText rest = chain.Flatten(); !rest.empty();) {
    if (TakeIdentity(rest) == wanted) return true;
  }
  return false;
}

absl::Status Join(std::span<const absl::Status> errs) {
  const absl::Status* first = nullptr;
  std::string message;
  absl::Cord causes;
  for (const absl::Status& err : errs) {
    if (err.ok()) continue;
    absl::StrAppend(&message, first == nullptr ? "" : "\n", err.message());
    if (first == nullptr) first = &err;
    causes.Append(ChainOf(err));
  }
  if (first == nullptr) return absl::OkStatus();
  absl::Status joined(first->code(), message);
  for (const absl::Status& err : errs) {
    err.ForEachPayload([&](absl::string_view name, const absl::Cord& value) {
      if (name != kChainPayload && !joined.GetPayload(name)) {
        joined.SetPayload(name, value);
      }
    });
  }
  return WithChain(std::move(joined), NewIdentity().view(), std::move(causes));
}

// The error is identified by its code and message, so that any two with one
// number match. Its kind follows that identity in the chain.
absl::Status FromErrno(int number, AnyText context) {
  if (number == 0) return absl::OkStatus();
  std::string text = std::generic_category().message(number);
  text[0] = absl::ascii_tolower(text[0]);
  absl::Status err(absl::ErrnoToStatusCode(number), text);
  err.SetPayload(kErrnoPayload, absl::Cord(absl::AlphaNum(number).Piece()));
  if (const StatusConstant* const kind = KindOfErrno(number)) {
    absl::Cord chain = PlainIdentity(err);
    chain.Append(ChainOf(*kind));
    err.SetPayload(kChainPayload, std::move(chain));
  }
  return context.empty() ? err : Wrap(err, context);
}

int Errno(const absl::Status& err) {
  auto text = err.GetPayload(kErrnoPayload);
  int number = 0;
  return text && absl::SimpleAtoi(text->Flatten(), &number) ? number : 0;
}

}  // namespace errors
}  // namespace gort
