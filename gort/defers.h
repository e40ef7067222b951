// Go's `defer`.
//
// No call here can wait.

#ifndef GORT_DEFERS_H_
#define GORT_DEFERS_H_

#include <exception>
#include <utility>

#include "gort/internal/sched/spawn/call.h"

namespace gort {

// Runs the calls that were added to it when it goes out of scope, last in,
// first out. Declare one at the top of a function, and add from any block:
//
//   Defers defer;
//   for (const auto& name : names) {
//     FILE* file = std::fopen(name.c_str(), "r");
//     defer.Add(std::fclose, file);
//   }
//
// By then, locals that were declared after it are gone, and one that the
// function returns may have been moved from. So pass those as arguments, or
// capture them by value. For block scope, use absl::Cleanup.
//
// A call may throw: the rest still run, and the last exception leaves the
// function. If the function is already being left by an exception or by Goexit,
// C++ cannot replace that, and it is a fatal error.
class Defers {
 public:
  Defers() = default;
  Defers(const Defers&) = delete;
  Defers& operator=(const Defers&) = delete;
  ~Defers() noexcept(false);

  // Adds `std::invoke(fn, args...)`. The arguments are copied now, as by Go.
  template <typename Fn, typename... Args>
  void Add(Fn&& fn, Args&&... args) {
    using Bound = internal::CallWith<Fn, Args...>;
    static_assert(Bound::kValid,
                  "Defers::Add: the function cannot be called with copies of "
                  "these arguments (for a reference parameter, pass std::ref)");
    if constexpr (Bound::kValid) {
      newest_ = new CallOf<Bound>(newest_, std::forward<Fn>(fn),
                                  std::forward<Args>(args)...);
    }
  }

 private:
  struct Call {
    explicit Call(Call* older) : next(older) {}
    virtual ~Call() = default;
    virtual void Run() = 0;

    Call* const next;
  };

  template <typename Bound>
  struct CallOf final : Call {
    template <typename... Parts>
    explicit CallOf(Call* older, Parts&&... parts)
        : Call(older), bound(std::in_place, std::forward<Parts>(parts)...) {}
    void Run() override { std::move(bound)(); }

    Bound bound;
  };

  Call* newest_ = nullptr;
  const int exceptions_at_entry_ = std::uncaught_exceptions();
};

}  // namespace gort

#endif  // GORT_DEFERS_H_
