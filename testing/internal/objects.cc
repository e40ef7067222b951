#include "gort/testing/internal/objects.h"

#include <cstddef>
#include <iterator>
#include <optional>
#include <string>

#include "absl/strings/str_cat.h"

namespace gort::internal {

ObjectKind KindOf(Op op) {
  switch (op) {
    case Op::kChanSend:
    case Op::kChanReceive:
    case Op::kChanClose:
    case Op::kChanLen:
    case Op::kSelect:
      return ObjectKind::kChannel;
    case Op::kMutexLock:
    case Op::kMutexTryLock:
    case Op::kMutexUnlock:
      return ObjectKind::kMutex;
    case Op::kRWMutexLock:
    case Op::kRWMutexTryLock:
    case Op::kRWMutexUnlock:
    case Op::kRWMutexRLock:
    case Op::kRWMutexTryRLock:
    case Op::kRWMutexRUnlock:
      return ObjectKind::kRWMutex;
    case Op::kOnceDo:
      return ObjectKind::kOnce;
    case Op::kCondWait:
    case Op::kCondSignal:
    case Op::kCondBroadcast:
      return ObjectKind::kCond;
    case Op::kWaitGroupAdd:
    case Op::kWaitGroupDone:
    case Op::kWaitGroupWait:
      return ObjectKind::kWaitGroup;
    case Op::kAtomicLoad:
    case Op::kAtomicStore:
    case Op::kAtomicSwap:
    case Op::kAtomicCompareAndSwap:
    case Op::kAtomicAdd:
    case Op::kAtomicAnd:
    case Op::kAtomicOr:
      return ObjectKind::kAtomic;
    case Op::kPoolGet:
    case Op::kPoolPut:
      return ObjectKind::kPool;
    case Op::kMapLoad:
    case Op::kMapStore:
    case Op::kMapLoadOrStore:
    case Op::kMapLoadAndDelete:
    case Op::kMapDelete:
    case Op::kMapSwap:
    case Op::kMapCompareAndSwap:
    case Op::kMapCompareAndDelete:
    case Op::kMapRange:
    case Op::kMapClear:
      return ObjectKind::kMap;
    case Op::kTimerStop:
    case Op::kTimerReset:
    case Op::kTickerStop:
    case Op::kTickerReset:
      return ObjectKind::kTimer;
    case Op::kContextWithCancel:
    case Op::kContextWithDeadline:
    case Op::kContextWithTimeout:
    case Op::kContextCause:
    case Op::kContextAfterFunc:
    case Op::kContextAfterFuncStop:
    case Op::kContextCancelFunc:
    case Op::kContextDone:
    case Op::kContextErr:
      return ObjectKind::kContext;
    default:
      return ObjectKind::kOther;
  }
}

std::optional<ObjectKind> LockAwaitedFor(WaitReason reason) {
  switch (reason) {
    case WaitReason::kMutexLock:
      return ObjectKind::kMutex;
    case WaitReason::kRWMutexLock:
    case WaitReason::kRWMutexRLock:
      return ObjectKind::kRWMutex;
    case WaitReason::kOnceDo:
      return ObjectKind::kOnce;
    default:
      return std::nullopt;
  }
}

ObjectNumbers::Number ObjectNumbers::Of(const void* object, ObjectKind kind,
                                        size_t line) {
  Number& number = numbers_[object];
  if (number.value == 0 || number.kind != kind) {
    number = {kind, ++counts_[static_cast<size_t>(kind)], line};
  }
  return number;
}

std::string ObjectNumbers::Name(const void* object, ObjectKind kind) {
  static constexpr const char* kNames[] = {
      "chan",   "Mutex", "RWMutex", "Once",  "Cond",    "WaitGroup",
      "atomic", "Pool",  "Map",     "timer", "context", "object"};
  static_assert(std::size(kNames) == std::tuple_size_v<decltype(counts_)>);
  return absl::StrCat(kNames[static_cast<size_t>(kind)], " #",
                      Of(object, kind).value);
}

}  // namespace gort::internal
