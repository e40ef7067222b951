#include "gort/debug/internal/trace_json.h"

#include <cstdint>
#include <map>
#include <ostream>
#include <string>
#include <string_view>

#include "gort/internal/base/printer.h"
#include "gort/internal/report/traceback.h"

namespace gort::debug::internal {
namespace {

using gort::internal::Event;
using gort::internal::Nanos;
using gort::internal::Printer;
using gort::internal::Quoted;

// What is known of a goroutine's time off its P.
struct Absence {
  const Record* park = nullptr;
  const Record* wake = nullptr;  // kSpawn or kReady.
};

struct Turn {
  const Record* run;
  Absence before;
};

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
    out_ << "\n]}\n";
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

void WriteTraceJson(const Recording& recording, std::ostream& out) {
  const auto write = [&](std::string_view text) {
    out.write(text.data(), std::ssize(text));
  };
  Printer printer(write);
  TraceWriter(recording, printer).Write();
  printer.Flush();
}

}  // namespace gort::debug::internal
