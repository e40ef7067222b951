#include "gort/xsync/scope.h"

#include <utility>

#include "absl/functional/function_ref.h"
#include "gort/context/context.h"
#include "gort/internal/report/caught_exception.h"

namespace gort {

void Scope::Run(absl::FunctionRef<void()> fn) {
  auto caught = internal::CaughtException::From(fn);
  if (!caught) return;
  failed_.Do([&] { exception_ = std::move(caught); });
  Cancel();
}

void internal::RunScope(context::Context parent,
                        absl::FunctionRef<void(Scope&)> body) {
  Scope scope(std::move(parent));
  try {
    scope.Run([&] { body(scope); });
  } catch (...) {  // Goexit, or the cancellation of a plain thread.
    scope.Cancel();
    scope.running_.Wait();
    throw;
  }
  scope.running_.Wait();
  scope.Cancel();
  if (scope.exception_) scope.exception_.Rethrow();
}

}  // namespace gort
