// Files, pipes and the standard streams, as in Go's package os. A call that has
// to wait parks only its goroutine; on a plain thread it puts that to sleep.
//
//   absl::StatusOr<os::File> log = os::OpenFile(path, O_WRONLY | O_APPEND, 0);
//   if (errors::Is(log.status(), os::ErrNotExist)) ...
//   absl::Status err = log->Write(record).err;
//   err.Update(log->Sync());
//   err.Update(log->Close());
//
//   io::Copy(os::Stdout, os::Stdin);
//
// An error names the file, as in "open /etc/app.conf: permission denied", and
// errors::Errno gives its number. For directories, metadata and paths, use
// std::filesystem.
//
// Calls that can wait: Read, ReadAt, Write, WriteAt, WriteString, Sync,
// ReadFile and WriteFile. The others stay on their thread, even if the kernel
// holds them up, as it does an Open of a named pipe that has no other end yet.

#ifndef GORT_OS_OS_H_
#define GORT_OS_OS_H_

#include <fcntl.h>  // IWYU pragma: export
#include <sys/types.h>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gort/errors/errors.h"
#include "gort/errors/internal/identity.h"
#include "gort/io/io.h"
#include "gort/net/conn.h"
#include "gort/net/errors.h"
#include "gort/time/time.h"

namespace gort::os {

namespace internal {
class FileState;
struct StandardStream {
  int fd;
};
}  // namespace internal

// Errors wrap these, so find them with errors::Is.
inline constexpr auto ErrNotExist = gort::internal::kErrNotExist;
inline constexpr auto ErrExist = gort::internal::kErrExist;
inline constexpr auto ErrPermission = gort::internal::kErrPermission;
inline constexpr gort::internal::StatusConstant ErrClosed = {
    absl::StatusCode::kFailedPrecondition, "file already closed",
    "os.ErrClosed"};
// A deadline has passed. net::IsTimeout finds it too.
using net::ErrDeadlineExceeded;
// A deadline was set on a file that cannot be polled.
inline constexpr gort::internal::StatusConstant ErrNoDeadline = {
    absl::StatusCode::kUnimplemented, "file type does not support deadline",
    "os.ErrNoDeadline"};
// The File is null.
inline constexpr gort::internal::StatusConstant ErrInvalid = {
    absl::StatusCode::kInvalidArgument, "invalid argument", "os.ErrInvalid"};

// A parameter that takes any kind of string, or a std::filesystem::path.
struct PathName {
  // NOLINTBEGIN(google-explicit-constructor)
  template <typename Text>
    requires std::constructible_from<std::string, const Text&>
  PathName(const Text& name) : text(name) {}
  PathName(const std::filesystem::directory_entry& entry)
      : text(entry.path()) {}
  // NOLINTEND(google-explicit-constructor)

  std::string text;
};

// An open descriptor of any kind. It is a copyable handle, and any number of
// goroutines may call any methods at once. It is null by default, and then its
// methods fail with ErrInvalid.
//
// Dropping the last handle closes the file, but has no way to report an error.
// After writing, call Close and check it.
class File {
 public:
  File() = default;
  File(std::nullptr_t) {}  // NOLINT(google-explicit-constructor)
  explicit File(std::shared_ptr<internal::FileState> state)
      : state_(std::move(state)) {}
  constexpr explicit File(internal::StandardStream stream)
      : standard_fd_(stream.fd) {}

  // Waits for some bytes. The result has a count or an error, never both, and
  // at the end that is io::Eof. Nothing is buffered: see bufio.
  io::Result Read(AnyBuffer buffer) const;

  // Fills `buffer` from `offset`, or else gives an error with the count: at the
  // end, io::Eof. The file's position is neither used nor changed.
  io::Result ReadAt(AnyBuffer buffer, int64_t offset) const;

  // Writes everything, or fails with the count that was written. Concurrent
  // Writes to one File never interleave. A pipe whose reader has gone gives
  // EPIPE. As in Go, only descriptors 1 and 2 raise SIGPIPE first, so that a
  // program in a shell's pipeline ends when nobody wants its output.
  io::Result Write(AnyBytes data) const;
  io::Result WriteString(AnyBytes text) const { return Write(text); }

  // Like Write, at `offset`. It is refused if the file has O_APPEND.
  io::Result WriteAt(AnyBytes data, int64_t offset) const;

  // Sets the position for Read and Write, and returns it. `whence` is
  // io::SeekStart, io::SeekCurrent or io::SeekEnd.
  absl::StatusOr<int64_t> Seek(int64_t offset, int whence) const;

  // Waits until what was written is on the disk. After a failure the kernel may
  // have dropped that data, and a second Sync may succeed all the same.
  absl::Status Sync() const;

  // Changes the size, and leaves the position alone.
  absl::Status Truncate(int64_t size) const;

  // Fails all parked and later calls, a second Close included, with ErrClosed.
  // A call that the disk is working on finishes first. The descriptor is closed
  // by the time this returns, even with an error.
  absl::Status Close() const;

  // The name that it was opened with. Valid after Close. Panics if null.
  std::string Name() const;

  // The descriptor, or -1 after Close. It is valid until Close, and while a
  // handle lives. If gort had made it non-blocking, it is now blocking again,
  // as a child process or a C library expects. Deadlines go on working.
  int Fd() const;

  // The descriptor for system calls of your own, safe from a concurrent Close.
  net::RawConn SyscallConn() const;

  // From `deadline` on, parked and later calls fail with ErrDeadlineExceeded,
  // until it is moved. `time::Time{}` removes it. Pipes, terminals and sockets
  // have deadlines; a file on a disk gives ErrNoDeadline.
  absl::Status SetDeadline(time::Time deadline) const;
  absl::Status SetReadDeadline(time::Time deadline) const;
  absl::Status SetWriteDeadline(time::Time deadline) const;

  explicit operator bool() const { return *this != nullptr; }
  bool operator==(const File&) const = default;

 private:
  std::shared_ptr<internal::FileState> Hold() const;

  std::shared_ptr<internal::FileState> state_;
  int standard_fd_ = -1;  // A standard stream's state is made on first use.
};

// Descriptors 0, 1 and 2, whatever they refer to at the time of a call. They
// keep their flags, so other processes and stdio can go on using them, and they
// work in the constructors and destructors of statics. They bypass the buffers
// of stdio and iostreams.
inline constinit const File Stdin{internal::StandardStream{0}};
inline constinit const File Stdout{internal::StandardStream{1}};
inline constinit const File Stderr{internal::StandardStream{2}};

// open(2), with O_CLOEXEC added. `permissions`, less the umask, are those of a
// file that O_CREAT makes.
absl::StatusOr<File> OpenFile(PathName path, int flags, mode_t permissions);

// For reading.
absl::StatusOr<File> Open(PathName path);

// For reading and writing. The file is emptied, or made with permissions 0666.
absl::StatusOr<File> Create(PathName path);

// A new file with permissions 0600, which the caller must remove. Random
// characters replace the last "*" in `pattern`, or else follow it. An empty
// `directory` means $TMPDIR, or /tmp.
absl::StatusOr<File> CreateTemp(PathName directory, PathName pattern);

// Takes ownership of `fd`, which keeps its flags. `name` is for errors. Returns
// null if `fd` is negative.
[[nodiscard]] File NewFile(int fd, PathName name);

// A pipe in the kernel: its reading end, and then its writing end.
absl::StatusOr<std::pair<File, File>> Pipe();

// The whole of a file, even one that reports no size, as those in /proc do.
absl::StatusOr<std::string> ReadFile(PathName path);

// Empties or makes the file, writes `data`, and closes it. It does not Sync,
// and a failure can leave the file partly written.
absl::Status WriteFile(PathName path, AnyBytes data, mode_t permissions);

}  // namespace gort::os

#endif  // GORT_OS_OS_H_
