// A consumer's program on os and tls. A child process makes a certificate, and
// a file's text goes over TLS to a client that trusts only that certificate.

#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <string>
#include <utility>

#include "gort/gort.h"
#include "gort/io/io.h"
#include "gort/net/net.h"
#include "gort/os/exec.h"
#include "gort/os/os.h"
#include "gort/tls/tls.h"

namespace {

void Must(const absl::Status& err) {
  if (!err.ok()) throw gort::Panic(std::string(err.message()));
}

template <typename T>
T Must(absl::StatusOr<T> result) {
  Must(result.status());
  return *std::move(result);
}

// Returns what the client received.
std::string SendOverTls(const std::string& folder, const std::string& text) {
  const std::string certificate = folder + "/certificate.pem";
  const std::string key = folder + "/key.pem", file = folder + "/text";
  Must(gort::exec::Command(
           "openssl",
           {"req", "-x509", "-newkey", "ed25519", "-noenc", "-subj",
            "/CN=localhost", "-addext", "subjectAltName=DNS:localhost",
            "-keyout", key, "-out", certificate})
           .Run());
  Must(gort::os::WriteFile(file, text, 0600));

  const gort::net::Listener listener = Must(gort::tls::Listen(
      "tcp", "127.0.0.1:0",
      {.Certificates = {Must(gort::tls::LoadX509KeyPair(certificate, key))}}));
  gort::Go([listener, file] {
    const gort::net::Conn conn = Must(listener.Accept());
    Must(gort::io::Copy(conn, Must(gort::os::Open(file))).err);
    Must(conn.Close());
  });
  return Must(gort::io::ReadAll(
      Must(gort::tls::Dial("tcp", listener.Addr().String(),
                           {.RootCAs = Must(gort::os::ReadFile(certificate)),
                            .ServerName = "localhost"}))));
}

}  // namespace

int main() {
  return gort::Main([] {
    std::string folder = std::filesystem::temp_directory_path() / "gort-XXXXXX";
    if (mkdtemp(folder.data()) == nullptr) return 1;
    const std::string text = "from a file, over TLS\n";
    const std::string received = SendOverTls(folder, text);
    std::filesystem::remove_all(folder);
    std::cout << received;
    return received == text ? 0 : 1;
  });
}
