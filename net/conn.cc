#include "gort/net/conn.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <climits>

#include "gort/net/custom.h"
#include "gort/net/internal/failure.h"
#include "gort/net/internal/socket.h"

namespace gort::net {
namespace {

using internal::Direction;

absl::Status NoSocket(std::string_view operation) {
  return internal::SystemError(operation, ENOTSOCK);
}

}  // namespace

// Each of these takes a reference of its own, as `Handle::Hold` does.

absl::Status RawConn::Control(absl::FunctionRef<void(int fd)> use) const {
  const auto socket = socket_;
  return socket ? socket->RawControl(use) : NoSocket("raw-control");
}

absl::Status RawConn::Read(absl::FunctionRef<bool(int fd)> attempt) const {
  const auto socket = socket_;
  return socket ? socket->RawPerform(Direction::kRead, attempt)
                : NoSocket("raw-read");
}

absl::Status RawConn::Write(absl::FunctionRef<bool(int fd)> attempt) const {
  const auto socket = socket_;
  return socket ? socket->RawPerform(Direction::kWrite, attempt)
                : NoSocket("raw-write");
}

IoResult Conn::Read(std::span<char> buffer) const {
  return handle_.Hold()->Read(buffer);
}

IoResult Conn::Write(std::string_view data) const {
  return handle_.Hold()->Write(data);
}

absl::Status Conn::Close() const { return handle_.Hold()->Close(); }

absl::Status Conn::CloseRead() const { return handle_.Hold()->CloseRead(); }

absl::Status Conn::CloseWrite() const { return handle_.Hold()->CloseWrite(); }

Addr Conn::LocalAddr() const { return handle_.Hold()->LocalAddr(); }

Addr Conn::RemoteAddr() const { return handle_.Hold()->RemoteAddr(); }

absl::Status Conn::SetDeadline(time::Time deadline) const {
  return handle_.Hold()->SetDeadline(deadline);
}

absl::Status Conn::SetReadDeadline(time::Time deadline) const {
  return handle_.Hold()->SetReadDeadline(deadline);
}

absl::Status Conn::SetWriteDeadline(time::Time deadline) const {
  return handle_.Hold()->SetWriteDeadline(deadline);
}

RawConn Conn::SyscallConn() const { return handle_.Hold()->SyscallConn(); }

template <typename Value>
absl::Status Conn::SetOption(int level, int name, Value value) const {
  const auto socket = SyscallConn().socket_;
  if (socket == nullptr) return NoSocket("set");
  return socket->Invoke("set", "setsockopt", [&](int fd) {
    return ::setsockopt(fd, level, name, &value, sizeof value);
  });
}

absl::Status Conn::SetNoDelay(bool no_delay) const {
  return SetOption(IPPROTO_TCP, TCP_NODELAY, int{no_delay});
}

absl::Status Conn::SetKeepAlive(bool keep_alive) const {
  return SetOption(SOL_SOCKET, SO_KEEPALIVE, int{keep_alive});
}

absl::Status Conn::SetKeepAlivePeriod(
    gort::internal::DurationField period) const {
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
  const auto socket = SyscallConn().socket_;
  if (socket == nullptr) return {.err = NoSocket("read")};
  return socket->ReadFrom(std::span(static_cast<char*>(buffer), size));
}

IoResult PacketConn::WriteTo(const void* data, size_t size,
                             const Addr& addr) const {
  const auto socket = SyscallConn().socket_;
  if (socket == nullptr) return {0, NoSocket("write")};
  return socket->WriteTo({static_cast<const char*>(data), size},
                         addr.endpoint_);
}

}  // namespace gort::net
