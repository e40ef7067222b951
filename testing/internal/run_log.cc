#include "gort/testing/internal/run_log.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

namespace gort::internal {
namespace {

// 160 MB.
constexpr size_t kMostEntries = size_t{1} << 22;

}  // namespace

void RunLog::Clear() {
  entries_.Clear();
  cases_.Clear();
  lost_cases_ = 0;
  whole_ = true;
  sites_ = {};
}

void RunLog::Add(const LogEntry& entry) {
  if (entries_.size() == kMostEntries) {
    whole_ = false;
    lost_cases_ += static_cast<uint32_t>(cases_.size());
    entries_.Clear();
    cases_.Clear();
  }
  entries_.PushBack(entry);
}

void RunLog::AddCase(LoggedCase select_case, Intent& select) {
  if (select.cases++ == 0) {
    select.first_case = lost_cases_ + static_cast<uint32_t>(cases_.size());
  }
  cases_.PushBack(select_case);
}

void RunLog::ConfirmGo(Site site) {
  const std::span<LogEntry> entries = entries_.items();
  if (!entries.empty() && entries.back().kind == LogEntry::Kind::kSpawn) {
    entries.back().intent = {.kind = Intent::Kind::kStart, .site = site};
  }
}

std::span<const LoggedCase> RunLog::CasesOf(const Intent& select) const {
  // The position of a lost case wraps round to one that is out of range.
  const size_t first = select.first_case - lost_cases_;
  if (first + select.cases > cases_.size()) return {};
  return cases_.items().subspan(first, select.cases);
}

size_t RunLog::CommonPrefix(const RunLog& other) const {
  const auto agree = [](const LogEntry& a, const LogEntry& b) {
    return a.kind == b.kind && a.actor == b.actor && a.value == b.value &&
           a.intent.op == b.intent.op;
  };
  const std::span<const LogEntry> own = entries();
  return static_cast<size_t>(
      std::ranges::mismatch(own, other.entries(), agree).in1 - own.begin());
}

void RunLog::AdoptSites(const RunLog& replay) {
  sites_ = replay.sites_;
  for (size_t i = CommonPrefix(replay); i-- > 0;) {
    entries_.items()[i].intent.site = replay.entries()[i].intent.site;
  }
}

}  // namespace gort::internal
