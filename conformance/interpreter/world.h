// The objects of one run of a script, in the slots that scripts name.

#ifndef GORT_CONFORMANCE_INTERPRETER_WORLD_H_
#define GORT_CONFORMANCE_INTERPRETER_WORLD_H_

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <list>
#include <mutex>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "gort/atomic/atomic.h"
#include "gort/chan/chan.h"
#include "gort/context/context.h"
#include "gort/io/bufio.h"
#include "gort/net/conn.h"
#include "gort/sync/sync.h"
#include "gort/time/time.h"
#include "gort/xsync/errgroup.h"
#include "gort/xsync/rate.h"
#include "gort/xsync/semaphore.h"
#include "gort/xsync/singleflight.h"

namespace gort::conformance {

// The longest duration that a script waits out.
inline constexpr std::chrono::microseconds kShortDuration(20);

class Step;

// Counts its holders, so that only a step that means to can misuse it.
struct CountedLock {
  void Lock() const { locker.Lock(); }
  void Unlock() const { locker.Unlock(); }

  sync::Locker locker;
  std::function<bool()> try_lock;
  std::atomic<int> holders = 0;
};

struct SyncObjects {
  SyncObjects();

  std::array<sync::Mutex, 2> mutexes;
  sync::RWMutex rw_mutex;
  // The mutexes, then `rw_mutex` for writing and for reading.
  std::array<CountedLock, 4> locks;
  std::atomic<int> lock_waiters = 0;
  std::array<sync::Cond, 2> conds;
  std::array<sync::WaitGroup, 2> groups;
  std::array<sync::Once, 2> onces;
  std::function<std::string()> once_value;
  std::atomic<Step*> once_caller = nullptr;
};

struct ContextObjects {
  ContextObjects();

  std::array<context::Context, 6> contexts;  // The last stays null.
  std::array<std::function<void(absl::Status)>, 6> cancels;
  std::array<std::function<bool()>, 2> stops;
  const time::Time origin = time::Now();
};

// Gives what it was fed, at most a chunk at a time, and else Eof.
struct Source {
  io::Result Read(std::span<char> buffer);

  std::list<std::pair<std::string, absl::Status>> chunks;
};

// Records each write. A limit, and its error, apply to the next only.
struct Sink {
  io::Result Write(std::string_view data);
  io::Result WriteAt(std::string_view data, int64_t offset);

  std::string written;
  int limit = 0;
  absl::Status err;
};

struct StreamObjects {
  StreamObjects();

  io::PipeReader pipe_reader;
  io::PipeWriter pipe_writer;
  std::array<net::Conn, 2> conns;
  Source source;
  Sink sink;
  const bufio::Reader reader = bufio::NewReaderSize(std::ref(source), 16);
  const bufio::Writer writer = bufio::NewWriterSize(std::ref(sink), 8);
  io::StringReader text;
  io::SectionReader section;
  io::OffsetWriter offset_writer;
  std::array<io::Reader, 3> readers = {io::MultiReader(), io::MultiReader(),
                                       io::MultiReader()};
};

// Holds functions until steps tell them, one by one, how to end.
using Gate = Chan<std::string>;

struct XsyncObjects {
  std::pair<gort::errgroup::Group, context::Context> errgroup =
      gort::errgroup::WithContext(context::Background());
  const Gate errgroup_gate = MakeChan<std::string>();
  bool limited = false;
  // How many are inside Go, inside Wait, and in a function of the group.
  std::atomic<int> starting = 0;
  std::atomic<int> waiting = 0;
  std::atomic<int> active = 0;

  gort::semaphore::Weighted semaphore{4};
  std::atomic<int> held = 0;
  std::array<context::CancelFunc, 3> acquire_cancels;

  singleflight::Group<int> flights;
  std::array<Gate, 2> flight_gates = {MakeChan<std::string>(),
                                      MakeChan<std::string>()};

  rate::Limiter limiter;
  std::array<rate::Reservation, 3> reservations;
};

struct World : SyncObjects, ContextObjects, StreamObjects, XsyncObjects {
  std::array<absl::Status, 4> errors;
  std::array<Chan<std::string>, 4> channels;
  sync::Map<std::string, std::string> table;
  atomic::Int32 signed_number;
  atomic::Uint32 unsigned_number;
  std::array<time::Timer, 3> timers;
  std::array<time::Ticker, 2> tickers;

  // Set by a step that may have left a timer due within `kShortDuration`.
  std::atomic<bool> timer_due_soon = false;

  // Not one of the locks under test, and never held across a gort call.
  std::mutex log_mutex;
  std::multiset<std::pair<int, std::string>> events;
  std::set<int> unfinished;
};

}  // namespace gort::conformance

#endif  // GORT_CONFORMANCE_INTERPRETER_WORLD_H_
