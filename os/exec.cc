// A Cmd may be moved or dropped while its child runs, so whatever a goroutine
// needs is in an Execution, which they share. Its life has four steps:
//
// 1. Start makes the pipes, starts the child, closes the child's ends, and
//    starts a goroutine, a "copier", for each stream that is not a file.
// 2. If the context ends, Interrupt calls Cancel and starts WaitDelay's timer.
// 3. Finish reaps the child. It then makes sure that Interrupt has ended or
//    will never run, starts the timer if nobody has, and waits for the copiers.
//    Wait calls it, or else a goroutine does when the Cmd is dropped.
// 4. If the timer fires first, Expire kills the child and closes the pipes,
//    which ends both of Finish's waits.

#include "gort/os/exec.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <concepts>
#include <cstddef>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <initializer_list>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/string_view.h"
#include "gort/chan/chan.h"
#include "gort/context/context.h"
#include "gort/errors/errors.h"
#include "gort/gort.h"
#include "gort/internal/sched/spawn/spawn.h"
#include "gort/internal/sched/wait/schedule_point.h"
#include "gort/io/io.h"
#include "gort/os/internal/child_process.h"
#include "gort/os/os.h"
#include "gort/sync/mutex.h"
#include "gort/sync/wait_group.h"
#include "gort/time/time.h"

namespace gort::internal {
namespace {

constexpr char kExitCodePayload[] = "gort.exec/exit_code";  // In decimal.
constexpr char kStderrPayload[] = "gort.exec/stderr";

absl::Status Misuse(std::string_view text) {
  return errors::New(absl::StatusCode::kFailedPrecondition,
                     std::string("exec: ").append(text));
}

// It takes a view because Clang and GCC give Cord's constructor from a
// temporary string different symbols, and Abseil may be built by the other.
void SetPayload(absl::Status& err, const char* name, absl::string_view text) {
  err.SetPayload(name, absl::Cord(text));
}

absl::Status ExitError(const os::ProcessState& state) {
  absl::Status err = errors::New(state.String());
  SetPayload(err, kExitCodePayload, absl::StrCat(state.ExitCode()));
  return err;
}

// Searching for programs.

std::string Clean(const std::filesystem::path& path) {
  std::string text = path.lexically_normal();
  if (text.size() > 1 && text.ends_with('/')) text.pop_back();
  return text;
}

absl::Status CheckExecutable(const std::string& path) {
  struct stat status;
  if (HasNul(path)) return errors::FromErrno(EINVAL, "stat " + path);
  if (::stat(path.c_str(), &status) != 0) {
    const int error = errno;
    return errors::FromErrno(error, "stat " + path);
  }
  if (S_ISDIR(status.st_mode)) return errors::FromErrno(EISDIR);
  if (::eaccess(path.c_str(), X_OK) != 0) return errors::FromErrno(errno);
  return absl::OkStatus();
}

// Sets `path` if it succeeds, and also if it returns ErrDot.
absl::Status SearchPath(const std::string& name, std::string& path) {
  const char* const directories = std::getenv("PATH");
  if (directories == nullptr || *directories == '\0') return exec::ErrNotFound;
  // Joined to an entry of $PATH, these would name that entry or its parent.
  if (name.empty() || name == "." || name == "..") return exec::ErrNotFound;
  for (const auto directory : absl::StrSplit(directories, ':')) {
    const std::string candidate =
        Clean(std::filesystem::path(std::string(directory)) / name);
    if (!CheckExecutable(candidate).ok()) continue;
    path = candidate;
    if (!path.starts_with('/')) return exec::ErrDot;
    return absl::OkStatus();
  }
  return exec::ErrNotFound;
}

bool HasSlash(const std::string& name) { return name.find('/') != name.npos; }

absl::Status LookUp(const std::string& name, std::string& path) {
  path = name;
  const absl::Status err =
      HasSlash(name) ? CheckExecutable(name) : SearchPath(name, path);
  return errors::Wrap(
      err, absl::StrCat("exec: \"", absl::Utf8SafeCHexEscape(name), "\""));
}

// The environment.

// Keeps the last entry for each key. A key may itself start with '='. An entry
// that has no key is passed on as it is, as in Go.
std::vector<std::string> WithoutDuplicates(
    const std::vector<std::string>& entries) {
  std::vector<std::string> kept;
  std::set<std::string_view> keys;
  for (auto entry = entries.rbegin(); entry != entries.rend(); ++entry) {
    if (entry->empty()) continue;
    const size_t key_size = entry->find('=', 1);
    if (key_size == std::string::npos ||
        keys.insert(std::string_view(*entry).substr(0, key_size)).second) {
      kept.push_back(*entry);
    }
  }
  std::ranges::reverse(kept);
  return kept;
}

// Streams.

// The file that `stream` is, or null.
template <typename Stream>
os::File FileOf(const Stream& stream) {
  const os::File* file = stream.template As<os::File>();
  if (file == nullptr) file = stream.template As<const os::File>();
  return file == nullptr ? os::File() : *file;
}

// Feeds the child. A child need not read all of its input, so EPIPE from the
// pipe is no failure, though the same error from `source` is.
absl::Status Feed(const os::File& pipe, const io::Reader& source) {
  struct Sink {
    io::Result Write(std::string_view data) {
      io::Result result = pipe.Write(data);
      broken = errors::Errno(result.err) == EPIPE;
      return result;
    }
    const os::File& pipe;
    bool broken = false;
  } sink{pipe};
  const absl::Status err = io::Copy(std::ref(sink), source).err;
  return sink.broken ? absl::OkStatus() : err;
}

// Makes the Writes of all writers that share `turn` take turns.
struct TurnTaker {
  io::Result Write(std::string_view data) const {
    const std::lock_guard hold(*turn);
    return writer.Write(data);
  }

  io::Writer writer;
  std::shared_ptr<sync::Mutex> turn;
};

// Keeps the beginning and the end of what is written to it, in bounded memory.
class Excerpt {
 public:
  io::Result Write(std::string_view data) {
    text_.append(data);
    // Trimming moves the whole end, so it waits until that has doubled.
    if (text_.size() > 3 * kKept) Trim();
    return {data.size()};
  }

  std::string Take() {
    Trim();
    if (omitted_ > 0) {
      text_.insert(kKept,
                   absl::StrCat("\n... omitting ", omitted_, " bytes ...\n"));
    }
    return std::move(text_);
  }

 private:
  static constexpr size_t kKept = 32 << 10;  // At each end.

  void Trim() {
    if (text_.size() <= 2 * kKept) return;
    const size_t excess = text_.size() - 2 * kKept;
    text_.erase(kKept, excess);
    omitted_ += excess;
  }

  std::string text_;
  size_t omitted_ = 0;
};

void CloseAll(const std::vector<os::File>& files) {
  for (const os::File& file : files) file.Close().IgnoreError();
}

}  // namespace

class Execution : public std::enable_shared_from_this<Execution> {
 public:
  static Execution& Of(exec::Cmd& cmd) {
    std::shared_ptr<Execution>& execution = cmd.unexported.execution_;
    if (execution == nullptr) execution = std::make_shared<Execution>();
    return *execution;
  }

  // Sets the context, and returns the default Cancel.
  std::function<absl::Status()> BindTo(context::Context ctx) {
    ctx_ = std::move(ctx);
    return Killer();
  }

  // Sets `stream`, which is the field `name` of the Cmd, to the child's end of
  // a new pipe, and returns the other end.
  template <typename Stream>
  absl::StatusOr<os::File> PipeForUser(Stream& stream, std::string name) {
    if (stream != nullptr) return Misuse(name + " already set");
    if (process_) return Misuse(name + "Pipe after process started");
    const absl::StatusOr<Pipe> pipe = NewPipe<Stream>();
    if (!pipe.ok()) return pipe.status();
    stream = pipe->child_end;
    user_ends_.push_back(pipe->our_end);
    return pipe->our_end;
  }

  absl::Status Start(exec::Cmd& cmd);
  absl::Status Wait(exec::Cmd& cmd);
  // The Cmd is being dropped.
  void Abandon();

 private:
  struct Pipe {
    os::File child_end;
    os::File our_end;
  };

  struct Copier {
    os::File pipe;
    std::function<absl::Status()> copy;
  };

  // A Reader is the child's input, so the child gets the end that reads.
  template <typename Stream>
  absl::StatusOr<Pipe> NewPipe() {
    absl::StatusOr<std::pair<os::File, os::File>> ends = os::Pipe();
    if (!ends.ok()) return ends.status();
    Pipe pipe = {.child_end = ends->first, .our_end = ends->second};
    if (std::same_as<Stream, io::Writer>) {
      std::swap(pipe.child_end, pipe.our_end);
    }
    child_ends_.push_back(pipe.child_end);
    return pipe;
  }

  // Appends to `files` what the child gets for `stream`. If that is a new pipe,
  // it appends to `copiers` too.
  template <typename Stream>
  absl::Status Connect(const Stream& stream, std::vector<os::File>& files,
                       std::vector<Copier>& copiers) {
    files.push_back(FileOf(stream));
    if (stream == nullptr || files.back()) return absl::OkStatus();
    const absl::StatusOr<Pipe> pipe = NewPipe<Stream>();
    if (!pipe.ok()) return pipe.status();
    files.back() = pipe->child_end;
    copier_ends_.push_back(pipe->our_end);
    copiers.push_back({pipe->our_end, [stream, end = pipe->our_end] {
                         if constexpr (std::same_as<Stream, io::Writer>) {
                           return io::Copy(stream, end).err;
                         } else {
                           return Feed(end, stream);
                         }
                       }});
    return absl::OkStatus();
  }

  std::function<absl::Status()> Killer() {
    return [self = shared_from_this()] { return self->process_.Kill(); };
  }

  absl::Status Launch(const exec::Cmd& cmd, std::vector<Copier>& copiers);
  void RunCopier(Copier copier);
  void Interrupt();
  void StartDelay();
  void Expire();
  absl::Status Finish();

  // Only the Cmd's own calls write these. Goroutines read them only once Start
  // has set them for good.
  context::Context ctx_;
  bool start_called_ = false;
  bool waited_ = false;
  os::Process process_;
  time::Duration delay_ = {};
  std::vector<os::File> child_ends_;
  std::vector<os::File> copier_ends_;
  std::function<bool()> stop_watching_;  // Null if there is no context.
  Chan<Unit> interrupted_;               // Closed when Interrupt has ended.

  sync::WaitGroup copying_;

  // Held while `cancel_` runs, so that Abandon can wait for it.
  sync::Mutex cancel_mutex_;
  std::function<absl::Status()> cancel_;

  sync::Mutex mutex_;  // Guards the rest, once the child has started.
  std::vector<os::File> user_ends_;
  int running_copiers_ = 0;
  time::Timer timer_;
  absl::Status interrupt_error_;
  absl::Status copy_error_;
};

absl::Status Execution::Start(exec::Cmd& cmd) {
  if (std::exchange(start_called_, true)) return Misuse("already started");
  std::vector<Copier> copiers;
  const absl::Status err = Launch(cmd, copiers);
  // The other ends see the pipes close only once the child alone holds these.
  CloseAll(std::exchange(child_ends_, {}));
  if (!err.ok()) {
    CloseAll(copier_ends_);
    CloseAll(user_ends_);
    return err;
  }
  cmd.Process = process_;
  cancel_ = cmd.Cancel;
  delay_ = cmd.WaitDelay;
  running_copiers_ = static_cast<int>(copiers.size());
  copying_.Add(running_copiers_);
  for (Copier& copier : copiers) {
    Go({.name = "exec copier"}, &Execution::RunCopier, shared_from_this(),
       std::move(copier));
  }
  if (ctx_) {
    interrupted_ = MakeChan<Unit>();
    stop_watching_ = context::AfterFunc(
        ctx_, [self = shared_from_this()] { self->Interrupt(); });
  }
  return absl::OkStatus();
}

// Sets `process_` if it succeeds.
absl::Status Execution::Launch(const exec::Cmd& cmd,
                               std::vector<Copier>& copiers) {
  if (!cmd.Err.ok()) return cmd.Err;
  if (cmd.Path.empty()) return Misuse("no command");
  if (cmd.Cancel && !ctx_) {
    return Misuse(
        "command with a non-nil Cancel was not created with CommandContext");
  }
  if (absl::Status err = ctx_ ? ctx_.Err() : absl::OkStatus(); !err.ok()) {
    return err;
  }
  if (std::ranges::any_of(cmd.Env, HasNul)) {
    return errors::New(absl::StatusCode::kInvalidArgument,
                       "exec: environment variable contains NUL");
  }

  // Go can compare nearly any two writers. C++ cannot compare copies of a type
  // that has no ==, so those get a pipe each but are never called together.
  io::Writer out = cmd.Stdout;
  io::Writer error_out = cmd.Stderr;
  const bool shared = out == error_out;
  if (!shared && MayBeSameStream(out, error_out)) {
    const auto turn = std::make_shared<sync::Mutex>();
    out = TurnTaker{out, turn};
    error_out = TurnTaker{error_out, turn};
  }
  std::vector<os::File> files;
  absl::Status err = Connect(cmd.Stdin, files, copiers);
  if (err.ok()) err = Connect(out, files, copiers);
  if (err.ok() && !shared) err = Connect(error_out, files, copiers);
  if (!err.ok()) return err;
  if (shared) files.push_back(files.back());
  files.insert(files.end(), cmd.ExtraFiles.begin(), cmd.ExtraFiles.end());

  absl::StatusOr<os::Process> process = ChildProcess::Start(
      {.path = cmd.Path,
       .args = cmd.Args.empty() ? std::vector{cmd.Path} : cmd.Args,
       .environment = cmd.Environ(),
       .directory = cmd.Dir,
       .files = std::move(files),
       .new_group = cmd.Setpgid});
  if (process.ok()) process_ = *process;
  return process.status();
}

void Execution::RunCopier(Copier copier) {
  // The exchange releases the user's stream before Wait can return.
  const absl::Status err = std::exchange(copier.copy, nullptr)();
  {
    const std::lock_guard hold(mutex_);
    --running_copiers_;
    copy_error_.Update(err);
  }
  // This ends the child's input, or else stops a child that is still writing
  // after its writer has failed.
  copier.pipe.Close().IgnoreError();
  copying_.Done();
}

void Execution::Interrupt() {
  absl::Status err;
  if (const std::lock_guard hold(cancel_mutex_); cancel_) {
    err = cancel_();
    if (errors::Is(err, os::ErrProcessDone)) {
      err = absl::OkStatus();  // The child finished by itself.
    } else {
      err = err.ok() ? ctx_.Err() : errors::Wrap(err, "exec: canceling Cmd");
    }
  }
  {
    const std::lock_guard hold(mutex_);
    interrupt_error_ = err;
    StartDelay();
  }
  interrupted_.Close();
}

// The caller holds `mutex_`.
void Execution::StartDelay() {
  if (delay_ == time::Duration::zero() || timer_) return;
  timer_ = time::AfterFunc(delay_, [weak = weak_from_this()] {
    if (const std::shared_ptr<Execution> self = weak.lock()) self->Expire();
  });
}

void Execution::Expire() {
  const std::lock_guard hold(mutex_);
  const absl::Status err = process_.Kill();
  if (!err.ok() && err != os::ErrProcessDone) {
    interrupt_error_ = errors::Wrap(err, "exec: killing Cmd");
  }
  if (running_copiers_ > 0) {
    // Being set, this hides the errors that the closing gives the copiers.
    copy_error_ = exec::ErrWaitDelay;
    CloseAll(copier_ends_);
  }
  // A reader of StdoutPipe calls Wait only after the end of the output, which
  // a grandchild could put off for ever.
  CloseAll(user_ends_);
}

// Returns the first of Interrupt's and the copiers' errors.
absl::Status Execution::Finish() {
  process_.Wait().IgnoreError();
  if (stop_watching_ && !std::exchange(stop_watching_, nullptr)()) {
    interrupted_.Recv();
  }
  if (const std::lock_guard hold(cancel_mutex_); cancel_) {
    cancel_ = nullptr;  // It may own this object.
  }
  if (const std::lock_guard hold(mutex_); running_copiers_ > 0) StartDelay();
  copying_.Wait();

  const std::lock_guard hold(mutex_);
  if (timer_) timer_.Stop();
  CloseAll(user_ends_);
  return interrupt_error_.ok() ? copy_error_ : interrupt_error_;
}

absl::Status Execution::Wait(exec::Cmd& cmd) {
  if (!process_) return Misuse("not started");
  if (waited_) return Misuse("Wait was already called");
  const absl::Status err = Finish();
  waited_ = true;
  const absl::StatusOr<os::ProcessState> state = process_.Wait();
  if (!state.ok()) return state.status();
  cmd.ProcessState = *state;
  return state->Success() ? err : ExitError(*state);
}

void Execution::Abandon() {
  if (!process_ || waited_) return;
  // The user's Cancel most likely refers to the Cmd.
  if (const std::lock_guard hold(cancel_mutex_); cancel_) cancel_ = Killer();
  {
    // Their holders may have more to read. Each closes with its last handle.
    const std::lock_guard hold(mutex_);
    user_ends_.clear();
  }
  // The program did not ask for this goroutine, so counts and leak checks omit
  // it. In a bubble it must be an ordinary one, to use the bubble's timers.
  const SpawnOptions options = {.name = "exec reaper", .system = !InBubble()};
  Spawn([self = shared_from_this()] { self->Finish().IgnoreError(); },
        &options);
}

}  // namespace gort::internal

namespace gort::exec {

using internal::Execution;

Cmd::Unexported::~Unexported() {
  if (execution_ != nullptr) execution_->Abandon();
}

absl::Status Cmd::Start() { return Execution::Of(*this).Start(*this); }

absl::Status Cmd::Wait() { return Execution::Of(*this).Wait(*this); }

absl::Status Cmd::Run() {
  const absl::Status err = Start();
  return err.ok() ? Wait() : err;
}

OutputResult Cmd::Output() {
  if (Stdout != nullptr) return {.err = internal::Misuse("Stdout already set")};
  const io::Buffer out;
  Stdout = out;
  std::shared_ptr<internal::Excerpt> excerpt;
  if (Stderr == nullptr) {
    excerpt = std::make_shared<internal::Excerpt>();
    Stderr = excerpt;
  }
  absl::Status err = Run();
  if (excerpt != nullptr && err.GetPayload(internal::kExitCodePayload)) {
    internal::SetPayload(err, internal::kStderrPayload, excerpt->Take());
  }
  return {out.String(), std::move(err)};
}

OutputResult Cmd::CombinedOutput() {
  if (Stdout != nullptr) return {.err = internal::Misuse("Stdout already set")};
  if (Stderr != nullptr) return {.err = internal::Misuse("Stderr already set")};
  const io::Buffer out;
  Stderr = Stdout = out;
  absl::Status err = Run();
  return {out.String(), std::move(err)};
}

absl::StatusOr<os::File> Cmd::StdinPipe() {
  return Execution::Of(*this).PipeForUser(Stdin, "Stdin");
}

absl::StatusOr<os::File> Cmd::StdoutPipe() {
  return Execution::Of(*this).PipeForUser(Stdout, "Stdout");
}

absl::StatusOr<os::File> Cmd::StderrPipe() {
  return Execution::Of(*this).PipeForUser(Stderr, "Stderr");
}

std::vector<std::string> Cmd::Environ() const {
  if (Env != nullptr) return internal::WithoutDuplicates(Env);
  std::vector<std::string> entries;
  // clearenv leaves `environ` null.
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    entries.emplace_back(*entry);
  }
  if (!Dir.empty()) {
    std::error_code error;
    const std::filesystem::path pwd = std::filesystem::absolute(Dir, error);
    if (!error) entries.push_back("PWD=" + internal::Clean(pwd));
  }
  return internal::WithoutDuplicates(entries);
}

std::string Cmd::String() const {
  if (!Err.ok()) return absl::StrJoin(Args, " ");
  std::string text = Path;
  for (size_t i = 1; i < Args.size(); ++i) absl::StrAppend(&text, " ", Args[i]);
  return text;
}

Cmd Command(Arg name, std::vector<std::string> args) {
  Cmd cmd = {.Path = name.text, .Args = std::move(args)};
  if (!name.text.empty() && !internal::HasSlash(name.text)) {
    cmd.Err = internal::LookUp(name.text, cmd.Path);
  }
  cmd.Args.insert(cmd.Args.begin(), std::move(name.text));
  return cmd;
}

Cmd Command(Arg name, std::initializer_list<Arg> args) {
  Cmd cmd = Command(std::move(name));
  for (const Arg& arg : args) cmd.Args.push_back(arg.text);
  return cmd;
}

namespace {

Cmd WithContext(context::Context ctx, Cmd cmd) {
  if (ctx == nullptr) throw Panic("nil Context");
  cmd.Cancel = Execution::Of(cmd).BindTo(std::move(ctx));
  return cmd;
}

}  // namespace

Cmd CommandContext(context::Context ctx, Arg name,
                   std::vector<std::string> args) {
  return WithContext(std::move(ctx), Command(std::move(name), std::move(args)));
}

Cmd CommandContext(context::Context ctx, Arg name,
                   std::initializer_list<Arg> args) {
  return WithContext(std::move(ctx), Command(std::move(name), args));
}

absl::StatusOr<std::string> LookPath(const Arg& name) {
  std::string path;
  if (absl::Status err = internal::LookUp(name.text, path); !err.ok()) {
    return err;
  }
  return path;
}

int ExitCode(const absl::Status& err) {
  if (err.ok()) return 0;
  const auto payload = err.GetPayload(internal::kExitCodePayload);
  int code = -1;
  return payload && absl::SimpleAtoi(std::string(*payload), &code) ? code : -1;
}

std::string Stderr(const absl::Status& err) {
  return std::string(
      err.GetPayload(internal::kStderrPayload).value_or(absl::Cord()));
}

}  // namespace gort::exec
