// gort's end of one connection to Go's crypto/tls, for crosscheck_test.go.
//
//   peer client|server ADDRESS KEY_PAIR_PEM ROOTS_PEM SERVER_NAME PROTOCOLS
//
// A server first prints its address, and demands a client's certificate if it
// is given roots. Either end then prints what was agreed, echoes what it reads,
// and closes. Any error is printed as the last line.

#include <iostream>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_split.h"
#include "gort/gort.h"
#include "gort/io/io.h"
#include "gort/net/net.h"
#include "gort/tls/tls.h"

namespace {

namespace net = gort::net;
namespace tls = gort::tls;

absl::StatusOr<net::Conn> AcceptOne(const std::string& address,
                                    const tls::Config& config) {
  const auto listener = tls::Listen("tcp", address, config);
  if (!listener.ok()) return listener.status();
  std::cout << listener->Addr() << std::endl;
  return listener->Accept();
}

absl::Status Run(const std::vector<std::string>& args) {
  if (args.size() != 6) return absl::InvalidArgumentError("need 6 arguments");
  const std::string &address = args[1], &pair = args[2], &roots = args[3];
  tls::Config config = {
      .RootCAs = roots,
      .ServerName = args[4],
      .NextProtos = absl::StrSplit(args[5], ',', absl::SkipEmpty()),
      .ClientCAs = roots,
      .ClientAuth =
          roots.empty() ? tls::NoClientCert : tls::RequireAndVerifyClientCert};
  if (!pair.empty()) {
    const auto certificate = tls::X509KeyPair(pair, pair);
    if (!certificate.ok()) return certificate.status();
    config.Certificates = {*certificate};
  }
  const auto conn = args[0] == "server" ? AcceptOne(address, config)
                                        : tls::Dial("tcp", address, config);
  if (!conn.ok()) return conn.status();
  if (auto err = conn->As<tls::Conn>()->Handshake(); !err.ok()) return err;

  const tls::ConnectionState state = conn->As<tls::Conn>()->ConnectionState();
  std::cout << state.Version << ' ' << state.CipherSuite << ' '
            << state.NegotiatedProtocol << ' ' << state.ServerName << ' ';
  for (const tls::PeerCertificate& each : state.PeerCertificates) {
    std::cout << '/' << each.Subject.CommonName;
  }
  std::cout << '\n';
  if (auto err = gort::io::Copy(*conn, *conn).err; !err.ok()) return err;
  return conn->Close();
}

}  // namespace

int main(int argc, char** argv) {
  return gort::Main([&] {
    const absl::Status err = Run({argv + 1, argv + argc});
    std::cout << err.message() << '\n';
  });
}
