// What the policy's tests make their loads from.

#ifndef GORT_INTERNAL_SCHED_TEST_LOADS_H_
#define GORT_INTERNAL_SCHED_TEST_LOADS_H_

#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <utility>

#include "gort/internal/base/os.h"
#include "gort/internal/sched/events.h"
#include "gort/net/net.h"
#include "gort/sync/sync.h"
#include "gtest/gtest.h"

namespace gort {

// Those that ran out: by a yield or by the loss of the P.
inline int64_t WholeSlices() {
  return internal::ReadSchedulerCounts().preemptions;
}

inline void Compute(internal::Nanos cpu) {
  const auto clock = [] {
    return internal::ReadClock(CLOCK_THREAD_CPUTIME_ID);
  };
  for (const internal::Nanos end = clock() + cpu; clock() < end;) {
  }
}

// Makes a call that could wait, and so gives way when its slice is over.
inline void CallGort() { sync::WaitGroup().Wait(); }

inline std::pair<net::Conn, net::Conn> SocketPair() {
  std::array<int, 2> fds{};
  EXPECT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, fds.data()), 0);
  std::pair ends = {net::FileConn(fds[0]).value(),
                    net::FileConn(fds[1]).value()};
  for (const int fd : fds) close(fd);
  return ends;
}

}  // namespace gort

#endif  // GORT_INTERNAL_SCHED_TEST_LOADS_H_
