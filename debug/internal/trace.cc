// Execution traces. The first half of this file keeps the scheduler's latest
// events, in a fixed amount of memory. The second writes them as Trace Event
// JSON: a lane for each P, with a slice for each turn of a goroutine, and an
// arrow to it from whatever started or woke it.

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <ostream>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "gort/debug/debug.h"
#include "gort/internal/base/os.h"
#include "gort/internal/base/printer.h"
#include "gort/internal/base/spin_lock.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/report/snapshot.h"
#include "gort/internal/sched/events.h"
#include "gort/internal/sched/goroutine.h"

namespace gort::debug::internal {
namespace {

using gort::internal::Event;
using gort::internal::Goroutine;
using gort::internal::Nanos;
using gort::internal::Printer;
using gort::internal::Processor;
using gort::internal::Quoted;
using gort::internal::RaceHidden;
using gort::internal::RealNow;
using gort::internal::SpinLockHolder;

constexpr int16_t kNoProcessor = -1;

struct Record {
  Nanos time;
  int64_t goroutine;
  // For kSpawn and kReady, the goroutine that did it, or 0. For kSteal, the P
  // that was robbed. For kRun, an address in the goroutine's creator, or 0.
  int64_t detail;
  int16_t processor;
  Event event;
  gort::internal::WaitReason wait_reason;  // For kPark.
};

struct Recording {
  // In order of time, with none missing between `began` and `ended`.
  std::vector<Record> records;
  std::map<int64_t, std::string> names;  // By goroutine.
  Nanos began = 0;
  Nanos ended = 0;
  int64_t dropped = 0;  // Earlier events.
  int processors = 0;
};

// Keeps the latest values, in memory that it does not own.
template <typename T>
class Ring {
 public:
  Ring() = default;
  explicit Ring(std::span<std::byte> memory)
      : slots_(reinterpret_cast<T*>(memory.data()), memory.size() / sizeof(T)) {
  }

  void Push(const T& value) {
    if (!slots_.empty())
      std::construct_at(&slots_[pushed_++ % slots_.size()], value);
  }

  size_t pushed() const { return pushed_; }
  size_t size() const { return std::min(pushed_, slots_.size()); }
  // Oldest first.
  const T& operator[](size_t index) const {
    return slots_[(pushed_ - size() + index) % slots_.size()];
  }

 private:
  std::span<T> slots_;
  size_t pushed_ = 0;
};

struct Naming {
  int64_t goroutine;
  gort::internal::ShortName name;
};

struct Rings {
  Ring<Record> records;
  Ring<Naming> namings;
};

// Each P has its own, so that they do not contend. Shards are never freed: an
// event may come after the recording has stopped, and finds empty rings.
struct alignas(gort::internal::kCacheLine) Shard {
  gort::internal::SpinLock lock;
  Rings rings;
};

constinit std::array<Shard, 64> shards;
// Relaxed: any value names a shard.
constinit std::atomic<size_t> shards_in_use = 1;

// Whoever sets `tracing` owns the next two, and passes them on through
// `trace_stream` to whoever takes that.
constinit std::atomic<bool> tracing = false;
constinit std::atomic<std::ostream*> trace_stream = nullptr;
constinit std::span<std::byte> memory;
constinit Nanos began = 0;

Shard& ShardOf(int processor) {
  return shards[static_cast<size_t>(std::max(processor, 0)) %
                shards_in_use.load(std::memory_order_relaxed)];
}

Record Describe(Nanos time, Event event, const Processor* processor,
                const Goroutine& goroutine) {
  const bool has_creator = goroutine.id != gort::internal::kMainGoroutineId;
  return {.time = time,
          .goroutine = goroutine.id,
          .detail = event == Event::kRun && has_creator
                        ? reinterpret_cast<intptr_t>(goroutine.created_by) - 1
                        : 0,
          .processor = processor == nullptr
                           ? kNoProcessor
                           : static_cast<int16_t>(IdOf(*processor)),
          .event = event,
          .wait_reason = goroutine.wait_reason};
}

void OnEvent(Event event, const Processor* processor,
             const Goroutine& goroutine, int detail) {
  const RaceHidden hidden;
  Record record = Describe(RealNow(), event, processor, goroutine);
  if (event == Event::kSteal) record.detail = detail;
  if (event == Event::kSpawn || event == Event::kReady) {
    const Goroutine* actor = gort::internal::ThisThread().goroutine;
    record.detail = actor == nullptr ? 0 : actor->id;
  }
  Shard& shard = ShardOf(record.processor);
  const SpinLockHolder hold(shard.lock);
  shard.rings.records.Push(record);
  // A goroutine that is about to run cannot be freeing its name.
  if (event != Event::kRun) return;
  const gort::internal::GoroutineExtras* extras = goroutine.extras;
  if (extras != nullptr && !extras->name.empty()) {
    shard.rings.namings.Push(
        {goroutine.id, gort::internal::ShortName(extras->name)});
  }
}

void Collect(const Rings& rings, Recording& recording) {
  const Ring<Record>& records = rings.records;
  recording.dropped += static_cast<int64_t>(records.pushed());
  Nanos tie = 0;  // Keeps the order of events that the clock cannot tell apart.
  for (size_t i = 0; i < records.size(); ++i) {
    tie = i > 0 && records[i].time == records[i - 1].time ? tie + 1 : 0;
    if (records[i].time < recording.began) continue;
    recording.records.emplace_back(records[i]).time += tie;
  }
  for (size_t i = 0; i < rings.namings.size(); ++i) {
    const Naming& naming = rings.namings[i];
    recording.names.try_emplace(naming.goroutine, naming.name.view());
  }
}

void StartRecording(size_t bytes) {
  gort::internal::EnsureStarted();
  const RaceHidden hidden;
  const size_t count = std::clamp<size_t>(
      static_cast<size_t>(gort::internal::ReadSchedulerCounts().procs), 1,
      shards.size());
  const size_t quarter = bytes / count / 4 / alignof(Record) * alignof(Record);
  memory = {gort::internal::MapPages(bytes, "a trace"), bytes};
  for (size_t i = 0; i < count; ++i) {
    const std::span<std::byte> share =
        memory.subspan(4 * quarter * i, 4 * quarter);
    const SpinLockHolder hold(shards[i].lock);
    shards[i].rings = {Ring<Record>(share.subspan(quarter)),
                       Ring<Naming>(share.first(quarter))};
  }
  shards_in_use = count;
  began = RealNow();
  gort::internal::Subscribe(&OnEvent);
  // Those that are running may cause no event for as long as the trace lasts.
  gort::internal::ForEachRunning([](const Processor* p, const Goroutine* g) {
    Shard& shard = ShardOf(IdOf(*p));
    const SpinLockHolder hold(shard.lock);
    shard.rings.records.Push(Describe(began, Event::kRun, p, *g));
  });
}

Recording StopRecording() {
  const absl::Cleanup release = [] { tracing = false; };
  const RaceHidden hidden;
  gort::internal::Subscribe(nullptr);
  Recording recording;
  recording.began = began;
  std::array<Rings, shards.size()> all;
  for (size_t i = 0; i < shards.size(); ++i) {
    const SpinLockHolder hold(shards[i].lock);
    all[i] = std::exchange(shards[i].rings, {});
    if (const Ring<Record>& ring = all[i].records;
        ring.pushed() > ring.size()) {
      recording.began = std::max(recording.began, ring[0].time);
    }
  }
  recording.ended = RealNow();
  recording.processors = gort::internal::ReadSchedulerCounts().procs_ever;
  const absl::Cleanup unmap = [] { munmap(memory.data(), memory.size()); };
  for (const Rings& rings : all) Collect(rings, recording);
  recording.dropped -= std::ssize(recording.records);
  std::ranges::sort(recording.records, {}, &Record::time);
  return recording;
}

// What is known of a goroutine's time off its P.
struct Absence {
  const Record* park = nullptr;
  const Record* wake = nullptr;  // kSpawn or kReady.
};

struct Turn {
  const Record* run;
  Absence before;
};

// Writes one event to a line.
class TraceWriter {
 public:
  TraceWriter(const Recording& recording, Printer& out)
      : recording_(recording), out_(out) {}

  void Write() {
    out_
        << R"({"displayTimeUnit":"ns","otherData":{"dropped events":)"
        << recording_.dropped << "},\"traceEvents\":[\n"
        << R"({"ph":"M","pid":1,"name":"process_name","args":{"name":"gort"}})";
    for (int p = kNoProcessor; p < recording_.processors; ++p) {
      Begin("M", p, "thread_name")
          << R"(,"args":{"name":)"
          << Quoted{p == kNoProcessor ? "no P" : "P" + std::to_string(p)}
          << "}}";
    }
    for (const Record& record : recording_.records) Add(record);
    for (const auto& [processor, turn] : turns_) {
      WriteTurn(turn, recording_.ended, "end of trace");
    }
    (out_ << "\n]}\n").Flush();
  }

 private:
  void Add(const Record& record) {
    switch (record.event) {
      case Event::kSpawn:
        return WriteWake(record, "go");
      case Event::kReady:
        return WriteWake(record, "wake");
      case Event::kRun:
        return BeginTurn(record);
      case Event::kPark:
        absences_[record.goroutine].park = &record;
        return EndTurn(record, WaitReasonText(record.wait_reason));
      case Event::kYield:
        return EndTurn(record, "yield");
      case Event::kExit:
        return EndTurn(record, "exit");
      case Event::kSteal:
        BeginMark(record, "steal") << R"(,"from P":)" << record.detail << "}}";
        return;
      case Event::kHandOff:
        BeginMark(record, "hand-off") << "}}";
        return EndTurn(record, "syscall");
      case Event::kPreempt:
        BeginMark(record, "preempt") << "}}";
        return EndTurn(record, "preempted");
    }
  }

  void BeginTurn(const Record& run) {
    EndTurn(run, "unknown");
    const auto absence = absences_.extract(run.goroutine);
    turns_[run.processor] = {&run, absence ? absence.mapped() : Absence{}};
  }

  void EndTurn(const Record& record, std::string_view why) {
    if (const auto turn = turns_.extract(record.processor)) {
      WriteTurn(turn.mapped(), record.time, why);
    }
  }

  void WriteTurn(const Turn& turn, Nanos end, std::string_view why) {
    const Record& run = *turn.run;
    const auto [park, wake] = turn.before;
    std::string title = "G" + std::to_string(run.goroutine);
    if (const auto name = recording_.names.find(run.goroutine);
        name != recording_.names.end()) {
      title += " " + name->second;
    }
    BeginSlice(run, title, end);
    if (wake != nullptr) WriteArrow(*wake, "flow_in");
    BeginArguments(run) << R"(,"stopped for":)" << Quoted{why};
    if (park != nullptr) {
      out_ << R"(,"waited for":)" << Quoted{WaitReasonText(park->wait_reason)};
    }
    if (wake != nullptr && wake->detail != 0) {
      out_ << (wake->event == Event::kSpawn ? R"(,"started by":)"
                                            : R"(,"woken by":)")
           << wake->detail;
    }
    if (run.detail != 0)
      out_ << R"(,"created by":)" << Quoted{FunctionAt(run.detail)};
    out_ << "}}";
  }

  void WriteWake(const Record& wake, std::string_view title) {
    absences_[wake.goroutine].wake = &wake;
    BeginSlice(wake, title, wake.time);
    WriteArrow(wake, "flow_out");
    BeginArguments(wake) << "}}";
  }

  void WriteArrow(const Record& wake, std::string_view end) {
    out_ << R"(,"bind_id":)" << &wake - recording_.records.data() + 1 << ","
         << Quoted{end} << ":true";
  }

  // Lane 0 would be taken for the kernel's idle thread.
  Printer& Begin(std::string_view phase, int processor,
                 std::string_view title) {
    return out_ << ",\n{\"ph\":" << Quoted{phase} << R"(,"pid":1,"tid":)"
                << processor + 2 << R"(,"name":)" << Quoted{title};
  }

  void BeginSlice(const Record& record, std::string_view title, Nanos end) {
    Begin("X", record.processor, title);
    WriteMicroseconds("ts", record.time - recording_.began);
    WriteMicroseconds("dur", end - record.time);
  }

  Printer& BeginMark(const Record& record, std::string_view title) {
    Begin("i", record.processor, title) << R"(,"s":"t")";
    WriteMicroseconds("ts", record.time - recording_.began);
    return BeginArguments(record);
  }

  Printer& BeginArguments(const Record& record) {
    return out_ << R"(,"args":{"goroutine":)" << record.goroutine;
  }

  void WriteMicroseconds(std::string_view key, Nanos nanos) {
    out_ << "," << Quoted{key} << ":" << nanos / 1000 << "." << nanos / 100 % 10
         << nanos / 10 % 10 << nanos % 10;
  }

  const std::string& FunctionAt(int64_t pc) {
    std::string& name = functions_[pc];
    if (name.empty()) {
      gort::internal::NameFrame(
          static_cast<uintptr_t>(pc),
          [&](const auto& frame) { name = frame.function; });
    }
    return name;
  }

  const Recording& recording_;
  Printer& out_;
  std::map<int, Turn> turns_;            // By P.
  std::map<int64_t, Absence> absences_;  // By goroutine.
  std::map<int64_t, std::string> functions_;
};

}  // namespace
}  // namespace gort::debug::internal

namespace gort::debug {

absl::Status StartTrace(std::ostream& out, const TraceOptions& options) {
  if (options.buffer_size < 1 << 20 || options.buffer_size > int64_t{4} << 30) {
    return absl::InvalidArgumentError(
        "the trace's buffer_size must be from 1 MiB to 4 GiB");
  }
  if (!out)
    return absl::FailedPreconditionError("the trace's stream has failed");
  if (internal::tracing.exchange(true)) {
    return absl::FailedPreconditionError("tracing is already enabled");
  }
  internal::StartRecording(static_cast<size_t>(options.buffer_size));
  internal::trace_stream = &out;
  return absl::OkStatus();
}

absl::Status StopTrace() {
  std::ostream* const out = internal::trace_stream.exchange(nullptr);
  if (out == nullptr) return absl::OkStatus();
  const auto write = [&](std::string_view text) {
    out->write(text.data(), std::ssize(text));
  };
  gort::internal::Printer printer(write);
  internal::TraceWriter(internal::StopRecording(), printer).Write();
  if (out->flush()) return absl::OkStatus();
  return absl::DataLossError("cannot write the trace");
}

}  // namespace gort::debug
