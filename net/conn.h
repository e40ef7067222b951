// Connections.
//
//   conn.SetReadDeadline(time::Now() + 5s).IgnoreError();
//   const auto [n, err] = conn.Read(buffer);
//   if (net::IsTimeout(err)) ...  // The connection is still usable.
//
// A Conn is a copyable handle, null by default; a method of a null one panics.
// Any number of goroutines may call any methods at once. A blocked call keeps
// its connection alive, and dropping the last handle closes it. It is an
// io::Reader, Writer and Closer, and may hold a connection of your own: see
// custom.h.
//
// Calls that can wait: Read, Write, ReadFrom and WriteTo, and RawConn's Read
// and Write. A CustomConn's other methods can if their author makes them.

#ifndef GORT_NET_CONN_H_
#define GORT_NET_CONN_H_

#include <concepts>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "gort/io/any_bytes.h"
#include "gort/io/internal/result.h"
#include "gort/io/internal/stream.h"
#include "gort/net/addr.h"
#include "gort/time/time.h"

namespace gort::net {

namespace internal {
class OpenFile;
}

class CustomConn;

// Go's `(n int, err error)`: `{size_t n; absl::Status err;}`, the same type as
// io::Result. A failed Write may have written some bytes.
using IoResult = gort::internal::IoResult;

struct [[nodiscard]] ReadFromResult {
  size_t n = 0;
  Addr addr = {};  // Null if the sender is an unnamed Unix socket.
  absl::Status err = {};
};

// Go's syscall.RawConn: the descriptor, for system calls that net does not
// make.
//
//   conn.SyscallConn().Read([&](int fd) {
//     n = ::recv(fd, &byte, 1, MSG_PEEK);
//     return n >= 0 || errno != EAGAIN;
//   });
//
// The descriptor is valid only during the callback, which must not close it or
// make it blocking. Close waits for callbacks, so one that calls it deadlocks.
// A connection that has no descriptor gives ENOTSOCK.
class RawConn {
 public:
  RawConn() = default;
  explicit RawConn(std::shared_ptr<internal::OpenFile> file)
      : file_(std::move(file)) {}

  absl::Status Control(absl::FunctionRef<void(int fd)> use) const;

  // Each calls `attempt` until it returns true, and in between waits for the
  // descriptor, within the deadline. Return false only after EAGAIN.
  absl::Status Read(absl::FunctionRef<bool(int fd)> attempt) const;
  absl::Status Write(absl::FunctionRef<bool(int fd)> attempt) const;

 private:
  friend class Conn;
  friend class Listener;
  friend class PacketConn;

  std::shared_ptr<internal::OpenFile> file_;
};

// Go's Conn, with the methods of TCPConn and UnixConn. One that does not apply
// to the socket returns the kernel's error.
class Conn {
 public:
  Conn() = default;
  Conn(std::nullptr_t) {}
  template <std::derived_from<CustomConn> T>
  Conn(std::shared_ptr<T> custom) : handle_(std::move(custom)) {}

  // Waits for some bytes, or one datagram, whose excess is dropped. From a
  // socket, the result has a count or an error, never both, and an empty buffer
  // returns at once.
  IoResult Read(AnyBuffer buffer) const;
  IoResult Read(void* buffer, size_t size) const {
    return Read(std::span(static_cast<char*>(buffer), size));
  }

  // Writes everything, or fails. Concurrent Writes never interleave. A peer
  // that has gone gives EPIPE or ECONNRESET, and never SIGPIPE.
  IoResult Write(AnyBytes data) const;
  IoResult Write(const void* data, size_t size) const {
    return Write(std::string_view(static_cast<const char*>(data), size));
  }

  // Copies everything that arrives to `to`, which is an io::Writer, until EOF.
  // io::Copy calls it. Between two stream sockets, bulk data stays in the
  // kernel.
  IoResult WriteTo(const gort::internal::StreamWriter& to) const;
  // io::Copy must not bypass the Read of a class that derives from this one.
  using WriteToOwner = Conn;

  // Fails all blocked and later calls, a second Close included, with an error
  // that IsClosed. The descriptor is closed by the time it returns.
  absl::Status Close() const;

  // Half-close. After CloseWrite the peer reads EOF, and can still reply.
  absl::Status CloseRead() const;
  absl::Status CloseWrite() const;

  // Null where there is none, as for a terminal. Valid after Close.
  Addr LocalAddr() const;
  Addr RemoteAddr() const;

  // From `deadline` on, blocked and later calls fail with an error that
  // IsTimeout, until it is moved. `time::Time{}` removes it. In a synctest
  // bubble, a socket's deadline comes after that much real time.
  absl::Status SetDeadline(time::Time deadline) const;
  absl::Status SetReadDeadline(time::Time deadline) const;
  absl::Status SetWriteDeadline(time::Time deadline) const;

  // TCP starts with no delay, and with keep-alive after 15 idle seconds.
  absl::Status SetNoDelay(bool no_delay) const;
  absl::Status SetKeepAlive(bool keep_alive) const;
  // Rounds up to seconds. Zero means 15; a negative period changes nothing.
  absl::Status SetKeepAlivePeriod(DurationField period) const;
  // What Close does with unsent data: sends it in the background if `seconds`
  // is negative (the default), drops it if zero, and else waits that long.
  absl::Status SetLinger(int seconds) const;
  absl::Status SetReadBuffer(int bytes) const;
  absl::Status SetWriteBuffer(int bytes) const;

  RawConn SyscallConn() const;

  // Go's `conn.(*T)`: the CustomConn that this handle was made from, if it is a
  // `T`, or else null.
  template <std::derived_from<CustomConn> T>
  T* As() const {
    return dynamic_cast<T*>(handle_.get());
  }

  explicit operator bool() const { return *this != nullptr; }
  bool operator==(const Conn&) const = default;

 private:
  friend struct std::hash<Conn>;

  template <typename Value>
  absl::Status SetOption(int level, int name, Value value) const;

  std::shared_ptr<CustomConn> handle_;
};

// Go's PacketConn and UDPConn: a datagram socket that talks to any peer.
//
//   const auto [n, peer, err] = conn.ReadFrom(buffer);
//   if (err.ok()) return conn.WriteTo({buffer, n}, peer).err;
class PacketConn : public Conn {
 public:
  using Conn::Conn;

  // Waits for one datagram, which may be empty. What does not fit is dropped.
  ReadFromResult ReadFrom(AnyBuffer buffer) const {
    return ReadFrom(buffer.data(), buffer.size());
  }
  ReadFromResult ReadFrom(void* buffer, size_t size) const;

  // Sends one datagram. `addr` must be of this socket's network.
  IoResult WriteTo(AnyBytes data, const Addr& addr) const {
    return WriteTo(data.data(), data.size(), addr);
  }
  IoResult WriteTo(const void* data, size_t size, const Addr& addr) const;
};

}  // namespace gort::net

template <>
struct std::hash<gort::net::Conn> {
  size_t operator()(const gort::net::Conn& conn) const noexcept {
    return std::hash<const void*>()(conn.handle_.get());
  }
};

#endif  // GORT_NET_CONN_H_
