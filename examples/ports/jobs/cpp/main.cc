// Runs programs for clients that prove who they are by mutual TLS. A port of
// ../go, which describes the configuration and the commands.

#include <sys/file.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <deque>
#include <filesystem>
#include <functional>
#include <iostream>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "gort/context/context.h"
#include "gort/errors/errors.h"
#include "gort/gort.h"
#include "gort/io/bufio.h"
#include "gort/os/exec.h"
#include "gort/os/os.h"
#include "gort/signal/signal.h"
#include "gort/sync/sync.h"
#include "gort/time/time.h"
#include "gort/tls/tls.h"

namespace jobs {
namespace {

namespace bufio = gort::bufio;
namespace context = gort::context;
namespace errors = gort::errors;
namespace exec = gort::exec;
namespace fs = std::filesystem;
namespace io = gort::io;
namespace os = gort::os;
namespace sync = gort::sync;
namespace time = gort::time;
namespace tls = gort::tls;
using absl::StrCat;
using namespace std::chrono_literals;
using Words = std::vector<std::string>;

constexpr int kMaxLine = 64 << 10;

// Returns the words of a line, and none for a comment.
absl::StatusOr<Words> Split(absl::string_view line) {
  line = absl::StripAsciiWhitespace(absl::StripPrefix(line, "\uFEFF"));
  const auto is_control = [](uint8_t c) { return c < ' ' && c != '\t'; };
  if (std::ranges::any_of(line, is_control)) {
    return errors::New("control character: use UTF-8, with LF or CRLF");
  }
  Words words;
  if (absl::StartsWith(line, "#")) return words;
  char quote = 0;
  bool in_word = false;
  for (const char c : line) {
    if (quote == 0 && (c == ' ' || c == '\t')) {
      in_word = false;
      continue;
    }
    if (!std::exchange(in_word, true)) words.emplace_back();
    if (c == quote) {
      quote = 0;
    } else if (quote == 0 && (c == '"' || c == '\'')) {
      quote = c;
    } else {
      words.back() += c;
    }
  }
  if (quote != 0) return errors::New("unclosed quote");
  return words;
}

// Returns 0 unless the word is a number from 1 to `limit`.
size_t Number(const std::string& word, size_t limit) {
  size_t n;
  return absl::SimpleAtoi(word, &n) && n <= limit ? n : 0;
}

constexpr const char* kSettingNames[] = {"address", "cert",    "key",
                                         "ca",      "journal", "workers"};

struct Config {
  absl::Status Set(absl::string_view line);
  // Also enters the file's directory.
  absl::Status Load(std::string path, std::span<const char* const> required);

  std::map<std::string, std::string> settings;
  std::map<std::string, std::string> programs;
  tls::Config tls;
};

absl::Status Config::Set(absl::string_view line) {
  absl::StatusOr<Words> split = Split(line);
  if (!split.ok() || split->empty()) return split.status();
  Words& words = *split;
  auto* table = &settings;
  if (words[0] == "program") {
    if (words.size() != 3) return errors::New("usage: program NAME FILE");
    const absl::StatusOr<std::string> path = exec::LookPath(words[2]);
    if (!path.ok()) return path.status();
    table = &programs;
    words = {words[1], *path};
  } else if (std::ranges::count(kSettingNames, words[0]) == 0) {
    return errors::New("unknown setting '" + words[0] + "'");
  } else if (words.size() != 2) {
    return errors::New("usage: " + words[0] + " VALUE");
  }
  if (table->emplace(words[0], words[1]).second) return absl::OkStatus();
  return errors::New(words[0] + " is set twice");
}

absl::Status Config::Load(std::string path,
                          std::span<const char* const> required) {
  const absl::StatusOr<std::string> text = os::ReadFile(path);
  if (!text.ok()) return text.status();
  std::error_code error;
  fs::current_path(fs::absolute(path).parent_path(), error);
  if (error) return errors::FromErrno(error.value(), "chdir");
  for (int i = 1; const auto line : absl::StrSplit(*text, '\n')) {
    const absl::Status err = errors::Wrap(Set(line), StrCat(path, ":", i++));
    if (!err.ok()) return err;
  }
  for (const char* name : required) {
    if (settings[name].empty()) {
      return errors::New(StrCat(path, ": ", name, " is not set"));
    }
  }
  const auto cert = tls::LoadX509KeyPair(settings["cert"], settings["key"]);
  if (!cert.ok()) return cert.status();
  const absl::StatusOr<std::string> pem = os::ReadFile(settings["ca"]);
  if (!pem.ok()) return pem.status();
  const tls::CertPool pool = *pem;
  if (!pool.Err().ok()) return errors::New(settings["ca"] + ": no certificate");
  tls = {.Certificates = {*cert},
         .RootCAs = pool,
         .ClientCAs = pool,
         .ClientAuth = tls::RequireAndVerifyClientCert};
  return absl::OkStatus();
}

// Has a line for each event: "job N COMMAND" or "end N RESULT".
struct Journal {
  // Passes each record to `replay`, and cuts off a last one that a crash tore.
  absl::Status Open(const std::string& path,
                    std::function<bool(const std::string& record)> replay) {
    const auto opened = os::OpenFile(path, O_RDWR | O_CREAT | O_APPEND, 0600);
    if (!opened.ok()) return opened.status();
    file = *opened;
    if (flock(file.Fd(), LOCK_EX | LOCK_NB) != 0) {
      return errors::FromErrno(errno, path + " is in use");
    }
    const bufio::Reader records = bufio::NewReader(file);
    for (int64_t line = 1, size = 0;; ++line) {
      const auto [record, err] = records.ReadString('\n');
      if (!err.ok() && err != io::Eof) return err;
      const std::string kind = record.substr(0, 4);
      if (err == io::Eof &&
          (absl::StartsWith("job ", kind) || absl::StartsWith("end ", kind))) {
        if (absl::Status cut = file.Truncate(size); !cut.ok()) return cut;
        break;
      }
      if (err == io::Eof || !replay(record.substr(0, record.size() - 1))) {
        return errors::New(StrCat(path, ":", line, ": not a journal's record"));
      }
      size += std::ssize(record);
    }
    // A new file's name has to reach the disk too.
    const auto directory = os::Open(fs::absolute(path).parent_path());
    return directory.ok() ? directory->Sync() : directory.status();
  }

  absl::Status Add(const char* kind, size_t id, absl::string_view text) {
    const std::lock_guard hold(mu);
    const std::string record = StrCat(kind, " ", id, " ", text, "\n");
    if (failure.ok()) failure = file.Write(record).err;
    if (failure.ok()) failure = file.Sync();
    return failure;
  }

  sync::Mutex mu;
  os::File file;
  // After a failure the file may end in half a record, so no more can follow.
  absl::Status failure;
};

struct Job {
  const size_t id;
  const Words words;  // "run", the seconds, the program and its arguments.

  // The server's mutex guards the rest.
  std::string state = "queued";  // Or "running", or the result.
  bool ended = false;
  int64_t writes = 0;  // Counts the additions to its output.
};

bool IsRun(const Words& words) {
  return words.size() >= 3 && words[0] == "run" && Number(words[1], 1'000'000);
}

struct Server {
  // Makes a change, and wakes all who wait for one.
  void Update(const std::function<void()>& change) {
    const std::lock_guard hold(mu);
    change();
    changed.Broadcast();
  }

  // Waits until `ready`, which runs under the mutex, returns true.
  absl::Status Await(const std::function<bool()>& ready) {
    const std::lock_guard hold(mu);
    while (ctx.Err().ok()) {
      if (ready()) return absl::OkStatus();
      changed.Wait();
    }
    return errors::New("shutting down");
  }

  std::string OutputPath(size_t id) const {
    return StrCat(config.settings.at("journal"), ".", id);
  }

  bool Replay(const std::string& record);
  absl::Status Execute(Job& job);
  void Work();
  absl::Status Submit(absl::string_view line, Words words, bufio::Writer out);
  absl::Status Watch(Job& job, bufio::Writer out);
  absl::Status Obey(const std::string& line, bufio::Writer out);
  absl::Status Converse(gort::net::Conn conn);

  const context::Context ctx;
  const Config& config;
  Journal journal = {};
  sync::Mutex submitting = {};  // Keeps the jobs in the journal's order.

  sync::Mutex mu = {};
  sync::Cond changed{mu};
  std::deque<Job> jobs = {};
  size_t taken = 0;  // No job before this one is queued.
};

bool Server::Replay(const std::string& record) {
  const Words parts = absl::StrSplit(record, absl::MaxSplits(' ', 2));
  if (parts.size() != 3) return false;
  if (size_t id = Number(parts[1], jobs.size()); parts[0] == "end" && id > 0) {
    jobs[id - 1].state = parts[2];
    return jobs[id - 1].ended = true;
  }
  const size_t id = jobs.size() + 1;
  const absl::StatusOr<Words> words = Split(parts[2]);
  if (parts[0] != "job" || Number(parts[1], id) != id || !words.ok() ||
      !IsRun(*words)) {
    return false;
  }
  jobs.push_back({id, *words});
  return true;
}

// Adds to a job's file, and tells those who watch it.
struct Output {
  io::Result Write(std::string_view data) const {
    const absl::Cleanup tell = [&] { server.Update([&] { ++job.writes; }); };
    return file.Write(data);
  }

  Server& server;
  Job& job;
  os::File file;
};

absl::Status Server::Execute(Job& job) {
  // The configuration may have changed since the job was queued.
  const auto program = config.programs.find(job.words[2]);
  if (program == config.programs.end()) {
    return errors::New("program no longer allowed");
  }
  const auto file =
      os::OpenFile(OutputPath(job.id), O_WRONLY | O_CREAT | O_APPEND, 0600);
  if (!file.ok()) return file.status();
  auto [limit, cancel] =
      context::WithTimeout(ctx, Number(job.words[1], 1'000'000) * 1s);
  const absl::Cleanup release = cancel;
  exec::Cmd cmd = exec::CommandContext(
      limit, program->second, Words(job.words.begin() + 3, job.words.end()));
  cmd.Stderr = cmd.Stdout = Output{*this, job, *file};
  cmd.Setpgid = true;
  cmd.Cancel = [&cmd] {
    const bool sent = kill(-cmd.Process.Pid(), SIGKILL) == 0;
    return sent ? absl::OkStatus() : errors::FromErrno(errno);
  };
  cmd.WaitDelay = 2s;
  absl::Status err = cmd.Run();
  if (!err.ok() && limit.Err() == context::DeadlineExceeded) {
    err = errors::New("timed out");
  }
  err.Update(file->Close());
  return err;
}

void Server::Work() {
  Job* job = nullptr;
  const auto take = [&] {
    while (taken < jobs.size()) {
      job = &jobs[taken++];
      if (job->ended) continue;
      job->state = "running";
      return true;
    }
    return false;
  };
  while (Await(take).ok()) {
    absl::Status err = Execute(*job);
    // Without an end record, it runs again.
    if (!err.ok() && !ctx.Err().ok()) return;
    const std::string result(err.ok() ? "succeeded" : err.message());
    if (err = journal.Add("end", job->id, result); !err.ok()) {
      std::cerr << StrCat("job ", job->id, " will run again: ", err.message(),
                          "\n");
    }
    Update([&] { job->state = result, job->ended = true; });
  }
}

absl::Status Server::Submit(absl::string_view line, Words words,
                            bufio::Writer out) {
  if (!config.programs.contains(words[2])) {
    return errors::New("program '" + words[2] +
                       "' is not in the configuration");
  }
  const std::lock_guard hold(submitting);
  const size_t id = jobs.size() + 1;
  absl::Status err = os::WriteFile(OutputPath(id), "", 0600);
  if (!err.ok()) return err;
  err = journal.Add("job", id, absl::StripTrailingAsciiWhitespace(line));
  if (!err.ok()) return err;
  Update([&] { jobs.push_back({id, words}); });
  return out.Write(StrCat("queued ", id, "\n")).err;
}

// Reads a job's output, and at its end waits for more until the job ends.
struct Follower : Output {
  io::Result Read(std::span<char> buffer) const {
    int64_t seen = -1;
    for (bool ended = false;;) {
      if (io::Result r = file.Read(buffer); r.err != io::Eof || ended) return r;
      if (absl::Status err = out.Flush(); !err.ok()) return {0, err};
      const absl::Status err = server.Await([&] {
        ended = job.ended;
        return std::exchange(seen, job.writes) != job.writes || ended;
      });
      if (!err.ok()) return {0, err};
    }
  }

  bufio::Writer out;  // Flushed before each wait.
};

absl::Status Server::Watch(Job& job, bufio::Writer out) {
  const absl::StatusOr<os::File> file = os::Open(OutputPath(job.id));
  if (!file.ok()) return file.status();
  const auto lines = bufio::NewReader(Follower{{*this, job, *file}, out});
  for (;;) {
    auto [line, is_prefix, err] = lines.ReadLine();
    if (err == io::Eof) {
      return out.Write(StrCat("job ", job.id, ": ", job.state, "\n")).err;
    }
    if (err.ok()) err = out.Write("| " + std::string(line) + "\n").err;
    if (!err.ok()) return err;
  }
}

absl::Status Server::Obey(const std::string& line, bufio::Writer out) {
  const absl::StatusOr<Words> split = Split(line);
  if (!split.ok() || split->empty()) return split.status();
  const Words& words = *split;
  if (IsRun(words)) return Submit(line, words, out);
  std::unique_lock hold(mu);
  if (words[0] == "watch" && words.size() == 2) {
    const size_t id = Number(words[1], jobs.size());
    if (id == 0) return errors::New("no job " + words[1]);
    Job& job = jobs[id - 1];
    hold.unlock();
    return Watch(job, out);
  }
  if (words[0] == "list" && words.size() == 1) {
    std::string text;
    for (const Job& j : jobs) text += StrCat("job ", j.id, ": ", j.state, "\n");
    hold.unlock();
    return out.Write(text).err;
  }
  return errors::New("usage: run SECONDS NAME ARG... | watch N | list");
}

absl::Status Server::Converse(gort::net::Conn conn) {
  const absl::Cleanup close = [&] { conn.Close().IgnoreError(); };
  auto [limit, cancel] = context::WithTimeout(ctx, 10s);
  const absl::Cleanup release = cancel;
  tls::Conn& secure = *conn.As<tls::Conn>();
  if (absl::Status err = secure.HandshakeContext(limit); !err.ok()) return err;
  const absl::Cleanup stop =
      [stop = context::AfterFunc(ctx, [conn] {
         conn.SetReadDeadline(time::Now()).IgnoreError();
         conn.SetWriteDeadline(time::Now() + 5s).IgnoreError();
       })] { stop(); };
  const bufio::Reader in = bufio::NewReaderSize(conn, kMaxLine);
  const bufio::Writer out = bufio::NewWriter(conn);
  const auto peer = secure.ConnectionState().PeerCertificates[0];
  out.Write("hello " + peer.Subject.CommonName + "\n").err.IgnoreError();
  for (int n = 1; out.Flush().ok() && ctx.Err().ok(); ++n) {
    auto [line, err] = in.ReadSlice('\n');
    const bool too_long = err == bufio::ErrBufferFull;
    while (err == bufio::ErrBufferFull) err = in.ReadSlice('\n').err;
    // A line without its end may have been cut short, so it is not obeyed.
    if (err == io::Eof && line.empty()) out.Write("bye\n").err.IgnoreError();
    if (!err.ok()) break;
    err = too_long ? errors::New("longer than 64 KiB")
                   : Obey(std::string(line), out);
    if (!err.ok()) {
      out.Write(StrCat("error: line ", n, ": ", err.message(), "\n"))
          .err.IgnoreError();
    }
  }
  return out.Flush();
}

absl::Status Serve(const Config& config) {
  const size_t workers = Number(config.settings.at("workers"), 1000);
  if (workers == 0) return errors::New("workers must be from 1 to 1000");
  auto [ctx, stop] =
      gort::signal::NotifyContext(context::Background(), SIGINT, SIGTERM);
  const absl::Cleanup release = stop;
  Server s = {ctx, config};
  const absl::Status opened = s.journal.Open(
      config.settings.at("journal"), std::bind_front(&Server::Replay, &s));
  if (!opened.ok()) return opened;
  const auto listener =
      tls::Listen("tcp", config.settings.at("address"), config.tls);
  if (!listener.ok()) return listener.status();
  std::cout << "listening on " << listener->Addr() << std::endl;
  sync::WaitGroup group;
  for (size_t i = 0; i < workers; ++i) group.Go(&Server::Work, &s);
  group.Go([&] {
    s.ctx.Done().Recv();
    s.Update([] {});
    listener->Close().IgnoreError();
  });
  while (ctx.Err().ok()) {
    const absl::StatusOr<gort::net::Conn> conn = listener->Accept();
    if (!conn.ok()) {
      time::Sleep(10ms);  // Descriptors may have run out.
      continue;
    }
    group.Go([&s, conn] {
      if (const absl::Status err = s.Converse(*conn); !err.ok()) {
        std::cerr << StrCat("client: ", err.message(), "\n");
      }
    });
  }
  group.Wait();
  std::cout << context::Cause(ctx).message() << std::endl;
  return errors::Join(s.journal.failure, s.journal.file.Close());
}

absl::Status Send(const Config& config) {
  auto [ctx, cancel] = context::WithTimeout(context::Background(), 10s);
  const absl::Cleanup release = cancel;
  const auto conn =
      tls::DialContext(ctx, "tcp", config.settings.at("address"), config.tls);
  if (!conn.ok()) return conn.status();
  const absl::Cleanup close = [&] { conn->Close().IgnoreError(); };
  absl::Status failure = errors::New("the server hung up");
  bool refused = false;
  const bufio::Scanner replies = bufio::NewScanner(*conn);
  while (replies.Scan()) {
    const std::string reply = replies.Text();
    if (auto [n, err] = os::Stdout.Write(reply + "\n"); !err.ok()) return err;
    refused = refused || reply.starts_with("error: ");
    if (reply.starts_with("hello ")) {
      gort::Go([conn = *conn] {
        // The input's last line may lack its end.
        const auto in = io::MultiReader(os::Stdin, io::NewStringReader("\n"));
        if (const auto [n, err] = io::Copy(conn, in); !err.ok()) {
          std::cerr << StrCat("sending: ", err.message(), "\n");
          conn.Close().IgnoreError();
        }
        conn.CloseWrite().IgnoreError();
      });
    } else if (reply == "bye") {
      failure =
          refused ? errors::New("a command was refused") : absl::OkStatus();
    }
  }
  return replies.Err().ok() ? failure : replies.Err();
}

int Run(const Words& args) {
  if (args.size() != 3 || (args[1] != "serve" && args[1] != "send")) {
    std::cerr << "usage: jobs serve|send CONFIG\n";
    return 2;
  }
  const bool serving = args[1] == "serve";
  Config config;
  absl::Status err =
      config.Load(args[2], std::span(kSettingNames).first(serving ? 6 : 4));
  if (err.ok()) err = serving ? Serve(config) : Send(config);
  if (!err.ok()) std::cerr << StrCat("jobs: ", err.message(), "\n");
  return err.ok() ? 0 : 1;
}

}  // namespace
}  // namespace jobs

int main(int argc, char** argv) {
  return gort::Main([&] { return jobs::Run({argv, argv + argc}); });
}
