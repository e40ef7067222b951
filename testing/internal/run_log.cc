#include "gort/testing/internal/run_log.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gort/internal/base/spin_lock.h"
#include "gort/internal/report/traceback.h"

namespace gort::internal {

namespace {

using enum OpTraits::Effect;
using enum OpTraits::Reach;

// In the order of `Op`.
constexpr OpTraits kOperations[] = {
    {Op::kGo, "Go", "object", kChanges, kUnknown},
    {Op::kGosched, "Gosched", "object", kReads, kUnknown},
    {Op::kChanSend, "chan send", kChannelKind},
    {Op::kChanReceive, "chan receive", kChannelKind},
    {Op::kChanClose, "close", kChannelKind},
    {Op::kChanLen, "len", kChannelKind, kReads},
    {Op::kSelect, "select", kChannelKind, kTakesPart},
    {Op::kAtomicLoad, "atomic.Load", "atomic", kReads},
    {Op::kAtomicStore, "atomic.Store", "atomic"},
    {Op::kAtomicSwap, "atomic.Swap", "atomic"},
    {Op::kAtomicCompareAndSwap, "atomic.CompareAndSwap", "atomic", kTries},
    {Op::kAtomicAdd, "atomic.Add", "atomic"},
    {Op::kAtomicAnd, "atomic.And", "atomic"},
    {Op::kAtomicOr, "atomic.Or", "atomic"},
    {Op::kMutexLock, "Mutex.Lock", "Mutex", kTakesPart},
    {Op::kMutexTryLock, "Mutex.TryLock", "Mutex", kTries},
    {Op::kMutexUnlock, "Mutex.Unlock", "Mutex", kTakesPart},
    {Op::kRWMutexLock, "RWMutex.Lock", "RWMutex", kTakesPart},
    {Op::kRWMutexTryLock, "RWMutex.TryLock", "RWMutex", kTries},
    {Op::kRWMutexUnlock, "RWMutex.Unlock", "RWMutex", kTakesPart},
    {Op::kRWMutexRLock, "RWMutex.RLock", "RWMutex", kTakesPart},
    {Op::kRWMutexTryRLock, "RWMutex.TryRLock", "RWMutex", kTries},
    {Op::kRWMutexRUnlock, "RWMutex.RUnlock", "RWMutex", kTakesPart},
    {Op::kCondWait, "Cond.Wait", "Cond"},
    {Op::kCondSignal, "Cond.Signal", "Cond"},
    {Op::kCondBroadcast, "Cond.Broadcast", "Cond"},
    {Op::kWaitGroupAdd, "WaitGroup.Add", "WaitGroup"},
    {Op::kWaitGroupDone, "WaitGroup.Done", "WaitGroup"},
    {Op::kWaitGroupWait, "WaitGroup.Wait", "WaitGroup"},
    {Op::kOnceDo, "Once.Do", "Once"},
    {Op::kPoolGet, "Pool.Get", "Pool"},
    {Op::kPoolPut, "Pool.Put", "Pool"},
    {Op::kMapLoad, "Map.Load", "Map", kReads},
    {Op::kMapStore, "Map.Store", "Map"},
    {Op::kMapLoadOrStore, "Map.LoadOrStore", "Map"},
    {Op::kMapLoadAndDelete, "Map.LoadAndDelete", "Map"},
    {Op::kMapDelete, "Map.Delete", "Map"},
    {Op::kMapSwap, "Map.Swap", "Map"},
    {Op::kMapCompareAndSwap, "Map.CompareAndSwap", "Map"},
    {Op::kMapCompareAndDelete, "Map.CompareAndDelete", "Map"},
    {Op::kMapRange, "Map.Range", "Map", kReads},
    {Op::kMapClear, "Map.Clear", "Map"},
    {Op::kTimeSleep, "time.Sleep", "object", kChanges, kNothing},
    {Op::kTimeNewTimer, "time.NewTimer", "object", kChanges, kNothing},
    {Op::kTimeAfter, "time.After", "object", kChanges, kNothing},
    {Op::kTimeNewTicker, "time.NewTicker", "object", kChanges, kNothing},
    {Op::kTimerStop, "Timer.Stop", "timer", kChanges, kUnknown},
    {Op::kTimerReset, "Timer.Reset", "timer", kChanges, kUnknown},
    {Op::kTickerStop, "Ticker.Stop", "timer", kChanges, kUnknown},
    {Op::kTickerReset, "Ticker.Reset", "timer", kChanges, kUnknown},
    {Op::kContextWithCancel, "context.WithCancel", "context", kChanges,
     kNothing},
    {Op::kContextWithDeadline, "context.WithDeadline", "context", kChanges,
     kNothing},
    {Op::kContextWithTimeout, "context.WithTimeout", "context", kChanges,
     kNothing},
    {Op::kContextCause, "context.Cause", "context", kReads, kNothing},
    {Op::kContextAfterFunc, "context.AfterFunc", "context", kChanges, kUnknown},
    {Op::kContextAfterFuncStop, "context.AfterFunc.stop", "context", kChanges,
     kUnknown},
    {Op::kContextCancelFunc, "context.CancelFunc", "context", kChanges,
     kUnknown},
    {Op::kContextDone, "Context.Done", "context", kReads, kNothing},
    {Op::kContextErr, "Context.Err", "context", kReads, kNothing},
    {Op::kNetRead, "net.Read", "object", kChanges, kUnknown},
    {Op::kNetWrite, "net.Write", "object", kChanges, kUnknown},
    {Op::kNetControl, "net.Control", "object", kChanges, kUnknown},
    {Op::kNetClose, "net.Close", "object", kChanges, kUnknown},
    {Op::kStdLock, "std::mutex::lock", "std::mutex", kTakesPart},
    {Op::kStdTryLock, "std::mutex::try_lock", "std::mutex", kTries},
    {Op::kStdUnlock, "std::mutex::unlock", "std::mutex", kTakesPart},
    {Op::kStdWriteLock, "std::shared_mutex::lock", "std::shared_mutex",
     kTakesPart},
    {Op::kStdTryWriteLock, "std::shared_mutex::try_lock", "std::shared_mutex",
     kTries},
    {Op::kStdReadLock, "std::shared_mutex::lock_shared", "std::shared_mutex",
     kTakesPart},
    {Op::kStdTryReadLock, "std::shared_mutex::try_lock_shared",
     "std::shared_mutex", kTries},
    {Op::kStdSharedUnlock, "std::shared_mutex::unlock", "std::shared_mutex",
     kTakesPart},
    {Op::kStdCallOnce, "std::call_once", "std::once_flag"},
    {Op::kStdCondWait, "std::condition_variable::wait",
     "std::condition_variable"},
    {Op::kStdNotifyOne, "std::condition_variable::notify_one",
     "std::condition_variable"},
    {Op::kStdNotifyAll, "std::condition_variable::notify_all",
     "std::condition_variable"},
    {Op::kSynctestWait, "synctest.Wait", "object", kChanges, kUnknown},
};

static_assert(std::end(kOperations)[-1].op == Op::kSynctestWait &&
              std::ranges::all_of(kOperations, [](const OpTraits& row) {
                return &row - kOperations == static_cast<int>(row.op);
              }));

bool IsLibrary(std::string_view function) {
  return function == "?" || function.starts_with("std::") ||
         function.starts_with("absl::") || function.starts_with("gort::") ||
         function.starts_with("gort_") || function.starts_with("pthread_") ||
         function.starts_with('_');
}

// Whether the function at `pc` is the program's, or may have the program's code
// inlined in it. Of a library's functions, only a template can.
bool MayBeInProgram(uintptr_t pc) {
  bool may = false;
  // The last frame is the function that has the others inlined.
  NameFrames({&pc, 1}, /*created_by=*/0, /*verbose=*/true,
             [&](const Frame& frame) {
               may = !IsLibrary(frame.function) ||
                     frame.function.find('<') != std::string_view::npos;
             });
  return may;
}

std::string PlaceOf(const Frame& frame) {
  if (frame.line == 0) return std::string(frame.function);
  return absl::StrCat(std::string(frame.file.substr(frame.file.rfind('/') + 1)),
                      ":", frame.line);
}

// Its holder may allocate. What it guards is never freed.
constinit SpinLock sites_lock;
using SiteTable = std::map<std::vector<uintptr_t>, Site>;
constinit SiteTable* sites = nullptr;

}  // namespace

const OpTraits& TraitsOf(Op op) { return kOperations[static_cast<size_t>(op)]; }

Site SiteOf(std::span<const uintptr_t> stack) {
  const SpinLockHolder hold(sites_lock);
  if (sites == nullptr) sites = new SiteTable;
  const auto next = static_cast<Site>(sites->size() + 1);
  return sites->try_emplace({stack.begin(), stack.end()}, next).first->second;
}

const std::string& NameOf(Site site, SiteNames& known) {
  if (site == kNoSite || known.contains(site)) return known[site];
  std::string& name = known[site];
  sites_lock.Lock();
  const std::vector<uintptr_t>& stack =
      std::ranges::find(*sites, site, &SiteTable::value_type::second)->first;
  sites_lock.Unlock();
  for (const uintptr_t pc : stack) {
    if (!name.empty() || !MayBeInProgram(pc)) continue;
    NameFrame(pc, [&](const Frame& frame) {
      if (!IsLibrary(frame.function)) name = PlaceOf(frame);
    });
  }
  return name;
}

void RunLog::Clear() {
  entries_.Clear();
  cases_.Clear();
  lost_cases_ = 0;
  whole_ = true;
}

void RunLog::Add(const LogEntry& entry) {
  // The log starts afresh at this size, which is 160 MB.
  constexpr size_t kMostEntries = size_t{1} << 22;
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
  for (size_t i = CommonPrefix(replay); i-- > 0;) {
    entries_.items()[i].intent.site = replay.entries()[i].intent.site;
  }
}

int64_t RunLog::Preemptions() const {
  return std::ranges::count_if(entries(), [](const LogEntry& entry) {
    return entry.kind == LogEntry::Kind::kStep && entry.value != 0;
  });
}

}  // namespace gort::internal
