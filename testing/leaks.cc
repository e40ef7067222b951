#include "gort/testing/leaks.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "gort/internal/base/clock.h"
#include "gort/internal/base/printer.h"
#include "gort/internal/base/process_state.h"
#include "gort/internal/base/thread_state.h"
#include "gort/internal/report/dump.h"
#include "gort/internal/report/snapshot.h"
#include "gort/internal/sched/events.h"
#include "gort/internal/sched/goroutine.h"
#include "gort/internal/sched/spawn/spawn.h"
#include "gort/internal/sched/wait/park.h"
#include "gort/internal/sched/wait/timer.h"
#include "gtest/gtest.h"

namespace gort::synctest {
namespace {

using ::gort::internal::Goroutine;
using ::gort::internal::Nanos;

constexpr Nanos kFirstDelay = 20 * internal::kMicrosecond;
constexpr Nanos kLongestDelay = 20 * internal::kMillisecond;
constexpr int kBusyGraceFactor = 20;
constexpr size_t kMostStacks = 20;

struct Sighting {
  int64_t id;
  Goroutine* goroutine;
  bool blocked;
};

// By id, without the caller and the runtime's own.
std::vector<Sighting> OthersExcept(const std::vector<int64_t>& known) {
  std::vector<Sighting> others;
  if (internal::CountGoroutines() == 0) return others;
  const Goroutine* self = internal::ThisThread().goroutine;
  internal::ForEachGoroutine([&](Goroutine& goroutine) {
    const int64_t id = goroutine.id;
    if (&goroutine != self && !goroutine.system &&
        !std::ranges::binary_search(known, id)) {
      others.push_back(
          {id, &goroutine,
           goroutine.status() == internal::GoroutineStatus::kWaiting});
    }
  });
  std::ranges::sort(others, {}, &Sighting::id);
  return others;
}

void Learn(std::vector<int64_t>& known, const std::vector<Sighting>& others) {
  for (const Sighting& other : others) known.push_back(other.id);
  std::ranges::sort(known);
}

bool IsIgnored(const Sighting& other, const std::vector<std::string>& ignore) {
  if (ignore.empty()) return false;
  const std::string dump = internal::DescribeGoroutine(*other.goroutine);
  return std::ranges::any_of(ignore, [&](const std::string& part) {
    return dump.find(part) != std::string::npos;
  });
}

// The grace is counted in the delays that were asked for, so a stall of the
// whole machine does not use it up.
std::vector<Sighting> AwaitEnds(const std::vector<int64_t>& known,
                                const LeakOptions& options) {
  Nanos grace = internal::ToNanos(options.grace);
  for (Nanos delay = kFirstDelay;; delay = std::min(2 * delay, kLongestDelay)) {
    std::vector<Sighting> left = OthersExcept(known);
    std::erase_if(left, [&](const Sighting& other) {
      return IsIgnored(other, options.ignore);
    });
    if (left.empty() || grace <= 0) return left;
    internal::SleepUntil(internal::DeadlineAfter(delay));
    grace -= std::ranges::all_of(left, &Sighting::blocked)
                 ? delay
                 : delay / kBusyGraceFactor;
  }
}

class LeakListener final : public testing::EmptyTestEventListener {
 public:
  explicit LeakListener(LeakOptions options) : options_(std::move(options)) {}

 private:
  void OnTestStart(const testing::TestInfo& test) override {
    check_.emplace(options_, test.file(), test.line());
  }
  // Ends are told last listener first, so the verdict is yet to be printed.
  void OnTestEnd(const testing::TestInfo& /*test*/) override { check_.reset(); }

  const LeakOptions options_;
  std::optional<LeakCheck> check_;
};

}  // namespace

LeakCheck::LeakCheck(LeakOptions options, const char* file, int line)
    : options_(std::move(options)), file_(file), line_(line) {
  Learn(known_, OthersExcept({}));
}

LeakCheck::~LeakCheck() {
  // A test has called exit, and GoogleTest is being destroyed.
  if (internal::ProcessIsExiting()) return;
  if (const std::string leaks = Find(); !leaks.empty()) {
    ADD_FAILURE_AT(file_, line_) << leaks;
  }
}

std::string LeakCheck::Find() {
  const std::vector<Sighting> leaked = AwaitEnds(known_, options_);
  if (leaked.empty()) return "";
  Learn(known_, leaked);
  std::string text = "found " + std::to_string(leaked.size()) + " leaked " +
                     (leaked.size() == 1 ? "goroutine" : "goroutines");
  text += ":\n";
  const auto folder = std::make_unique<internal::Folder>();
  size_t kinds = 0;
  auto next = leaked.begin();
  for (; next != leaked.end() && kinds < kMostStacks; ++next) {
    VisitSnapshot(*next->goroutine, [&](const internal::Snapshot& snapshot) {
      if (!folder->Add(snapshot)) return;
      text += "\n" + Describe(snapshot);
      ++kinds;
    });
  }
  return text + internal::PrintToString([&](internal::Printer& out) {
           folder->PrintCounts(out);
           if (next != leaked.end())
             out << "\n...and " << leaked.end() - next << " more\n";
         });
}

void CheckEachTestForLeaks(LeakOptions options) {
  testing::UnitTest::GetInstance()->listeners().Append(
      new LeakListener(std::move(options)));
}

}  // namespace gort::synctest
