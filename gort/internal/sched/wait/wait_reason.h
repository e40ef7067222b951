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

// Whether it is a wait for a Mutex, an RWMutex or a Once.
bool IsLockWait(WaitReason reason);
// Whether it is a wait for another goroutine, as opposed to time, a descriptor
// or a bubble.
bool IsSynchronization(WaitReason reason);

// Go's words for it, such as "chan receive".
const char* WaitReasonText(WaitReason reason);

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_WAIT_WAIT_REASON_H_
