// A TCP echo server, with a goroutine for each connection.
//
//   echo_server [ADDRESS]    (127.0.0.1:7000 by default)

#include <cstdio>

#include "gort/context/context.h"
#include "gort/examples/servers/serve.h"
#include "gort/gort.h"
#include "gort/net/net.h"

namespace {

void Echo(const gort::context::Context& ctx, const gort::net::Conn& conn) {
  const auto stop =
      gort::context::AfterFunc(ctx, [conn] { conn.Close().IgnoreError(); });
  char buffer[4096];
  for (;;) {
    const auto [n, err] = conn.Read(buffer);
    if (!err.ok() || !conn.Write(buffer, n).err.ok()) break;
  }
  stop();
}

}  // namespace

int main(int argc, char** argv) {
  if (argc > 2) {
    std::fputs("usage: echo_server [ADDRESS]\n", stderr);
    return 2;
  }
  const char* const address = argc > 1 ? argv[1] : "127.0.0.1:7000";
  return gort::Main([&] { return servers::ListenAndServe(address, Echo); });
}
