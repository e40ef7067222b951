#include "gort/internal/sched/wait/wait_reason.h"

namespace gort::internal {

bool IsLockWait(WaitReason reason) {
  return reason == WaitReason::kMutexLock ||
         reason == WaitReason::kRWMutexRLock ||
         reason == WaitReason::kRWMutexLock || reason == WaitReason::kOnceDo;
}

bool IsSynchronization(WaitReason reason) {
  return IsLockWait(reason) || reason == WaitReason::kChanReceive ||
         reason == WaitReason::kChanSend || reason == WaitReason::kSelect ||
         reason == WaitReason::kSemacquire || reason == WaitReason::kCondWait ||
         reason == WaitReason::kWaitGroupWait;
}

const char* WaitReasonText(WaitReason reason) {
  switch (reason) {
    case WaitReason::kNone:
      break;
    case WaitReason::kChanReceive:
      return "chan receive";
    case WaitReason::kChanSend:
      return "chan send";
    case WaitReason::kChanReceiveNil:
      return "chan receive (nil chan)";
    case WaitReason::kChanSendNil:
      return "chan send (nil chan)";
    case WaitReason::kSelect:
      return "select";
    case WaitReason::kSelectNoCases:
      return "select (no cases)";
    case WaitReason::kSleep:
      return "sleep";
    case WaitReason::kIoWait:
      return "IO wait";
    case WaitReason::kSemacquire:
      return "semacquire";
    case WaitReason::kMutexLock:
      return "sync.Mutex.Lock";
    case WaitReason::kRWMutexRLock:
      return "sync.RWMutex.RLock";
    case WaitReason::kRWMutexLock:
      return "sync.RWMutex.Lock";
    case WaitReason::kOnceDo:
      return "sync.Once.Do";
    case WaitReason::kCondWait:
      return "sync.Cond.Wait";
    case WaitReason::kWaitGroupWait:
      return "sync.WaitGroup.Wait";
    case WaitReason::kSynctestRun:
      return "synctest.Run";
    case WaitReason::kSynctestWait:
      return "synctest.Wait";
    case WaitReason::kSynctestTurn:
      return "runnable";
  }
  return "waiting";
}

}  // namespace gort::internal
