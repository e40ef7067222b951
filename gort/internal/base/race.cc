#include "gort/internal/base/race.h"

#if defined(GORT_INTERNAL_TSAN)

#include <sanitizer/tsan_interface.h>

#include <atomic>
#include <cstdint>

extern "C" {
void AnnotateIgnoreWritesBegin(const char* file, int line);  // And reads.
void AnnotateIgnoreWritesEnd(const char* file, int line);
void AnnotateIgnoreSyncBegin(const char* file, int line);
void AnnotateIgnoreSyncEnd(const char* file, int line);
}

#define GORT_UNCHECKED __attribute__((no_sanitize("thread")))

namespace gort::internal {
namespace {

GORT_UNCHECKED void Synchronize(void (*operation)(void*), const void* key) {
  const bool hidden = ThisThread().race_depth > 0;
  if (hidden) AnnotateIgnoreSyncEnd(__FILE__, __LINE__);
  operation(const_cast<void*>(key));
  if (hidden) AnnotateIgnoreSyncBegin(__FILE__, __LINE__);
}

// A RaceEdge names one of these. Reusing one adds an edge from long ago, which
// can hide a race but never invents one.
constexpr uint32_t kTokens = 1 << 14;
uint64_t tokens[kTokens];
std::atomic<uint32_t> next_token;

}  // namespace

void BeginIgnoring() {
  AnnotateIgnoreWritesBegin(__FILE__, __LINE__);
  AnnotateIgnoreSyncBegin(__FILE__, __LINE__);
}

void EndIgnoring() {
  AnnotateIgnoreSyncEnd(__FILE__, __LINE__);
  AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
}

GORT_UNCHECKED void RaceHide() {
  if (ThisThread().race_depth++ == 0) BeginIgnoring();
}

GORT_UNCHECKED void RaceShow() {
  if (--ThisThread().race_depth == 0) EndIgnoring();
}

GORT_UNCHECKED void RaceHideInHandler() {
  ++ThisThread().race_depth;
  BeginIgnoring();
}

GORT_UNCHECKED void RaceShowInHandler() {
  EndIgnoring();
  --ThisThread().race_depth;
}

void RaceRelease(const void* key) { Synchronize(&__tsan_release, key); }
void RaceAcquire(const void* key) { Synchronize(&__tsan_acquire, key); }

GORT_UNCHECKED void RaceEdge::Capture() {
  // Relaxed: only a number.
  const uint32_t index =
      next_token.fetch_add(1, std::memory_order_relaxed) % kTokens;
  token_ = index + 1;
  RaceRelease(&tokens[index]);
}

GORT_UNCHECKED void RaceEdge::Join() const {
  if (token_ != 0) RaceAcquire(&tokens[token_ - 1]);
}

}  // namespace gort::internal

#endif
