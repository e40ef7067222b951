#include "gort/testing/internal/footprint.h"

#include <cstddef>
#include <cstdint>
#include <span>

#include "gort/internal/sched/wait/operation.h"
#include "gort/testing/internal/objects.h"

namespace gort::internal {
namespace {

enum class Reach : uint8_t { kNothing, kOwnObjects, kUnknown };

Reach ReachOf(Op op) {
  switch (op) {
    // These make something new, or read only the time, or what a step of
    // unknown reach can change: whether a context is canceled.
    case Op::kTimeSleep:
    case Op::kTimeNewTimer:
    case Op::kTimeAfter:
    case Op::kTimeNewTicker:
    case Op::kContextWithCancel:
    case Op::kContextWithDeadline:
    case Op::kContextWithTimeout:
    case Op::kContextCause:
    case Op::kContextDone:
    case Op::kContextErr:
      return Reach::kNothing;
    default:
      break;
  }
  const ObjectKind kind = KindOf(op);
  return kind == ObjectKind::kTimer || kind == ObjectKind::kContext ||
                 kind == ObjectKind::kOther
             ? Reach::kUnknown
             : Reach::kOwnObjects;
}

void VisitObjects(const Intent& intent, const RunLog& log, bool writes,
                  AccessVisitor visit) {
  const Reach reach = ReachOf(intent.op);
  visit({kEverything, reach == Reach::kUnknown});
  if (reach != Reach::kOwnObjects) return;
  if (intent.object != nullptr) visit({intent.object, writes});
  for (const LoggedCase& each : log.CasesOf(intent)) {
    if (each.channel != nullptr) visit({each.channel, writes});
  }
}

// Its address stands for the time.
constexpr char kTime = 0;

}  // namespace

void VisitIntended(const Intent& intent, const RunLog& log, bool only_reads,
                   AccessVisitor visit) {
  visit({&kTime, false});
  switch (intent.kind) {
    case Intent::Kind::kStart:
      return;
    case Intent::Kind::kCallbackStart:
      return visit({kEverything, true});
    case Intent::Kind::kResume:
      // Whoever ends a wait for a channel also completes the transfer.
      if (KindOf(intent.op) == ObjectKind::kChannel) return;
      break;
    case Intent::Kind::kOperation:
      if (intent.op == Op::kGo || intent.op == Op::kGosched) return;
      break;
  }
  VisitObjects(intent, log, Writes(intent.op) && !only_reads, visit);
}

void VisitWaitedFor(const Intent& wait, const RunLog& log,
                    AccessVisitor visit) {
  VisitObjects(wait, log, /*writes=*/true, visit);
}

void VisitAccesses(const LogEntry& entry, const RunLog& log,
                   AccessVisitor visit) {
  switch (entry.kind) {
    case LogEntry::Kind::kStep:
      // What a select writes follows from its other entries.
      return VisitIntended(entry.intent, log,
                           /*only_reads=*/entry.intent.op == Op::kSelect,
                           visit);
    case LogEntry::Kind::kSelected: {
      if (entry.intent.kind == Intent::Kind::kResume) return;
      const std::span<const LoggedCase> cases = log.CasesOf(entry.intent);
      const auto position = static_cast<size_t>(entry.value);
      if (position < cases.size() && cases[position].channel != nullptr) {
        visit({cases[position].channel, true});
      }
      return;
    }
    case LogEntry::Kind::kBlock:
    case LogEntry::Kind::kWake:
      return VisitWaitedFor(entry.intent, log, visit);
    case LogEntry::Kind::kTouch:
      visit({kEverything, false});
      [[fallthrough]];
    case LogEntry::Kind::kRand:
      return visit({entry.intent.object, true});
    case LogEntry::Kind::kSpawn:
      // It has set off a callback, which may have been waiting for anything.
      if (entry.intent.kind == Intent::Kind::kCallbackStart) {
        visit({kEverything, true});
      }
      return;
    case LogEntry::Kind::kTimer:
    case LogEntry::Kind::kEarlyTimer:
      return visit({&kTime, true});
    case LogEntry::Kind::kMade:
    case LogEntry::Kind::kExit:
    case LogEntry::Kind::kDraw:
      return;
  }
}

}  // namespace gort::internal
