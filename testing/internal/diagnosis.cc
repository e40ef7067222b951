#include "gort/testing/internal/diagnosis.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/time.h"
#include "gort/internal/base/printer.h"
#include "gort/internal/report/dump.h"
#include "gort/internal/sched/wait/operation.h"
#include "gort/internal/sched/wait/park.h"

namespace gort::internal {
namespace {

constexpr size_t kMostNamed = 8;

std::string Format(Nanos duration) {
  return absl::FormatDuration(absl::Nanoseconds(duration));
}

int64_t LabelOf(const Survivor& survivor, const RunPlan& plan) {
  return plan.explores ? survivor.number : survivor.snapshot.id;
}

// Such as "goroutines 2, 3".
std::string ListGoroutines(std::span<const int64_t> labels) {
  const size_t named = std::min(labels.size(), kMostNamed);
  return absl::StrCat(
      labels.size() == 1 ? "goroutine " : "goroutines ",
      absl::StrJoin(labels.first(named), ", "),
      named < labels.size()
          ? absl::StrCat(" and ", labels.size() - named, " more")
          : "");
}

// Who waits for whose lock. Unlike a crash report, a bubble knows the readers
// too.
class LockGraph {
 public:
  LockGraph(const RunOutcome& outcome, const RunPlan& plan,
            ObjectNumbers& numbers)
      : outcome_(outcome), plan_(plan), numbers_(numbers) {
    for (const Survivor& survivor : outcome.survivors) {
      by_number_[survivor.number] = &survivor;
      if (survivor.snapshot.wait_reason == WaitReason::kRWMutexLock) {
        writers_.emplace(survivor.wait_object, &survivor);
      }
    }
  }

  // Empty if no lock explains why goroutines are blocked.
  std::string Explain() {
    for (const Survivor& survivor : outcome_.survivors) {
      if (FindCycle(survivor)) return DescribeCycle();
    }
    for (const Survivor& survivor : outcome_.survivors) {
      if (survivor.awaits_left_lock) {
        return absl::StrCat("deadlock: lock left held: ", Name(survivor),
                            " waits for ", LockOf(survivor),
                            ", which an earlier run took and never released");
      }
      for (const Holder& holder : survivor.holders) {
        if (!survivor.blocked || by_number_.contains(holder.number)) continue;
        return absl::StrCat(
            "deadlock: lock never released: ", Name(survivor), " waits for ",
            LockOf(survivor), ", held by goroutine ",
            plan_.explores ? holder.number : holder.id, ", which has ended");
      }
    }
    return "";
  }

 private:
  // A reader that finds only readers is kept out by a writer that waits.
  bool IsBehindWriter(const Survivor& waiter) const {
    return waiter.snapshot.wait_reason == WaitReason::kRWMutexRLock &&
           !waiter.holders.empty() && waiter.holders.front().reads &&
           writers_.contains(waiter.wait_object);
  }

  // Depth first. On success `path_` is the cycle.
  bool FindCycle(const Survivor& waiter) {
    if (!visited_.insert(waiter.number).second) {
      const auto start = std::ranges::find(path_, &waiter);
      if (start == path_.end()) return false;
      path_.erase(path_.begin(), start);
      return true;
    }
    path_.push_back(&waiter);
    if (IsBehindWriter(waiter)) {
      if (FindCycle(*writers_.at(waiter.wait_object))) return true;
    } else {
      for (const Holder& holder : waiter.holders) {
        const auto next = by_number_.find(holder.number);
        if (next != by_number_.end() && FindCycle(*next->second)) return true;
      }
    }
    path_.pop_back();
    return false;
  }

  std::string DescribeCycle() {
    const Survivor& first = *path_.front();
    if (path_.size() == 1) {
      const std::string name = Name(first);
      return absl::StrCat("deadlock: double lock: ", name, " waits for ",
                          LockOf(first), ", which it holds itself");
    }
    std::string text = "deadlock: lock cycle: " + Name(first);
    for (size_t i = 0; i < path_.size(); ++i) {
      absl::StrAppend(
          &text, i == 0 ? "" : ", which", " waits for ", LockOf(*path_[i]),
          IsBehindWriter(*path_[i]) ? ", behind the writer " : ", held by ",
          Name(*path_[(i + 1) % path_.size()]));
    }
    return text;
  }

  std::string Name(const Survivor& survivor) const {
    return absl::StrCat("goroutine ", LabelOf(survivor, plan_));
  }
  std::string LockOf(const Survivor& waiter) {
    return numbers_.Name(waiter.wait_object,
                         LockAwaitedFor(waiter.snapshot.wait_reason)
                             .value_or(ObjectKind::kOther));
  }

  const RunOutcome& outcome_;
  const RunPlan& plan_;
  ObjectNumbers& numbers_;
  std::map<Actor, const Survivor*> by_number_;
  std::map<const void*, const Survivor*> writers_;  // One that waits, by lock.
  std::set<Actor> visited_;
  std::vector<const Survivor*> path_;
};

// What the last steps of a run were made of.
struct Activity {
  bool polls = false;
  bool changes_something = false;
  bool waits_for_timers = false;
};

// Taking a lock may be either polling or work, and counts as neither.
void NoteOperation(Op op, Activity& activity) {
  if (op == Op::kMutexTryLock || op == Op::kRWMutexTryLock ||
      op == Op::kRWMutexTryRLock || op == Op::kAtomicCompareAndSwap ||
      !Writes(op)) {
    activity.polls = true;
  } else if (op != Op::kSelect && KindOf(op) != ObjectKind::kMutex &&
             KindOf(op) != ObjectKind::kRWMutex) {
    activity.changes_something = true;
  }
}

Activity RecentActivity(const RunLog& log, int64_t steps) {
  Activity activity;
  for (size_t i = log.entries().size(); i-- > 0 && steps > 0;) {
    const LogEntry& entry = log.entries()[i];
    if (entry.kind == LogEntry::Kind::kTimer) {
      activity.waits_for_timers = true;
    } else if (entry.kind == LogEntry::Kind::kSelected) {
      const std::span<const LoggedCase> cases = log.CasesOf(entry.intent);
      const auto position = static_cast<size_t>(entry.value);
      const bool by_default = position < cases.size() &&
                              cases[position].kind == ObjectEvent::kDefaultCase;
      (by_default ? activity.polls : activity.changes_something) = true;
    } else if (entry.kind == LogEntry::Kind::kStep) {
      --steps;
      if (entry.intent.kind == Intent::Kind::kOperation) {
        NoteOperation(entry.intent.op, activity);
      }
    }
  }
  return activity;
}

std::string DescribeOutOfSteps(const RunOutcome& outcome, const RunPlan& plan) {
  std::vector<int64_t> blocked;
  bool main_is_blocked = false;
  for (const Survivor& survivor : outcome.survivors) {
    if (survivor.blocked) blocked.push_back(LabelOf(survivor, plan));
    main_is_blocked |= survivor.blocked && survivor.number == kMain &&
                       survivor.snapshot.wait_reason != WaitReason::kSleep;
  }
  if (!plan.explores) {
    return absl::StrCat(
        "deadlock: ", ListGoroutines(blocked),
        " never woke, while the clock jumped ", plan.max_steps,
        " times for other goroutines' timers\nIf the body is meant to wait so "
        "long, give its wait a time-out.");
  }
  const std::string limit =
      absl::StrCat(outcome.steps, " steps (max_steps is ", plan.max_steps,
                   ")\nIf the program needs more steps, raise max_steps.");
  if (outcome.main_has_ended) {
    return "leak: main bubble goroutine has exited but others are still "
           "running after " +
           limit;
  }
  const Activity activity = RecentActivity(outcome.log, plan.max_steps / 2);
  if (main_is_blocked && activity.waits_for_timers) {
    return absl::StrCat("deadlock: ", ListGoroutines(blocked),
                        " never woke, while timers kept the others going for ",
                        limit);
  }
  return (activity.polls && !activity.changes_something
              ? "livelock: goroutines only poll, and are still running after "
              : "step limit: still running after ") +
         limit;
}

std::string DescribeVerdict(const RunOutcome& outcome, const RunPlan& plan) {
  switch (outcome.verdict) {
    case Verdict::kDeadlock:
      return "deadlock: all goroutines in bubble are blocked";
    case Verdict::kLeak:
      return absl::StrCat(
          plan.explores ? "leak" : "deadlock",
          ": main bubble goroutine has exited but blocked goroutines remain",
          plan.explores && outcome.timers_remain
              ? absl::StrCat("\nA timer is still set after linger, which is ",
                             Format(plan.linger), ".")
              : "");
    case Verdict::kOutOfSteps:
      return DescribeOutOfSteps(outcome, plan);
    case Verdict::kStuck:
      return plan.waits_for_outside
                 ? absl::StrCat("stuck: no step for ", Format(plan.patience),
                                "; a goroutine waits for something outside "
                                "the bubble, or loops without calling gort")
                 : "stuck: a goroutine waits for something outside the bubble";
    case Verdict::kRace:
      return "data race: ThreadSanitizer's report is on standard error";
    case Verdict::kCrash:
    case Verdict::kExpectation:
      return std::string(absl::StripTrailingAsciiWhitespace(outcome.message));
    case Verdict::kLeftLock:
    case Verdict::kPassed:
      break;
  }
  return "";
}

std::string DescribeEarlyTimers(const RunOutcome& outcome) {
  if (outcome.skipped == 0) return "";
  return absl::StrCat("A timer fired early: the clock skipped ",
                      Format(outcome.skipped),
                      " while goroutines could run, as if they were slow.");
}

// Its snapshot, with nothing that would differ in a replay.
Snapshot Renumbered(const Survivor& survivor, const RunOutcome& outcome) {
  Snapshot snapshot = survivor.snapshot;
  snapshot.id = survivor.number;
  snapshot.parent_id = survivor.parent;
  snapshot.bubble = 0;
  snapshot.waited = 0;
  if (snapshot.holder.value_or(0) == 0) return snapshot;
  // The holder may have ended, or be a writer that still waits for readers.
  const int64_t id = *std::exchange(snapshot.holder, std::nullopt);
  for (const Holder& holder : survivor.holders) {
    if (holder.id == id) snapshot.holder = holder.number;
  }
  for (const Survivor& other : outcome.survivors) {
    if (other.snapshot.id == id) snapshot.holder = other.number;
  }
  return snapshot;
}

}  // namespace

std::string Diagnose(const RunOutcome& outcome, const RunPlan& plan,
                     ObjectNumbers& numbers) {
  const Verdict verdict = outcome.verdict;
  const bool by_waits =
      verdict == Verdict::kDeadlock || verdict == Verdict::kLeak ||
      verdict == Verdict::kOutOfSteps || verdict == Verdict::kLeftLock ||
      verdict == Verdict::kExpectation;  // Perhaps a guard against that hang.
  std::vector<std::string> parts = {
      by_waits ? LockGraph(outcome, plan, numbers).Explain() : "",
      DescribeVerdict(outcome, plan), DescribeEarlyTimers(outcome)};
  if (!plan.explores) std::swap(parts[0], parts[1]);
  std::erase(parts, "");
  return absl::StrJoin(parts, "\n") + "\n";
}

std::string DescribeStacks(const RunOutcome& outcome, const RunPlan& plan) {
  const auto folder = std::make_unique<Folder>();
  std::string text;
  for (const Survivor& survivor : outcome.survivors) {
    Snapshot snapshot =
        plan.explores ? Renumbered(survivor, outcome) : survivor.snapshot;
    if (survivor.number == kMain) snapshot.created_by = 0;
    if (folder->Add(snapshot)) absl::StrAppend(&text, "\n", Describe(snapshot));
  }
  return text + PrintToString([&](Printer& out) { folder->PrintCounts(out); });
}

}  // namespace gort::internal
