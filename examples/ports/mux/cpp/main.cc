// A server and a client of the multiplexer.
//
//   mux serve ADDRESS    Serves until SIGINT or SIGTERM.
//   mux try ADDRESS      Tries each service, and the last waits for that
//   signal.
//
// A stream's first line names its service.

#include <cstdio>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "gort/atomic/atomic.h"
#include "gort/examples/ports/mux/cpp/session.h"
#include "gort/gort.h"
#include "gort/io/bufio.h"
#include "gort/signal/signal.h"
#include "gort/xsync/scope.h"

namespace {

namespace bufio = gort::bufio;
namespace context = gort::context;
namespace errors = gort::errors;
namespace io = gort::io;
namespace net = gort::net;
using gort::Defers;
using namespace std::chrono_literals;

mux::Config Config(bool server) {
  return {.server = server, .keep_alive = 20ms, .timeout = 30s};
}

absl::Status ServeStream(const context::Context& ctx, mux::Session& session,
                         const net::Conn& stream) {
  stream.SetDeadline(gort::time::Now() + 1min).IgnoreError();
  const bufio::Reader in = bufio::NewReader(stream);
  const auto [service, err] = in.ReadString('\n');
  if (!err.ok()) return errors::Wrap(err, "service");
  if (service == "echo\n") return io::Copy(stream, in).err;
  if (service == "wait\n") {  // Reads no more.
    if (const auto [n, err] = stream.Write("waiting\n"); !err.ok()) return err;
    gort::Select(gort::Recv(ctx.Done()), gort::Recv(session.Done()));
    return stream.Write("shutting down\n").err;
  }
  return errors::New("no such service");
}

// Lets the streams that have begun finish when `ctx` is done.
void ServeSession(const context::Context& ctx, const net::Conn& conn,
                  gort::atomic::Int64& served) {
  const auto session = mux::Session::Start(conn, Config(true));
  gort::Scoped(ctx, [&](gort::Scope& streams) {
    for (;;) {
      const absl::StatusOr<net::Conn> stream = session->Accept(ctx);
      if (!stream.ok()) return;
      served.Add(1);
      streams.Go([&, stream = *stream] {
        if (absl::Status err = ServeStream(ctx, *session, stream); !err.ok()) {
          absl::PrintF("stream failed: %s\n", err.message());
        }
        stream.Close().IgnoreError();
      });
    }
  });
  session->Close();
}

absl::Status Serve(std::string_view address) {
  const auto [ctx, stop] =
      gort::signal::NotifyContext(context::Background(), SIGINT, SIGTERM);
  Defers defer;
  defer.Add(stop);
  const absl::StatusOr<net::Listener> listener = net::Listen("tcp", address);
  if (!listener.ok()) return listener.status();
  context::AfterFunc(ctx, [listener] { listener->Close().IgnoreError(); });
  absl::PrintF("listening on %s\n", listener->Addr().String());
  gort::atomic::Int64 served;
  gort::sync::WaitGroup sessions;
  for (;;) {
    const absl::StatusOr<net::Conn> conn = listener->Accept();
    if (errors::Is(conn.status(), net::ErrClosed)) break;
    if (!conn.ok()) {
      absl::PrintF("%s\n", conn.status().message());
      gort::time::Sleep(100ms);
      continue;
    }
    sessions.Go(ServeSession, ctx, *conn, std::ref(served));
  }
  sessions.Wait();
  absl::PrintF("%s; served %d streams\n", context::Cause(ctx).message(),
               served.Load());
  return absl::OkStatus();
}

absl::Status Call(mux::Session& session, const std::string& service,
                  absl::FunctionRef<absl::Status(const net::Conn&)> use) {
  const absl::StatusOr<net::Conn> stream = session.Open(context::Background());
  if (!stream.ok()) return errors::Wrap(stream.status(), service);
  absl::Status err = stream->Write(service + "\n").err;
  if (err.ok()) err = use(*stream);
  stream->Close().IgnoreError();
  return errors::Wrap(err, service);
}

absl::Status Echo(const net::Conn& stream, const std::string& text) {
  gort::sync::WaitGroup writer;
  writer.Go([&] {
    if (stream.Write(text).err.ok()) stream.CloseWrite().IgnoreError();
  });
  const absl::StatusOr<std::string> answer = io::ReadAll(stream);
  writer.Wait();
  if (answer.ok() && *answer != text) return errors::New("wrong answer");
  return answer.status();
}

// Has more streams than may be open, each larger than the window.
absl::Status EchoMany(mux::Session& session) {
  std::vector<absl::Status> errs(2 * mux::kMaxStreams);
  gort::sync::WaitGroup calls;
  for (size_t i = 0; i < errs.size(); ++i) {
    calls.Go([&, i] {
      std::string text;
      for (size_t word = 0; text.size() < 2 * mux::kWindow; ++word) {
        absl::StrAppend(&text, word * (i + 1), " ");
      }
      errs[i] = Call(session, "echo", [&](auto& s) { return Echo(s, text); });
    });
  }
  calls.Wait();
  return errors::Join(errs);
}

// Fills a stream that nobody reads, which must hold up no other.
absl::Status Stall(mux::Session& session, const net::Conn& stream) {
  const std::string filler(mux::kWindow - std::string_view("wait\n").size(), 0);
  if (const auto [n, err] = stream.Write(filler); !err.ok()) return err;
  stream.SetWriteDeadline(gort::time::Now() + 100ms).IgnoreError();
  const auto [n, err] = stream.Write("more");
  absl::PrintF("wrote %d bytes past the window: %s\n", n, err.message());
  if (absl::Status err = EchoMany(session); !err.ok()) return err;
  absl::PrintF("echoed\n");
  const bufio::Scanner lines = bufio::NewScanner(stream);
  while (lines.Scan()) absl::PrintF("server: %s\n", lines.Text());
  return lines.Err();
}

absl::Status Try(std::string_view address) {
  const absl::StatusOr<net::Conn> conn = net::DialTimeout("tcp", address, 30s);
  if (!conn.ok()) return conn.status();
  const auto session = mux::Session::Start(*conn, Config(false));
  Defers defer;
  defer.Add(&mux::Session::Close, session);
  absl::Status err = Call(*session, "absent", [](const net::Conn& s) {
    if (const auto [n, err] = io::Copy(io::Discard, s); !err.ok()) return err;
    return s.Write("hello?").err;
  });
  if (!errors::Is(err, mux::ErrReset)) {
    return errors::Join(errors::New("a closed stream was not reset"), err);
  }
  absl::PrintF("%s\n", err.message());
  err = Call(*session, "wait", [&](auto& s) { return Stall(*session, s); });
  if (!err.ok()) return err;
  session->Done().Recv();
  absl::PrintF("%s\n", session->Err().message());
  return absl::OkStatus();
}

}  // namespace

int main(int argc, char** argv) {
  const std::string_view command = argc == 3 ? argv[1] : "";
  if (command != "serve" && command != "try") {
    std::fputs("usage: mux serve|try ADDRESS\n", stderr);
    return 2;
  }
  std::setvbuf(stdout, nullptr, _IOLBF, 0);  // Go's is not buffered.
  return gort::Main([&] {
    const absl::Status err = (command == "serve" ? Serve : Try)(argv[2]);
    if (!err.ok()) absl::FPrintF(stderr, "mux: %s\n", err.message());
    return err.ok() ? 0 : 1;
  });
}
