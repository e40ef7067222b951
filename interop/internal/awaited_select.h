// What a coroutine that awaits a select shares with the goroutine that runs it.
//
// The goroutine only chooses a case, and posts a function. It never touches the
// coroutine's frame. Whoever comes first, that function or the frame's
// destruction, claims the result: the one to finish the case, the other to undo
// it. Both first let the goroutine finish with `post`, so that the executor may
// be destroyed as soon as the coroutine has been.

#ifndef GORT_INTEROP_INTERNAL_AWAITED_SELECT_H_
#define GORT_INTEROP_INTERNAL_AWAITED_SELECT_H_

#include <atomic>
#include <coroutine>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <utility>

#include "gort/chan/chan.h"
#include "gort/interop/internal/background_select.h"

namespace gort::internal {

class AwaitedSelect {
 public:
  // The caller's `post`.
  struct Executor {
    virtual ~Executor() = default;
    virtual void Post(std::function<void()> fn) = 0;
  };

  AwaitedSelect(std::unique_ptr<Executor> executor, BackgroundSelect select);

  // The coroutine may be resumed, and end, before this returns.
  static void Start(const std::shared_ptr<AwaitedSelect>& self,
                    std::coroutine_handle<> coroutine);

  // In the coroutine, once it is resumed.
  int Finish();

  // When the coroutine no longer waits, whether or not it was resumed.
  void Abandon();

 private:
  static void Run(const std::shared_ptr<AwaitedSelect>& self);
  void Resume();
  void AwaitGoroutine() const;

  std::coroutine_handle<> coroutine_;  // Constant once it is started.
  std::atomic<bool> claimed_ = false;
  std::atomic<int64_t> goroutine_id_ = -1;

  // The goroutine's own until it posts, or else closes `finished_`.
  BackgroundSelect select_;
  std::exception_ptr panic_;
  // Likewise, until it closes `finished_`.
  std::unique_ptr<Executor> executor_;
  const Chan<Unit> finished_ = MakeChan<Unit>();
};

}  // namespace gort::internal

#endif  // GORT_INTEROP_INTERNAL_AWAITED_SELECT_H_
