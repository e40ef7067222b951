#include "gort/net/test_support.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <random>
#include <stdexcept>

#include "gort/io/io.h"

namespace gort::net {

void Must(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(Message(status));
}

std::string Message(const absl::Status& status) {
  return std::string(status.message());
}

std::string Pattern(size_t size) {
  std::minstd_rand random;
  std::string bytes(size, '\0');
  for (char& byte : bytes) byte = static_cast<char>(random());
  return bytes;
}

std::string ReadExactly(const Conn& conn, size_t size) {
  std::string bytes(size, '\0');
  Must(io::ReadFull(conn, bytes).err);
  return bytes;
}

std::string ReadAll(const Conn& conn) { return Must(io::ReadAll(conn)); }

absl::Status ReadError(const Conn& conn) {
  char byte;
  return conn.Read(&byte, 1).err;
}

Pair MakePair(const Listener& listener) {
  const Addr addr = listener.Addr();
  return {Must(Dial(addr.Network(), addr.String())), Must(listener.Accept())};
}

Pair MakePair() { return MakePair(Must(Listen("tcp", "127.0.0.1:0"))); }

Pair Narrow(Pair pair) {
  Must(pair.client.SetWriteBuffer(64 << 10));
  Must(pair.server.SetReadBuffer(128 << 10));
  return pair;
}

OsPipe MakeOsPipe() {
  int ends[2];
  if (::pipe2(ends, O_CLOEXEC) != 0) Must(absl::ErrnoToStatus(errno, "pipe"));
  const OsPipe pipe = {Must(FileConn(ends[0])), Must(FileConn(ends[1]))};
  for (const int fd : ends) ::close(fd);
  return pipe;
}

int NumberOf(const Conn& conn) {
  int number = -1;
  Must(conn.SyscallConn().Control([&](int fd) { number = fd; }));
  return number;
}

NoFreeDescriptor::NoFreeDescriptor() {
  ::getrlimit(RLIMIT_NOFILE, &before_);
  // Not 0, under which poll refuses even one descriptor.
  const rlimit none = {1, before_.rlim_max};
  if (::setrlimit(RLIMIT_NOFILE, &none) != 0) {
    Must(absl::ErrnoToStatus(errno, "setrlimit"));
  }
}

NoFreeDescriptor::~NoFreeDescriptor() { ::setrlimit(RLIMIT_NOFILE, &before_); }

bool HasIp6() { return Listen("tcp6", "[::1]:0").ok(); }

}  // namespace gort::net
