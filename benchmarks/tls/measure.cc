// Times one row of benchmarks/tls/run, with both ends in this process. It
// mirrors go/main.go.
//
//   measure ROW MILLISECONDS ROOT_PEM_FILE KEY_PAIR_PEM_FILE
//
// Prints the nanoseconds that one operation took.

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <fstream>
#include <iterator>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "gort/gort.h"
#include "gort/io/io.h"
#include "gort/net/net.h"
#include "gort/sync/sync.h"
#include "gort/time/time.h"
#include "gort/tls/tls.h"

namespace gort {
namespace {

constexpr int kClients = 8;

void Must(const absl::Status& err) {
  if (!err.ok()) throw std::runtime_error(std::string(err.message()));
}

// The server reads `request` bytes at a time, and answers each with one byte.
void Serve(const net::Listener& listener, size_t request) {
  for (;;) {
    Go([conn = listener.Accept().value(), request] {
      std::string buffer(request, 'x');
      while (io::ReadFull(conn, buffer).err.ok()) Must(conn.Write("x").err);
      conn.Close().IgnoreError();
    });
  }
}

double Measure(std::string_view row, time::Duration span, const char* root_file,
               const char* pair_file) {
  std::ifstream file(root_file);
  const tls::CertPool root = std::string(std::istreambuf_iterator(file), {});
  const tls::Config config = {
      .Certificates = {tls::LoadX509KeyPair(pair_file, pair_file).value()},
      .RootCAs = root,
      .ServerName = "localhost",
      .ClientCAs = root,
      .ClientAuth =
          row == "mutual" ? tls::RequireAndVerifyClientCert : tls::NoClientCert,
      .CurvePreferences = {tls::X25519}};
  const bool reconnects = row == "handshake" || row == "mutual";
  const std::string request(reconnects ? 1 : std::stoul(std::string(row)), 'x');
  const auto listener = tls::Listen("tcp", "127.0.0.1:0", config).value();
  Go(Serve, listener, request.size());

  const std::string address = listener.Addr().String();
  std::vector<net::Conn> conns(kClients);
  for (net::Conn& conn : conns)
    conn = tls::Dial("tcp", address, config).value();

  std::atomic<int64_t> operations = 0;
  const time::Time start = time::Now();
  sync::WaitGroup clients;
  for (net::Conn& conn : conns) {
    clients.Go([&] {
      for (char reply[1]; time::Since(start) < span; ++operations) {
        Must(conn.Write(request).err);
        Must(conn.Read(reply).err);
        if (!reconnects) continue;
        Must(conn.Close());
        conn = tls::Dial("tcp", address, config).value();
      }
    });
  }
  clients.Wait();
  return static_cast<double>(time::Since(start).count()) /
         static_cast<double>(operations);
}

}  // namespace
}  // namespace gort

int main(int argc, char** argv) {
  if (argc != 5) return std::fputs("See benchmarks/tls/run.\n", stderr), 2;
  return gort::Main([&] {
    const auto span = std::stoi(argv[2]) * gort::time::Millisecond;
    std::printf("%.0f\n", gort::Measure(argv[1], span, argv[3], argv[4]));
  });
}
