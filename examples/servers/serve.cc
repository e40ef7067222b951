#include "gort/examples/servers/serve.h"

#include <sys/resource.h>

#include <chrono>
#include <cstdio>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gort/gort.h"
#include "gort/signal/signal.h"
#include "gort/sync/sync.h"
#include "gort/time/time.h"

namespace servers {
namespace {

using namespace std::chrono_literals;

void Report(const absl::Status& error) {
  std::fprintf(stderr, "%s\n", std::string(error.message()).c_str());
}

// Go does this when a program starts.
void RaiseDescriptorLimit() {
  rlimit limit;
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

void Serve(const gort::context::Context& ctx,
           const gort::net::Listener& listener, const Handler& handler) {
  gort::context::AfterFunc(ctx, [listener] { listener.Close().IgnoreError(); });
  gort::sync::WaitGroup handlers;
  for (;;) {
    const absl::StatusOr<gort::net::Conn> conn = listener.Accept();
    if (gort::net::IsClosed(conn.status())) break;
    if (conn.ok()) {
      // Dropping the last handle closes the connection.
      handlers.Go([&, conn = *conn] { handler(ctx, conn); });
    } else {
      // Most likely out of descriptors, until some connections end.
      Report(conn.status());
      gort::time::Sleep(100ms);
    }
  }
  handlers.Wait();
}

}  // namespace

int ListenAndServe(std::string_view address, const Handler& handler) {
  RaiseDescriptorLimit();
  const auto [ctx, stop] =
      gort::signal::NotifyContext(gort::context::Background(), SIGINT, SIGTERM);
  // After the first signal, a second ends the process at once.
  gort::context::AfterFunc(ctx, stop);
  const absl::StatusOr<gort::net::Listener> listener =
      gort::net::Listen("tcp", address);
  if (!listener.ok()) {
    Report(listener.status());
    stop();
    return 1;
  }
  std::printf("listening on %s\n", listener->Addr().String().c_str());
  std::fflush(stdout);
  Serve(ctx, *listener, handler);
  return 0;
}

}  // namespace servers
