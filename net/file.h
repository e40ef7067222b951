// Adopting a descriptor that was made elsewhere: a pipe, a terminal, an
// eventfd, another library's socket, or a listener inherited from a supervisor.
//
//   absl::StatusOr<net::Conn> output = net::FileConn(pipe_ends[0]);
//   ::close(pipe_ends[0]);
//
// As in Go, each works on a copy, so the caller still closes its own, and may
// go on using it. A regular file or /dev/null cannot be polled, and gives
// EPERM: os::NewFile takes those too.
//
// No call here can wait.

#ifndef GORT_NET_FILE_H_
#define GORT_NET_FILE_H_

#include "absl/status/statusor.h"
#include "gort/net/conn.h"
#include "gort/net/listen.h"

namespace gort::net {

// Any descriptor that epoll accepts. The original keeps its flags. (Unless it
// is a pipe or a terminal, it is non-blocking while a callback of RawConn's
// Read or Write runs, since that must see EAGAIN.) A Write may wait in the
// kernel, past its deadline, on a stalled terminal that cannot be opened again
// through procfs, such as /dev/tty, and on an eventfd whose counter would
// overflow.
absl::StatusOr<Conn> FileConn(int fd);

// A listening socket; anything else gives EINVAL. As in Go, the original
// becomes non-blocking too.
absl::StatusOr<Listener> FileListener(int fd);

// A UDP or Unix datagram socket; anything else gives EINVAL. Its flags are
// kept, as by FileConn.
absl::StatusOr<PacketConn> FilePacketConn(int fd);

}  // namespace gort::net

#endif  // GORT_NET_FILE_H_
