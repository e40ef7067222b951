#include <array>
#include <chrono>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "gort/conformance/interpreter/step.h"

namespace gort::conformance {
namespace {

using context::Context;
using Cancel = std::function<void(absl::Status)>;
using Key = context::Key<std::string>;

// Long durations are multiples of this, so a deadline tells which one set it.
using DeadlineUnits = std::chrono::duration<int, std::ratio<1000 * 3600>>;

constexpr std::array<Key, 2> kKeys = {Key("0"), Key("1")};

void CancelNothing(const absl::Status&) {}

std::pair<Context, Cancel> IgnoringCause(
    const std::pair<Context, context::CancelFunc>& child) {
  return {child.first,
          [cancel = child.second](const absl::Status&) { cancel(); }};
}

std::pair<Context, context::CancelFunc> WithTimeLimit(Step& s,
                                                      const Context& parent,
                                                      const std::string& kind) {
  const time::Duration duration = s.Duration();
  const time::Time deadline = s.world().origin + duration;
  if (kind == "timeout") return context::WithTimeout(parent, duration);
  if (kind == "deadline") return context::WithDeadline(parent, deadline);
  if (kind == "timeout_cause") {
    return context::WithTimeoutCause(parent, duration, s.Failure());
  }
  return context::WithDeadlineCause(parent, deadline, s.Failure());
}

std::pair<Context, Cancel> MakeChild(Step& s) {
  const Context parent = s.Slot(&World::contexts);
  const std::string kind = s.Word();
  if (kind == "cancel") return IgnoringCause(context::WithCancel(parent));
  if (kind == "cancel_cause") return context::WithCancelCause(parent);
  if (kind == "without_cancel") {
    return {context::WithoutCancel(parent), CancelNothing};
  }
  if (kind == "value") {
    const Key& key = kKeys.at(s.Int());
    return {context::WithValue(parent, key, s.Word()), CancelNothing};
  }
  return IgnoringCause(WithTimeLimit(s, parent, kind));
}

void Derive(Step& s) {
  const int slot = s.Int();
  std::tie(s.world().contexts.at(slot), s.world().cancels.at(slot)) =
      MakeChild(s);
}

std::string AwaitDone(Step& s) {
  const Context ctx = s.Slot(&World::contexts);
  ctx.Done().Recv();
  return ShowError(ctx.Err());
}

std::string Inspect(Step& s) {
  const Context ctx = s.Slot(&World::contexts);
  std::optional<int> units;
  if (const std::optional<time::Time> deadline = ctx.Deadline()) {
    units =
        std::chrono::round<DeadlineUnits>(*deadline - s.world().origin).count();
  }
  const auto value = [&](const Key& key) -> std::string {
    const std::string* found = ctx.Value(key);
    return found != nullptr ? *found : "none";
  };
  return absl::StrCat("err=", ShowError(ctx.Err()),
                      " cause=", ShowError(context::Cause(ctx)),
                      " cancelable=", ShowBool(ctx.Done() != nullptr),
                      " deadline=", ShowFound(units),
                      " values=", value(kKeys[0]), ",", value(kKeys[1]));
}

void OnDone(Step& s) {
  std::function<bool()>& slot = s.Slot(&World::stops);
  slot = context::AfterFunc(s.Slot(&World::contexts), s.Callback());
}

}  // namespace

ContextObjects::ContextObjects() {
  contexts.fill(context::Background());
  contexts.back() = nullptr;
  cancels.fill(CancelNothing);
  stops.fill([] { return false; });
}

Operations ContextOperations() {
  return {
      {"derive", Derive},
      {"cancel", [](Step& s) { s.Slot (&World::cancels)(s.Failure()); }},
      {"done", AwaitDone},
      {"inspect", Inspect},
      {"on_done", OnDone},
      {"on_done_stop", [](Step& s) { return s.Slot(&World::stops)(); }},
  };
}

}  // namespace gort::conformance
