// Why a goroutine is in _Gwaiting.

#ifndef GORT_INTERNAL_SCHED_WAIT_WAIT_REASON_H_
#define GORT_INTERNAL_SCHED_WAIT_WAIT_REASON_H_

#include <cstdint>

namespace gort::internal {

enum class WaitReason : uint8_t {
  kNone,
  kChanReceive,
  kChanSend,
  kChanReceiveNil,
  kChanSendNil,
  kSelect,
  kSelectNoCases,
  kSleep,
  kIoWait,
  kSemacquire,
  kMutexLock,
  kRWMutexRLock,
  kRWMutexLock,
  kOnceDo,
  kCondWait,
  kWaitGroupWait,
  kSynctestRun,
  kSynctestWait,
  kSynctestTurn,  // Runnable, but its bubble has chosen another.
};

// Go's words for it, such as "chan receive".
const char* WaitReasonText(WaitReason reason);

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_WAIT_WAIT_REASON_H_
