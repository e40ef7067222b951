#include "gort/errors/errors.h"

#include <string>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "gort/conformance/interpreter/step.h"

namespace gort::conformance {
namespace {

// An operation that stores a new error in a slot.
Operation Assigning(absl::Status (*make)(Step&)) {
  return [make](Step& s) {
    absl::Status& slot = s.Slot(&World::errors);
    return ShowError(slot = make(s));
  };
}

absl::Status Wrap(Step& s) {
  const absl::Status& cause = s.Slot(&World::errors);
  return errors::Wrap(cause, s.Word());
}

absl::Status Join(Step& s) {
  const absl::Status& first = s.Slot(&World::errors);
  return errors::Join(first, s.Slot(&World::errors));
}

std::string Compare(Step& s) {
  const absl::Status& err = s.Slot(&World::errors);
  std::string text;
  const auto add = [&](const auto& target) {
    absl::StrAppend(&text, ShowBool(errors::Is(err, target)), "/",
                    ShowBool(err == target), ",");
  };
  for (const absl::Status& target : s.world().errors) add(target);
  add(io::Eof);
  add(context::Canceled);
  return text;
}

}  // namespace

Operations ErrorOperations() {
  return {
      {"error_new", Assigning([](Step& s) { return s.Failure(); })},
      {"error_wrap", Assigning(Wrap)},
      {"error_unwrap", Assigning([](Step& s) {
         return errors::Unwrap(s.Slot(&World::errors));
       })},
      {"error_join", Assigning(Join)},
      {"error_compare", Compare},
  };
}

}  // namespace gort::conformance
