// Go's channels and select.
//
//   auto jobs = MakeChan<int>(10);
//   Go([=] {
//     for (int i = 0; i < 100; ++i) jobs.Send(i);
//     jobs.Close();
//   });
//   for (int job : jobs) Handle(job);
//
// Calls that can wait: Send, Recv, RecvOk, a loop over a channel, and a Select
// that has no default.

#ifndef GORT_CHAN_CHAN_H_
#define GORT_CHAN_CHAN_H_

#include "gort/chan/handles.h"   // IWYU pragma: export
#include "gort/chan/select.h"    // IWYU pragma: export
#include "gort/chan/selector.h"  // IWYU pragma: export
#include "gort/panic.h"          // IWYU pragma: export

#endif  // GORT_CHAN_CHAN_H_
