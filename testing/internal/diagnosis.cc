#include "gort/testing/internal/diagnosis.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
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
#include "gort/testing/internal/run_log.h"

namespace gort::internal {

namespace {

// Numbers the objects of each kind in the order in which a report first
// mentions them. Their addresses would differ in a replay.
struct ObjectNumbers {
  struct Number {
    ObjectKind kind;
    int64_t value = 0;
    size_t first_line =
        0;  // The line of the list of steps that first names it.
    Site first_site = kNoSite;  // Where it was made, or else first used.
  };

  Number Of(const void* object, ObjectKind kind, size_t line, Site site) {
    Number& number = by_address[object];
    if (number.value == 0 || number.kind != kind) {
      number = {kind, ++counts[kind], line, site};
    }
    return number;
  }

  std::map<const void*, Number> by_address;
  std::map<ObjectKind, int64_t> counts;
};

// ---- The summary and the stacks ----

constexpr size_t kMostNamed = 8;
constexpr char kOutsideRemedy[] =
    "A thread or goroutine outside the bubble cannot use a channel or Cond "
    "that belongs to it. "
    "If one is meant to, make that channel before the call of Test or Explore.";

std::string Format(Nanos duration) {
  return absl::FormatDuration(absl::Nanoseconds(duration));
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
// and the standard library's locks too.
class LockGraph {
 public:
  LockGraph(const RunResult& result, ObjectNumbers& numbers)
      : result_(result), numbers_(numbers) {
    for (const Survivor& survivor : result.survivors) {
      by_id_[survivor.snapshot.id] = &survivor;
      if (survivor.snapshot.wait_reason == WaitReason::kRWMutexLock) {
        writers_.emplace(survivor.wait_object, survivor.snapshot.id);
      }
    }
  }

  // Returns a headline, or nothing if no lock explains why goroutines are
  // blocked.
  std::string Explain() {
    std::string text = DescribeCycle();
    for (const Survivor& survivor : result_.survivors) {
      if (text.empty()) text = DescribeLostLock(survivor);
    }
    // Beside a failed expectation, a holder that is blocked may be about to
    // wake.
    if (result_.verdict == Verdict::kExpectation) return text;
    for (const Survivor& survivor : result_.survivors) {
      if (text.empty()) text = DescribeChain(survivor);
    }
    return text;
  }

  // Returns a line for each object that goroutines are blocked on, if it is
  // known where that comes from or who is reading under it.
  std::vector<std::string> DescribeObjects(SiteNames& names) {
    std::vector<std::string> lines;
    std::set<const void*> seen = {nullptr};
    for (const Survivor& waiter : result_.survivors) {
      if (lines.size() == kMostNamed) break;
      if (!waiter.blocked || !seen.insert(waiter.wait_object).second) continue;
      std::vector<std::string> facts;
      const bool made = waiter.wait_kind == kChannelKind;
      const std::string& place = NameOf(NumberOf(waiter).first_site, names);
      if (!place.empty())
        facts.push_back((made ? "was made at " : "was first used at ") + place);
      std::vector<int64_t> readers;
      for (const LockHolder& holder : waiter.holders) {
        if (holder.reads) readers.push_back(holder.id);
      }
      if (!readers.empty())
        facts.push_back("is held for reading by " + ListGoroutines(readers));
      if (facts.empty()) continue;
      lines.push_back(absl::StrCat(ObjectOf(waiter), " ",
                                   absl::StrJoin(facts, ", and "), "."));
    }
    return lines;
  }

 private:
  // A reader that finds only readers is kept out by a writer that waits.
  bool IsBehindWriter(const Survivor& waiter) const {
    return waiter.snapshot.wait_reason == WaitReason::kRWMutexRLock &&
           !waiter.holders.empty() && waiter.holders.front().reads &&
           writers_.contains(waiter.wait_object);
  }

  // The ids of the survivors that keep `waiter` from its lock.
  std::vector<int64_t> BlockersOf(const Survivor& waiter) const {
    if (IsBehindWriter(waiter)) return {writers_.at(waiter.wait_object)};
    std::vector<int64_t> blockers;
    for (const LockHolder& holder : waiter.holders) {
      if (by_id_.contains(holder.id)) blockers.push_back(holder.id);
    }
    return blockers;
  }

  std::string DescribeCycle() {
    std::vector<LockWait> waits;
    for (const Survivor& waiter : result_.survivors) {
      for (const int64_t blocker : BlockersOf(waiter)) {
        waits.push_back({.waiter = waiter.snapshot.id, .holder = blocker});
      }
    }
    std::string text;
    FindLockCycles(waits, [&](const LockWait& first) {
      if (!text.empty()) return;
      const Survivor& start = *by_id_.at(first.waiter);
      if (first.holder == first.waiter) {
        text = Headline("double lock", start) + ", which it holds itself";
        return;
      }
      text = Headline("lock cycle", start) + Behind(start, first.holder);
      for (const LockWait* w = first.next; w != &first; w = w->next) {
        const Survivor& waiter = *by_id_.at(w->waiter);
        text +=
            ", which waits for " + ObjectOf(waiter) + Behind(waiter, w->holder);
      }
    });
    return text;
  }

  std::string DescribeLostLock(const Survivor& waiter) {
    if (waiter.awaits_left_lock) {
      return Headline("lock left held", waiter) +
             ", which an earlier run took and never released";
    }
    for (const LockHolder& holder : waiter.holders) {
      if (!waiter.blocked || by_id_.contains(holder.id)) continue;
      return absl::StrCat(Headline("lock never released", waiter),
                          ", held by goroutine ", holder.id,
                          ", which has ended");
    }
    return "";
  }

  // Follows the holders from `start` to one that is blocked on something other
  // than a lock. There is no cycle, so that search ends.
  std::string DescribeChain(const Survivor& start) {
    std::string text;
    const Survivor* last = &start;
    for (std::vector<int64_t> next;
         last->blocked && !(next = BlockersOf(*last)).empty();
         last = by_id_.at(next.front())) {
      text += last == &start ? Headline("lock held while blocked", start)
                             : ", which waits for " + ObjectOf(*last);
      text += Behind(*last, next.front());
    }
    const WaitReason reason = last->snapshot.wait_reason;
    if (text.empty() || !last->blocked || reason == WaitReason::kSleep)
      return "";
    return absl::StrCat(
        text, ", which is blocked [", WaitReasonText(reason), "]",
        last->wait_object == nullptr ? "" : " on " + ObjectOf(*last));
  }

  std::string Headline(const char* finding, const Survivor& waiter) {
    return absl::StrCat("deadlock: ", finding, ": goroutine ",
                        waiter.snapshot.id, " waits for ", ObjectOf(waiter));
  }
  std::string Behind(const Survivor& waiter, int64_t blocker) const {
    return absl::StrCat(
        IsBehindWriter(waiter) ? ", behind the writer" : ", held by",
        " goroutine ", blocker);
  }
  // Under Explore, only the log says where an object comes from.
  ObjectNumbers::Number NumberOf(const Survivor& waiter) {
    return numbers_.Of(waiter.wait_object, waiter.wait_kind, /*line=*/0,
                       result_.plan.explores ? kNoSite : waiter.made_at);
  }
  // Such as "Mutex #2".
  std::string ObjectOf(const Survivor& waiter) {
    return absl::StrCat(std::string(waiter.wait_kind), " #",
                        NumberOf(waiter).value);
  }

  const RunResult& result_;
  ObjectNumbers& numbers_;
  std::map<int64_t, const Survivor*> by_id_;
  std::map<const void*, int64_t> writers_;  // One that waits, for each lock.
};

std::string DescribeOutOfSteps(const RunResult& result, const RunPlan& plan) {
  std::vector<int64_t> blocked;
  bool main_is_blocked = false;
  for (const Survivor& survivor : result.survivors) {
    if (survivor.blocked) blocked.push_back(survivor.snapshot.id);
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
      absl::StrCat(result.steps, " steps (max_steps is ", plan.max_steps,
                   ")\nIf the program needs more steps, raise max_steps.");
  if (result.main_has_ended) {
    return "leak: main bubble goroutine has exited but others are still "
           "running after " +
           limit;
  }
  const Activity activity = {result.log, plan.max_steps / 2};
  if (main_is_blocked && activity.waits_for_timers) {
    return absl::StrCat("deadlock: ", ListGoroutines(blocked),
                        " never woke, while timers kept the others going for ",
                        limit);
  }
  return (activity.OnlyPolls()
              ? "livelock: goroutines only poll, and are still running after "
              : "step limit: still running after ") +
         limit;
}

std::string DescribeVerdict(const RunResult& result, const RunPlan& plan) {
  switch (result.verdict) {
    case Verdict::kDeadlock:
      return "deadlock: all goroutines in bubble are blocked";
    case Verdict::kLeak:
      return absl::StrCat(
          plan.explores ? "leak" : "deadlock",
          ": main bubble goroutine has exited but blocked goroutines remain",
          plan.explores && result.timers_remain
              ? absl::StrCat("\nA timer is still set after linger, which is ",
                             Format(plan.linger), ".")
              : "");
    case Verdict::kOutOfSteps:
      return DescribeOutOfSteps(result, plan);
    case Verdict::kStuck:
      return plan.waits_for_outside
                 ? absl::StrCat("stuck: no step for ", Format(plan.patience),
                                "; a goroutine waits for something outside "
                                "the bubble, or loops without calling gort")
                 : "stuck: a goroutine waits for something outside the bubble";
    case Verdict::kRace:
      return "data race: ThreadSanitizer's report is on standard error";
    case Verdict::kOutsideUse:
      return "fatal error: " + result.message + "\n" + kOutsideRemedy;
    case Verdict::kCrash:
    case Verdict::kExpectation:
      return std::string(absl::StripTrailingAsciiWhitespace(result.message));
    case Verdict::kLeftLock:
    case Verdict::kPassed:
      break;
  }
  return "";
}

// Returns a line for each way in which correct code can get this verdict, with
// what to do about it.
std::vector<std::string> Remedies(const RunResult& result,
                                  const RunPlan& plan) {
  std::vector<std::string> lines;
  if (result.skipped > 0) {
    lines.push_back(absl::StrCat(
        "A timer fired early: the clock skipped ", Format(result.skipped),
        " while goroutines could run, as if they were slow."));
    if (result.verdict == Verdict::kExpectation && !result.by_guard) {
      lines.push_back(absl::StrCat(
          result.skipped < plan.guard && plan.guard != kNever
              ? "If that was a time-out against a hang, make it longer than "
                "`guard`, which is " +
                    Format(plan.guard) + ", or lower `guard`. "
              : "",
          "If the test depends on exact timing, set early_timers = false."));
    }
  }
  if (result.main_has_ended && (result.verdict == Verdict::kLeak ||
                                result.verdict == Verdict::kOutOfSteps)) {
    lines.emplace_back(
        "If a library starts such a goroutine on first use, and means it to "
        "stay, use the library once before the bubble.");
  }
  const auto runs = [](const Survivor& survivor) {
    return survivor.snapshot.status == GoroutineStatus::kRunning;
  };
  if (result.verdict == Verdict::kStuck &&
      std::ranges::any_of(result.survivors, runs)) {
    lines.emplace_back(
        "If a goroutine polls a std::atomic, use gort's atomic or call Gosched "
        "in that loop. If it only takes long, raise `patience`.");
  }
  const auto on_channel = [](const Survivor& survivor) {
    return survivor.wait_kind == kChannelKind;
  };
  if (result.verdict == Verdict::kDeadlock && result.has_outsiders &&
      std::ranges::any_of(result.survivors, on_channel)) {
    lines.emplace_back(kOutsideRemedy);
  }
  return lines;
}

std::string Summarize(const RunResult& result, ObjectNumbers& numbers,
                      SiteNames& names) {
  const RunPlan& plan = result.plan;
  const Verdict verdict = result.verdict;
  const bool by_waits =
      verdict == Verdict::kDeadlock || verdict == Verdict::kLeak ||
      verdict == Verdict::kOutOfSteps || verdict == Verdict::kLeftLock ||
      verdict == Verdict::kExpectation;  // Perhaps a guard against that hang.
  LockGraph locks(result, numbers);
  std::vector<std::string> parts = {by_waits ? locks.Explain() : "",
                                    DescribeVerdict(result, plan)};
  if (!plan.explores) std::swap(parts[0], parts[1]);
  if (by_waits && verdict != Verdict::kExpectation) {
    std::ranges::move(locks.DescribeObjects(names), std::back_inserter(parts));
  }
  std::ranges::move(Remedies(result, plan), std::back_inserter(parts));
  std::erase(parts, "");
  return absl::StrJoin(parts, "\n") + "\n";
}

std::string DescribeStacks(const RunResult& result) {
  const auto folder = std::make_unique<Folder>();
  std::string text;
  for (const Survivor& survivor : result.survivors) {
    Snapshot snapshot = survivor.snapshot;
    if (survivor.number == kMain) snapshot.created_by = 0;
    if (folder->Add(snapshot)) absl::StrAppend(&text, "\n", Describe(snapshot));
  }
  return text + PrintToString([&](Printer& out) { folder->PrintCounts(out); });
}

// ---- The list of steps ----

using Kind = LogEntry::Kind;

constexpr size_t kLongestLoop = 48;    // In lines, as are the rest.
constexpr size_t kLongestWhole = 100;  // A longer list is cut.
constexpr size_t kEndOfCutList = 40;
constexpr int kUsesOfAwaitedObject = 8;  // How many of the last survive a cut.
constexpr size_t kSiteColumn = 48;

struct Line {
  const LogEntry* entry;
  size_t index;
  std::string text = {};
  // For each goroutine and object that it names, the line of its first mention.
  std::vector<size_t> origins = {};
};

// Turns entries into lines.
class LineWriter {
 public:
  LineWriter(const RunLog& log, ObjectNumbers& numbers)
      : log_(log), numbers_(numbers) {}

  std::vector<Line> Run() && {
    for (const LogEntry& entry : log_.entries()) {
      EraseDead(entry, numbers_.by_address);
      line_ = {&entry, lines_.size()};
      const std::string action = ActionOf(entry);
      if (action.empty()) continue;
      line_.text = absl::StrCat(Name(entry.actor), ": ", action);
      lines_.push_back(std::move(line_));
    }
    return std::move(lines_);
  }

 private:
  // Empty for an entry that gets no line.
  std::string ActionOf(const LogEntry& entry) {
    const Intent& intent = entry.intent;
    switch (entry.kind) {
      case Kind::kStep:
        // The point of a Go comes after the spawn, which has its own line.
        if (intent.kind != Intent::Kind::kOperation || intent.op == Op::kGo) {
          return "";
        }
        return Operation(intent);
      case Kind::kBlock:
        return absl::StrCat(
            "blocks [", WaitReasonText(static_cast<WaitReason>(entry.value)),
            "]");
      case Kind::kSelected: {
        const std::span<const LoggedCase> cases = log_.CasesOf(intent);
        const auto position = static_cast<size_t>(entry.value);
        return absl::StrCat(
            "takes case ", position,
            position < cases.size() ? ", " + Case(cases[position]) : "");
      }
      case Kind::kWake:
        return "wakes " + Name(static_cast<Actor>(entry.value));
      case Kind::kSpawn:
        return "starts " + Name(static_cast<Actor>(entry.value));
      case Kind::kMade:
        if (entry.value == 0) return "";
        return "makes chan" + Number(intent.object, kChannelKind);
      case Kind::kExit:
        return "ends";
      case Kind::kTimer:
      case Kind::kEarlyTimer:
        return absl::StrCat("fires the timers due at ", Format(entry.value),
                            entry.kind == Kind::kEarlyTimer ? ", early" : "");
      case Kind::kRand:
      case Kind::kTouch:
      case Kind::kDraw:
        break;
    }
    return "";
  }

  std::string Operation(const Intent& intent) {
    std::string text = TraitsOf(intent.op).text;
    if (intent.object != nullptr) {
      text += Number(intent.object, TraitsOf(intent.op).kind);
    }
    const char* separator = " {";
    for (const LoggedCase& each : log_.CasesOf(intent)) {
      absl::StrAppend(&text, std::exchange(separator, ", "), Case(each));
    }
    return log_.CasesOf(intent).empty() ? text : text + "}";
  }

  std::string Case(const LoggedCase& each) {
    if (each.kind == ObjectEvent::kDefaultCase) return "default";
    if (each.kind == ObjectEvent::kTimeLimitCase) return "time-out";
    return absl::StrCat(
        each.kind == ObjectEvent::kSendCase ? "send" : "receive",
        each.channel == nullptr ? " nil" : Number(each.channel, kChannelKind));
  }

  std::string Number(const void* object, ObjectKind kind) {
    const ObjectNumbers::Number number =
        numbers_.Of(object, kind, line_.index, line_.entry->intent.site);
    line_.origins.push_back(number.first_line);
    return absl::StrCat(" #", number.value);
  }

  std::string Name(Actor actor) {
    line_.origins.push_back(actors_.emplace(actor, line_.index).first->second);
    if (actor == kClock) return "clock";
    return actor == kOutside ? "outside" : absl::StrCat("goroutine ", actor);
  }

  const RunLog& log_;
  ObjectNumbers& numbers_;
  std::map<Actor, size_t> actors_;  // The line of each one's first mention.
  std::vector<Line> lines_;
  Line line_ = {};
};

// Whether `b` does what `a` did: to the same things, or to ones that a later
// round of the same loop has made.
bool Repeats(const Line& a, const Line& b) {
  const LogEntry& x = *a.entry;
  const LogEntry& y = *b.entry;
  const bool by_value = x.kind == Kind::kSelected || x.kind == Kind::kBlock;
  if (x.kind != y.kind || x.intent.op != y.intent.op ||
      (by_value && x.value != y.value) ||
      (x.intent.site != y.intent.site && x.intent.site != kNoSite &&
       y.intent.site != kNoSite)) {
    return false;
  }
  return std::ranges::equal(a.origins, b.origins, [&](size_t old, size_t now) {
    return now == old || now - old == b.index - a.index;
  });
}

// Lines that are printed once, and then happen `repeats` times more.
struct Block {
  std::span<const Line> lines;
  size_t repeats;
};

std::vector<Block> Fold(std::span<const Line> lines) {
  std::vector<Block> blocks;
  while (!lines.empty()) {
    Block best = {lines.first(1), 0};
    size_t most_saved = 2;
    for (size_t period = 1; period <= kLongestLoop; ++period) {
      size_t end = period;
      while (end < lines.size() && Repeats(lines[end - period], lines[end])) {
        ++end;
      }
      const size_t repeats = end / period - 1;
      if (repeats >= 2 && repeats * period > most_saved) {
        best = {lines.first(period), repeats};
        most_saved = repeats * period;
      }
    }
    blocks.push_back(best);
    lines = lines.subspan(best.lines.size() * (best.repeats + 1));
  }
  return blocks;
}

// Keeps the lines that involve a blocked or failing goroutine, and the last few
// uses of each object that one waits for.
std::vector<Line> Relevant(std::span<const Line> lines,
                           const RunResult& result) {
  std::set<int64_t> involved;
  std::map<const void*, int> uses_left;
  for (const Survivor& survivor : result.survivors) {
    if (!survivor.blocked && !survivor.is_culprit) continue;
    involved.insert(survivor.number);
    uses_left[survivor.wait_object] = kUsesOfAwaitedObject;
  }
  uses_left.erase(nullptr);
  std::vector<Line> kept;
  for (size_t i = lines.size(); i-- > 0;) {
    const LogEntry& entry = *lines[i].entry;
    const bool has_target =
        entry.kind == Kind::kWake || entry.kind == Kind::kSpawn;
    const auto awaited = uses_left.find(entry.intent.object);
    if (involved.contains(entry.actor) ||
        (has_target && involved.contains(entry.value)) ||
        (awaited != uses_left.end() && awaited->second-- > 0)) {
      kept.push_back(lines[i]);
    }
  }
  std::ranges::reverse(kept);
  return kept;
}

std::string Print(const Line& line, SiteNames& names) {
  std::string text = "  " + line.text;
  // A waker's entry has the intent of the goroutine that it wakes.
  const std::string& place = NameOf(
      line.entry->kind == Kind::kWake ? kNoSite : line.entry->intent.site,
      names);
  if (!place.empty()) text.resize(std::max(text.size() + 2, kSiteColumn), ' ');
  return text + place + "\n";
}

std::string Print(std::span<const Block> blocks, SiteNames& names) {
  std::string text;
  for (const auto& [lines, repeats] : blocks) {
    for (const Line& line : lines) text += Print(line, names);
    if (repeats == 0) continue;
    text += lines.size() == 1
                ? "  (that line"
                : absl::StrCat("  (those ", lines.size(), " lines");
    absl::StrAppend(&text, " ", repeats, " more times)\n");
  }
  return text;
}

// Leaves in `numbers` the objects that were alive at the end.
std::string DescribeSteps(const RunResult& result, ObjectNumbers& numbers,
                          SiteNames& names) {
  const std::vector<Line> lines = LineWriter(result.log, numbers).Run();
  const std::vector<Block> blocks = Fold(lines);
  size_t total = 0;
  size_t first_of_end = blocks.size();
  for (size_t i = blocks.size(); i-- > 0;) {
    if (total < kEndOfCutList) first_of_end = i;
    total += blocks[i].lines.size();
  }
  std::string text = result.log.whole() ? "" : "  (the start was not kept)\n";
  if (total <= kLongestWhole) return text + Print(blocks, names);
  const std::vector<Line> relevant = Relevant(
      std::span(lines).first(blocks[first_of_end].lines.front().index), result);
  text +=
      "  (at first, only steps that involve blocked or failing goroutines)\n";
  text += Print(Fold(relevant), names);
  text += "  (from here on, all steps)\n";
  return text + Print(std::span(blocks).subspan(first_of_end), names);
}

}  // namespace

Diagnosis Diagnose(const RunResult& result) {
  ObjectNumbers numbers;
  SiteNames names;
  // The steps come first, since they number the objects.
  std::string steps = DescribeSteps(result, numbers, names);
  return {Summarize(result, numbers, names), std::move(steps),
          DescribeStacks(result)};
}

}  // namespace gort::internal
