// Connections and listeners of your own, and a pair in memory.
//
//   struct Counting : net::CustomConn {
//     using CustomConn::CustomConn;
//     net::IoResult Read(std::span<char> buffer) override {
//       net::IoResult result = CustomConn::Read(buffer);
//       bytes += result.n;
//       return result;
//     }
//     std::atomic<size_t> bytes = 0;
//   };
//
//   net::Conn conn = std::make_shared<Counting>(inner);
//   ...
//   size_t bytes = conn.As<Counting>()->bytes;
//
// Calls that can wait: Read, Write and Accept.

#ifndef GORT_NET_CUSTOM_H_
#define GORT_NET_CUSTOM_H_

#include <functional>
#include <span>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gort/net/addr.h"
#include "gort/net/conn.h"
#include "gort/net/listen.h"
#include "gort/time/time.h"

namespace gort::net {

// Go's net.Conn as an interface, or a struct that embeds one. Conn describes
// the methods, which any number of goroutines may call at once.
//
// What you do not override goes to the inner Conn. Without one it fails with
// kUnimplemented, except that the addresses are null, and that SetDeadline
// sets the other two. Socket options go to the socket behind SyscallConn.
class CustomConn {
 public:
  explicit CustomConn(Conn inner = nullptr) : inner_(std::move(inner)) {}
  CustomConn(const CustomConn&) = delete;
  CustomConn& operator=(const CustomConn&) = delete;
  virtual ~CustomConn();

  virtual IoResult Read(std::span<char> buffer);
  virtual IoResult Write(std::string_view data);
  virtual absl::Status Close();
  virtual absl::Status CloseRead();
  virtual absl::Status CloseWrite();
  virtual Addr LocalAddr() const;
  virtual Addr RemoteAddr() const;
  virtual absl::Status SetDeadline(time::Time deadline);
  virtual absl::Status SetReadDeadline(time::Time deadline);
  virtual absl::Status SetWriteDeadline(time::Time deadline);
  virtual RawConn SyscallConn();

  const Conn& Inner() const { return inner_; }

 private:
  const Conn inner_;
};

// The same for a Listener. After Close, Accept should return ErrClosed.
class CustomListener {
 public:
  explicit CustomListener(Listener inner = nullptr)
      : inner_(std::move(inner)) {}
  CustomListener(const CustomListener&) = delete;
  CustomListener& operator=(const CustomListener&) = delete;
  virtual ~CustomListener();

  virtual absl::StatusOr<Conn> Accept();
  virtual absl::Status Close();
  virtual net::Addr Addr() const;
  virtual absl::Status SetDeadline(time::Time deadline);
  virtual RawConn SyscallConn();

  const Listener& Inner() const { return inner_; }

 private:
  const Listener inner_;
};

// Two connected ends with no buffer: a Write waits until Reads at the other end
// have taken all of it, and even an empty Read or Write waits for a partner.
//
// Once an end is closed or dropped, the other reads io::Eof, and every other
// read, write or deadline at either end fails with io::ErrClosedPipe. Unlike
// Go's, an end also has CloseWrite. That and Close always succeed.
//
// A pipe that is made in a synctest bubble belongs to it, like a channel: its
// waits are durable, and its deadlines are in virtual time.
[[nodiscard]] std::pair<Conn, Conn> Pipe();

// A listener in memory, and the function that dials it: a server can be tested
// with no socket, and so in virtual time.
//
//   const auto [listener, dial] = net::PipeListener();
//   Go(Serve, listener);
//   absl::StatusOr<net::Conn> conn = dial();
//
// `dial` returns one end of a new Pipe at once, and Accept gives the other.
// Once the listener is closed or dropped, the ends that it has not accepted are
// closed, and `dial` fails with ECONNREFUSED. Like a pipe, a listener that is
// made in a synctest bubble belongs to it.
[[nodiscard]] std::pair<Listener, std::function<absl::StatusOr<Conn>()>>
PipeListener();

}  // namespace gort::net

#endif  // GORT_NET_CUSTOM_H_
