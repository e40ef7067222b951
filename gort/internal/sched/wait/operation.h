// What a goroutine is about to do at a schedule point.

#ifndef GORT_INTERNAL_SCHED_WAIT_OPERATION_H_
#define GORT_INTERNAL_SCHED_WAIT_OPERATION_H_

#include <cstdint>

namespace gort::internal {

enum class Op : uint8_t {
  kGo,
  kGosched,
  kChanSend,
  kChanReceive,
  kChanClose,
  kChanLen,
  kSelect,
  kAtomicLoad,
  kAtomicStore,
  kAtomicSwap,
  kAtomicCompareAndSwap,
  kAtomicAdd,
  kAtomicAnd,
  kAtomicOr,
  kMutexLock,
  kMutexTryLock,
  kMutexUnlock,
  kRWMutexLock,
  kRWMutexTryLock,
  kRWMutexUnlock,
  kRWMutexRLock,
  kRWMutexTryRLock,
  kRWMutexRUnlock,
  kCondWait,
  kCondSignal,
  kCondBroadcast,
  kWaitGroupAdd,
  kWaitGroupDone,
  kWaitGroupWait,
  kOnceDo,
  kPoolGet,
  kPoolPut,
  kMapLoad,
  kMapStore,
  kMapLoadOrStore,
  kMapLoadAndDelete,
  kMapDelete,
  kMapSwap,
  kMapCompareAndSwap,
  kMapCompareAndDelete,
  kMapRange,
  kMapClear,
  kTimeSleep,
  kTimeNewTimer,
  kTimeAfter,
  kTimeNewTicker,
  kTimerStop,
  kTimerReset,
  kTickerStop,
  kTickerReset,
  kContextWithCancel,
  kContextWithDeadline,
  kContextWithTimeout,
  kContextCause,
  kContextAfterFunc,
  kContextAfterFuncStop,
  kContextCancelFunc,
  kContextDone,
  kContextErr,
  kNetRead,
  kNetWrite,
  kNetControl,
  kNetClose,
  kSynctestWait,
};

// Such as "Mutex.Lock".
const char* OperationText(Op operation);

// Whether it may change its object. Two operations that only read commute.
bool Writes(Op operation);

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_WAIT_OPERATION_H_
