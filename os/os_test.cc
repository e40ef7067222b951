// Seccomp filters let these tests run as on other systems. REFUSE_IO_URING in
// the environment is like a container, and REFUSE_RWF_FLAGS like an old kernel.

#include "gort/os/os.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <iterator>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/string_view.h"
#include "gort/chan/chan.h"
#include "gort/errors/errors.h"
#include "gort/gort.h"
#include "gort/io/io.h"
#include "gort/net/test_support.h"
#include "gort/os/internal/ring.h"
#include "gort/sync/sync.h"
#include "gort/test_support.h"
#include "gort/testing/support/helpers.h"
#include "gort/testing/synctest.h"
#include "gort/time/time.h"

namespace gort::os {
namespace {

using namespace std::chrono_literals;
using namespace std::string_literals;
using net::kFlood;
using net::Message;
using net::Must;
using net::Pattern;

// Has a system call fail with `error`, if `variable` is set.
bool RefuseIf(const char* variable, uint32_t call, uint32_t error) {
  if (std::getenv(variable) == nullptr) return false;
  sock_filter steps[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  const sock_fprog filter = {std::size(steps), steps};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
      prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) != 0) {
    std::abort();
  }
  return true;
}

const bool kRingRefused =
    RefuseIf("REFUSE_IO_URING", SYS_io_uring_setup, EPERM);
[[maybe_unused]] const bool kFlagsRefused =
    RefuseIf("REFUSE_RWF_FLAGS", SYS_preadv2, EOPNOTSUPP) &&
    RefuseIf("REFUSE_RWF_FLAGS", SYS_pwritev2, EOPNOTSUPP);

class Files : public testing::Test {
 protected:
  Files() { EXPECT_NE(mkdtemp(directory_.data()), nullptr); }
  ~Files() override { std::filesystem::remove_all(directory_); }

  std::string Path(const std::string& name) const {
    return directory_ + "/" + name;
  }

  // A file that has `contents`, and none of them in the page cache.
  File Uncached(const std::string& contents, int flags = O_RDONLY) const {
    Must(WriteFile(Path("cold"), contents, 0600));
    const File file = Must(OpenFile(Path("cold"), flags, 0));
    Must(file.Sync());
    EXPECT_EQ(posix_fadvise(file.Fd(), 0, 0, POSIX_FADV_DONTNEED), 0);
    return file;
  }

  std::string directory_ = testing::TempDir() + "os-XXXXXX";
};

absl::Status ReadError(const File& file) {
  char byte[1];
  return file.Read(byte).err;
}

std::string ReadExactly(const File& file, size_t size) {
  std::string bytes(size, '\0');
  Must(io::ReadFull(file, bytes).err);
  return bytes;
}

bool IsBlocking(int fd) { return (fcntl(fd, F_GETFL) & O_NONBLOCK) == 0; }

mode_t Permissions(const std::string& path) {
  return static_cast<mode_t>(std::filesystem::status(path).permissions());
}

TEST_F(Files, WriteSeekReadAndTruncate) {
  OnThreadAndGoroutine([&] {
    const File file = Must(Create(Path("a")));
    EXPECT_EQ(file.Name(), Path("a"));
    EXPECT_EQ(fcntl(file.Fd(), F_GETFD), FD_CLOEXEC);
    EXPECT_EQ(file.WriteString("hello world").n, 11u);
    EXPECT_EQ(file.WriteAt("W", 6).n, 1u);
    EXPECT_TRUE(ReadError(file) == io::Eof);
    EXPECT_EQ(Must(file.Seek(-5, SEEK_END)), 6);
    char buffer[8];
    const auto [n, err] = file.ReadAt(buffer, 8);
    EXPECT_EQ(std::string(buffer, n), "rld");
    EXPECT_TRUE(err == io::Eof);
    EXPECT_EQ(ReadExactly(file, 5), "World");
    Must(file.Truncate(4));
    EXPECT_EQ(Must(file.Seek(0, SEEK_CUR)), 11);
    Must(file.Sync());
    Must(file.Close());
    EXPECT_EQ(Must(ReadFile(Path("a"))), "hell");
  });
}

TEST_F(Files, TakeAnyKindOfTextAndBytes) {
  const std::filesystem::path path = Path("a");
  const std::vector<uint8_t> bytes = {1, 0, 255};
  Must(WriteFile(path, bytes, 0600));
  const File file = Must(OpenFile(absl::string_view(path.c_str()), O_RDWR, 0));
  std::array<std::byte, 3> back;
  Must(file.Read(back).err);
  Must(file.Write(back).err);
  Must(file.WriteString(absl::UnknownError("text").message()).err);
  EXPECT_EQ(Must(ReadFile(*std::filesystem::directory_iterator(directory_))),
            "\1\0\xff\1\0\xfftext"s);
}

TEST_F(Files, ErrorsAreGos) {
  const absl::Status missing = Open(Path("no")).status();
  EXPECT_EQ(Message(missing),
            "open " + Path("no") + ": no such file or directory");
  EXPECT_TRUE(errors::Is(missing, ErrNotExist));
  EXPECT_FALSE(errors::Is(missing, ErrExist));
  EXPECT_EQ(errors::Errno(missing), ENOENT);
  EXPECT_TRUE(
      errors::Is(OpenFile(directory_, O_CREAT | O_EXCL, 0).status(), ErrExist));
  EXPECT_TRUE(errors::Is(errors::FromErrno(EACCES, "open"), ErrPermission));
  EXPECT_EQ(Message(ReadFile(directory_).status()),
            "read " + directory_ + ": is a directory");

  const File file = Must(OpenFile(Path("a"), O_WRONLY | O_CREAT | O_APPEND, 0));
  char byte[1];
  EXPECT_EQ(Message(ReadError(file)),
            "read " + Path("a") + ": bad file descriptor");
  EXPECT_EQ(Message(file.ReadAt(byte, -1).err),
            "readat " + Path("a") + ": negative offset");
  EXPECT_EQ(Message(file.WriteAt("x", 0).err),
            "os: invalid use of WriteAt on file opened with O_APPEND");
  EXPECT_TRUE(file.SetDeadline({}) == ErrNoDeadline);
  Must(file.Close());
  EXPECT_EQ(Message(file.Close()),
            "close " + Path("a") + ": file already closed");
  for (const absl::Status& err :
       {ReadError(file), file.ReadAt(byte, 0).err, file.Write("").err,
        file.Seek(0, 0).status(), file.Sync(), file.Truncate(0),
        file.SetDeadline({})}) {
    EXPECT_TRUE(errors::Is(err, ErrClosed)) << err;
  }
  EXPECT_EQ(file.Fd(), -1);
}

TEST_F(Files, NameIsNeverCutShort) {
  EXPECT_EQ(errors::Errno(Create(Path("a\0b"s)).status()), EINVAL);
  EXPECT_EQ(errors::Errno(CreateTemp(directory_, "a\0*"s).status()), EINVAL);
  EXPECT_TRUE(std::filesystem::is_empty(directory_));
}

TEST(NullFile, FailsAsGosNilDoes) {
  const File file = NewFile(-1, "none");
  EXPECT_TRUE(file == nullptr);
  EXPECT_TRUE(ReadError(file) == ErrInvalid);
  EXPECT_TRUE(file.Close() == ErrInvalid);
  EXPECT_EQ(file.Fd(), -1);
  EXPECT_THROW(file.Name(), Panic);
}

TEST_F(Files, CreateTempFillsTheLastStar) {
  const std::string name = Must(CreateTemp(directory_, "a*b*.txt")).Name();
  EXPECT_TRUE(name.starts_with(Path("a*b")) && name.ends_with(".txt")) << name;
  EXPECT_NE(Must(CreateTemp(Path(""), "a*b*.txt")).Name(), name);
  EXPECT_EQ(Permissions(name), 0600u);
  EXPECT_EQ(Message(CreateTemp(directory_, "../x").status()),
            "createtemp ../x: pattern contains path separator");
  EXPECT_TRUE(errors::Is(CreateTemp(Path("no"), "").status(), ErrNotExist));
}

TEST_F(Files, WriteFileReplacesAndKeepsPermissions) {
  Must(WriteFile(Path("a"), Pattern(kFlood), 0600));
  EXPECT_TRUE(Must(ReadFile(Path("a"))) == Pattern(kFlood));
  Must(WriteFile(Path("a"), "short", 0400));
  EXPECT_EQ(Must(ReadFile(Path("a"))), "short");
  EXPECT_EQ(Permissions(Path("a")), 0600u);
}

TEST(ReadFile, ReadsOneThatReportsNoSize) {
  OnThreadAndGoroutine([] {
    const std::string limits = Must(ReadFile("/proc/self/limits"));
    EXPECT_GT(limits.size(), 512u);
    EXPECT_TRUE(limits.starts_with("Limit") && limits.ends_with("\n"));
  });
}

TEST(KernelFile, HasDeadlinesIfItCanBePolled) {
  const File mounts = Must(Open("/proc/self/mounts"));
  Must(ReadError(mounts));
  Must(mounts.SetDeadline(time::Now()));
  EXPECT_TRUE(errors::Is(ReadError(mounts), ErrDeadlineExceeded));
}

TEST_F(Files, ManyGoroutinesReadWhatIsNotCached) {
  constexpr size_t kReaders = 600;  // More than the ring holds.
  constexpr size_t kPiece = 5000;
  const std::string contents = Pattern(kReaders * kPiece);
  const File file = Uncached(contents);
  posix_fadvise(file.Fd(), 0, 0, POSIX_FADV_RANDOM);
  std::string read(contents.size(), '\0');
  sync::WaitGroup wg;
  for (size_t i = 0; i < kReaders; ++i) {
    wg.Go([&, at = i * kPiece] {
      Must(file.ReadAt(std::span(read).subspan(at, kPiece), at).err);
      Must(file.Sync());
    });
  }
  wg.Wait();
  EXPECT_TRUE(read == contents);
}

TEST_F(Files, ReadDoesNotStopAtTheEdgeOfTheCache) {
  const std::string contents = Pattern(4 * kFlood);
  const File file = Uncached(contents);
  posix_fadvise(file.Fd(), 0, 0, POSIX_FADV_RANDOM);
  OnGoroutine([&] {
    std::string read(contents.size() + 1, '\0');
    Must(file.ReadAt(std::span(read).first(1), 0).err);
    ASSERT_EQ(file.Read(read).n, contents.size());
    EXPECT_TRUE(read.starts_with(contents));
    EXPECT_EQ(Must(file.Seek(0, SEEK_CUR)), std::ssize(contents));
  });
}

TEST_F(Files, DirectAndSynchronousIo) {
  struct alignas(4096) Block {
    char bytes[4096];
  };
  Must(WriteFile(Path("a"), "", 0600));
  for (const int flag : {O_SYNC, O_DIRECT}) {
    const absl::StatusOr<File> file = OpenFile(Path("a"), O_RDWR | flag, 0);
    if (errors::Errno(file.status()) == EINVAL) GTEST_SKIP() << file.status();
    OnGoroutine([&] {
      std::vector<Block> blocks(2);
      const std::span<char> out = blocks[0].bytes;
      const std::span<char> in = blocks[1].bytes;
      std::ranges::fill(out, flag == O_SYNC ? 's' : 'd');
      Must(file->Write({out.data(), out.size()}).err);
      Must(file->WriteAt({out.data(), out.size()}, 4096).err);
      Must(file->Read(in).err);
      EXPECT_TRUE(std::ranges::equal(in, out));
      std::ranges::fill(in, 0);
      Must(file->ReadAt(in, 0).err);
      EXPECT_TRUE(std::ranges::equal(in, out));
      EXPECT_TRUE(ReadError(*file) == io::Eof || flag == O_DIRECT);
    });
  }
}

TEST_F(Files, ConcurrentWritesDoNotInterleave) {
  const File file = Must(Create(Path("a")));
  const auto [reader, writer] = Must(Pipe());
  sync::WaitGroup wg;
  for (const char c : {'a', 'b', 'c'}) {
    wg.Go([&, c] { Must(file.Write(std::string(kFlood, c)).err); });
    wg.Go([&, c] { Must(writer.Write(std::string(kFlood, c)).err); });
  }
  const std::string piped = ReadExactly(reader, 3 * kFlood);
  wg.Wait();
  for (const std::string& all : {piped, Must(ReadFile(Path("a")))}) {
    ASSERT_EQ(all.size(), 3 * kFlood);
    for (size_t at = 0; at < all.size(); at += kFlood) {
      EXPECT_GE(all.find_first_not_of(all[at], at), at + kFlood);
    }
  }
}

TEST(Failure, FullDiskNamesTheFile) {
  OnThreadAndGoroutine([] {
    EXPECT_EQ(Message(WriteFile("/dev/full", "x", 0)),
              "write /dev/full: no space left on device");
  });
}

TEST_F(Files, ShortWriteIsAnErrorWithItsCount) {
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  rlimit before;
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit limit = {kFlood, before.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &limit), 0);
  OnThreadAndGoroutine([&] {
    for (const int flag : {0, O_SYNC}) {
      const File file =
          Must(OpenFile(Path("a"), O_RDWR | O_CREAT | flag, 0600));
      Must(file.Seek(kFlood - 3, SEEK_SET));
      for (const auto& [n, err] :
           {file.Write("abcde"), file.WriteAt("abcde", kFlood - 3)}) {
        EXPECT_EQ(n, 3u);
        EXPECT_EQ(Message(err), "write " + Path("a") + ": file too large");
      }
    }
  });
  setrlimit(RLIMIT_FSIZE, &before);
  std::signal(SIGXFSZ, handler);
}

TEST(Failure, OfSyncNamesTheFile) {
  OnThreadAndGoroutine([] {
    for (const std::string name : {"/proc/version", "/dev/null"}) {
      EXPECT_EQ(Message(Must(Open(name)).Sync()),
                "sync " + name + ": invalid argument");
    }
  });
}

TEST(Failure, OfCloseNamesTheFile) {
  EXPECT_EQ(Message(NewFile(1 << 30, "lost").Close()),
            "close lost: bad file descriptor");
}

TEST_F(Files, CloseWaitsForTheDiskAndThenRefuses) {
  const std::string contents = Pattern(kFlood);
  const File file = Uncached(contents);
  std::atomic<int> begun = 0;
  sync::WaitGroup wg;
  for (int i = 0; i < 16; ++i) {
    wg.Go([&, at = i * 60'000] {
      absl::Status err;
      for (++begun; err.ok(); Gosched()) {
        char byte[1];
        err = file.ReadAt(byte, at).err;
        EXPECT_TRUE(!err.ok() || byte[0] == contents[at]);
        err.Update(file.Sync());
      }
      EXPECT_TRUE(errors::Is(err, ErrClosed)) << err;
    });
  }
  OnGoroutine([&] {
    Await([&] { return begun == 16; });
    const pid_t thread = gettid();
    Must(file.Close());
    EXPECT_EQ(gettid(), thread);
  });
  wg.Wait();
}

TEST_F(Files, WorkInABubbleAndTakeNoVirtualTime) {
  const File file = Uncached("text");
  synctest::Test([&] {
    const time::Time start = time::Now();
    EXPECT_EQ(ReadExactly(file, 4), "text");
    Must(file.Sync());
    EXPECT_EQ(time::Now(), start);
  });
}

// A call that waited in the kernel would miss its deadline, and hang.
void ExpectToPark(const File& reader, const File& writer) {
  Must(reader.SetDeadline(time::Now() + 1ms));
  const absl::Status late = ReadError(reader);
  EXPECT_EQ(Message(late), "read " + reader.Name() + ": i/o timeout");
  EXPECT_TRUE(errors::Is(late, ErrDeadlineExceeded));
  Must(reader.SetDeadline({}));

  const std::string data = Pattern(kFlood);
  io::Result written;
  sync::WaitGroup wg;
  wg.Go([&] { written = writer.Write(data); });
  AwaitAllBlocked();
  Must(writer.SetWriteDeadline(time::Now()));
  wg.Wait();
  EXPECT_TRUE(errors::Is(written.err, ErrDeadlineExceeded)) << written.err;
  Must(writer.SetDeadline({}));
  wg.Go([&] { Must(writer.Write(data.substr(written.n)).err); });
  EXPECT_TRUE(ReadExactly(reader, kFlood) == data);
  wg.Wait();
}

void ExpectCloseToWake(const File& reader) {
  sync::WaitGroup wg;
  for (int i = 0; i < 3; ++i) {
    wg.Go([&] { EXPECT_TRUE(errors::Is(ReadError(reader), ErrClosed)); });
  }
  AwaitAllBlocked();
  Must(reader.Close());
  wg.Wait();
}

TEST(Pipe, ParksBeforeAndAfterFd) {
  const auto [reader, writer] = Must(Pipe());
  ExpectToPark(reader, writer);
  EXPECT_TRUE(IsBlocking(reader.Fd()) && IsBlocking(writer.Fd()));
  ExpectToPark(reader, writer);
  EXPECT_EQ(errors::Errno(reader.Seek(0, 0).status()), ESPIPE);
  ExpectCloseToWake(reader);
  std::signal(SIGPIPE, SIG_DFL);
  EXPECT_EQ(Message(writer.Write("x").err), "write |1: broken pipe");
}

TEST(Pipe, EndsWhenItsWriterIsDropped) {
  auto [reader, writer] = Must(Pipe());
  Must(writer.Write("last").err);
  writer = nullptr;
  EXPECT_EQ(Must(io::ReadAll(reader)), "last");
}

TEST_F(Files, NamedPipeOpensOnOneProcessorAndParks) {
  const WithProcs one(1);
  ASSERT_EQ(mkfifo(Path("fifo").c_str(), 0600), 0);
  File reader;
  File writer;
  sync::WaitGroup wg;
  wg.Go([&] { reader = Must(Open(Path("fifo"))); });
  wg.Go([&] { writer = Must(OpenFile(Path("fifo"), O_WRONLY, 0)); });
  wg.Wait();
  ExpectToPark(reader, writer);
  EXPECT_TRUE(IsBlocking(reader.Fd()) && IsBlocking(writer.Fd()));
  ExpectToPark(reader, writer);
}

TEST(NewFile, ParksAndKeepsTheFlags) {
  for (const int flag : {0, O_NONBLOCK}) {
    for (const bool socket : {false, true}) {
      int ends[2];
      ASSERT_EQ(socket ? socketpair(AF_UNIX, SOCK_STREAM | flag, 0, ends)
                       : pipe2(ends, flag),
                0);
      const File reader = NewFile(ends[0], "in");
      const File writer = NewFile(ends[1], "out");
      ExpectToPark(reader, writer);
      EXPECT_EQ(writer.Fd(), ends[1]);
      EXPECT_EQ(IsBlocking(ends[1]), flag == 0);
      ExpectCloseToWake(reader);
      EXPECT_EQ(errors::Errno(writer.Write("x").err), EPIPE);
    }
  }
}

TEST(NewFile, TakesATerminal) {
  const File master = NewFile(posix_openpt(O_RDWR | O_NOCTTY), "master");
  if (!master || unlockpt(master.Fd()) != 0) GTEST_SKIP() << "no terminals";
  const File slave = Must(OpenFile(ptsname(master.Fd()), O_RDWR | O_NOCTTY, 0));
  Must(slave.SetDeadline(time::Now() + 1ms));
  EXPECT_TRUE(errors::Is(ReadError(slave), ErrDeadlineExceeded));
  Must(slave.SetDeadline({}));
  Must(slave.Write("hi").err);
  EXPECT_EQ(ReadExactly(master, 2), "hi");
  ExpectCloseToWake(master);
}

TEST(NewFile, TakesADeviceThatCannotBePolled) {
  for (const File& null : {NewFile(open("/dev/null", O_RDWR), "null"),
                           Must(OpenFile("/dev/null", O_RDWR, 0))}) {
    EXPECT_EQ(null.Write(Pattern(kFlood)).n, kFlood);
    EXPECT_TRUE(ReadError(null) == io::Eof);
    EXPECT_TRUE(null.SetDeadline({}) == ErrNoDeadline);
  }
}

// Puts `file` in the place of descriptor `fd` for a scope.
auto Redirect(int fd, const File& file) {
  std::fflush(nullptr);
  const int saved = fcntl(fd, F_DUPFD_CLOEXEC, 3);
  dup2(file.Fd(), fd);
  return absl::Cleanup([=] {
    dup2(saved, fd);
    close(saved);
  });
}

TEST_F(Files, StandardStreamsFollowTheirNumbersAndKeepTheirFlags) {
  for (int round = 0; round < 2; ++round) {
    {
      const std::string contents = Pattern(kFlood);
      const auto in = Redirect(STDIN_FILENO, Uncached(contents));
      const auto out = Redirect(STDOUT_FILENO, Must(Create(Path("out"))));
      OnGoroutine([] { Must(io::Copy(Stdout, Stdin).err); });
      EXPECT_TRUE(Must(ReadFile(Path("out"))) == contents);
      EXPECT_TRUE(Stdin.SetDeadline({}) == ErrNoDeadline);
    }
    {
      const auto null = Redirect(STDOUT_FILENO, Must(Create("/dev/null")));
      Must(Stdout.Write("nothing").err);
    }
    const auto [reader, writer] = Must(Pipe());
    const auto in = Redirect(STDIN_FILENO, reader);
    const auto out = Redirect(STDERR_FILENO, writer);
    Must(Stderr.SetDeadline({}));
    ExpectToPark(Stdin, Stderr);
    EXPECT_TRUE(IsBlocking(STDIN_FILENO) && IsBlocking(STDERR_FILENO));
  }
}

TEST_F(Files, TwoFilesOfOneStandardStreamAreBothWoken) {
  const auto [reader, writer] = Must(Pipe());
  const auto in = Redirect(STDIN_FILENO, reader);
  const File second = NewFile(STDIN_FILENO, "second");
  sync::WaitGroup readers;
  for (const File& file : {Stdin, second}) {
    readers.Go([file] {
      std::string byte(1, '\0');
      EXPECT_EQ(file.Read(byte).n, 1U);
    });
    AwaitAllBlocked();
  }
  Must(writer.Write("xy").err);
  readers.Wait();
  Must(second.Close());
}

TEST(StandardStreams, WaitWithNoFreeDescriptor) {
  const auto [reader, writer] = Must(Pipe());
  const auto in = Redirect(STDIN_FILENO, reader);
  const auto out = Redirect(STDOUT_FILENO, writer);
  const std::string data = Pattern(kFlood);
  Must(Stdin.SetDeadline(time::Now() + 20ms));
  std::string read(kFlood, '\0');
  absl::Status late;
  {
    const net::NoFreeDescriptor full;
    late = ReadError(Stdin);
    sync::WaitGroup wg;
    wg.Go([&] { Must(Stdout.Write(data).err); });
    wg.Go([&] { Must(io::ReadFull(reader, read).err); });
    wg.Wait();
  }
  Must(Stdin.SetDeadline({}));
  EXPECT_TRUE(errors::Is(late, ErrDeadlineExceeded));
  EXPECT_TRUE(read == data);
}

TEST(StandardStreamsDeathTest, BrokenOutputEndsTheProgram) {
  const auto write = [](decltype(SIG_DFL) handler) {
    std::signal(SIGPIPE, handler);
    dup2(Must(Pipe()).second.Fd(), STDOUT_FILENO);
    _exit(errors::Errno(Stdout.Write("x").err));
  };
  EXPECT_EXIT(write(SIG_DFL), testing::KilledBySignal(SIGPIPE), "");
  EXPECT_EXIT(write(SIG_IGN), testing::ExitedWithCode(EPIPE), "");
}

// Whether Sync on a goroutine goes through the ring.
bool RingServes() {
  const File file = Must(Open("."));
  bool served = false;
  OnGoroutine([&] { served = internal::RingSync(file.Fd()).has_value(); });
  return served;
}

bool RingThreadLives() {
  return std::ranges::any_of(
      std::filesystem::directory_iterator("/proc/self/task"),
      [](const std::filesystem::path& task) {
        return ReadFile(task / "comm").value_or("") == "gort-ring\n";
      });
}

TEST(Ring, ServesUnlessRefusedAndStartsAgainAfterItsThreadHasEnded) {
  if (kRingRefused) {
    EXPECT_FALSE(RingServes());
    return;
  }
  if (!RingServes()) GTEST_SKIP() << "no io_uring";
  Await([] { return !RingThreadLives(); });
  {
    const net::NoFreeDescriptor full;
    OnGoroutine([] { EXPECT_FALSE(internal::RingSync(0).has_value()); });
  }
  EXPECT_TRUE(RingServes());
}

TEST(Ring, IsLeftAloneUnlessAnotherGoroutineWouldBeHeldUp) {
  if (!RingServes()) GTEST_SKIP() << "no io_uring";
  const WithProcs one(1);
  const File file = Must(Open("."));
  Await([] { return !RingThreadLives(); });
  OnGoroutine([&] {
    Must(file.Sync());
    EXPECT_FALSE(RingThreadLives());
    // It stays runnable, even if it gets a turn before the Sync.
    std::atomic<bool> synced = false;
    sync::WaitGroup rival;
    rival.Go([&] {
      while (!synced) Gosched();
    });
    Must(file.Sync());
    synced = true;
    EXPECT_TRUE(RingThreadLives());
    rival.Wait();
  });
}

TEST(RingDeathTest, DeadlockIsStillReported) {
  EXPECT_DEATH(Main([] {
                 internal::RingSync(Must(Open(".")).Fd());
                 MakeChan<Unit>().Recv();
               }),
               "all goroutines are asleep");
}

TEST(RingDeathTest, ExitDoesNotWaitAndAHandlerCanSync) {
  const auto program = [] {
    static const File& file = *new File(Must(Open(".")));
    std::atexit(
        [] { Must(Stderr.Write(file.Sync().ok() ? "synced" : "failed").err); });
    static std::atomic<int> syncs = 0;
    for (int i = 0; i < 8; ++i) {
      Go([] {
        while (file.Sync().ok()) ++syncs;
      });
    }
    Await([] { return syncs >= 8; });
    std::exit(7);
  };
  EXPECT_EXIT(Main(program), testing::ExitedWithCode(7), "synced");
}

TEST_F(Files, ForkedChildLeavesTheParentsRingAlone) {
  const File file = Must(Create(Path("a")));
  OnGoroutine([&] {
    internal::RingSync(file.Fd());
    const pid_t child = fork();
    if (child == 0) _exit(internal::RingSync(0).has_value() ? 1 : 0);
    int status = -1;
    EXPECT_EQ(Blocking([&] { return waitpid(child, &status, 0); }), child);
    EXPECT_EQ(status, 0);
    Must(file.Sync());
  });
}

}  // namespace
}  // namespace gort::os
