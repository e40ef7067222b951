#include "gort/testing/internal/run_log.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <span>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "gort/internal/report/traceback.h"

namespace gort::internal {

namespace {

using enum ObjectKind;
using enum OpTraits::Effect;
using enum OpTraits::Reach;

// In the order of `Op`.
constexpr OpTraits kOperations[] = {
    {Op::kGo, "Go", kOther, kChanges, kUnknown},
    {Op::kGosched, "Gosched", kOther, kReads, kUnknown},
    {Op::kChanSend, "chan send", kChannel},
    {Op::kChanReceive, "chan receive", kChannel},
    {Op::kChanClose, "close", kChannel},
    {Op::kChanLen, "len", kChannel, kReads},
    {Op::kSelect, "select", kChannel, kTakesPart},
    {Op::kAtomicLoad, "atomic.Load", kAtomic, kReads},
    {Op::kAtomicStore, "atomic.Store", kAtomic},
    {Op::kAtomicSwap, "atomic.Swap", kAtomic},
    {Op::kAtomicCompareAndSwap, "atomic.CompareAndSwap", kAtomic, kTries},
    {Op::kAtomicAdd, "atomic.Add", kAtomic},
    {Op::kAtomicAnd, "atomic.And", kAtomic},
    {Op::kAtomicOr, "atomic.Or", kAtomic},
    {Op::kMutexLock, "Mutex.Lock", kMutex, kTakesPart},
    {Op::kMutexTryLock, "Mutex.TryLock", kMutex, kTries},
    {Op::kMutexUnlock, "Mutex.Unlock", kMutex, kTakesPart},
    {Op::kRWMutexLock, "RWMutex.Lock", kRWMutex, kTakesPart},
    {Op::kRWMutexTryLock, "RWMutex.TryLock", kRWMutex, kTries},
    {Op::kRWMutexUnlock, "RWMutex.Unlock", kRWMutex, kTakesPart},
    {Op::kRWMutexRLock, "RWMutex.RLock", kRWMutex, kTakesPart},
    {Op::kRWMutexTryRLock, "RWMutex.TryRLock", kRWMutex, kTries},
    {Op::kRWMutexRUnlock, "RWMutex.RUnlock", kRWMutex, kTakesPart},
    {Op::kCondWait, "Cond.Wait", kCond},
    {Op::kCondSignal, "Cond.Signal", kCond},
    {Op::kCondBroadcast, "Cond.Broadcast", kCond},
    {Op::kWaitGroupAdd, "WaitGroup.Add", kWaitGroup},
    {Op::kWaitGroupDone, "WaitGroup.Done", kWaitGroup},
    {Op::kWaitGroupWait, "WaitGroup.Wait", kWaitGroup},
    {Op::kOnceDo, "Once.Do", kOnce},
    {Op::kPoolGet, "Pool.Get", kPool},
    {Op::kPoolPut, "Pool.Put", kPool},
    {Op::kMapLoad, "Map.Load", kMap, kReads},
    {Op::kMapStore, "Map.Store", kMap},
    {Op::kMapLoadOrStore, "Map.LoadOrStore", kMap},
    {Op::kMapLoadAndDelete, "Map.LoadAndDelete", kMap},
    {Op::kMapDelete, "Map.Delete", kMap},
    {Op::kMapSwap, "Map.Swap", kMap},
    {Op::kMapCompareAndSwap, "Map.CompareAndSwap", kMap},
    {Op::kMapCompareAndDelete, "Map.CompareAndDelete", kMap},
    {Op::kMapRange, "Map.Range", kMap, kReads},
    {Op::kMapClear, "Map.Clear", kMap},
    {Op::kTimeSleep, "time.Sleep", kOther, kChanges, kNothing},
    {Op::kTimeNewTimer, "time.NewTimer", kOther, kChanges, kNothing},
    {Op::kTimeAfter, "time.After", kOther, kChanges, kNothing},
    {Op::kTimeNewTicker, "time.NewTicker", kOther, kChanges, kNothing},
    {Op::kTimerStop, "Timer.Stop", kTimer, kChanges, kUnknown},
    {Op::kTimerReset, "Timer.Reset", kTimer, kChanges, kUnknown},
    {Op::kTickerStop, "Ticker.Stop", kTimer, kChanges, kUnknown},
    {Op::kTickerReset, "Ticker.Reset", kTimer, kChanges, kUnknown},
    {Op::kContextWithCancel, "context.WithCancel", kContext, kChanges,
     kNothing},
    {Op::kContextWithDeadline, "context.WithDeadline", kContext, kChanges,
     kNothing},
    {Op::kContextWithTimeout, "context.WithTimeout", kContext, kChanges,
     kNothing},
    {Op::kContextCause, "context.Cause", kContext, kReads, kNothing},
    {Op::kContextAfterFunc, "context.AfterFunc", kContext, kChanges, kUnknown},
    {Op::kContextAfterFuncStop, "context.AfterFunc.stop", kContext, kChanges,
     kUnknown},
    {Op::kContextCancelFunc, "context.CancelFunc", kContext, kChanges,
     kUnknown},
    {Op::kContextDone, "Context.Done", kContext, kReads, kNothing},
    {Op::kContextErr, "Context.Err", kContext, kReads, kNothing},
    {Op::kNetRead, "net.Read", kOther, kChanges, kUnknown},
    {Op::kNetWrite, "net.Write", kOther, kChanges, kUnknown},
    {Op::kNetControl, "net.Control", kOther, kChanges, kUnknown},
    {Op::kNetClose, "net.Close", kOther, kChanges, kUnknown},
    {Op::kStdLock, "std::mutex::lock", kStdMutex, kTakesPart},
    {Op::kStdTryLock, "std::mutex::try_lock", kStdMutex, kTries},
    {Op::kStdUnlock, "std::mutex::unlock", kStdMutex, kTakesPart},
    {Op::kStdWriteLock, "std::shared_mutex::lock", kStdSharedMutex, kTakesPart},
    {Op::kStdTryWriteLock, "std::shared_mutex::try_lock", kStdSharedMutex,
     kTries},
    {Op::kStdReadLock, "std::shared_mutex::lock_shared", kStdSharedMutex,
     kTakesPart},
    {Op::kStdTryReadLock, "std::shared_mutex::try_lock_shared", kStdSharedMutex,
     kTries},
    {Op::kStdSharedUnlock, "std::shared_mutex::unlock", kStdSharedMutex,
     kTakesPart},
    {Op::kStdCallOnce, "std::call_once", kStdOnce},
    {Op::kStdCondWait, "std::condition_variable::wait", kStdCond},
    {Op::kStdNotifyOne, "std::condition_variable::notify_one", kStdCond},
    {Op::kStdNotifyAll, "std::condition_variable::notify_all", kStdCond},
    {Op::kSynctestWait, "synctest.Wait", kOther, kChanges, kUnknown},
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

}  // namespace

const OpTraits& TraitsOf(Op op) { return kOperations[static_cast<size_t>(op)]; }

Site CallSites::Add(std::span<const uintptr_t> stack) {
  const auto [known, is_new] = numbers_.try_emplace(
      {stack.begin(), stack.end()}, static_cast<Site>(stacks_.size() + 1));
  if (is_new) stacks_.push_back(known->first);
  return known->second;
}

std::string CallSites::Name(Site site) const {
  std::string name;
  if (site == kNoSite) return name;
  for (const uintptr_t pc : stacks_[site - 1]) {
    if (!MayBeInProgram(pc)) continue;
    NameFrame(pc, [&](const Frame& frame) {
      if (!IsLibrary(frame.function)) name = PlaceOf(frame);
    });
    if (!name.empty()) break;
  }
  return name;
}

namespace {

// The log starts afresh at this size, which is 160 MB.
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

ObjectNumbers::Number ObjectNumbers::Of(const void* object, ObjectKind kind,
                                        size_t line, Site site) {
  Number& number = numbers_[object];
  if (number.value == 0 || number.kind != kind) {
    number = {kind, ++counts_[kind], line, site};
  }
  return number;
}

std::string ObjectNumbers::Name(const void* object, ObjectKind kind) {
  static constexpr const char* kNames[] = {"chan",
                                           "Mutex",
                                           "RWMutex",
                                           "Once",
                                           "Cond",
                                           "WaitGroup",
                                           "atomic",
                                           "Pool",
                                           "Map",
                                           "timer",
                                           "context",
                                           "std::mutex",
                                           "std::shared_mutex",
                                           "std::once_flag",
                                           "std::condition_variable",
                                           "object"};
  static_assert(std::size(kNames) == static_cast<size_t>(kOther) + 1);
  return absl::StrCat(kNames[static_cast<size_t>(kind)], " #",
                      Of(object, kind).value);
}

}  // namespace gort::internal
