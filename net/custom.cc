#include "gort/net/custom.h"

#include <string>

namespace gort::net {
namespace {

absl::Status Unsupported(const char* method) {
  return absl::UnimplementedError(std::string(method) +
                                  ": unsupported operation");
}

}  // namespace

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

}  // namespace gort::net
