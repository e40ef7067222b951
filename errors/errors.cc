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
#include <random>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/cord.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/string_view.h"
#include "gort/errors/any_text.h"
#include "gort/errors/internal/identity.h"
#include "gort/internal/base/race.h"
#include "gort/panic.h"

namespace gort {
namespace {

using internal::StatusConstant;

constexpr std::string_view kChainPayload = "gort/errors";
constexpr char kErrnoPayload[] = "gort.net/errno";  // In decimal.

// Some builds of Abseil have a string_view of their own.
absl::string_view View(std::string_view text) {
  return {text.data(), text.size()};
}

// Texts end to end. Unlike absl::StrCat, it allocates only for a long result.
class Concatenation {
 public:
  static constexpr size_t kInlineBytes = 256;

  template <typename... Parts>
  explicit Concatenation(const Parts&... parts) {
    (Append(parts), ...);
  }

  [[gnu::always_inline]] void Append(AnyText part) {
    const size_t at = std::exchange(size_, size_ + part.size());
    if (size_ <= kInlineBytes) {
      part.copy(short_ + at, part.size());
    } else {
      AppendLong(at, part);
    }
  }

  absl::string_view view() const {
    return {size_ <= kInlineBytes ? short_ : long_.data(), size_};
  }

 private:
  [[gnu::noinline]] void AppendLong(size_t at, std::string_view part) {
    if (at <= kInlineBytes) long_.assign(short_, at);
    long_.append(part);
  }

  size_t size_ = 0;
  char short_[kInlineBytes];
  std::string long_;
};

// Serial numbers start at a random place in each process, a forked one too, so
// that an error from another process is not taken for one of ours. A thread
// takes a block of them at a time, so that threads share no hot counter.
//
// An identity is "#", the block, the place in it, and ";". Six bits to a digit
// make that short enough for a Cord to hold without allocating.
class NewIdentity {
 public:
  NewIdentity() {
    // To TSan each goroutine is a thread, and so they would race on these.
    const internal::RaceHidden hidden;
    if (used_ == kBlockSize) [[unlikely]] {
      TakeBlock();
    }
    text_ = block_;
    text_[kBlockDigits + 1] = kDigits[used_ / 64];
    text_[kBlockDigits + 2] = kDigits[used_++ % 64];
  }

  absl::string_view view() const { return {text_.data(), text_.size()}; }

 private:
  static constexpr char kDigits[] =
      "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz-_";
  static constexpr size_t kBlockDigits = 9;
  static constexpr size_t kBlockSize = 64 * 64;
  using Text = std::array<char, kBlockDigits + 4>;

  static void TakeBlock() {
    static std::atomic<uint64_t> unused = [] {
      pthread_atfork(nullptr, nullptr, [] {
        unused = std::mt19937_64(unused.load() + (used_ << 32) + getpid())();
        used_ = kBlockSize;
      });
      // Not std::random_device, which in libc++ needs a free descriptor.
      uint64_t start = getpid();
      std::ignore = getentropy(&start, sizeof start);
      return start;
    }();
    uint64_t block = unused.fetch_add(1, std::memory_order_relaxed);
    block_.front() = '#';
    for (size_t i = kBlockDigits; i > 0; --i, block /= 64) {
      block_[i] = kDigits[block % 64];
    }
    block_.back() = ';';
    used_ = 0;
  }

  static constinit inline thread_local Text block_ = {};
  static constinit inline thread_local size_t used_ = kBlockSize;

  Text text_;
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
  return absl::Cord(Concatenation("=", code.Piece(), ":", message, ";").view());
}

absl::Cord ChainOf(const absl::Status& err) {
  if (auto chain = err.GetPayload(View(kChainPayload)))
    return *std::move(chain);
  return PlainIdentity(err);
}

// Without its semicolon, which a chain from another process may lack. The
// result is a view of `chain`, or of `storage` if that is long.
std::string_view FirstIdentity(absl::Cord& chain, std::string& storage) {
  if (chain.size() <= Concatenation::kInlineBytes) {
    const AnyText text = chain.Flatten();
    return text.substr(0, text.find(';'));
  }
  return storage.assign(chain.char_begin(),
                        std::find(chain.char_begin(), chain.char_end(), ';'));
}

// It searches from the end, since the root cause is what callers mostly seek.
bool Contains(std::string_view chain, std::string_view identity) {
  if (chain.ends_with(';')) chain.remove_suffix(1);
  for (;;) {
    const auto* const semicolon =
        static_cast<const char*>(memrchr(chain.data(), ';', chain.size()));
    if (semicolon == nullptr) return chain == identity;
    const size_t at = semicolon - chain.data();
    if (chain.substr(at + 1) == identity) return true;
    chain = chain.substr(0, at);
  }
}

absl::Status WithChain(absl::Status err, absl::string_view chain) {
  err.SetPayload(View(kChainPayload), absl::Cord(chain));
  return err;
}

// Makes `err`, whose identity is `identity`, the error that `causes` led to. It
// takes their payloads; of two with one name, the first.
absl::Status WithCauses(absl::Status err, absl::string_view identity,
                        std::span<const absl::Status* const> causes) {
  // Short chains are copied into one piece, which is quicker to make and to
  // search. Long ones are shared.
  Concatenation copied(identity);
  absl::Cord shared;
  const auto add = [&](const absl::Cord& chain) {
    const auto flat = chain.TryFlat();
    if (flat && flat->size() <= Concatenation::kInlineBytes) {
      copied.Append(*flat);
    } else {
      shared.Append(chain);
    }
  };
  for (const absl::Status* cause : causes) {
    if (cause->ok()) continue;
    bool has_chain = false;
    cause->ForEachPayload([&](absl::string_view name, const absl::Cord& value) {
      if (AnyText(name) == kChainPayload) {
        has_chain = true;
        add(value);
      } else if (!err.GetPayload(name)) {
        err.SetPayload(name, value);
      }
    });
    if (!has_chain) add(PlainIdentity(*cause));
  }
  if (shared.empty()) return WithChain(std::move(err), copied.view());
  shared.Prepend(copied.view());
  err.SetPayload(View(kChainPayload), std::move(shared));
  return err;
}

// The status that a StatusConstant converts to is made once and never freed.
// Copying it writes its reference count, so threads are spread over several
// lists, each with statuses of its own.
struct KeptStatus {
  uint64_t hash;  // The constant's.
  absl::Status status;
  const KeptStatus* next;
};

inline std::atomic<const KeptStatus*>& KeptByThisThread() {
  const internal::RaceHidden hidden;  // As in NewIdentity.
  static constinit std::array<std::atomic<const KeptStatus*>, 64> lists = {};
  static constinit std::atomic<size_t> threads = 0;
  static constinit thread_local std::atomic<const KeptStatus*>* mine = nullptr;
  if (mine == nullptr) {
    mine =
        &lists[threads.fetch_add(1, std::memory_order_relaxed) % lists.size()];
  }
  return *mine;
}

[[gnu::noinline]] const absl::Status& Keep(const StatusConstant& constant) {
  absl::Status err(constant.code, constant.message);
  if (constant.name != nullptr) {
    err = WithChain(std::move(err), absl::StrCat(constant.name, ";"));
  }
  // Two threads may both add it, which does no harm.
  auto* const kept = new KeptStatus{constant.hash, std::move(err), nullptr};
  while (!KeptByThisThread().compare_exchange_weak(kept->next, kept)) continue;
  return kept->status;
}

[[gnu::always_inline]] inline const absl::Status& StatusOf(
    const StatusConstant& constant) {
  const KeptStatus* kept = KeptByThisThread().load(std::memory_order_acquire);
  while (kept != nullptr && kept->hash != constant.hash) kept = kept->next;
  return kept != nullptr ? kept->status : Keep(constant);
}

[[gnu::noinline]] bool HaveOneIdentity(const absl::Status& a,
                                       const absl::Status& b) {
  return a.message() == b.message() && a.code() == b.code() &&
         a.GetPayload(View(kChainPayload)) == b.GetPayload(View(kChainPayload));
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

StatusConstant::operator absl::Status() const { return StatusOf(*this); }

bool StatusConstant::Equals(const absl::Status& status) const {
  const absl::Status& kept = StatusOf(*this);
  const AnyText text = status.message(), own = kept.message();
  // Only copies of one status share the bytes of their message.
  if (text.data() == own.data() && !own.empty()) return true;
  return text.size() == own.size() && HaveOneIdentity(status, kept);
}

absl::Status RewordError(const absl::Status& cause, std::string_view message) {
  return WithCauses(absl::Status(cause.code(), View(message)),
                    NewIdentity().view(), std::array{&cause});
}

absl::Status JoinErrors(std::span<const absl::Status* const> errs) {
  const absl::Status* first = nullptr;
  Concatenation message;
  for (const absl::Status* err : errs) {
    if (err->ok()) continue;
    if (first == nullptr) {
      first = err;
    } else {
      message.Append("\n");
    }
    message.Append(err->message());
  }
  if (first == nullptr) return absl::OkStatus();
  return WithCauses(absl::Status(first->code(), message.view()),
                    NewIdentity().view(), errs);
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
  return WithCauses(
      absl::Status(err.code(),
                   Concatenation(context, ": ", err.message()).view()),
      Concatenation(">", length.Piece(), NewIdentity().view()).view(),
      std::array{&err});
}

absl::Status Unwrap(const absl::Status& err) {
  auto chain = err.GetPayload(View(kChainPayload));
  if (!chain) return absl::OkStatus();
  std::string storage;
  const std::string_view own = FirstIdentity(*chain, storage);
  size_t length = 0;
  if (!own.starts_with('>') || own.size() + 1 >= chain->size() ||
      !absl::SimpleAtoi(View(own.substr(1, own.find('#') - 1)), &length)) {
    return absl::OkStatus();
  }
  chain->RemovePrefix(own.size() + 1);
  absl::string_view message = err.message();
  message.remove_prefix(message.size() - std::min(length, message.size()));
  absl::Status cause(err.code(), message);
  err.ForEachPayload([&](absl::string_view name, const absl::Cord& value) {
    if (AnyText(name) != kChainPayload) cause.SetPayload(name, value);
  });
  const std::string_view next = FirstIdentity(*chain, storage);
  const bool had_chain =
      !next.starts_with('=') || next.size() + 1 < chain->size();
  if (had_chain) cause.SetPayload(View(kChainPayload), *std::move(chain));
  return cause;
}

bool Is(const absl::Status& err, const absl::Status& target) {
  if (err.ok() || target.ok()) return err.ok() && target.ok();
  absl::Cord chain = ChainOf(err), target_chain = ChainOf(target);
  std::string storage;
  return !chain.empty() && Contains(AnyText(chain.Flatten()),
                                    FirstIdentity(target_chain, storage));
}

absl::Status Join(std::span<const absl::Status> errs) {
  std::vector<const absl::Status*> each;
  for (const absl::Status& err : errs) {
    if (err.ok()) continue;
    if (each.empty()) each.reserve(errs.size());
    each.push_back(&err);
  }
  return internal::JoinErrors(each);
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
    const std::string own(PlainIdentity(err));
    err = WithChain(std::move(err), absl::StrCat(own, kind->name, ";"));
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
