// The handles, which pass each call to a CustomConn or a CustomListener; what
// those two do by default; and the tests of errors.h.

#include "gort/net/conn.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <climits>
#include <memory>
#include <string>

#include "gort/context/errors.h"
#include "gort/errors/errors.h"
#include "gort/internal/base/upcalls.h"
#include "gort/io/io.h"
#include "gort/net/custom.h"
#include "gort/net/errors.h"
#include "gort/net/internal/socket.h"
#include "gort/net/listen.h"

namespace gort::net {

using gort::internal::Retain;

namespace {

using internal::Direction;
using internal::Socket;

absl::Status NoSocket(std::string_view operation) {
  return errors::FromErrno(ENOTSOCK, operation);
}

absl::Status Unsupported(const char* method) {
  return absl::UnimplementedError(std::string(method) +
                                  ": unsupported operation");
}

// Hides a Conn's WriteTo from io::Copy.
struct OnlyReads {
  IoResult Read(std::span<char> buffer) const { return conn.Read(buffer); }

  Conn conn;
};

// Most statuses are OK, and those are spared the making of `target`.
bool Is(const absl::Status& err, gort::internal::StatusConstant target) {
  return !err.ok() && errors::Is(err, target);
}

}  // namespace

// Each call takes a reference of its own, so that one which waits outlives a
// reassignment of the handle.

absl::Status RawConn::Control(absl::FunctionRef<void(int fd)> use) const {
  const auto file = file_;
  if (file == nullptr) return NoSocket("raw-control");
  file->exposed = true;
  return file->AnnotateLocal("raw-control", file->descriptor.Control(use));
}

absl::Status RawConn::Read(absl::FunctionRef<bool(int fd)> attempt) const {
  const auto file = file_;
  return file ? file->RawPerform(Direction::kRead, attempt)
              : NoSocket("raw-read");
}

absl::Status RawConn::Write(absl::FunctionRef<bool(int fd)> attempt) const {
  const auto file = file_;
  return file ? file->RawPerform(Direction::kWrite, attempt)
              : NoSocket("raw-write");
}

IoResult Conn::Read(AnyBuffer buffer) const {
  return Retain(handle_)->Read(buffer);
}

IoResult Conn::Write(AnyBytes data) const {
  return Retain(handle_)->Write(data);
}

IoResult Conn::WriteTo(const io::Writer& to) const {
  const auto source = Retain(handle_);
  const Conn* const peer = to.As<Conn>();
  const Conn sink = peer == nullptr ? Conn() : *peer;
  // A CustomConn must see every byte, so only a bare socket will do.
  auto* const from_socket = dynamic_cast<Socket*>(source.get());
  auto* const to_socket = sink.As<Socket>();
  if (from_socket != nullptr && from_socket->Spliceable() &&
      to_socket != nullptr && to_socket->Spliceable()) {
    return from_socket->CopyTo(*to_socket);
  }
  return io::Copy(to, OnlyReads{Conn(source)});
}

absl::Status Conn::Close() const { return Retain(handle_)->Close(); }

absl::Status Conn::CloseRead() const { return Retain(handle_)->CloseRead(); }

absl::Status Conn::CloseWrite() const { return Retain(handle_)->CloseWrite(); }

Addr Conn::LocalAddr() const { return Retain(handle_)->LocalAddr(); }

Addr Conn::RemoteAddr() const { return Retain(handle_)->RemoteAddr(); }

absl::Status Conn::SetDeadline(time::Time deadline) const {
  return Retain(handle_)->SetDeadline(deadline);
}

absl::Status Conn::SetReadDeadline(time::Time deadline) const {
  return Retain(handle_)->SetReadDeadline(deadline);
}

absl::Status Conn::SetWriteDeadline(time::Time deadline) const {
  return Retain(handle_)->SetWriteDeadline(deadline);
}

RawConn Conn::SyscallConn() const { return Retain(handle_)->SyscallConn(); }

template <typename Value>
absl::Status Conn::SetOption(int level, int name, Value value) const {
  const auto file = SyscallConn().file_;
  if (file == nullptr) return NoSocket("set");
  return file->Invoke("set", "setsockopt", [&](int fd) {
    return ::setsockopt(fd, level, name, &value, sizeof value);
  });
}

absl::Status Conn::SetNoDelay(bool no_delay) const {
  return SetOption(IPPROTO_TCP, TCP_NODELAY, int{no_delay});
}

absl::Status Conn::SetKeepAlive(bool keep_alive) const {
  return SetOption(SOL_SOCKET, SO_KEEPALIVE, int{keep_alive});
}

absl::Status Conn::SetKeepAlivePeriod(DurationField period) const {
  if (period.count() < 0) return absl::OkStatus();
  const auto limited =
      std::min<time::Duration>(period, std::chrono::seconds(INT_MAX));
  const int seconds =
      std::chrono::ceil<std::chrono::duration<int>>(limited).count();
  return SetOption(IPPROTO_TCP, TCP_KEEPIDLE,
                   seconds == 0 ? internal::kKeepAliveSeconds : seconds);
}

absl::Status Conn::SetLinger(int seconds) const {
  const linger value = {.l_onoff = seconds >= 0,
                        .l_linger = std::max(seconds, 0)};
  return SetOption(SOL_SOCKET, SO_LINGER, value);
}

absl::Status Conn::SetReadBuffer(int bytes) const {
  return SetOption(SOL_SOCKET, SO_RCVBUF, bytes);
}

absl::Status Conn::SetWriteBuffer(int bytes) const {
  return SetOption(SOL_SOCKET, SO_SNDBUF, bytes);
}

ReadFromResult PacketConn::ReadFrom(void* buffer, size_t size) const {
  const auto socket = std::dynamic_pointer_cast<Socket>(SyscallConn().file_);
  if (socket == nullptr) return {.err = NoSocket("read")};
  return socket->ReadFrom(std::span(static_cast<char*>(buffer), size));
}

IoResult PacketConn::WriteTo(const void* data, size_t size,
                             const Addr& addr) const {
  const auto socket = std::dynamic_pointer_cast<Socket>(SyscallConn().file_);
  if (socket == nullptr) return {0, NoSocket("write")};
  return socket->WriteTo({static_cast<const char*>(data), size},
                         addr.endpoint_);
}

absl::StatusOr<Conn> Listener::Accept() const {
  return Retain(handle_)->Accept();
}

absl::Status Listener::Close() const { return Retain(handle_)->Close(); }

net::Addr Listener::Addr() const { return Retain(handle_)->Addr(); }

absl::Status Listener::SetDeadline(time::Time deadline) const {
  return Retain(handle_)->SetDeadline(deadline);
}

RawConn Listener::SyscallConn() const { return Retain(handle_)->SyscallConn(); }

CustomConn::~CustomConn() = default;

IoResult CustomConn::Read(std::span<char> buffer) {
  return inner_ ? inner_.Read(buffer) : IoResult{0, Unsupported("Read")};
}

IoResult CustomConn::Write(std::string_view data) {
  return inner_ ? inner_.Write(data) : IoResult{0, Unsupported("Write")};
}

absl::Status CustomConn::Close() {
  return inner_ ? inner_.Close() : Unsupported("Close");
}

absl::Status CustomConn::CloseRead() {
  return inner_ ? inner_.CloseRead() : Unsupported("CloseRead");
}

absl::Status CustomConn::CloseWrite() {
  return inner_ ? inner_.CloseWrite() : Unsupported("CloseWrite");
}

Addr CustomConn::LocalAddr() const {
  return inner_ ? inner_.LocalAddr() : nullptr;
}

Addr CustomConn::RemoteAddr() const {
  return inner_ ? inner_.RemoteAddr() : nullptr;
}

absl::Status CustomConn::SetDeadline(time::Time deadline) {
  if (inner_) return inner_.SetDeadline(deadline);
  absl::Status error = SetReadDeadline(deadline);
  error.Update(SetWriteDeadline(deadline));
  return error;
}

absl::Status CustomConn::SetReadDeadline(time::Time deadline) {
  return inner_ ? inner_.SetReadDeadline(deadline)
                : Unsupported("SetReadDeadline");
}

absl::Status CustomConn::SetWriteDeadline(time::Time deadline) {
  return inner_ ? inner_.SetWriteDeadline(deadline)
                : Unsupported("SetWriteDeadline");
}

RawConn CustomConn::SyscallConn() {
  return inner_ ? inner_.SyscallConn() : RawConn();
}

CustomListener::~CustomListener() = default;

absl::StatusOr<Conn> CustomListener::Accept() {
  if (inner_) return inner_.Accept();
  return Unsupported("Accept");
}

absl::Status CustomListener::Close() {
  return inner_ ? inner_.Close() : Unsupported("Close");
}

net::Addr CustomListener::Addr() const {
  return inner_ ? inner_.Addr() : nullptr;
}

absl::Status CustomListener::SetDeadline(time::Time deadline) {
  return inner_ ? inner_.SetDeadline(deadline) : Unsupported("SetDeadline");
}

RawConn CustomListener::SyscallConn() {
  return inner_ ? inner_.SyscallConn() : RawConn();
}

bool IsEof(const absl::Status& err) { return Is(err, io::Eof); }

bool IsClosed(const absl::Status& err) {
  return Is(err, ErrClosed) || Is(err, io::ErrClosedPipe);
}

// A Join has the code of its first error only.
bool IsTimeout(const absl::Status& err) {
  if (absl::IsDeadlineExceeded(err)) return true;
  const int number = Errno(err);
  return number == EAGAIN || number == ETIMEDOUT ||
         Is(err, ErrDeadlineExceeded) || Is(err, context::DeadlineExceeded);
}

int Errno(const absl::Status& err) { return errors::Errno(err); }

}  // namespace gort::net
