// Go's `defer`.

#ifndef GORT_DEFERS_H_
#define GORT_DEFERS_H_

#include <exception>
#include <functional>
#include <type_traits>
#include <utility>

#include "gort/internal/base/arch.h"

namespace gort {

// Runs the calls that were added to it when it goes out of scope, last in,
// first out. Declare one at the top of a function, and add from any block:
//
//   Defers defer;
//   for (const auto& name : names) {
//     FILE* file = std::fopen(name.c_str(), "r");
//     defer.Add([=] { std::fclose(file); });
//   }
//
// Locals that were declared after it are gone by then, so capture those by
// value. For block scope, use absl::Cleanup.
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

  template <typename Fn>
  void Add(Fn&& fn) {
    static_assert(std::is_invocable_v<std::decay_t<Fn>>,
                  "Defers::Add takes a function of no arguments");
    newest_ = new CallOf<std::decay_t<Fn>>(newest_, std::forward<Fn>(fn));
  }

 private:
  struct Call {
    explicit Call(Call* older) : next(older) {}
    virtual ~Call() = default;
    virtual void Run() = 0;

    Call* const next;
  };

  template <typename Fn>
  struct CallOf final : Call {
    template <typename F>
    CallOf(Call* older, F&& f) : Call(older), fn(std::forward<F>(f)) {}
    void Run() override { static_cast<void>(std::invoke(std::move(fn))); }

    Fn fn;
  };

  Call* newest_ = nullptr;
  const int exceptions_at_entry_ = std::uncaught_exceptions();
};

}  // namespace gort

#endif  // GORT_DEFERS_H_
