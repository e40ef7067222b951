// Virtual time: Go's testing/synctest.
//
// Calls that can wait: Test and Wait.

#ifndef GORT_TESTING_SYNCTEST_H_
#define GORT_TESTING_SYNCTEST_H_

#include <string>

#include "absl/functional/function_ref.h"

namespace gort::synctest {

// Runs `body` as the main goroutine of a new bubble, and returns when all the
// goroutines in the bubble have ended. Those that they start are in it too.
//
// The bubble's clock jumps to the next timer whenever all of them are durably
// blocked, and stops when `body` returns. A wait is durable if only the bubble
// can end it:
//  - time::Sleep and Cond::Wait;
//  - a send, receive or select whose channels were all made in the bubble;
//  - WaitGroup::Wait, if the bubble raised the counter;
//  - unlike in Go, a wait for a lock or a Once that the bubble holds, which may
//    also be a std::mutex, a std::shared_mutex or a std::call_once;
//  - a wait on a std::condition_variable, if the process has no other threads
//    or goroutines. If it has, the clock runs at the speed of real time
//    meanwhile.
// Sockets and system calls are not durable, and hold the clock.
//
// A deadlock, a goroutine that is left blocked, a panic or a fatal error fails
// the current GoogleTest test, with the stacks. The bubble's goroutines are
// then ended, by unwinding where that is safe, and Test returns. It also fails
// if the body stays blocked, with no time-out, while other goroutines' timers
// move the clock two million times.
//
// The bubble's goroutines report to GoogleTest as the caller would: with its
// SCOPED_TRACEs, and to its ASSERT_NO_FATAL_FAILURE.
//
// To use a bubble's channel outside it fails the test. Once the bubble has
// passed that is a fatal error, as it always is for a timer. Test panics if it
// is called inside a bubble.
void Test(absl::FunctionRef<void()> body, const char* file = __builtin_FILE(),
          int line = __builtin_LINE());

// Blocks until every other goroutine in the caller's bubble is durably blocked.
// What they did before happens before Wait returns. The clock does not move.
//
// Panics outside a bubble, and if another goroutine is in Wait.
void Wait();

// The channels that the caller's bubble has made and not yet freed: a line for
// each place that made some, or an empty string. Those of timers and contexts
// count. Once everything should be gone, they show objects that keep each other
// alive by shared_ptr:
//
//   RunSession();
//   synctest::Wait();
//   EXPECT_EQ(synctest::LiveChannels(), "");
//
// Panics outside a bubble.
[[nodiscard]] std::string LiveChannels();

}  // namespace gort::synctest

#endif  // GORT_TESTING_SYNCTEST_H_
