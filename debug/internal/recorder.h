// Keeps the scheduler's latest events, in a fixed amount of memory.

#ifndef GORT_DEBUG_INTERNAL_RECORDER_H_
#define GORT_DEBUG_INTERNAL_RECORDER_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "gort/internal/base/clock.h"
#include "gort/internal/sched/events.h"
#include "gort/internal/sched/wait/park.h"

namespace gort::debug::internal {

inline constexpr int16_t kNoProcessor = -1;

struct Record {
  gort::internal::Nanos time;
  int64_t goroutine;
  // For kSpawn and kReady, the goroutine that did it, or 0. For kSteal, the P
  // that was robbed. For kRun, an address in the goroutine's creator, or 0.
  int64_t detail;
  int16_t processor;
  gort::internal::Event event;
  gort::internal::WaitReason wait_reason;  // For kPark.
};

struct Recording {
  // In order of time, with none missing between `began` and `ended`.
  std::vector<Record> records;
  std::map<int64_t, std::string> names;  // By goroutine.
  gort::internal::Nanos began = 0;
  gort::internal::Nanos ended = 0;
  int64_t dropped = 0;  // Earlier events.
  int processors = 0;
};

// Calls to these two must alternate.
void StartRecording(size_t bytes);
Recording StopRecording();

}  // namespace gort::debug::internal

#endif  // GORT_DEBUG_INTERNAL_RECORDER_H_
