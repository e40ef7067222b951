// One call in place of many concurrent ones, as in golang.org/x/sync.
//
//   singleflight::Group<Profile> loads;
//
//   auto [profile, err, shared] = loads.Do(user, [&] { return Load(user); });
//
// Calls that can wait: Do; and briefly, for the group's lock, DoChan and
// Forget.

#ifndef GORT_XSYNC_SINGLEFLIGHT_H_
#define GORT_XSYNC_SINGLEFLIGHT_H_

#include <functional>
#include <memory>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gort/chan/chan.h"
#include "gort/errors/any_text.h"
#include "gort/gort.h"
#include "gort/xsync/internal/flight.h"

namespace gort::singleflight {

template <typename T>
struct Result {
  T Val{};  // `T{}` if the function gave only an error.
  absl::Status Err;
  bool Shared = false;  // Whether more than one caller got this result.
};

// Each caller gets a copy of the `T`; for a large one use a shared_ptr. A group
// may be destroyed while calls that DoChan started are still running.
template <typename T>
class Group {
 public:
  Group() = default;
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;

  // Calls `fn()`, unless a call for `key` is in flight: then it waits for that
  // one's result. Results are not kept. If `fn` throws or calls Goexit, so does
  // every waiting Do.
  //
  // `fn` returns a `T` or an absl::StatusOr<T>. For a value with an error, it
  // returns a Result<T> or a std::pair<T, absl::Status>.
  template <typename Fn>
  Result<T> Do(AnyText key, Fn&& fn) {
    const auto [call, leads] = Join(key, nullptr);
    if (leads) {
      call->Run(std::forward<Fn>(fn));
    } else {
      call->Await();
    }
    return call->result;
  }

  // Like Do, but `fn` runs on a new goroutine, and the result comes on a
  // channel, which need not be read and is never closed. As in Go, nothing
  // comes after Goexit, and an exception ends the process, whoever called `fn`.
  template <typename Fn>
  RecvChan<Result<T>> DoChan(AnyText key, Fn fn) {
    auto reply = MakeChan<Result<T>>(1);
    if (auto [call, leads] = Join(key, reply); leads) {
      Go([call = std::move(call), fn = std::move(fn)]() mutable {
        call->Run(std::move(fn));
      });
    }
    return reply;
  }

  // Lets the next caller for `key` start anew, even if a call is in flight.
  void Forget(AnyText key) { table_->Forget(key); }

 private:
  struct Call final : internal::Flight {
    template <typename Fn>
    void Run(Fn&& fn) {
      constexpr bool kResult = std::is_invocable_r_v<Result<T>, Fn>;
      constexpr bool kPair =
          std::is_invocable_r_v<std::pair<T, absl::Status>, Fn>;
      // Last, since a `T` such as std::any would take those two for values.
      constexpr bool kEither =
          !kResult && !kPair && std::is_invocable_r_v<absl::StatusOr<T>, Fn>;
      static_assert(
          kEither || kResult || kPair,
          "singleflight needs a function that returns T, "
          "absl::StatusOr<T>, Result<T> or std::pair<T, absl::Status>");
      result.Shared = Fly([&] {
        if constexpr (kEither) {
          absl::StatusOr<T> outcome = std::invoke(std::forward<Fn>(fn));
          result.Err = outcome.status();
          if (outcome.ok()) result.Val = *std::move(outcome);
        } else if constexpr (kResult) {
          result = std::invoke(std::forward<Fn>(fn));
        } else if constexpr (kPair) {
          std::tie(result.Val, result.Err) =
              std::pair<T, absl::Status>(std::invoke(std::forward<Fn>(fn)));
        }
      });
      Announce();
      for (const auto& reply : replies) reply.Send(result);
    }

    bool HasListeners() const override { return !replies.empty(); }

    Result<T> result;
    std::vector<SendChan<Result<T>>> replies;  // Grows while in the table.
  };

  // Returns the call for `key`, and whether the caller must run it.
  std::pair<std::shared_ptr<Call>, bool> Join(std::string_view key,
                                              SendChan<Result<T>> reply) {
    auto [flight, leads] = table_->Join(
        key, [] { return std::make_shared<Call>(); },
        [&](internal::Flight& joined) {
          if (reply == nullptr) return;
          static_cast<Call&>(joined).replies.push_back(std::move(reply));
        });
    return {std::static_pointer_cast<Call>(std::move(flight)), leads};
  }

  const std::shared_ptr<internal::FlightTable> table_ =
      std::make_shared<internal::FlightTable>();
};

}  // namespace gort::singleflight

#endif  // GORT_XSYNC_SINGLEFLIGHT_H_
