// TLS 1.2 and 1.3 over any net::Conn, as in Go's package crypto/tls.
//
//   absl::StatusOr<net::Conn> conn = tls::Dial("tcp", "example.com:443");
//
//   absl::StatusOr<tls::Certificate> cert = tls::LoadX509KeyPair(crt, key);
//   if (!cert.ok()) return cert.status();
//   absl::StatusOr<net::Listener> listener =
//       tls::Listen("tcp", ":8443", {.Certificates = {*cert}});
//
// By default a client verifies the server's chain of certificates and its name.
// OpenSSL 3 does the cryptography, but no type of OpenSSL's appears here.
//
// Calls that can wait: Dial, DialContext, Listen, a listener's Accept, and a
// connection's Read, Write, Close, CloseWrite, Handshake, HandshakeContext and
// ConnectionState.

#ifndef GORT_TLS_TLS_H_
#define GORT_TLS_TLS_H_

#include <concepts>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gort/context/context.h"
#include "gort/errors/any_text.h"
#include "gort/net/net.h"

namespace gort::tls {

namespace internal {
struct KeyPair;
struct Roots;
class Engine;
}  // namespace internal

inline constexpr uint16_t VersionTLS12 = 0x0303;
inline constexpr uint16_t VersionTLS13 = 0x0304;

class Certificate;

// Parses a chain of certificates, leaf first, and the leaf's private key, which
// must not be encrypted. One PEM text may serve as both arguments.
absl::StatusOr<Certificate> X509KeyPair(AnyText cert_pem, AnyText key_pem);

// A chain of certificates with its private key. It is a copyable handle, null
// by default. A null one in a Config is an error.
class Certificate {
 public:
  explicit operator bool() const { return pair_ != nullptr; }

 private:
  friend absl::StatusOr<Certificate> X509KeyPair(AnyText, AnyText);
  friend class internal::Engine;

  std::shared_ptr<const internal::KeyPair> pair_;
};

namespace internal {
absl::StatusOr<Certificate> LoadKeyPair(const std::string& cert_file,
                                        const std::string& key_file);
}  // namespace internal

// X509KeyPair of two files. Each name is any kind of string, or a
// std::filesystem::path.
template <typename CertFile, typename KeyFile>
  requires std::constructible_from<std::string, const CertFile&> &&
           std::constructible_from<std::string, const KeyFile&>
absl::StatusOr<Certificate> LoadX509KeyPair(const CertFile& cert_file,
                                            const KeyFile& key_file) {
  return internal::LoadKeyPair(std::string(cert_file), std::string(key_file));
}

// The certificates to trust, made from PEM text: `.RootCAs = pem_text`. The
// text is parsed once, here, and copies share the result. If it is malformed or
// holds no certificate, whatever needs the pool fails with an error.
class CertPool {
 public:
  // Stands for the system's certificates.
  CertPool() = default;

  CertPool(AnyText pem);
  template <std::convertible_to<AnyText> Pem>
  CertPool(const Pem& pem) : CertPool(AnyText(pem)) {}

  // That error, for a program that checks its files when it starts. Empty text
  // gives one too, although as RootCAs it means the system's certificates.
  absl::Status Err() const;

 private:
  friend class internal::Engine;

  std::shared_ptr<const internal::Roots> roots_;
};

// What a server asks of its clients. Only the last two verify anything.
enum ClientAuthType {
  NoClientCert,
  RequestClientCert,
  RequireAnyClientCert,
  VerifyClientCertIfGiven,
  RequireAndVerifyClientCert,
};

// Methods of key exchange, by IANA's numbers. The last needs OpenSSL 3.5.
enum CurveID : uint16_t {
  CurveP256 = 23,
  CurveP384 = 24,
  CurveP521 = 25,
  X25519 = 29,
  X25519MLKEM768 = 4588,
};

// The functions below copy a Config, so a later change has no effect on them.
struct Config {
  // What to present to the peer. A server needs at least one. It chooses among
  // those that have the name which the client asks for, or else the first. A
  // client chooses the first whose issuer the server accepts.
  std::vector<Certificate> Certificates = {};

  // The authorities that a client trusts. Unset or empty means the system's.
  CertPool RootCAs = {};

  // The host name or IP address that the server's certificate must have. Dial
  // takes it from the address if it is empty.
  std::string ServerName = {};

  // The application protocols to negotiate by ALPN, best first. If both sides
  // list some and they share none, the handshake fails.
  std::vector<std::string> NextProtos = {};

  // The authorities that a server trusts to name its clients. Unset means the
  // system's, as in Go. Empty text is an error, so that an empty file cannot
  // let in everyone who has a public certificate.
  CertPool ClientCAs = {};

  ClientAuthType ClientAuth = NoClientCert;

  // VersionTLS12 or VersionTLS13. Zero means the former.
  uint16_t MinVersion = 0;

  // Makes a client accept any certificate for any name, so that whoever is on
  // the path can read and change the traffic.
  bool InsecureSkipVerify = false;

  // VersionTLS12 or VersionTLS13. Zero means the latter.
  uint16_t MaxVersion = 0;

  // The methods of key exchange to allow, best first. Empty leaves the choice
  // to OpenSSL and the system's configuration of it.
  std::vector<CurveID> CurvePreferences = {};
};

// The commonly used fields of Go's x509.Certificate. Their text comes from the
// peer, and may hold any bytes.
struct PeerCertificate {
  struct Name {
    std::string CommonName;
    std::vector<std::string> Organization;
  };

  std::string Raw;  // The whole certificate, in DER.
  Name Subject;
  Name Issuer;
  std::vector<std::string> DNSNames;
  std::vector<std::string> URIs;
};

// What a handshake agreed on. Everything is empty until one has succeeded.
struct ConnectionState {
  uint16_t Version = 0;
  bool HandshakeComplete = false;
  uint16_t CipherSuite = 0;  // IANA's number, such as 0x1301.
  std::string NegotiatedProtocol;
  std::string ServerName;  // The host name that the client asked for.
  // What the peer sent, leaf first, whether or not it was verified.
  std::vector<PeerCertificate> PeerCertificates;
  // The one chain from the leaf to a trusted root, if it was verified.
  std::vector<std::vector<PeerCertificate>> VerifiedChains;
};

// Go's *tls.Conn. Each net::Conn that this package makes holds one, which
// `conn.As<tls::Conn>()` gives. net::Conn describes the other methods, which
// any number of goroutines may call at once. They differ only in this:
//
// - The first Read or Write runs the handshake. If that fails, even by a
//   deadline, every later Read and Write returns its error.
// - A Read that times out can be repeated. After a Write has failed, even by a
//   deadline, every later Write returns its error.
// - A stream that ends inside a record gives io::ErrUnexpectedEof. One that
//   ends between records gives io::Eof, even without the peer's closing alert.
// - CloseWrite sends the closing alert, and so does Close unless a Write is in
//   progress. Each waits up to five seconds for room to send it. Dropping the
//   last handle sends nothing.
class Conn : public net::CustomConn {
 public:
  // Runs the handshake unless it has run already, and returns its result. A
  // certificate that does not verify gives the code kUnauthenticated.
  absl::Status Handshake() { return HandshakeContext(context::Background()); }

  // The same. If `ctx` ends first, it closes the inner connection and returns
  // `ctx.Err()`. Afterwards `ctx` has no effect.
  virtual absl::Status HandshakeContext(const context::Context& ctx) = 0;

  // Waits for a handshake that is in progress, but starts none.
  virtual tls::ConnectionState ConnectionState() = 0;

  // The connection that carries the records.
  const net::Conn& NetConn() const { return Inner(); }

 protected:
  using CustomConn::CustomConn;
};

// The client's and the server's side of TLS over `inner`. They send nothing
// yet. A client's Config needs ServerName or InsecureSkipVerify.
[[nodiscard]] net::Conn Client(net::Conn inner, const Config& config);
[[nodiscard]] net::Conn Server(net::Conn inner, const Config& config);

// Connects as net::Dial does, and runs the handshake. `ctx` bounds both.
absl::StatusOr<net::Conn> Dial(AnyText network, AnyText address,
                               const Config& config = {});
absl::StatusOr<net::Conn> DialContext(const context::Context& ctx,
                                      AnyText network, AnyText address,
                                      const Config& config = {});

// A listener that applies Server to what `inner` accepts. Accept runs no
// handshake, so a slow client holds up only its own connection.
[[nodiscard]] net::Listener NewListener(net::Listener inner,
                                        const Config& config);

// NewListener over net::Listen. It fails at once if `config` could serve no
// client.
absl::StatusOr<net::Listener> Listen(AnyText network, AnyText address,
                                     const Config& config);

}  // namespace gort::tls

#endif  // GORT_TLS_TLS_H_
