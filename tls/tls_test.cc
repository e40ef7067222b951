#include "gort/tls/tls.h"

#include <gtest/gtest.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/string_view.h"
#include "gort/context/context.h"
#include "gort/errors/errors.h"
#include "gort/gort.h"
#include "gort/io/io.h"
#include "gort/net/conn_suite.h"
#include "gort/net/net.h"
#include "gort/net/test_support.h"
#include "gort/sync/sync.h"
#include "gort/testing/support/helpers.h"
#include "gort/testing/synctest.h"
#include "gort/time/time.h"
#include "gort/tls/internal/certificate.h"
#include "gort/tls/test_support.h"

namespace gort::tls {
namespace {

using namespace std::chrono_literals;
using internal::Owned;
using net::Message;
using net::Must;
using net::Pair;
using net::ReadError;
using net::ReadExactly;

const Identity& Root() {
  static const auto* const root = new Identity(Identity::Root("root"));
  return *root;
}

Config ServerConfig(const Request& request = {}) {
  return {.Certificates = {Root().Issue(request).Pair()}};
}

Config ClientConfig(std::string name = "localhost") {
  return {.RootCAs = Root().cert, .ServerName = std::move(name)};
}

absl::Status Handshake(const net::Conn& conn) {
  return conn.As<Conn>()->Handshake();
}

ConnectionState StateOf(const net::Conn& conn) {
  return conn.As<Conn>()->ConnectionState();
}

// Two ends that have tried a handshake, and its result at each.
struct Meeting : Pair {
  absl::Status client_err = {};
  absl::Status server_err = {};
};

Meeting Meet(const Config& client, const Config& server,
             const Pair& inner = net::MakePair()) {
  Meeting ends = {{Client(inner.client, client), Server(inner.server, server)}};
  sync::WaitGroup wg;
  wg.Go([&] { ends.server_err = Handshake(ends.server); });
  ends.client_err = Handshake(ends.client);
  // Some failures send nothing, and the server would wait for ever.
  if (!ends.client_err.ok()) inner.client.CloseWrite().IgnoreError();
  wg.Wait();
  return ends;
}

Pair Connect(const Pair& inner = net::MakePair(), uint16_t version = 0) {
  static const auto* const server = new Config(ServerConfig());
  static const auto* const any_client = new Config(ClientConfig());
  Config client = *any_client;
  client.MaxVersion = version;
  const Meeting ends = Meet(client, *server, inner);
  Must(ends.client_err);
  Must(ends.server_err);
  return ends;
}

Pair PipePair() {
  const auto [near, far] = net::Pipe();
  return {near, far};
}

// Keeps what is written to it once `holding` is set, for the test to deliver.
struct Holder : net::CustomConn {
  using CustomConn::CustomConn;

  net::IoResult Write(std::string_view data) override {
    if (!holding) return CustomConn::Write(data);
    held += data;
    return {data.size()};
  }

  bool holding = false;
  std::string held;
};

std::string VerifyError(std::string_view why) {
  return "tls: failed to verify certificate: x509: " + std::string(why);
}

// Verification.

TEST(Verify, TheDefaultsTrustNoStranger) {
  const Meeting ends = Meet({.ServerName = "localhost"}, ServerConfig());
  EXPECT_EQ(Message(ends.client_err),
            VerifyError("certificate signed by unknown authority"));
  EXPECT_TRUE(absl::IsUnauthenticated(ends.client_err));
  EXPECT_EQ(Message(ends.server_err),
            "remote error: tls: unknown certificate authority");
  EXPECT_EQ(ReadError(ends.client), ends.client_err);
  EXPECT_EQ(ends.client.Write("secret").err, ends.client_err);
  EXPECT_FALSE(StateOf(ends.client).HandshakeComplete);
  EXPECT_TRUE(absl::IsUnauthenticated(
      Meet({.RootCAs = "", .ServerName = "localhost"}, ServerConfig())
          .client_err));
}

TEST(Verify, DatesAndUsesCount) {
  for (const Request& request :
       {Request{.from = -2, .until = -1}, Request{.from = 1, .until = 2}}) {
    EXPECT_EQ(Message(Meet(ClientConfig(), ServerConfig(request)).client_err),
              VerifyError("certificate has expired or is not yet valid"));
  }
  EXPECT_EQ(Message(Meet(ClientConfig(), ServerConfig({.uses = "clientAuth"}))
                        .client_err),
            VerifyError("certificate specifies an incompatible key usage"));
}

TEST(Verify, NamesMatchAsInGo) {
  const Config server = ServerConfig(
      {.common_name = "common.test",
       .names = "DNS:a.test,DNS:*.b.test,DNS:x*.c.test,IP:127.0.0.1,IP:::1"});
  for (const char* name : {"a.test", "A.Test.", "x.b.test", "127.0.0.1", "::1",
                           "[::1]", "[::1%lo]"}) {
    EXPECT_EQ(Meet(ClientConfig(name), server).client_err, absl::OkStatus())
        << name;
  }
  for (const std::string& name : std::vector<std::string>{
           "b.test", "x.y.b.test", "xy.c.test", "common.test", "127.0.0.2",
           ".test", ".", "", std::string("a.test\0x", 8)}) {
    EXPECT_FALSE(Meet(ClientConfig(name), server).client_err.ok()) << name;
  }
  EXPECT_EQ(Message(Meet(ClientConfig("other"), ServerConfig()).client_err),
            VerifyError("certificate is valid for localhost, not other"));
  EXPECT_EQ(
      Message(
          Meet(ClientConfig("test"), ServerConfig({.names = ""})).client_err),
      VerifyError("certificate is not valid for any names, but wanted to "
                  "match test"));
}

TEST(Verify, AChainPassesOnlyThroughAuthorities) {
  for (const bool authority : {true, false}) {
    const Identity middle =
        Root().Issue({.common_name = "middle", .authority = authority});
    const Identity leaf = middle.Issue();
    const Config server = {
        .Certificates = {Must(X509KeyPair(leaf.cert + middle.cert, leaf.key))}};
    const Meeting ends = Meet(ClientConfig(), server);
    ASSERT_EQ(ends.client_err.ok(), authority) << ends.client_err;
    if (!authority) continue;
    const ConnectionState state = StateOf(ends.client);
    EXPECT_EQ(state.PeerCertificates.size(), 2u);
    EXPECT_EQ(state.VerifiedChains.at(0).at(2).Subject.CommonName, "root");
    Must(Meet({.RootCAs = middle.cert, .ServerName = "localhost"}, server)
             .client_err);
  }
}

TEST(Verify, CanBeSkipped) {
  const Meeting ends =
      Meet({.InsecureSkipVerify = true}, ServerConfig({.from = 1, .until = 2}));
  Must(ends.client_err);
  EXPECT_EQ(StateOf(ends.client).PeerCertificates.size(), 1u);
  EXPECT_TRUE(StateOf(ends.client).VerifiedChains.empty());
}

TEST(Verify, EachPolicyForClientCertificates) {
  const std::vector<Certificate> kinds[] = {
      {},
      {Root().Issue({.from = 1, .until = 2}).Pair()},
      {Root().Issue().Pair()}};
  // Whether it admits a client with none, a bad one and a good one.
  const std::pair<ClientAuthType, std::string> policies[] = {
      {NoClientCert, "yyy"},
      {RequestClientCert, "yyy"},
      {RequireAnyClientCert, "nyy"},
      {VerifyClientCertIfGiven, "yny"},
      {RequireAndVerifyClientCert, "nny"}};
  Config server = ServerConfig();
  server.ClientCAs = Root().cert;
  Config client = ClientConfig();
  for (const uint16_t version : {VersionTLS12, VersionTLS13}) {
    for (const auto& [policy, expected] : policies) {
      std::string admitted;
      for (const std::vector<Certificate>& kind : kinds) {
        client.Certificates = kind;
        client.MaxVersion = version;
        server.ClientAuth = policy;
        const Meeting ends = Meet(client, server);
        admitted += ends.server_err.ok() ? 'y' : 'n';
        if (!ends.server_err.ok()) {
          EXPECT_TRUE(absl::IsUnauthenticated(ends.server_err));
          EXPECT_TRUE(Message(ReadError(ends.client))
                          .starts_with("remote error: tls:"));
          continue;
        }
        const ConnectionState state = StateOf(ends.server);
        const size_t sent = policy == NoClientCert ? 0 : kind.size();
        EXPECT_EQ(state.PeerCertificates.size(), sent);
        EXPECT_EQ(state.VerifiedChains.size(),
                  policy >= VerifyClientCertIfGiven ? sent : 0);
      }
      EXPECT_EQ(admitted, expected) << policy << " at " << version;
    }
  }
}

// Negotiation.

TEST(Negotiate, BothEndsDescribeTheConnection) {
  Config client = ClientConfig();
  client.Certificates = {
      Identity::Root("stranger").Issue().Pair(),
      Root().Issue({.common_name = "zoë", .names = "URI:spiffe://a/b"}).Pair()};
  client.NextProtos = {"one", "two", "three"};
  Config server = ServerConfig();
  server.NextProtos = {"zero", "three", "two"};
  server.ClientCAs = absl::string_view(Root().cert);
  server.ClientAuth = RequireAndVerifyClientCert;
  for (const auto& [version, cipher] :
       {std::pair{VersionTLS12, 0xc02b}, {VersionTLS13, 0x1301}}) {
    client.MaxVersion = version;
    const Meeting ends = Meet(client, server);
    for (const net::Conn& end : {ends.client, ends.server}) {
      const ConnectionState state = StateOf(end);
      ASSERT_TRUE(state.HandshakeComplete) << Handshake(end);
      EXPECT_EQ(state.Version, version);
      EXPECT_EQ(state.CipherSuite, cipher);
      EXPECT_EQ(state.NegotiatedProtocol, "three");
      EXPECT_EQ(state.ServerName, "localhost");
      EXPECT_EQ(state.PeerCertificates.at(0).Issuer.CommonName, "root");
    }
    const PeerCertificate user = StateOf(ends.server).PeerCertificates[0];
    EXPECT_EQ(user.Subject.CommonName, "zoë");
    EXPECT_EQ(user.URIs, std::vector<std::string>{"spiffe://a/b"});
    EXPECT_NE(user.Raw.find("spiffe://a/b"), std::string::npos);
  }
}

TEST(Negotiate, ProtocolsMustOverlapIfBothListSome) {
  const auto agreed = [](std::vector<std::string> offered,
                         std::vector<std::string> served) {
    Config client = ClientConfig();
    Config server = ServerConfig();
    client.NextProtos = std::move(offered);
    server.NextProtos = std::move(served);
    const Meeting ends = Meet(client, server);
    return Message(ends.client_err) + StateOf(ends.client).NegotiatedProtocol;
  };
  EXPECT_EQ(agreed({"a"}, {}), "");
  EXPECT_EQ(agreed({}, {"a"}), "");
  EXPECT_EQ(agreed({"http/1.1"}, {"h2"}), "");
  EXPECT_EQ(agreed({"a"}, {"ab"}),
            "remote error: tls: no application protocol");
  EXPECT_EQ(agreed({""}, {}), "tls: invalid NextProtos value");
  EXPECT_EQ(agreed({std::string(256, 'a')}, {}),
            "tls: invalid NextProtos value");
}

TEST(Negotiate, VersionsAreBounded) {
  Config client = ClientConfig();
  Config server = ServerConfig();
  client.MaxVersion = VersionTLS12;
  server.MinVersion = VersionTLS13;
  EXPECT_EQ(Message(Meet(client, server).client_err),
            "remote error: tls: protocol version not supported");
  client.MinVersion = 0x0301;
  EXPECT_TRUE(absl::IsInvalidArgument(Meet(client, server).client_err));
}

TEST(Negotiate, CurvesMustOverlap) {
  Config client = ClientConfig();
  Config server = ServerConfig();
  server.CurvePreferences = {CurveP256};
  client.CurvePreferences = {X25519, CurveP256};
  Must(Meet(client, server).client_err);
  client.CurvePreferences = {X25519};
  EXPECT_EQ(Message(Meet(client, server).client_err),
            "remote error: tls: handshake failure");
  client.CurvePreferences = {CurveID{7}};
  EXPECT_TRUE(absl::IsInvalidArgument(Meet(client, server).client_err));
}

TEST(Negotiate, AServerChoosesItsCertificateByName) {
  Config server;
  for (const auto& [common_name, names] : {std::pair{"first", "DNS:a.test"},
                                           {"second", "DNS:*.b.test"},
                                           {"third", "DNS:x.b.test"}}) {
    server.Certificates.push_back(
        Root().Issue({.common_name = common_name, .names = names}).Pair());
  }
  const auto chosen = [&](const char* name) {
    const Meeting ends =
        Meet({.ServerName = name, .InsecureSkipVerify = true}, server);
    return StateOf(ends.client).PeerCertificates.at(0).Subject.CommonName;
  };
  EXPECT_EQ(chosen("x.b.test"), "second");
  EXPECT_EQ(chosen("c.test"), "first");
  EXPECT_EQ(chosen(""), "first");
}

// Bad input.

TEST(Input, KeyPairsSayWhatIsWrong) {
  const Identity good = Root().Issue();
  const auto error = [](const std::string& cert, const std::string& key) {
    return Message(X509KeyPair(cert, key).status());
  };
  EXPECT_EQ(error(good.key + good.cert, good.cert + good.key), "");
  EXPECT_EQ(error("", good.key),
            "tls: failed to find any PEM data in certificate input");
  EXPECT_EQ(error(good.cert, good.cert),
            "tls: failed to find a private key in key input");
  EXPECT_EQ(error(good.cert, Root().key),
            "tls: private key does not match public key");
  EXPECT_EQ(error(good.cert, good.key.substr(0, 80)),
            "tls: failed to parse private key");
  EXPECT_TRUE(error(good.cert + good.cert.substr(0, 200), good.key)
                  .starts_with("tls: failed to parse certificate: "));
  std::string encrypted = good.key;
  encrypted.insert(encrypted.find('\n') + 1,
                   "Proc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC," +
                       std::string(32, '0') + "\n\n");
  EXPECT_EQ(error(good.cert, encrypted), "tls: private key is encrypted");
  EXPECT_EQ(ERR_peek_error(), 0u);
}

TEST(Input, KeyPairsLoadFromFiles) {
  const Identity good = Root().Issue();
  const std::string path = testing::TempDir() + "pair.pem";
  std::ofstream(path) << good.cert << good.key;
  Must(Meet(ClientConfig(),
            {.Certificates = {Must(LoadX509KeyPair(path, path))}})
           .client_err);
  const absl::Status missing = LoadX509KeyPair(path, path + "x").status();
  EXPECT_EQ(Message(missing), "open " + path + "x: no such file or directory");
  EXPECT_EQ(net::Errno(missing), ENOENT);
  Must(LoadX509KeyPair(absl::string_view(path), std::filesystem::path(path)));
  EXPECT_EQ(net::Errno(LoadX509KeyPair(path + '\0', path).status()), EINVAL);
  EXPECT_EQ(net::Errno(LoadX509KeyPair("/", path).status()), EISDIR);
  EXPECT_EQ(Message(LoadX509KeyPair("/dev/zero", path).status()),
            "tls: PEM input over 16 MiB");
}

TEST(Input, AConfigThatCannotWorkIsRefused) {
  const auto listen = [](const Config& config) {
    return Message(Listen("tcp", "127.0.0.1:0", config).status());
  };
  EXPECT_EQ(listen({}), "tls: no certificates configured");
  EXPECT_EQ(listen({.Certificates = {Certificate()}}),
            "tls: null Certificate in Config");
  Config server = ServerConfig();
  server.ClientAuth = RequireAndVerifyClientCert;
  server.ClientCAs = "";
  EXPECT_EQ(listen(server),
            "ClientCAs: tls: failed to find any PEM data in certificate input");
  EXPECT_EQ(
      Message(Meet({.RootCAs = "ca.pem", .ServerName = "a"}, ServerConfig())
                  .client_err),
      "RootCAs: tls: failed to find any PEM data in certificate input");
}

TEST(Input, APoolTellsWhetherItsTextWasGood) {
  Must(CertPool().Err());
  Must(CertPool(Root().cert + Root().key).Err());
  for (const std::string& text :
       {std::string(), Root().key, Root().cert.substr(0, 99)}) {
    EXPECT_TRUE(absl::IsInvalidArgument(CertPool(text).Err())) << text;
  }
}

TEST(Input, PlainTextIsNoHandshake) {
  for (const bool client : {false, true}) {
    const auto [near, far] = net::MakePair();
    Must(far.Write(client ? "HTTP/1.1 400 No\r\n\r\n" : "GET / HTTP/1.1\r\n")
             .err);
    EXPECT_EQ(Message(ReadError(client ? Client(near, ClientConfig())
                                       : Server(near, ServerConfig()))),
              "tls: first record does not look like a TLS handshake");
  }
}

// Records.

TEST(Records, AStreamMayEndOnlyBetweenThem) {
  for (const uint16_t version : {VersionTLS12, VersionTLS13}) {
    for (size_t cut = 0, whole = 1; cut <= whole; ++cut) {
      const Pair inner = net::MakePair();
      const auto holder = std::make_shared<Holder>(inner.client);
      const auto [client, server] = Connect({holder, inner.server}, version);
      Must(client.Write("first").err);
      holder->holding = true;
      Must(client.Write("second").err);
      whole = holder->held.size();
      Must(inner.client.Write(holder->held.substr(0, cut)).err);
      Must(inner.client.Close());

      const io::Buffer got;
      const absl::Status err = io::Copy(got, server).err;
      EXPECT_EQ(got.String(), cut == whole ? "firstsecond" : "first");
      const bool between = cut == 0 || cut == whole;
      EXPECT_EQ(err.ok(), between) << cut;
      EXPECT_TRUE(ReadError(server) ==
                  (between ? io::Eof : io::ErrUnexpectedEof));
    }
  }
}

TEST(Records, OneThatWasChangedEndsTheConnection) {
  const Pair inner = net::MakePair();
  const auto holder = std::make_shared<Holder>(inner.client);
  const auto [client, server] = Connect({holder, inner.server});
  holder->holding = true;
  Must(client.Write("good").err);
  Must(client.Write("bad").err);
  holder->held.back() ^= 1;
  Must(inner.client.Write(holder->held).err);
  char buffer[64];
  EXPECT_EQ(server.Read(buffer).n, 4u);
  EXPECT_EQ(Message(ReadError(server)), "local error: tls: bad record MAC");
  EXPECT_EQ(server.Write("x").err, ReadError(server));
  EXPECT_EQ(Message(ReadError(client)), "remote error: tls: bad record MAC");
  Must(server.Close());
}

TEST(Records, AReadCanTimeOutAtEveryByteOfOne) {
  const Pair inner = net::MakePair();
  const auto holder = std::make_shared<Holder>(inner.client);
  const auto [client, server] = Connect({holder, inner.server});
  holder->holding = true;
  Must(client.Write("slow").err);
  for (const char byte : holder->held) {
    Must(server.SetReadDeadline(time::Now() + 1ms));
    EXPECT_TRUE(net::IsTimeout(ReadError(server)));
    Must(inner.client.Write(&byte, 1).err);
  }
  Must(server.SetReadDeadline({}));
  EXPECT_EQ(ReadExactly(server, 4), "slow");
}

TEST(Records, AResetIsNeverTakenForTheEnd) {
  const Pair inner = net::MakePair();
  const auto [client, server] = Connect(inner);
  Must(client.SetLinger(0));
  Must(inner.client.Close());
  EXPECT_EQ(net::Errno(ReadError(server)), ECONNRESET);
  EXPECT_EQ(net::Errno(ReadError(server)), ECONNRESET);
}

TEST(Records, FlowBothWaysAtOnce) {
  const std::string data = net::Pattern(net::kFlood);
  for (const Pair& inner : {net::MakePair(), PipePair()}) {
    // The first Read and the first Write race to run the handshake.
    const net::Conn client = Client(inner.client, ClientConfig());
    const net::Conn server = Server(inner.server, ServerConfig());
    sync::WaitGroup wg;
    wg.Go([&] {
      Must(io::Copy(server, server).err);
      Must(server.Close());
    });
    wg.Go([&] {
      Must(client.Write(data).err);
      Must(client.CloseWrite());
    });
    EXPECT_TRUE(net::ReadAll(client) == data);
    wg.Wait();
  }
}

// A server that calls OpenSSL directly, to do what gort's own never does.
class RawServer {
 public:
  explicit RawServer(net::Conn conn) : conn_(std::move(conn)) {
    const Identity identity = Root().Issue();
    const std::string path = testing::TempDir() + "raw.pem";
    std::ofstream(path) << identity.cert << identity.key;
    const Owned<SSL_CTX, SSL_CTX_free> context(SSL_CTX_new(TLS_method()));
    SSL_CTX_use_certificate_chain_file(context.get(), path.c_str());
    SSL_CTX_use_PrivateKey_file(context.get(), path.c_str(), SSL_FILETYPE_PEM);
    SSL_CTX_set_num_tickets(context.get(), 0);
    ssl_.reset(SSL_new(context.get()));
    SSL_set_bio(ssl(), BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    SSL_set_accept_state(ssl());
  }

  SSL* ssl() const { return ssl_.get(); }

  std::string TakeOutput() const {
    std::string output(BIO_ctrl_pending(SSL_get_wbio(ssl())), '\0');
    BIO_read(SSL_get_wbio(ssl()), output.data(),
             static_cast<int>(output.size()));
    return output;
  }

  // Exchanges bytes with the client until `call` succeeds.
  void Until(auto call) const {
    for (bool done = false; !done;) {
      done = call() > 0;
      const std::string output = TakeOutput();
      if (!output.empty()) Must(conn_.Write(output).err);
      if (done) break;
      char buffer[4096];
      const auto [n, err] = conn_.Read(buffer);
      Must(err);
      BIO_write(SSL_get_rbio(ssl()), buffer, static_cast<int>(n));
    }
  }

  void Greet(const net::Conn& client) const {
    sync::WaitGroup wg;
    wg.Go([&] { Must(Handshake(client)); });
    Until([&] { return SSL_do_handshake(ssl()); });
    wg.Wait();
  }

  // A session ticket in three records or so, for the test to send.
  std::string LongTicket() const {
    const std::string ballast(1000, 'x');
    SSL_SESSION_set1_ticket_appdata(SSL_get_session(ssl()), ballast.data(),
                                    ballast.size());
    SSL_set_max_send_fragment(ssl(), 512);
    SSL_new_session_ticket(ssl());
    SSL_do_handshake(ssl());
    return TakeOutput();
  }

  char ReadByte() const {
    char byte = 0;
    Until([&] { return SSL_read(ssl(), &byte, 1); });
    return byte;
  }

 private:
  const net::Conn conn_;
  Owned<SSL, SSL_free> ssl_;
};

TEST(Records, KeysCanChangeButNothingIsRenegotiated) {
  for (const uint16_t version : {VersionTLS12, VersionTLS13}) {
    const Pair inner = net::MakePair();
    Config config = ClientConfig();
    config.MaxVersion = version;
    const net::Conn client = Client(inner.client, config);
    const RawServer server(inner.server);
    server.Greet(client);
    ASSERT_EQ(version == VersionTLS12
                  ? SSL_renegotiate(server.ssl())
                  : SSL_key_update(server.ssl(), SSL_KEY_UPDATE_REQUESTED),
              1);
    server.Until([&] { return SSL_write(server.ssl(), "a", 1); });
    if (version == VersionTLS12) {
      EXPECT_EQ(Message(ReadError(client)),
                "local error: tls: no renegotiation");
      continue;
    }
    EXPECT_EQ(ReadExactly(client, 1), "a");
    Must(client.Write("b").err);
    EXPECT_EQ(server.ReadByte(), 'b');
  }
}

TEST(Records, AWriteWaitsOutATicketThatSpansTwo) {
  const Pair inner = net::MakePair();
  const net::Conn client = Client(inner.client, ClientConfig());
  const RawServer server(inner.server);
  server.Greet(client);
  const std::string ticket = server.LongTicket();

  sync::WaitGroup wg;
  wg.Go([&] { EXPECT_EQ(ReadExactly(client, 1), "a"); });
  Must(inner.server.Write(ticket.substr(0, 700)).err);
  AwaitAllBlocked();
  wg.Go([&] { Must(client.Write("b").err); });
  AwaitAllBlocked();
  Must(inner.server.Write(ticket.substr(700)).err);
  EXPECT_EQ(server.ReadByte(), 'b');
  server.Until([&] { return SSL_write(server.ssl(), "a", 1); });
  wg.Wait();
}

// Waiting.

TEST(Waits, AWriteKeepsItsDeadlineThoughThePeerStallsInsideATicket) {
  for (const std::chrono::seconds allowed : {1s, 3600s}) {
    synctest::Test([&] {
      const Pair inner = PipePair();
      const net::Conn client = Client(inner.client, ClientConfig());
      const RawServer server(inner.server);
      server.Greet(client);
      Go([&] { EXPECT_TRUE(net::IsClosed(ReadError(client))); });
      Must(inner.server.Write(server.LongTicket().substr(0, 700)).err);
      synctest::Wait();
      const time::Time start = time::Now();
      Must(client.SetWriteDeadline(start + allowed));
      EXPECT_TRUE(net::IsTimeout(client.Write("x").err));
      EXPECT_EQ(time::Since(start), std::min(allowed, 5s));
      synctest::Wait();
    });
  }
}

TEST(Waits, TheAlertOfAFailedHandshakeKeepsTheDeadline) {
  synctest::Test([] {
    const Pair inner = PipePair();
    const net::Conn server = Server(inner.server, ServerConfig());
    const time::Time start = time::Now();
    Must(server.SetDeadline(start + 1s));
    // A handshake's record, with a message that is no ClientHello.
    Go([&] { Must(inner.client.Write("\x16\3\3\0\4\x63\0\0\0", 9).err); });
    EXPECT_EQ(Message(Handshake(server)), "tls: unexpected message");
    EXPECT_EQ(time::Since(start), 1s);
  });
}

TEST(Waits, ASilentClientDoesNotHoldUpAccept) {
  const net::Listener listener =
      Must(Listen("tcp", "127.0.0.1:0", ServerConfig()));
  const std::string address = listener.Addr().String();
  const net::Conn silent = Must(net::Dial("tcp", address));
  const net::Conn stalled = Must(listener.Accept());
  sync::WaitGroup wg;
  wg.Go([&] { EXPECT_TRUE(net::IsClosed(ReadError(stalled))); });
  wg.Go([&] { Must(Must(listener.Accept()).Write("hi").err); });
  const net::Conn conn = Must(Dial("tcp", address, {.RootCAs = Root().cert}));
  EXPECT_EQ(net::ReadAll(conn), "hi");
  EXPECT_EQ(StateOf(conn).ServerName, "") << "An IP address is not sent.";
  Must(stalled.Close());
  wg.Wait();
}

TEST(Waits, AContextEndsAHandshakeAndClosesItsSocket) {
  const net::Listener listener = Must(net::Listen("tcp", "127.0.0.1:0"));
  const auto [ctx, cancel] = context::WithCancel(context::Background());
  sync::WaitGroup wg;
  wg.Go([&] {
    const net::Conn silent = Must(listener.Accept());
    ReadExactly(silent, 1);
    cancel();
    net::ReadAll(silent);
  });
  EXPECT_TRUE(DialContext(ctx, "tcp", listener.Addr().String(), ClientConfig())
                  .status() == context::Canceled);
  wg.Wait();
}

TEST(Waits, AContextHasNoEffectAfterTheHandshake) {
  const Pair inner = PipePair();
  const net::Conn client = Client(inner.client, ClientConfig());
  const net::Conn server = Server(inner.server, ServerConfig());
  const auto [ctx, cancel] = context::WithCancel(context::Background());
  sync::WaitGroup wg;
  wg.Go([&] { EXPECT_EQ(ReadExactly(server, 1), "x"); });
  Must(client.As<Conn>()->HandshakeContext(ctx));
  cancel();
  AwaitAllBlocked();
  Must(client.Write("x").err);
  wg.Wait();
}

TEST(Waits, TimeOutsOfHandshakesAndWritesAreFinal) {
  const Pair inner = net::MakePair();
  const net::Conn early = Server(inner.server, ServerConfig());
  EXPECT_EQ(Message(early.CloseWrite()),
            "tls: CloseWrite called before handshake complete");
  for (const net::Conn& conn : {early, Connect().client}) {
    Must(conn.SetDeadline(time::Now()));
    const absl::Status err = conn.Write("x").err;
    EXPECT_TRUE(net::IsTimeout(err));
    Must(conn.SetDeadline({}));
    EXPECT_EQ(conn.Write("x").err, err);
    Must(conn.Close());
  }
}

TEST(Waits, CloseGivesUpOnAPeerThatDoesNotRead) {
  synctest::Test([] {
    const auto [client, server] = Connect(PipePair());
    const time::Time start = time::Now();
    EXPECT_TRUE(net::IsTimeout(client.Close()));
    EXPECT_EQ(time::Since(start), 5s);
    EXPECT_TRUE(ReadError(server) == io::Eof);
    EXPECT_TRUE(client.Close() == net::ErrClosed);
  });
}

// Other goroutines fail on this thread while a Read waits, and one of them is a
// user of OpenSSL's that leaves its error in the queue.
TEST(Waits, NoConnectionSeesTheErrorsOfAnother) {
  const auto [client, server] = Connect();
  const Config config = ServerConfig();
  std::atomic<bool> stop = false;
  sync::WaitGroup wg;
  wg.Go([&] {
    while (!stop) {
      const auto [near, far] = net::MakePair();
      Must(far.Write("GET / HTTP/1.1\r\n").err);
      EXPECT_FALSE(ReadError(Server(near, config)).ok());
      ERR_raise(ERR_LIB_SSL, SSL_R_BAD_LENGTH);
      Gosched();
    }
  });
  OnGoroutine([&] {
    for (int i = 0; i < 50; ++i) {
      Must(server.SetReadDeadline(time::Now() + 1ms));
      ERR_raise(ERR_LIB_SSL, SSL_R_BAD_LENGTH);
      const absl::Status err = ReadError(server);
      EXPECT_TRUE(net::IsTimeout(err)) << err;
    }
  });
  stop = true;
  wg.Wait();
}

}  // namespace
}  // namespace gort::tls

namespace gort::net {

INSTANTIATE_TEST_SUITE_P(
    , AnyConn,
    testing::Values(ConnKind{.name = "Tls13",
                             .connect = [] { return Narrow(tls::Connect()); },
                             .framed = true},
                    ConnKind{.name = "Tls12",
                             .connect =
                                 [] {
                                   return Narrow(tls::Connect(
                                       MakePair(), tls::VersionTLS12));
                                 },
                             .framed = true}),
    testing::PrintToStringParamName());

}  // namespace gort::net
