// A small HTTP/1.1 server, with a goroutine for each connection.
//
//   http_server [ADDRESS [SECONDS]]    (127.0.0.1:8080 and 10 by default)
//
//   GET /            a greeting
//   GET /hello/NAME  a greeting, with NAME in a header too
//   POST /echo       the request's body
//
// A client has SECONDS to send each request and take its answer. On SIGINT or
// SIGTERM idle connections close, and requests under way are answered.

#include <chrono>
#include <cstdio>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/numbers.h"
#include "gort/context/context.h"
#include "gort/examples/servers/http_message.h"
#include "gort/examples/servers/serve.h"
#include "gort/gort.h"
#include "gort/net/net.h"
#include "gort/time/time.h"

namespace servers {
namespace {

using namespace std::chrono_literals;

using Seconds = std::chrono::duration<double>;

Response Route(Request& request) {
  constexpr std::string_view kHello = "/hello/";
  std::string_view path = request.target;
  path = path.substr(0, path.find('?'));
  if (path == "/echo") {
    if (request.method != "POST") return {kWrongMethod, {{"Allow", "POST"}}};
    return {.body = std::move(request.body)};
  }
  if (path != "/" && !path.starts_with(kHello)) return {kNotFound};
  if (request.method != "GET" && request.method != "HEAD") {
    return {kWrongMethod, {{"Allow", "GET, HEAD"}}};
  }
  if (path == "/") return {.body = "Hello, world!\n"};
  const auto name = PercentDecode(path.substr(kHello.size()));
  if (!name) return {kBadRequest};
  return {.headers = {{"X-Name", *name}}, .body = "Hello, " + *name + "!\n"};
}

class Session {
 public:
  Session(gort::context::Context ctx, gort::net::Conn conn, Seconds timeout)
      : ctx_(std::move(ctx)), conn_(std::move(conn)), timeout_(timeout) {}

  void Run() {
    // A deadline in the past interrupts a Read without closing anything.
    const auto stop = gort::context::AfterFunc(ctx_, [conn = conn_] {
      conn.SetReadDeadline(gort::time::Now()).IgnoreError();
    });
    while (Exchange()) {
    }
    stop();
  }

 private:
  // Answers one request, and returns whether another may follow.
  bool Exchange() {
    deadline_ = gort::time::Now() + timeout_;
    conn_.SetDeadline(deadline_).IgnoreError();
    Request request;
    const std::optional<std::string_view> status = ReadRequest(request);
    if (!status) return false;
    if (*status != kOk || !ctx_.Err().ok()) request.keep_alive = false;

    output_.clear();
    AppendResponse(request, *status == kOk ? Route(request) : Response{*status},
                   output_);
    if (!conn_.Write(output_).err.ok()) return false;
    if (!request.keep_alive) Linger();
    return request.keep_alive;
  }

  // Returns kOk, the status to refuse it with, or nothing if none arrived.
  std::optional<std::string_view> ReadRequest(Request& request) {
    constexpr std::string_view kEnd = "\r\n\r\n";
    size_t end;
    while ((end = input_.find(kEnd)) > kMaxHeadSize - kEnd.size()) {
      if (input_.size() >= kMaxHeadSize) return kHeadTooLarge;
      if (!Fill()) return std::nullopt;
    }
    const std::string_view status =
        ParseHead({input_.data(), end + 2}, request);
    if (status != kOk) return status;
    if (request.expects_continue &&
        !conn_.Write("HTTP/1.1 100 Continue\r\n\r\n").err.ok()) {
      return std::nullopt;
    }
    const size_t start = end + kEnd.size();
    const size_t size = request.content_length.value_or(0);
    while (input_.size() < start + size) {
      if (!Fill()) return std::nullopt;
    }
    request.body.assign(input_, start, size);
    input_.erase(0, start + size);
    return kOk;
  }

  // Adds to `input_`. The deadline is always set before the context is checked,
  // so a shutdown is either seen here or interrupts the Read.
  bool Fill() {
    char buffer[4096];
    while (!input_.empty() || ctx_.Err().ok()) {
      const auto [n, err] = conn_.Read(buffer);
      input_.append(buffer, n);
      if (!gort::net::IsTimeout(err) || gort::time::Now() >= deadline_)
        return err.ok();
      conn_.SetReadDeadline(deadline_).IgnoreError();
    }
    return false;
  }

  // To close with unread input resets the connection, which can destroy the
  // answer on its way. So let the client close first.
  void Linger() {
    conn_.CloseWrite().IgnoreError();
    conn_.SetReadDeadline(gort::time::Now() + 1s).IgnoreError();
    char buffer[4096];
    while (conn_.Read(buffer).err.ok()) {
    }
  }

  const gort::context::Context ctx_;
  const gort::net::Conn conn_;
  const Seconds timeout_;
  gort::time::Time deadline_;
  std::string input_;  // From the start of the current request.
  std::string output_;
};

}  // namespace
}  // namespace servers

int main(int argc, char** argv) {
  const char* const address = argc > 1 ? argv[1] : "127.0.0.1:8080";
  double seconds = 10;
  if (argc > 3 ||
      (argc > 2 && !(absl::SimpleAtod(argv[2], &seconds) && seconds > 0))) {
    std::fputs("usage: http_server [ADDRESS [SECONDS]]\n", stderr);
    return 2;
  }
  return gort::Main([&] {
    return servers::ListenAndServe(address, [&](auto& ctx, auto& conn) {
      servers::Session(ctx, conn, servers::Seconds(seconds)).Run();
    });
  });
}
