#include "gort/testing/internal/steps.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "gort/internal/sched/wait/operation.h"
#include "gort/internal/sched/wait/park.h"

namespace gort::internal {
namespace {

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
      numbers_.Follow(entry);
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
        return "makes chan" + Number(intent.object, ObjectKind::kChannel);
      case Kind::kExit:
        return "ends";
      case Kind::kTimer:
      case Kind::kEarlyTimer:
        return absl::StrCat(
            "fires the timers due at ",
            absl::FormatDuration(absl::Nanoseconds(entry.value)),
            entry.kind == Kind::kEarlyTimer ? ", early" : "");
      case Kind::kRand:
      case Kind::kTouch:
      case Kind::kDraw:
        break;
    }
    return "";
  }

  std::string Operation(const Intent& intent) {
    std::string text = OperationText(intent.op);
    if (intent.object != nullptr) {
      text += Number(intent.object, KindOf(intent.op));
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
        each.channel == nullptr ? " nil"
                                : Number(each.channel, ObjectKind::kChannel));
  }

  std::string Number(const void* object, ObjectKind kind) {
    const ObjectNumbers::Number number = numbers_.Of(object, kind, line_.index);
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

// Those of `lines` that matter to the survivors.
std::vector<Line> Relevant(std::span<const Line> lines,
                           const RunOutcome& outcome) {
  std::set<int64_t> involved;
  std::map<const void*, int> uses_left;
  for (const Survivor& survivor : outcome.survivors) {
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

class StepPrinter {
 public:
  explicit StepPrinter(const CallSites& sites) : sites_(sites) {}

  std::string Print(std::span<const Block> blocks) {
    std::string text;
    for (const Block& block : blocks) {
      for (const Line& line : block.lines) text += Print(line);
      if (block.repeats == 0) continue;
      const size_t size = block.lines.size();
      absl::StrAppend(
          &text, "  (",
          size == 1 ? "that line" : absl::StrCat("those ", size, " lines"), " ",
          block.repeats, " more times)\n");
    }
    return text;
  }

 private:
  std::string Print(const Line& line) {
    std::string text = "  " + line.text;
    // A waker's entry has the intent of the goroutine that it wakes.
    const Site site =
        line.entry->kind == Kind::kWake ? kNoSite : line.entry->intent.site;
    const auto [name, is_new] = names_.try_emplace(site);
    if (is_new) name->second = sites_.Name(site);
    if (!name->second.empty()) {
      text.resize(std::max(text.size() + 2, kSiteColumn), ' ');
      text += name->second;
    }
    return text + "\n";
  }

  const CallSites& sites_;
  std::map<Site, std::string> names_;
};

}  // namespace

std::string DescribeSteps(const RunOutcome& outcome, ObjectNumbers& numbers) {
  const std::vector<Line> lines = LineWriter(outcome.log, numbers).Run();
  const std::vector<Block> blocks = Fold(lines);
  size_t total = 0;
  size_t first_of_end = blocks.size();
  for (size_t i = blocks.size(); i-- > 0;) {
    if (total < kEndOfCutList) first_of_end = i;
    total += blocks[i].lines.size();
  }
  StepPrinter printer(outcome.log.sites());
  std::string text = outcome.log.whole() ? "" : "  (the start was not kept)\n";
  if (total <= kLongestWhole) return text + printer.Print(blocks);
  const std::vector<Line> relevant =
      Relevant(std::span(lines).first(blocks[first_of_end].lines.front().index),
               outcome);
  text +=
      "  (at first, only steps that involve blocked or failing goroutines)\n";
  text += printer.Print(Fold(relevant));
  text += "  (from here on, all steps)\n";
  return text + printer.Print(std::span(blocks).subspan(first_of_end));
}

}  // namespace gort::internal
