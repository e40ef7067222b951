// Times one row of work on files or child processes. go/main.go is the same
// program in Go.
//
//   files ROW DIRECTORY BLOCKS
//
// DIRECTORY/data has BLOCKS blocks of 4 KiB, a power of two. The program prints
// the nanoseconds that an operation took, and the threads that it has at the
// end.

#include <fcntl.h>

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <iterator>
#include <map>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gort/errors/errors.h"
#include "gort/gort.h"
#include "gort/io/io.h"
#include "gort/os/exec.h"
#include "gort/os/os.h"
#include "gort/sync/wait_group.h"
#include "gort/time/time.h"

namespace gort {
namespace {

constexpr int64_t kBlock = 4096;

std::string directory;
int64_t blocks = 0;

void Must(const absl::Status& err) {
  if (!err.ok()) throw Panic(std::string(err.message()));
}

template <typename T>
T Must(absl::StatusOr<T> result) {
  Must(result.status());
  return *std::move(result);
}

// Shares `count` calls of `operation` among goroutines, and returns the
// nanoseconds for each.
double Time(int goroutines, int64_t count,
            const std::function<void(int64_t)>& operation) {
  const time::Time start = time::Now();
  sync::WaitGroup wg;
  for (int first = 0; first < goroutines; ++first) {
    wg.Go([&, first] {
      for (int64_t i = first; i < count; i += goroutines) operation(i);
    });
  }
  wg.Wait();
  return static_cast<double>(time::Since(start).count()) /
         static_cast<double>(count);
}

// An odd multiplier visits every block once, in a scattered order.
double ReadBlocks(const os::File& file, int goroutines, int passes) {
  return Time(goroutines, passes * blocks, [&](int64_t i) {
    char block[kBlock];
    Must(file.ReadAt(block, i * 2654435761 % blocks * kBlock).err);
  });
}

double Uncached(int goroutines) {
  const os::File file = Must(os::Open(directory + "/data"));
  for (const int advice : {POSIX_FADV_DONTNEED, POSIX_FADV_RANDOM}) {
    Must(errors::FromErrno(posix_fadvise(file.Fd(), 0, 0, advice)));
  }
  return ReadBlocks(file, goroutines, 1);
}

double Cached(int goroutines) {
  const os::File file = Must(os::Open(directory + "/data"));
  Must(io::Copy(io::Discard, file).err);
  return ReadBlocks(file, goroutines, 8);
}

double Append(int goroutines, int64_t count, bool syncs) {
  const os::File file = Must(os::Create(directory + "/log"));
  const std::string record(64, 'x');
  return Time(goroutines, count, [&](int64_t) {
    Must(file.Write(record).err);
    if (syncs) Must(file.Sync());
  });
}

double WholeFiles() {
  const std::string path = directory + "/small";
  Must(os::WriteFile(path, std::string(1000, 'x'), 0600));
  return Time(1, 2 * blocks, [&](int64_t) { Must(os::ReadFile(path)); });
}

double Piped() {
  const auto [reader, writer] = Must(os::Pipe());
  const std::string record(64, 'x');
  return Time(2, 16 * blocks, [&](int64_t i) {
    char room[64];
    Must(i % 2 == 0 ? writer.Write(record).err : reader.Read(room).err);
  });
}

double Children(int goroutines) {
  return Time(goroutines, blocks / 32,
              [](int64_t) { Must(exec::Command("true").Run()); });
}

int Run(const std::string& row) {
  const std::map<std::string, double (*)()> rows = {
      {"uncached_256", [] { return Uncached(256); }},
      {"uncached_1", [] { return Uncached(1); }},
      {"cached_256", [] { return Cached(256); }},
      {"cached_1", [] { return Cached(1); }},
      {"write", [] { return Append(1, 16 * blocks, false); }},
      {"sync_64", [] { return Append(64, blocks / 8, true); }},
      {"sync_1", [] { return Append(1, blocks / 32, true); }},
      {"read_file", WholeFiles},
      {"pipe", Piped},
      {"exec_64", [] { return Children(64); }},
      {"exec_1", [] { return Children(1); }},
  };
  const double nanoseconds = rows.at(row)();
  const auto threads =
      std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
  std::printf("%.0f %td\n", nanoseconds, threads);
  return 0;
}

}  // namespace
}  // namespace gort

int main(int argc, char** argv) {
  if (argc != 4) {
    std::fputs("usage: files ROW DIRECTORY BLOCKS\n", stderr);
    return 2;
  }
  gort::directory = argv[2];
  gort::blocks = std::stoll(argv[3]);
  return gort::Main([&] { return gort::Run(argv[1]); });
}
