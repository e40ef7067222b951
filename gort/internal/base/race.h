// ThreadSanitizer's view of gort. Without TSan all of this compiles to nothing.
//
// TSan must see exactly the edges of Go's memory model. So the runtime's own
// accesses and synchronization are hidden from it (spin locks, pins and
// `RaceHidden` all hide), and each primitive states its edges explicitly, which
// works from hidden code too. The only user code that may run hidden is an
// element's move or copy, under its channel's lock.

#ifndef GORT_INTERNAL_BASE_RACE_H_
#define GORT_INTERNAL_BASE_RACE_H_

#include <cstdint>

#include "absl/base/config.h"
#include "gort/internal/base/thread_state.h"

namespace gort::internal {

#ifdef ABSL_HAVE_ADDRESS_SANITIZER
#define GORT_INTERNAL_ASAN 1
inline constexpr bool kAddressSanitizer = true;
#else
inline constexpr bool kAddressSanitizer = false;
#endif

#ifdef ABSL_HAVE_THREAD_SANITIZER
#define GORT_INTERNAL_TSAN 1
inline constexpr bool kRaceDetector = true;

// Nestable. The depth follows the goroutine across a park.
void RaceHide();
void RaceShow();

// TSan's own switch, without the depth: for the change from fiber to fiber.
void BeginIgnoring();
void EndIgnoring();

// For a signal handler, where TSan lifts the hiding of the interrupted code.
void RaceHideInHandler();
void RaceShowInHandler();

// Everything before a release of `key` happens before a later acquire of it.
// The key is only a name: release before the write that may free its object.
void RaceRelease(const void* key);
void RaceAcquire(const void* key);

// One moment of one goroutine, as a value that others can carry and copy.
class RaceEdge {
 public:
  void Capture();
  // Orders the captured moment, if any, before the caller.
  void Join() const;

 private:
  uint32_t token_ = 0;
};
#else
inline constexpr bool kRaceDetector = false;

inline void RaceHide() {}
inline void RaceShow() {}
inline void RaceHideInHandler() {}
inline void RaceShowInHandler() {}
inline void RaceRelease(const void*) {}
inline void RaceAcquire(const void*) {}

class RaceEdge {
 public:
  void Capture() {}
  void Join() const {}
};
#endif

class RaceHidden {
 public:
  RaceHidden() { RaceHide(); }
  RaceHidden(const RaceHidden&) = delete;
  RaceHidden& operator=(const RaceHidden&) = delete;
  ~RaceHidden() { RaceShow(); }
};

}  // namespace gort::internal

#endif  // GORT_INTERNAL_BASE_RACE_H_
