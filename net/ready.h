// Any descriptor as a case of a select.
//
//   if (Select(Recv(jobs, &job), Recv(net::WhenReadable(fd))) == 1) {
//     const ssize_t n = read(fd, buffer, sizeof buffer);
//   }
//
// This is poll(2) as a channel, which closes once a receive finds the
// descriptor ready. It takes no goroutine, and leaves the descriptor's flags
// alone. Any number of channels may watch one descriptor, and any number of
// receivers one channel; all wake, so the first to read may leave nothing for
// the others.
//
// Ready means that the call would not wait. That includes a hang-up, an error,
// a regular file, and a descriptor that is not open: the call then says which.
//
// The channel holds nothing between receives, so it can be dropped at any time,
// and the descriptor can be closed. It then counts as ready, even if its number
// has been reused (only files that share an inode, such as eventfds, pass for
// each other). A receive that is already parked keeps the file open and goes on
// waiting for it, as poll does. That takes one duplicate of the descriptor for
// each channel that has parked receivers. Closing a duplicate would release a
// `lockf` lock, so a file that is locked when the wait begins is polled every
// 5 ms instead.
//
// No call here can wait. A receive from the channel can.

#ifndef GORT_NET_READY_H_
#define GORT_NET_READY_H_

#include "gort/chan/chan.h"

namespace gort::net {

[[nodiscard]] RecvChan<Unit> WhenReadable(int fd);
[[nodiscard]] RecvChan<Unit> WhenWritable(int fd);

}  // namespace gort::net

#endif  // GORT_NET_READY_H_
