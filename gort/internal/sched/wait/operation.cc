#include "gort/internal/sched/wait/operation.h"

namespace gort::internal {

const char* OperationText(Op operation) {
  switch (operation) {
    case Op::kGo:
      return "Go";
    case Op::kGosched:
      return "Gosched";
    case Op::kChanSend:
      return "chan send";
    case Op::kChanReceive:
      return "chan receive";
    case Op::kChanClose:
      return "close";
    case Op::kChanLen:
      return "len";
    case Op::kSelect:
      return "select";
    case Op::kAtomicLoad:
      return "atomic.Load";
    case Op::kAtomicStore:
      return "atomic.Store";
    case Op::kAtomicSwap:
      return "atomic.Swap";
    case Op::kAtomicCompareAndSwap:
      return "atomic.CompareAndSwap";
    case Op::kAtomicAdd:
      return "atomic.Add";
    case Op::kAtomicAnd:
      return "atomic.And";
    case Op::kAtomicOr:
      return "atomic.Or";
    case Op::kMutexLock:
      return "Mutex.Lock";
    case Op::kMutexTryLock:
      return "Mutex.TryLock";
    case Op::kMutexUnlock:
      return "Mutex.Unlock";
    case Op::kRWMutexLock:
      return "RWMutex.Lock";
    case Op::kRWMutexTryLock:
      return "RWMutex.TryLock";
    case Op::kRWMutexUnlock:
      return "RWMutex.Unlock";
    case Op::kRWMutexRLock:
      return "RWMutex.RLock";
    case Op::kRWMutexTryRLock:
      return "RWMutex.TryRLock";
    case Op::kRWMutexRUnlock:
      return "RWMutex.RUnlock";
    case Op::kCondWait:
      return "Cond.Wait";
    case Op::kCondSignal:
      return "Cond.Signal";
    case Op::kCondBroadcast:
      return "Cond.Broadcast";
    case Op::kWaitGroupAdd:
      return "WaitGroup.Add";
    case Op::kWaitGroupDone:
      return "WaitGroup.Done";
    case Op::kWaitGroupWait:
      return "WaitGroup.Wait";
    case Op::kOnceDo:
      return "Once.Do";
    case Op::kPoolGet:
      return "Pool.Get";
    case Op::kPoolPut:
      return "Pool.Put";
    case Op::kMapLoad:
      return "Map.Load";
    case Op::kMapStore:
      return "Map.Store";
    case Op::kMapLoadOrStore:
      return "Map.LoadOrStore";
    case Op::kMapLoadAndDelete:
      return "Map.LoadAndDelete";
    case Op::kMapDelete:
      return "Map.Delete";
    case Op::kMapSwap:
      return "Map.Swap";
    case Op::kMapCompareAndSwap:
      return "Map.CompareAndSwap";
    case Op::kMapCompareAndDelete:
      return "Map.CompareAndDelete";
    case Op::kMapRange:
      return "Map.Range";
    case Op::kMapClear:
      return "Map.Clear";
    case Op::kTimeSleep:
      return "time.Sleep";
    case Op::kTimeNewTimer:
      return "time.NewTimer";
    case Op::kTimeAfter:
      return "time.After";
    case Op::kTimeNewTicker:
      return "time.NewTicker";
    case Op::kTimerStop:
      return "Timer.Stop";
    case Op::kTimerReset:
      return "Timer.Reset";
    case Op::kTickerStop:
      return "Ticker.Stop";
    case Op::kTickerReset:
      return "Ticker.Reset";
    case Op::kContextWithCancel:
      return "context.WithCancel";
    case Op::kContextWithDeadline:
      return "context.WithDeadline";
    case Op::kContextWithTimeout:
      return "context.WithTimeout";
    case Op::kContextCause:
      return "context.Cause";
    case Op::kContextAfterFunc:
      return "context.AfterFunc";
    case Op::kContextAfterFuncStop:
      return "context.AfterFunc.stop";
    case Op::kContextCancelFunc:
      return "context.CancelFunc";
    case Op::kContextDone:
      return "Context.Done";
    case Op::kContextErr:
      return "Context.Err";
    case Op::kNetRead:
      return "net.Read";
    case Op::kNetWrite:
      return "net.Write";
    case Op::kNetControl:
      return "net.Control";
    case Op::kNetClose:
      return "net.Close";
    case Op::kSynctestWait:
      return "synctest.Wait";
  }
  __builtin_unreachable();
}

bool Writes(Op operation) {
  switch (operation) {
    case Op::kGosched:
    case Op::kChanLen:
    case Op::kAtomicLoad:
    case Op::kMapLoad:
    case Op::kMapRange:
    case Op::kContextCause:
    case Op::kContextDone:
    case Op::kContextErr:
      return false;
    default:
      return true;
  }
}

}  // namespace gort::internal
