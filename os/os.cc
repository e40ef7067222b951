// A File is one of two kinds, which fstat tells apart when it is opened.
//
// A *stream* (a pipe, a terminal, a socket, any other device) is read and
// written without waiting, and parks on epoll as a socket does.
//
// A *disk file* (a regular file, a directory, a block device) is always ready
// as far as epoll knows. What the page cache can serve is done at once, and
// what is known to need the disk is handed to the ring (internal/ring.h). The
// plain system call, under Blocking, serves a lone wait, and whatever the ring
// declines.

#include "gort/os/os.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <optional>
#include <span>
#include <string_view>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "gort/gort.h"
#include "gort/internal/base/race.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/sched/wait/schedule_point.h"
#include "gort/net/internal/open_file.h"
#include "gort/os/internal/ring.h"

namespace gort::os {
namespace {

using net::internal::Direction;
using net::internal::OwnedFd;
using net::internal::Uninterrupted;

// In place of an offset: the file's own position, which the call advances.
constexpr int64_t kPosition = -1;

// Go's PathError.
absl::Status PathError(std::string_view operation, const std::string& name,
                       const absl::Status& cause) {
  return errors::Wrap(cause, std::string(operation) + " " + name);
}

// How many calls of AwaitDisk are in progress. It is only a hint.
constinit std::atomic<int> disk_waits = 0;

// Makes a system call that waits for the disk, `by_ring` or `plainly`. The ring
// adds two wake-ups of threads to it, so a wait that has the disk to itself,
// and holds up no goroutine, is a plain call.
ssize_t AwaitDisk(const auto& by_ring, const auto& plainly) {
  const bool alone = disk_waits.fetch_add(1, std::memory_order_relaxed) == 0;
  const absl::Cleanup uncount = [] {
    disk_waits.fetch_sub(1, std::memory_order_relaxed);
  };
  const std::optional<int> result =
      alone && gort::internal::CanBlockInPlace() ? std::nullopt : by_ring();
  if (!result.has_value()) return Blocking(plainly);
  if (*result >= 0) return *result;
  errno = -*result;
  return -1;
}

}  // namespace

namespace internal {

class FileState final : public net::internal::OpenFile {
 public:
  // `flags` are the descriptor's. If it is `exclusive`, nobody else has it, and
  // they may be changed.
  FileState(int fd, std::string name, int flags, bool exclusive)
      : OpenFile(OwnedFd(fd)), name_(std::move(name)), flags_(flags) {
    const struct stat status = Classify(fd);
    size_at_open_ = S_ISREG(status.st_mode) ? status.st_size : 0;
    if (fd == STDOUT_FILENO || fd == STDERR_FILENO) no_wait.AllowSigpipe();
    if (on_disk_ || (flags & O_NONBLOCK) != 0) return;
    // Only what can be polled gets the flag: another device might then give
    // EAGAIN, with no event to follow.
    int on = 1;
    made_non_blocking_ =
        exclusive && (S_ISFIFO(status.st_mode) || descriptor.Watch().ok()) &&
        ::ioctl(fd, FIONBIO, &on) == 0;
    if (!made_non_blocking_) no_wait.MayBlock(fd);
  }

  const std::string& name() const { return name_; }
  size_t size_at_open() const { return size_at_open_; }

  absl::Status Annotate(std::string_view operation,
                        const absl::Status& cause) const override {
    if (cause.ok()) return cause;
    return PathError(operation, name_,
                     cause == net::ErrClosed ? ErrClosed : cause);
  }

  // Go gives these errors without the file's name, and in other words.
  absl::Status AnnotateLocal(std::string_view /*operation*/,
                             const absl::Status& cause) const override {
    if (cause != net::ErrClosed) return cause;
    return gort::internal::RewordError(ErrClosed, "use of closed file");
  }

  io::Result Read(std::span<char> buffer) {
    if (buffer.empty()) {
      return {0, Annotate("read", descriptor.Control([](int) {}))};
    }
    io::Result result = ReadOnce("", [&](int fd) {
      return on_disk_ ? ReadDisk(fd, buffer, kPosition)
                      : no_wait.Read(fd, buffer);
    });
    if (result.n == 0 && result.err.ok()) return {0, io::Eof};
    return Annotated("read", std::move(result));
  }

  // Takes no turn, so that any number can wait for the disk together.
  io::Result ReadAt(std::span<char> buffer, int64_t offset) {
    if (offset < 0) return {0, NegativeOffset("readat")};
    size_t filled = 0;
    while (filled < buffer.size()) {
      ssize_t n = 0;
      const absl::Status err = Invoke("read", "", [&](int fd) {
        return n = ReadDisk(fd, buffer.subspan(filled), offset + filled);
      });
      if (!err.ok()) return {filled, err};
      gort::internal::RaceAcquire(&net::internal::kAllIo);
      if (n == 0) return {filled, io::Eof};
      filled += n;
    }
    return {filled};
  }

  io::Result Write(std::string_view data) {
    const auto write = [&](int fd, size_t done) {
      const std::string_view rest = data.substr(done);
      if (!on_disk_) return no_wait.Write(fd, rest);
      return Blocking([&] { return ::write(fd, rest.data(), rest.size()); });
    };
    return Annotated("write", WriteAll("", data.size(), write));
  }

  io::Result WriteAt(std::string_view data, int64_t offset) {
    if ((flags_ & O_APPEND) != 0) {
      return {0, errors::New(absl::StatusCode::kFailedPrecondition,
                             "os: invalid use of WriteAt on file opened with "
                             "O_APPEND")};
    }
    if (offset < 0) return {0, NegativeOffset("writeat")};
    if (data.empty()) return {};
    io::Result result;
    const auto write = [&](int fd, size_t done) {
      return WriteDisk(fd, data.substr(done), offset + done);
    };
    result.err.Update(descriptor.Control([&](int fd) {
      // There is no event to wait for, so EAGAIN is an error like any other.
      if (WriteRest(fd, "", data.size(), write, result) !=
          net::internal::Attempt::kDone) {
        result.err = errors::FromErrno(EAGAIN);
      }
    }));
    return Annotated("write", std::move(result));
  }

  // The kernel reports a lost write only once, so a failure in the ring is
  // final.
  absl::Status Sync() {
    return Invoke("sync", "", [&](int fd) -> ssize_t {
      const auto sync = [&] { return ::fsync(fd); };
      return on_disk_ ? AwaitDisk([&] { return RingSync(fd); }, sync)
                      : Blocking(sync);
    });
  }

  int Fd() {
    int number = -1;
    const auto hand_out = [&](int fd) {
      number = fd;
      if (!made_non_blocking_) return;
      // In this order, so that later calls do not count on the flag.
      no_wait.MayBlock(fd);
      int off = 0;
      ::ioctl(fd, FIONBIO, &off);
      made_non_blocking_ = false;
    };
    descriptor.Control(hand_out).IgnoreError();
    return number;
  }

  absl::Status SetDeadline(Direction direction, time::Time deadline) {
    absl::Status err = descriptor.Control([&](int fd) { Reclassify(fd); });
    if (err.ok()) err = descriptor.Watch();
    if (errors::Errno(err) == EPERM) return ErrNoDeadline;
    if (err.ok()) err = descriptor.SetDeadline(direction, deadline);
    return AnnotateLocal("set", err);
  }

 private:
  struct stat Classify(int fd) {
    struct stat status = {};
    ::fstat(fd, &status);  // If it fails, so will every call, and say why.
    const mode_t mode = status.st_mode;
    on_disk_ = S_ISREG(mode) || S_ISDIR(mode) || S_ISBLK(mode);
    can_ask_cache_ = on_disk_.load();
    return status;
  }

  // A program may put another kind of file in a standard stream's place, with
  // dup2. Reads and writes are right under either classification, so only the
  // calls that need the true one pay for asking again.
  void Reclassify(int fd) {
    if (fd > STDERR_FILENO) return;
    Classify(fd);
    if (!on_disk_) no_wait.MayBlock(fd);
  }

  absl::Status NegativeOffset(std::string_view operation) const {
    return Annotate(operation, errors::New(absl::StatusCode::kInvalidArgument,
                                           "negative offset"));
  }

  // Like pread, or like read for kPosition. It stops short only where they
  // would, and not at the first page that is missing from the cache.
  ssize_t ReadDisk(int fd, std::span<char> buffer, int64_t offset) {
    // Direct I/O waits for the disk even with RWF_NOWAIT.
    bool needs_disk = on_disk_ && (flags_ & O_DIRECT) != 0;
    ssize_t cached = 0;
    while (!needs_disk && can_ask_cache_.load(std::memory_order_relaxed)) {
      const iovec piece = {buffer.data(), buffer.size()};
      const ssize_t n = ::preadv2(fd, &piece, 1, offset, RWF_NOWAIT);
      if (n < 0) {
        needs_disk = errno == EAGAIN;
        if (errno == EOPNOTSUPP) can_ask_cache_ = false;
        break;
      }
      // Linux 5.9 and 5.10 may return 0 before the end, so a plain call has to
      // confirm the end.
      if (n == 0 && cached == 0) break;
      cached += n;
      buffer = buffer.subspan(n);
      if (n == 0 || buffer.empty()) return cached;
      if (offset != kPosition) offset += n;
    }
    const ssize_t n = ReadUncached(fd, buffer, offset, needs_disk);
    return n < 0 && cached > 0 ? cached : cached + n;
  }

  ssize_t ReadUncached(int fd, std::span<char> buffer, int64_t offset,
                       bool needs_disk) {
    if (offset != kPosition) {
      const auto read = [&] {
        return ::pread(fd, buffer.data(), buffer.size(), offset);
      };
      if (!needs_disk) return Blocking(read);
      return AwaitDisk([&] { return RingRead(fd, buffer, offset); }, read);
    }
    // Some of the kernel's own files, such as /proc/kmsg, look regular and
    // empty, but wait for data as a stream does. Any other is always ready.
    if (!can_ask_cache_ && size_at_open_ == 0 &&
        net::internal::WouldBlock(fd, POLLIN)) {
      return -1;
    }
    const auto read = [&] { return ::read(fd, buffer.data(), buffer.size()); };
    if (!needs_disk || (flags_ & O_DIRECT) != 0) return Blocking(read);
    const int64_t position = ::lseek(fd, 0, SEEK_CUR);
    if (position < 0) {
      Reclassify(fd);
      return on_disk_ ? Blocking(read) : no_wait.Read(fd, buffer);
    }
    // io_uring does not lock the position, which a Write or another process may
    // share. So the ring only brings the data into the cache, and read takes it
    // from there.
    const auto prefetch = [&]() -> std::optional<int> {
      RingRead(fd, buffer, position);
      return std::nullopt;
    };
    return AwaitDisk(prefetch, read);
  }

  // Like pwrite. An ordinary write only fills the cache, which is several times
  // quicker than a trip through the ring. One under O_SYNC waits for the disk,
  // but io_uring makes a file's buffered writes one at a time, so there they
  // could not share a commit of the journal.
  ssize_t WriteDisk(int fd, std::string_view data, int64_t offset) const {
    const auto write = [&] {
      return ::pwrite(fd, data.data(), data.size(), offset);
    };
    if (!on_disk_ || (flags_ & O_DIRECT) == 0) return Blocking(write);
    return AwaitDisk([&] { return RingWrite(fd, data, offset); }, write);
  }

  const std::string name_;
  const int flags_;
  std::atomic<bool> on_disk_ = false;
  size_t size_at_open_ = 0;
  // Cleared if the file system has no RWF_NOWAIT, as tmpfs and procfs have not.
  std::atomic<bool> can_ask_cache_ = false;
  // Whether gort set O_NONBLOCK, which Fd must undo.
  std::atomic<bool> made_non_blocking_ = false;
};

}  // namespace internal

namespace {

using internal::FileState;
using StateOrError = absl::StatusOr<std::shared_ptr<FileState>>;

// A standard stream is taken for blocking whatever its flags are now, since any
// process that shares it may change them.
std::shared_ptr<FileState> Adopt(int fd, std::string name) {
  int flags = std::max(::fcntl(fd, F_GETFL), 0);
  if (fd <= STDERR_FILENO) flags &= ~O_NONBLOCK;
  return std::make_shared<FileState>(fd, std::move(name), flags,
                                     /*exclusive=*/false);
}

// `open` may change `name`, as mkostemps does.
template <typename Open>
StateOrError OpenWith(std::string name, int flags, Open open) {
  int fd = -1;
  errno = EINVAL;  // A zero byte would end the name early.
  if (name.find('\0') == std::string::npos) {
    fd = Uninterrupted([&] { return Blocking([&] { return open(name); }); });
  }
  if (fd < 0) return PathError("open", name, errors::FromErrno(errno));
  return std::make_shared<FileState>(fd, std::move(name), flags,
                                     /*exclusive=*/true);
}

StateOrError OpenState(std::string name, int flags, mode_t permissions) {
  return OpenWith(std::move(name), flags, [&](const std::string& path) {
    return ::open(path.c_str(), flags | O_CLOEXEC, permissions);
  });
}

}  // namespace

// A reference of the call's own, so that one which waits outlives a
// reassignment of the handle.
std::shared_ptr<FileState> File::Hold() const {
  if (standard_fd_ < 0) return state_;
  // Never destroyed, since that would close the streams.
  static const auto& streams = *new std::array{
      Adopt(STDIN_FILENO, "/dev/stdin"), Adopt(STDOUT_FILENO, "/dev/stdout"),
      Adopt(STDERR_FILENO, "/dev/stderr")};
  return streams[standard_fd_];
}

io::Result File::Read(AnyBuffer buffer) const {
  const auto file = Hold();
  return file ? file->Read(buffer) : io::Result{0, ErrInvalid};
}

io::Result File::ReadAt(AnyBuffer buffer, int64_t offset) const {
  const auto file = Hold();
  return file ? file->ReadAt(buffer, offset) : io::Result{0, ErrInvalid};
}

io::Result File::Write(AnyBytes data) const {
  const auto file = Hold();
  return file ? file->Write(data) : io::Result{0, ErrInvalid};
}

io::Result File::WriteAt(AnyBytes data, int64_t offset) const {
  const auto file = Hold();
  return file ? file->WriteAt(data, offset) : io::Result{0, ErrInvalid};
}

absl::StatusOr<int64_t> File::Seek(int64_t offset, int whence) const {
  const auto file = Hold();
  if (!file) return absl::Status(ErrInvalid);
  int64_t position = 0;
  const absl::Status err = file->Invoke("seek", "", [&](int fd) {
    return position = ::lseek(fd, offset, whence);
  });
  if (!err.ok()) return err;
  return position;
}

absl::Status File::Sync() const {
  const auto file = Hold();
  return file ? file->Sync() : ErrInvalid;
}

absl::Status File::Truncate(int64_t size) const {
  const auto file = Hold();
  if (!file) return ErrInvalid;
  return file->Invoke("truncate", "", [&](int fd) {
    return Blocking([&] { return ::ftruncate(fd, size); });
  });
}

absl::Status File::Close() const {
  const auto file = Hold();
  return file ? file->Annotate("close", file->descriptor.Close()) : ErrInvalid;
}

std::string File::Name() const {
  return gort::internal::NotNil(Hold())->name();
}

int File::Fd() const {
  const auto file = Hold();
  return file ? file->Fd() : -1;
}

net::RawConn File::SyscallConn() const { return net::RawConn(Hold()); }

absl::Status File::SetDeadline(time::Time deadline) const {
  const absl::Status err = SetReadDeadline(deadline);
  return err.ok() ? SetWriteDeadline(deadline) : err;
}

absl::Status File::SetReadDeadline(time::Time deadline) const {
  const auto file = Hold();
  return file ? file->SetDeadline(Direction::kRead, deadline) : ErrInvalid;
}

absl::Status File::SetWriteDeadline(time::Time deadline) const {
  const auto file = Hold();
  return file ? file->SetDeadline(Direction::kWrite, deadline) : ErrInvalid;
}

absl::StatusOr<File> OpenFile(PathName path, int flags, mode_t permissions) {
  return absl::StatusOr<File>(
      OpenState(std::move(path.text), flags, permissions));
}

absl::StatusOr<File> Open(PathName path) {
  return OpenFile(std::move(path), O_RDONLY, 0);
}

absl::StatusOr<File> Create(PathName path) {
  return OpenFile(std::move(path), O_RDWR | O_CREAT | O_TRUNC, 0666);
}

absl::StatusOr<File> CreateTemp(PathName directory, PathName pattern) {
  std::string& stem = pattern.text;
  if (stem.find('/') != std::string::npos) {
    return PathError("createtemp", stem,
                     errors::New(absl::StatusCode::kInvalidArgument,
                                 "pattern contains path separator"));
  }
  std::string& name = directory.text;
  if (name.empty()) {
    const char* const chosen = std::getenv("TMPDIR");
    name = chosen != nullptr && *chosen != '\0' ? chosen : "/tmp";
  }
  if (!name.ends_with('/')) name += '/';
  std::string suffix;
  if (const size_t star = stem.rfind('*'); star != std::string::npos) {
    suffix = stem.substr(star + 1);
    stem.resize(star);
  }
  const std::string unfilled = absl::StrCat(name, stem, "XXXXXX", suffix);
  return absl::StatusOr<File>(
      OpenWith(unfilled, O_RDWR, [&](std::string& path) {
        path = unfilled;
        return ::mkostemps(path.data(), static_cast<int>(suffix.size()),
                           O_CLOEXEC);
      }));
}

File NewFile(int fd, PathName name) {
  return fd < 0 ? File() : File(Adopt(fd, std::move(name.text)));
}

absl::StatusOr<std::pair<File, File>> Pipe() {
  int ends[2];
  if (::pipe2(ends, O_CLOEXEC) != 0) return errors::FromErrno(errno, "pipe2");
  const auto own = [](int fd, const char* name) {
    return File(std::make_shared<FileState>(fd, name, 0, /*exclusive=*/true));
  };
  return std::pair(own(ends[0], "|0"), own(ends[1], "|1"));
}

absl::StatusOr<std::string> ReadFile(PathName path) {
  const StateOrError file = OpenState(std::move(path.text), O_RDONLY, 0);
  if (!file.ok()) return file.status();
  // The spare room lets a file of the expected size end without a regrowth. It
  // also suits the files in /proc that must be read in one call.
  constexpr size_t kSpare = 512;
  std::string contents((*file)->size_at_open() + kSpare, '\0');
  for (size_t filled = 0;;) {
    if (filled == contents.size()) contents.resize(2 * filled);
    const auto [n, err] = (*file)->Read(std::span(contents).subspan(filled));
    filled += n;
    if (err.ok()) continue;
    if (err != io::Eof) return err;
    contents.resize(filled);
    return contents;
  }
}

absl::Status WriteFile(PathName path, AnyBytes data, mode_t permissions) {
  const absl::StatusOr<File> file =
      OpenFile(std::move(path), O_WRONLY | O_CREAT | O_TRUNC, permissions);
  if (!file.ok()) return file.status();
  absl::Status err = file->Write(data).err;
  err.Update(file->Close());
  return err;
}

}  // namespace gort::os
