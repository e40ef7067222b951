// Descriptors that were made elsewhere: file.h and ready.h.

#include <fcntl.h>
#include <gtest/gtest.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <termios.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <filesystem>
#include <string>
#include <system_error>
#include <thread>

#include "gort/chan/chan.h"
#include "gort/gort.h"
#include "gort/internal/sched/wait/poller.h"
#include "gort/interop/select_then.h"
#include "gort/net/internal/open_file.h"
#include "gort/net/net.h"
#include "gort/net/test_support.h"
#include "gort/sync/sync.h"
#include "gort/testing/support/helpers.h"
#include "gort/testing/synctest.h"
#include "gort/time/time.h"

namespace gort::net {
namespace {

using namespace std::chrono_literals;
using internal::OwnedFd;

// Both are blocking.
struct Ends {
  OwnedFd reader;
  OwnedFd writer;
};

Ends PipeEnds() {
  int ends[2];
  EXPECT_EQ(pipe2(ends, O_CLOEXEC), 0);
  return {OwnedFd(ends[0]), OwnedFd(ends[1])};
}

Ends SocketEnds() {
  int ends[2];
  EXPECT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), 0);
  return {OwnedFd(ends[0]), OwnedFd(ends[1])};
}

Ends TerminalEnds() {
  OwnedFd master(posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC));
  if (!master.valid() || unlockpt(master.get()) != 0) {
    return {OwnedFd(-1), OwnedFd(-1)};
  }
  OwnedFd slave(open(ptsname(master.get()), O_RDWR | O_NOCTTY | O_CLOEXEC));
  termios raw = {};
  tcgetattr(slave.get(), &raw);
  cfmakeraw(&raw);
  tcsetattr(slave.get(), TCSANOW, &raw);
  return {std::move(slave), std::move(master)};
}

bool IsBlocking(const OwnedFd& fd) {
  return (fcntl(fd.get(), F_GETFL) & O_NONBLOCK) == 0;
}

void Put(const OwnedFd& fd) { ASSERT_EQ(write(fd.get(), "x", 1), 1); }

void Take(const OwnedFd& fd) {
  char byte;
  ASSERT_EQ(read(fd.get(), &byte, 1), 1);
}

bool IsReady(const RecvChan<Unit>& channel) {
  return Select(Recv(channel), Default()) == 0;
}

TEST(FileConn, LeavesStdioOnTheOriginalAbleToWriteEverything) {
  Ends pipe = PipeEnds();
  const Conn reader = Must(FileConn(pipe.reader.get()));
  const Conn writer = Must(FileConn(pipe.writer.get()));
  ASSERT_TRUE(IsBlocking(pipe.writer));
  const std::string text(1'000'000, 'x');
  std::thread stdio([&] {
    FILE* const file = fdopen(pipe.writer.Release(), "w");
    EXPECT_GE(std::fputs(text.c_str(), file), 0);
    EXPECT_EQ(std::fclose(file), 0);
  });
  Must(writer.Close());
  EXPECT_EQ(ReadAll(reader).size(), text.size());
  stdio.join();
}

// A call that waited in the kernel would miss its deadline, and hang.
void ExpectToParkWithoutTheFlag(const Ends& ends) {
  const Conn reader = Must(FileConn(ends.reader.get()));
  const Conn writer = Must(FileConn(ends.writer.get()));
  Must(reader.SetDeadline(time::Now() + 1ms));
  EXPECT_TRUE(IsTimeout(ReadError(reader)));
  Must(reader.SetDeadline({}));
  Must(reader.SyscallConn().Read([](int fd) {
    char byte;
    EXPECT_TRUE(read(fd, &byte, 1) == -1 && errno == EAGAIN);
    return true;
  }));

  const std::string data = Pattern(kFlood);
  IoResult written;
  sync::WaitGroup wg;
  wg.Go([&] { written = writer.Write(data); });
  AwaitAllBlocked();
  Must(writer.SetDeadline(time::Now()));
  wg.Wait();
  EXPECT_TRUE(IsTimeout(written.err)) << written.err;
  Must(writer.SetDeadline({}));
  wg.Go([&] { Must(writer.Write(data.substr(written.n)).err); });
  EXPECT_TRUE(ReadExactly(reader, kFlood) == data);
  wg.Wait();
  EXPECT_TRUE(IsBlocking(ends.reader));
  EXPECT_TRUE(IsBlocking(ends.writer));
}

TEST(FileConn, KeepsTheFlagsOfAPipe) { ExpectToParkWithoutTheFlag(PipeEnds()); }

TEST(FileConn, KeepsTheFlagsOfASocket) {
  ExpectToParkWithoutTheFlag(SocketEnds());
}

TEST(FileConn, KeepsTheFlagsOfATerminal) {
  const Ends ends = TerminalEnds();
  if (!ends.reader.valid()) GTEST_SKIP() << "no pseudo-terminals";
  ExpectToParkWithoutTheFlag(ends);
}

TEST(FileConn, LinesToAStalledTerminalMeetTheirDeadline) {
  const auto [slave, master] = TerminalEnds();
  if (!slave.valid()) GTEST_SKIP() << "no pseudo-terminals";
  termios cooked = {};
  tcgetattr(slave.get(), &cooked);
  cooked.c_oflag |= OPOST | ONLCR;
  tcsetattr(slave.get(), TCSANOW, &cooked);
  const Conn output = Must(FileConn(slave.get()));
  Must(output.SetDeadline(time::Now() + 100ms));
  EXPECT_TRUE(IsTimeout(output.Write(std::string(kFlood, '\n')).err));
  EXPECT_TRUE(IsBlocking(slave));
}

// A pipe that was opened by a name takes no RWF_NOWAIT, so poll is asked.
TEST(NoWaitIo, DoesNotWaitOnABlockingPipe) {
  const auto by_name = [](const OwnedFd& fd, int mode) {
    const std::string path = "/proc/self/fd/" + std::to_string(fd.get());
    return OwnedFd(open(path.c_str(), mode | O_CLOEXEC));
  };
  for (const bool named : {false, true}) {
    Ends ends = PipeEnds();
    if (named) {
      ends = {by_name(ends.reader, O_RDONLY), by_name(ends.writer, O_WRONLY)};
    }
    internal::NoWaitIo io;
    io.MayBlock(ends.writer.get());
    std::string data(kFlood, 'x');
    EXPECT_TRUE(io.Read(ends.reader.get(), data) < 0 && errno == EAGAIN);
    EXPECT_TRUE(io.Read(ends.writer.get(), data) < 0 && errno == EBADF);
    int writes = 0;
    while (io.Write(ends.writer.get(), data) > 0) ++writes;
    EXPECT_EQ(errno, EAGAIN);
    EXPECT_GT(writes, 0);
    ends.reader = OwnedFd(-1);
    EXPECT_TRUE(io.Write(ends.writer.get(), data) < 0 && errno == EPIPE);
  }
}

TEST(FileConn, CarriesAPipeBothWaysToEof) {
  const auto [reader, writer] = MakeOsPipe();
  const std::string data = Pattern(kFlood);
  sync::WaitGroup wg;
  wg.Go([&] {
    Must(writer.Write(data).err);
    Must(writer.Close());
  });
  EXPECT_TRUE(ReadAll(reader) == data);
  wg.Wait();
  EXPECT_EQ(reader.LocalAddr(), nullptr);
  EXPECT_EQ(Message(reader.Write("x").err),
            "write file: write: bad file descriptor");
}

TEST(FileConn, LeavesTheOriginalOpenAndCanAdoptItAgain) {
  const int fd = eventfd(0, EFD_CLOEXEC);
  for (int i = 0; i < 2; ++i) {
    const Conn conn = Must(FileConn(fd));
    eventfd_t count = 0;
    sync::WaitGroup wg;
    wg.Go([&] { Must(conn.Read(&count, sizeof count).err); });
    AwaitAllBlocked();
    ASSERT_EQ(eventfd_write(fd, 7), 0);
    wg.Wait();
    EXPECT_EQ(count, 7u);
  }
  EXPECT_EQ(close(fd), 0);
}

TEST(FileConn, RefusesWhatCannotBePolled) {
  const int fd = memfd_create("regular", MFD_CLOEXEC);
  EXPECT_EQ(Errno(FileConn(fd).status()), EPERM);
  EXPECT_EQ(fcntl(fd, F_GETFL) & O_NONBLOCK, 0);
  EXPECT_EQ(Errno(FileListener(fd).status()), EINVAL);
  EXPECT_EQ(Errno(FilePacketConn(fd).status()), EINVAL);
  close(fd);
  EXPECT_EQ(Message(FileConn(-1).status()),
            "file -1: fcntl: bad file descriptor");
}

TEST(WhenReadable, ClosesOnceThereIsDataAndTakesNoGoroutine) {
  OnThreadAndGoroutine([] {
    const auto [reader, writer] = PipeEnds();
    const int goroutines = NumGoroutine();
    const RecvChan<Unit> ready = WhenReadable(reader.get());
    EXPECT_FALSE(IsReady(ready));
    EXPECT_EQ(Select(Recv(ready), Recv(time::After(1ms))), 1);
    EXPECT_LE(NumGoroutine(), goroutines);
    EXPECT_FALSE(gort::internal::AnyPollWaiters());
    Put(writer);
    EXPECT_TRUE(IsReady(ready));
    Take(reader);
    EXPECT_FALSE(ready.RecvOk().has_value());
    EXPECT_TRUE(IsBlocking(reader));
  });
}

TEST(WhenReadable, WakesEveryWaiterOnOneDescriptor) {
  const auto [reader, writer] = SocketEnds();
  const Conn conn = Must(FileConn(reader.get()));
  const RecvChan<Unit> shared = WhenReadable(reader.get());
  sync::WaitGroup wg;
  for (int i = 0; i < 3; ++i) {
    wg.Go([&] { shared.Recv(); });
    wg.Go([&] { WhenReadable(reader.get()).Recv(); });
    wg.Go([&] { WhenReadable(NumberOf(conn)).Recv(); });
  }
  AwaitAllBlocked();
  EXPECT_EQ(Select(Recv(shared), Recv(time::After(1ms))), 1);
  Put(writer);
  wg.Wait();
  EXPECT_EQ(ReadExactly(conn, 1), "x");
}

TEST(WhenReadable, TakesOneDescriptorForAllTheReceiversOfAChannel) {
  const auto [reader, writer] = SocketEnds();
  const auto copies = [fd = reader.get()] {
    namespace fs = std::filesystem;
    const fs::path own =
        fs::read_symlink("/proc/self/fd/" + std::to_string(fd));
    return std::ranges::count_if(
        fs::directory_iterator("/proc/self/fd"), [&](const fs::path& entry) {
          std::error_code vanished;
          return fs::read_symlink(entry, vanished) == own;
        });
  };
  const RecvChan<Unit> ready = WhenReadable(reader.get());
  sync::WaitGroup wg;
  for (int i = 0; i < 100; ++i) wg.Go([&] { ready.Recv(); });
  AwaitAllBlocked();
  EXPECT_EQ(copies(), 2);
  Put(writer);
  wg.Wait();
  EXPECT_EQ(copies(), 1);
}

TEST(WhenWritable, WaitsForRoomAndNotForData) {
  const auto [near, far] = SocketEnds();
  EXPECT_TRUE(IsReady(WhenWritable(near.get())));
  char block[4096] = {};
  while (send(near.get(), block, sizeof block, MSG_DONTWAIT) > 0) {
  }
  const RecvChan<Unit> room = WhenWritable(near.get());
  sync::WaitGroup wg;
  wg.Go([&] { room.Recv(); });
  AwaitAllBlocked();
  Put(far);
  EXPECT_EQ(Select(Recv(room), Recv(time::After(1ms))), 1);
  while (recv(far.get(), block, sizeof block, MSG_DONTWAIT) > 0) {
  }
  wg.Wait();
}

TEST(WhenReadable, WakesOnAHangUp) {
  for (const auto make : {PipeEnds, SocketEnds}) {
    Ends ends = make();
    sync::WaitGroup wg;
    wg.Go([&] { WhenReadable(ends.reader.get()).Recv(); });
    AwaitAllBlocked();
    ends.writer = OwnedFd(-1);
    wg.Wait();
  }
}

TEST(WhenReadable, DoesNotKeepAClosedDescriptorOpenOrFollowItsNumber) {
  Ends ends = SocketEnds();
  const Ends next = SocketEnds();
  const RecvChan<Unit> closed = WhenReadable(ends.reader.get());
  const RecvChan<Unit> reused = WhenReadable(ends.reader.get());
  EXPECT_EQ(Select(Recv(closed), Recv(reused), Recv(time::After(1ms))), 2);
  const int number = ends.reader.get();
  ASSERT_EQ(dup2(next.reader.get(), number), number);
  EXPECT_TRUE(IsReady(WhenReadable(ends.writer.get()))) << "no hang-up";
  EXPECT_TRUE(IsReady(reused));
  EXPECT_FALSE(IsReady(WhenReadable(number)));
  ends.reader = OwnedFd(-1);
  EXPECT_TRUE(IsReady(closed));
}

TEST(WhenReadable, ParkedReceiveStaysWithItsFile) {
  const Ends ends = PipeEnds();
  const Ends next = PipeEnds();
  const RecvChan<Unit> ready = WhenReadable(ends.reader.get());
  const auto woke = MakeChan<Unit>();
  Go([=] {
    ready.Recv();
    woke.Close();
  });
  AwaitAllBlocked();
  ASSERT_GE(dup2(next.reader.get(), ends.reader.get()), 0);
  const Conn heir = Must(FileConn(ends.reader.get()));
  Put(next.writer);
  EXPECT_EQ(Select(Recv(woke), Recv(time::After(1ms))), 1);
  Put(ends.writer);
  woke.Recv();
  EXPECT_EQ(ReadExactly(heir, 1), "x");
}

TEST(WhenReadable, TakesWhatCannotBePolledForReady) {
  const OwnedFd regular(memfd_create("regular", MFD_CLOEXEC));
  for (const int fd : {regular.get(), -1, 1 << 30}) {
    EXPECT_TRUE(IsReady(WhenReadable(fd)));
    EXPECT_TRUE(IsReady(WhenWritable(fd)));
  }
}

TEST(WhenReadable, KeepsTheRecordLocksOfItsFile) {
  const auto [reader, writer] = PipeEnds();
  ASSERT_EQ(lockf(writer.get(), F_LOCK, 0), 0);
  const RecvChan<Unit> ready = WhenReadable(reader.get());
  sync::WaitGroup wg;
  wg.Go([&] { ready.Recv(); });
  while (!gort::internal::AnyPollWaiters()) Gosched();
  Put(writer);
  wg.Wait();
  struct flock held = {};
  held.l_type = F_WRLCK;
  ASSERT_EQ(fcntl(writer.get(), F_OFD_GETLK, &held), 0);
  EXPECT_EQ(held.l_type, F_WRLCK);
}

TEST(WhenReadable, CanceledSelectNoLongerKeepsItsFileOpen) {
  for (int i = 0; i < 100; ++i) {
    Ends ends = SocketEnds();
    const PendingSelect pending =
        SelectThen([](int) {}, Recv(WhenReadable(ends.reader.get())));
    while (!gort::internal::AnyPollWaiters()) Gosched();
    ASSERT_TRUE(pending.Cancel());
    ends.reader = OwnedFd(-1);
    ASSERT_TRUE(IsReady(WhenReadable(ends.writer.get()))) << "no hang-up";
  }
}

TEST(WhenReadable, WorksWithNoFreeDescriptor) {
  const auto [reader, writer] = PipeEnds();
  OnGoroutine([] {});
  const NoFreeDescriptor full;
  const RecvChan<Unit> ready = WhenReadable(reader.get());
  sync::WaitGroup wg;
  wg.Go([&] { ready.Recv(); });
  EXPECT_EQ(Select(Recv(ready), Recv(time::After(1ms))), 1);
  while (!gort::internal::AnyPollWaiters()) Gosched();
  Put(writer);
  wg.Wait();
}

TEST(WhenReadable, FiresWherePollItselfIsRefused) {
  const Ends ends = PipeEnds();
  ASSERT_EQ(write(ends.writer.get(), "x", 1), 1);
  const NoFreeDescriptor restore;
  rlimit limit;
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = 0;
  setrlimit(RLIMIT_NOFILE, &limit);
  EXPECT_TRUE(WhenReadable(ends.reader.get()).TryRecv());
}

TEST(WhenReadable, HoldsABubblesClock) {
  const auto [reader, writer] = PipeEnds();
  std::thread outside([&] {
    while (!gort::internal::AnyPollWaiters()) std::this_thread::yield();
    Put(writer);
  });
  synctest::Test([&] {
    EXPECT_EQ(Select(Recv(WhenReadable(reader.get())), Recv(time::After(1s))),
              0);
  });
  outside.join();
}

TEST(WhenReadable, LosesNoWakeUp) {
  const auto [near, far] = SocketEnds();
  const auto play = [](const OwnedFd& fd) {
    for (int i = 0; i < 500; ++i) {
      WhenReadable(fd.get()).Recv();
      Take(fd);
      Put(fd);
    }
  };
  sync::WaitGroup wg;
  wg.Go([&] { play(near); });
  Put(far);
  play(far);
  wg.Wait();
}

}  // namespace
}  // namespace gort::net
