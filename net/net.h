// TCP, UDP and Unix sockets, as in Go's package net. Calls look blocking, but
// park only the goroutine; on a plain thread they put that thread to sleep.
//
//   absl::StatusOr<net::Listener> listener = net::Listen("tcp", "[::1]:7000");
//   if (!listener.ok()) return listener.status();
//   for (;;) {
//     absl::StatusOr<net::Conn> conn = listener->Accept();
//     if (!conn.ok()) return conn.status();
//     Go([conn = *conn] {
//       char buffer[4096];
//       for (;;) {
//         const auto [n, err] = conn.Read(buffer);
//         if (!err.ok() || !conn.Write(buffer, n).err.ok()) return;
//       }
//     });
//   }
//
// The networks are "tcp", "tcp4", "tcp6", "udp", "udp4", "udp6", "unix",
// "unixgram" and "unixpacket". An IP address is "host:port" or "[host]:port";
// a Unix one is a path, or "@name" in the abstract namespace.
//
// Calls that can wait: those that read, write, accept, dial or look up a name.

#ifndef GORT_NET_NET_H_
#define GORT_NET_NET_H_

#include "gort/net/addr.h"    // IWYU pragma: export
#include "gort/net/conn.h"    // IWYU pragma: export
#include "gort/net/custom.h"  // IWYU pragma: export
#include "gort/net/dial.h"    // IWYU pragma: export
#include "gort/net/errors.h"  // IWYU pragma: export
#include "gort/net/file.h"    // IWYU pragma: export
#include "gort/net/listen.h"  // IWYU pragma: export
#include "gort/net/ready.h"   // IWYU pragma: export

#endif  // GORT_NET_NET_H_
