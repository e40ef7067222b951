#include "gort/tls/internal/engine.h"

#include <arpa/inet.h>
#include <openssl/bio.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <new>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "gort/errors/errors.h"
#include "gort/io/io.h"

namespace gort::tls::internal {
namespace {

// A record's header is its type, two bytes of version and two of size.
constexpr size_t kHeaderSize = 5;

// As in Go, only a certificate's alternative names count, and a wildcard must
// be a whole label.
constexpr unsigned kHostFlags =
    X509_CHECK_FLAG_NEVER_CHECK_SUBJECT | X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS;

absl::Status BadConfig(std::string_view message) {
  return errors::New(absl::StatusCode::kInvalidArgument, message);
}

// Go's words for an alert, where they differ from OpenSSL's.
std::string AlertText(uint8_t alert) {
  switch (alert) {
    case SSL_AD_BAD_RECORD_MAC:
      return "bad record MAC";
    case SSL_AD_CERTIFICATE_EXPIRED:
      return "expired certificate";
    case SSL_AD_UNKNOWN_CA:
      return "unknown certificate authority";
    case SSL_AD_PROTOCOL_VERSION:
      return "protocol version not supported";
    case SSL_AD_CERTIFICATE_REQUIRED:
      return "certificate required";
    case SSL_AD_NO_APPLICATION_PROTOCOL:
      return "no application protocol";
    default:
      return SSL_alert_desc_string_long(alert);
  }
}

// Go's words for why `leaf` was refused, or else OpenSSL's.
std::string VerifyText(int error, const X509& leaf, const std::string& host) {
  switch (error) {
    case X509_V_ERR_CERT_HAS_EXPIRED:
    case X509_V_ERR_CERT_NOT_YET_VALID:
      return "certificate has expired or is not yet valid";
    case X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT:
    case X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN:
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT:
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY:
    case X509_V_ERR_UNABLE_TO_VERIFY_LEAF_SIGNATURE:
      return "certificate signed by unknown authority";
    case X509_V_ERR_INVALID_PURPOSE:
      return "certificate specifies an incompatible key usage";
    case X509_V_ERR_IP_ADDRESS_MISMATCH:
      return "certificate is not valid for " + host;
    case X509_V_ERR_HOSTNAME_MISMATCH: {
      const std::string names = absl::StrJoin(Describe(leaf).DNSNames, ", ");
      return absl::CHexEscape(
          names.empty()
              ? "certificate is not valid for any names, but wanted to match " +
                    host
              : "certificate is valid for " + names + ", not " + host);
    }
    default:
      return X509_verify_cert_error_string(error);
  }
}

// Appends OpenSSL's name for `curve`. OpenSSL refuses a list with "unknown".
void AppendCurveName(std::string* list, CurveID curve) {
  *list += curve == CurveP256        ? "P-256"
           : curve == CurveP384      ? "P-384"
           : curve == CurveP521      ? "P-521"
           : curve == X25519         ? "X25519"
           : curve == X25519MLKEM768 ? "X25519MLKEM768"
                                     : "unknown";
}

// The bytes of the IP address that `host` spells, or none if it is a name. An
// address may have brackets and a zone.
std::vector<unsigned char> ParseIp(std::string host) {
  if (host.starts_with('[') && host.ends_with(']')) {
    host = host.substr(1, host.size() - 2);
  }
  const bool is_v6 = host.find(':') != std::string::npos;
  if (is_v6) host = host.substr(0, host.find('%'));
  std::vector<unsigned char> bytes(is_v6 ? 16 : 4);
  if (::inet_pton(is_v6 ? AF_INET6 : AF_INET, host.c_str(), bytes.data()) !=
      1) {
    bytes.clear();
  }
  return bytes;
}

// The entry of an ALPN list that is `protocol`, or an empty view. Each entry is
// a byte of size and then the text.
std::string_view FindProtocol(std::string_view list,
                              std::string_view protocol) {
  while (!list.empty()) {
    const std::string_view entry =
        list.substr(1, static_cast<uint8_t>(list[0]));
    if (entry == protocol) return entry;
    list.remove_prefix(1 + entry.size());
  }
  return {};
}

// Whether one of `authorities` issued a certificate in the chain of `pair`.
bool IssuedByAny(const KeyPair& pair, const STACK_OF(X509_NAME) * authorities) {
  const auto issued = [&](const X509* certificate) {
    for (int i = 0; i < sk_X509_NAME_num(authorities); ++i) {
      if (X509_NAME_cmp(X509_get_issuer_name(certificate),
                        sk_X509_NAME_value(authorities, i)) == 0) {
        return true;
      }
    }
    return false;
  };
  for (int i = 0; i < sk_X509_num(pair.intermediates.get()); ++i) {
    if (issued(sk_X509_value(pair.intermediates.get(), i))) return true;
  }
  return issued(pair.leaf.get());
}

std::vector<PeerCertificate> DescribeAll(const STACK_OF(X509) * chain) {
  std::vector<PeerCertificate> all;
  for (int i = 0; i < sk_X509_num(chain); ++i) {
    all.push_back(Describe(*sk_X509_value(chain, i)));
  }
  return all;
}

}  // namespace

// Setting up.

const Roots* Engine::RootsFor(Role role, const Config& config) {
  const Roots* given = nullptr;
  if (role == Role::kClient) {
    if (config.InsecureSkipVerify) return nullptr;
    given = config.RootCAs.roots_.get();
    if (given != nullptr && given->text_was_empty) given = nullptr;
  } else {
    if (config.ClientAuth < VerifyClientCertIfGiven) return nullptr;
    given = config.ClientCAs.roots_.get();
  }
  return given != nullptr ? given : &Roots::System();
}

absl::Status Engine::Check(Role role, const Config& config) {
  const std::string& host = config.ServerName;
  if (role == Role::kServer) {
    if (config.Certificates.empty()) {
      return BadConfig("tls: no certificates configured");
    }
  } else if (host.empty() && !config.InsecureSkipVerify) {
    return BadConfig(
        "tls: either ServerName or InsecureSkipVerify must be specified in the "
        "tls.Config");
  } else if (host.starts_with('.') || host.find('\0') != std::string::npos) {
    // To OpenSSL a leading dot would mean any name in that domain.
    return BadConfig("tls: invalid ServerName");
  }
  for (const Certificate& certificate : config.Certificates) {
    if (!certificate) return BadConfig("tls: null Certificate in Config");
  }
  size_t list_size = 0;
  for (const std::string& protocol : config.NextProtos) {
    list_size += 1 + protocol.size();
    if (protocol.empty() || protocol.size() > UINT8_MAX ||
        list_size > UINT16_MAX) {
      return BadConfig("tls: invalid NextProtos value");
    }
  }
  const auto known = [](uint16_t version) {
    return version == 0 || version == VersionTLS12 || version == VersionTLS13;
  };
  if (!known(config.MinVersion) || !known(config.MaxVersion) ||
      (config.MaxVersion != 0 && config.MinVersion > config.MaxVersion)) {
    return BadConfig(
        "tls: no supported versions satisfy MinVersion and MaxVersion");
  }
  const Roots* const roots = RootsFor(role, config);
  if (roots == nullptr) return absl::OkStatus();
  return errors::Wrap(roots->error,
                      role == Role::kClient ? "RootCAs" : "ClientCAs");
}

Engine& Engine::Of(const SSL* ssl) {
  return *static_cast<Engine*>(SSL_get_app_data(ssl));
}

SSL_CTX* Engine::SharedContext() {
  static SSL_CTX* const shared = []() -> SSL_CTX* {
    Owned<SSL_CTX, SSL_CTX_free> owner(SSL_CTX_new(TLS_method()));
    SSL_CTX* const context = owner.get();
    if (context == nullptr ||
        SSL_CTX_set_cipher_list(context,
                                "ECDHE+AES128+AESGCM:ECDHE+AESGCM:"
                                "ECDHE+CHACHA20") != 1 ||
        SSL_CTX_set_ciphersuites(
            context,
            "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:"
            "TLS_CHACHA20_POLY1305_SHA256") != 1) {
      return nullptr;
    }
    // No session is resumed. Since all Configs share this context, a session
    // from a lax one would otherwise skip the checks of a strict one.
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_options(context, SSL_OP_NO_TICKET | SSL_OP_NO_RENEGOTIATION);
    SSL_CTX_set_mode(context, SSL_MODE_AUTO_RETRY |
                                  SSL_MODE_ENABLE_PARTIAL_WRITE |
                                  SSL_MODE_NO_AUTO_CHAIN);

    SSL_CTX_set_cert_cb(
        context,
        [](SSL* ssl, void*) noexcept -> int {
          return Of(ssl).ChooseCertificates();
        },
        nullptr);
    SSL_CTX_set_cert_verify_callback(
        context,
        [](X509_STORE_CTX* chain, void*) noexcept -> int {
          return Of(static_cast<SSL*>(X509_STORE_CTX_get_ex_data(
                        chain, SSL_get_ex_data_X509_STORE_CTX_idx())))
              .Verify(chain);
        },
        nullptr);
    SSL_CTX_set_alpn_select_cb(
        context,
        [](SSL* ssl, const unsigned char** out, unsigned char* out_size,
           const unsigned char* list, unsigned size, void*) noexcept {
          std::string_view chosen;
          const int verdict = Of(ssl).ChooseProtocol(
              {reinterpret_cast<const char*>(list), size}, chosen);
          *out = reinterpret_cast<const unsigned char*>(chosen.data());
          *out_size = static_cast<unsigned char>(chosen.size());
          return verdict;
        },
        nullptr);
    // OpenSSL keeps the name that a client asks for only if this accepts it.
    int (*const accept_name)(SSL*, int*, void*) = [](SSL*, int*, void*) {
      return SSL_TLSEXT_ERR_OK;
    };
    SSL_CTX_set_tlsext_servername_callback(context, accept_name);
    SSL_CTX_set_info_callback(
        context, [](const SSL* ssl, int event, int value) noexcept {
          const auto alert = static_cast<uint8_t>(value);
          if (event == SSL_CB_WRITE_ALERT) Of(ssl).alert_sent_ = alert;
          if (event == SSL_CB_READ_ALERT && value >> 8 == SSL3_AL_FATAL) {
            Of(ssl).alert_received_ = alert;
          }
        });
    return owner.release();
  }();
  return shared;
}

// A BIO that reads an Engine's `input_` and appends to its `output_`. Unlike
// OpenSSL's own memory BIO it needs no copy on the way in or out.
const BIO_METHOD* Engine::MemoryTransport() {
  static const BIO_METHOD* const transport = [] {
    BIO_METHOD* const method =
        BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "gort");
    if (method == nullptr) throw std::bad_alloc();
    BIO_meth_set_read_ex(
        method, [](BIO* bio, char* room, size_t size, size_t* n) noexcept {
          auto& input = static_cast<Engine*>(BIO_get_data(bio))->input_;
          *n = input.copy(room, size);
          input.remove_prefix(*n);
          BIO_clear_retry_flags(bio);
          if (*n == 0) BIO_set_retry_read(bio);
          return int{*n > 0};
        });
    BIO_meth_set_write_ex(method, [](BIO* bio, const char* data, size_t size,
                                     size_t* n) noexcept {
      static_cast<Engine*>(BIO_get_data(bio))->output_.append(data, size);
      *n = size;
      return 1;
    });
    BIO_meth_set_ctrl(method, [](BIO*, int command, long, void*) noexcept {
      return long{command == BIO_CTRL_FLUSH};
    });
    return method;
  }();
  return transport;
}

absl::Status Engine::SetUp() {
  if (absl::Status err = Check(role_, *config_); !err.ok()) return err;
  const ErrorQueue queue;
  ssl_.reset(SSL_new(SharedContext()));
  SSL* const ssl = ssl_.get();
  BIO* const bio = ssl == nullptr ? nullptr : BIO_new(MemoryTransport());
  if (bio == nullptr) return queue.Invalid("failed to start OpenSSL");
  BIO_set_data(bio, this);
  BIO_set_init(bio, 1);
  SSL_set_bio(ssl, bio, bio);

  // The system's configuration of OpenSSL may raise the least version further.
  const long least = std::max<long>(
      {VersionTLS12, config_->MinVersion, SSL_get_min_proto_version(ssl)});
  const std::string curves =
      absl::StrJoin(config_->CurvePreferences, ":", AppendCurveName);
  const Roots* const roots = RootsFor(role_, *config_);
  const bool ready =
      SSL_set_app_data(ssl, this) == 1 &&
      SSL_set_min_proto_version(ssl, least) == 1 &&
      SSL_set_max_proto_version(ssl, config_->MaxVersion) == 1 &&
      (curves.empty() || SSL_set1_groups_list(ssl, curves.c_str()) == 1) &&
      // As in Go, every certificate in a pool is trusted, self-signed or not.
      X509_VERIFY_PARAM_set_flags(SSL_get0_param(ssl),
                                  X509_V_FLAG_PARTIAL_CHAIN) == 1 &&
      (roots == nullptr ||
       SSL_set1_verify_cert_store(ssl, roots->store.get()) == 1) &&
      (role_ == Role::kClient ? SetUpClient() : SetUpServer());
  return ready ? absl::OkStatus() : queue.Invalid("invalid Config");
}

bool Engine::SetUpClient() {
  SSL* const ssl = ssl_.get();
  SSL_set_connect_state(ssl);
  SSL_set_verify(ssl, SSL_VERIFY_PEER, nullptr);

  std::vector<unsigned char> protocols;
  for (const std::string& protocol : config_->NextProtos) {
    protocols.push_back(static_cast<unsigned char>(protocol.size()));
    protocols.insert(protocols.end(), protocol.begin(), protocol.end());
  }
  // This one function returns zero for success.
  if (SSL_set_alpn_protos(ssl, protocols.data(),
                          static_cast<unsigned>(protocols.size())) != 0) {
    return false;
  }

  std::string host = config_->ServerName;
  if (host.empty()) return true;
  X509_VERIFY_PARAM* const wanted = SSL_get0_param(ssl);
  if (const std::vector<unsigned char> ip = ParseIp(host); !ip.empty()) {
    return X509_VERIFY_PARAM_set1_ip(wanted, ip.data(), ip.size()) == 1;
  }
  if (host.ends_with('.')) host.pop_back();
  X509_VERIFY_PARAM_set_hostflags(wanted, kHostFlags);
  return X509_VERIFY_PARAM_set1_host(wanted, host.data(), host.size()) == 1 &&
         SSL_set_tlsext_host_name(ssl, host.data()) == 1;
}

bool Engine::SetUpServer() {
  SSL* const ssl = ssl_.get();
  SSL_set_accept_state(ssl);
  const ClientAuthType policy = config_->ClientAuth;
  if (policy == NoClientCert) return true;
  const bool optional =
      policy == RequestClientCert || policy == VerifyClientCertIfGiven;
  SSL_set_verify(
      ssl, SSL_VERIFY_PEER | (optional ? 0 : SSL_VERIFY_FAIL_IF_NO_PEER_CERT),
      nullptr);
  // The names of the authorities help a client to choose its certificate.
  const Roots* const roots = config_->ClientCAs.roots_.get();
  const STACK_OF(X509)* const all = roots ? roots->certificates.get() : nullptr;
  for (int i = 0; i < sk_X509_num(all); ++i) {
    if (SSL_add_client_CA(ssl, sk_X509_value(all, i)) != 1) return false;
  }
  return true;
}

// Choices during a handshake.

bool Engine::ChooseCertificates() {
  SSL* const ssl = ssl_.get();
  const auto suits = [&](const KeyPair& pair) {
    if (role_ == Role::kClient) {
      const STACK_OF(X509_NAME)* const accepted = SSL_get_client_CA_list(ssl);
      return sk_X509_NAME_num(accepted) <= 0 || IssuedByAny(pair, accepted);
    }
    if (config_->Certificates.size() == 1) return true;
    const char* const host = SSL_get_servername(ssl, TLSEXT_NAMETYPE_host_name);
    return host == nullptr ||
           X509_check_host(pair.leaf.get(), host, 0, kHostFlags, nullptr) == 1;
  };
  const auto use = [&](const KeyPair& pair) {
    return SSL_use_cert_and_key(ssl, pair.leaf.get(), pair.key.get(),
                                pair.intermediates.get(), /*override=*/1) == 1;
  };
  // OpenSSL keeps the last certificate of each type of key, and then picks a
  // type that the peer supports. Going backwards makes the first one win.
  bool found = false;
  for (const Certificate& each : config_->Certificates | std::views::reverse) {
    if (!suits(*each.pair_)) continue;
    if (!use(*each.pair_)) return false;
    found = true;
  }
  return found || role_ == Role::kClient ||
         use(*config_->Certificates.front().pair_);
}

bool Engine::Verify(X509_STORE_CTX* chain) {
  if (RootsFor(role_, *config_) == nullptr) return true;
  if (X509_verify_cert(chain) > 0) return true;
  failure_ = errors::New(
      absl::StatusCode::kUnauthenticated,
      "tls: failed to verify certificate: x509: " +
          VerifyText(X509_STORE_CTX_get_error(chain),
                     *X509_STORE_CTX_get0_cert(chain), config_->ServerName));
  return false;
}

int Engine::ChooseProtocol(std::string_view offered,
                           std::string_view& chosen) const {
  // As in Go, a server that lists only HTTP/2 still admits a client of
  // HTTP/1.1, as if that client had listed nothing.
  bool admitted = config_->NextProtos.empty();
  for (const std::string& protocol : config_->NextProtos) {
    chosen = FindProtocol(offered, protocol);
    if (!chosen.empty()) return SSL_TLSEXT_ERR_OK;
    admitted |= protocol == "h2" && !FindProtocol(offered, "http/1.1").empty();
  }
  return admitted ? SSL_TLSEXT_ERR_NOACK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

// Running.

template <typename Call>
Engine::Step Engine::Attempt(Call call) {
  if (!failure_.ok()) return {.err = failure_};
  const ErrorQueue queue;
  size_t n = 0;
  const int result = call(ssl_.get(), n);
  // OpenSSL only warns a peer that asks to renegotiate. Go ends the connection,
  // and so the warnings cannot pile up in the output.
  if (alert_sent_ != SSL_AD_NO_RENEGOTIATION) {
    if (result > 0) return {.n = n};
    const int kind = SSL_get_error(ssl_.get(), result);
    if (kind == SSL_ERROR_WANT_READ) return {.needs_input = true};
    // OpenSSL gives the same answer after a fatal alert as after a closing one.
    if (kind == SSL_ERROR_ZERO_RETURN && !alert_received_) {
      return {.err = io::Eof};
    }
  }
  if (failure_.ok()) failure_ = Explain(queue);  // Verify may have set it.
  return {.err = failure_};
}

absl::Status Engine::Explain(const ErrorQueue& queue) const {
  if (alert_received_) {
    return errors::New("remote error: tls: " + AlertText(*alert_received_));
  }
  if (alert_sent_ == SSL_AD_BAD_RECORD_MAC ||
      alert_sent_ == SSL_AD_NO_RENEGOTIATION) {
    return errors::New("local error: tls: " + AlertText(*alert_sent_));
  }
  switch (queue.reason()) {
    case SSL_R_PEER_DID_NOT_RETURN_A_CERTIFICATE:
      return errors::New(absl::StatusCode::kUnauthenticated,
                         "tls: client didn't provide a certificate");
    case SSL_R_NO_APPLICATION_PROTOCOL:
      return errors::New(
          "tls: client requested unsupported application protocols");
    case SSL_R_HTTP_REQUEST:
    case SSL_R_HTTPS_PROXY_REQUEST:
    case SSL_R_WRONG_VERSION_NUMBER:
      if (const OSSL_HANDSHAKE_STATE state = SSL_get_state(ssl_.get());
          state == TLS_ST_BEFORE || state == TLS_ST_CW_CLNT_HELLO) {
        return errors::New(
            "tls: first record does not look like a TLS handshake");
      }
  }
  return errors::New("tls: " + queue.text());
}

Engine::Step Engine::Handshake() {
  if (ssl_ == nullptr && failure_.ok()) failure_ = SetUp();
  return Attempt([](SSL* ssl, size_t&) { return SSL_do_handshake(ssl); });
}

Engine::Step Engine::Decrypt(std::span<char> room) {
  // Most Reads begin with nothing at hand, which OpenSSL is slow to find out.
  if (input_.empty() && failure_.ok() && SSL_has_pending(ssl_.get()) == 0 &&
      (SSL_get_shutdown(ssl_.get()) & SSL_RECEIVED_SHUTDOWN) == 0) {
    return {.needs_input = true};
  }
  size_t total = 0;
  for (;;) {
    Step step = Attempt([&](SSL* ssl, size_t& n) {
      return SSL_read_ex(ssl, room.data() + total, room.size() - total, &n);
    });
    // An error that follows some bytes is met again by the next call.
    if (step.n == 0) return total == 0 ? std::move(step) : Step{.n = total};
    total += step.n;
    if (total == room.size() || input_.empty()) return {.n = total};
  }
}

Engine::Step Engine::Encrypt(std::string_view data) {
  return Attempt([&](SSL* ssl, size_t& n) {
    return SSL_write_ex(ssl, data.data(), std::min(data.size(), kMaxPlaintext),
                        &n);
  });
}

Engine::Step Engine::Shutdown() {
  return Attempt([](SSL* ssl, size_t&) {
    // OpenSSL refuses while it holds part of a message from the peer, such as a
    // session ticket. The peer then sees the connection end between records.
    if (SSL_in_init(ssl)) return 1;
    // Zero means that the peer's own alert has yet to come, which is no error.
    return SSL_shutdown(ssl) >= 0 ? 1 : -1;
  });
}

void Engine::Feed(std::string_view input) {
  input_ = input;
  while (!input.empty()) {
    if (body_left_ > 0) {
      const size_t skipped = std::min(body_left_, input.size());
      body_left_ -= skipped;
      input.remove_prefix(skipped);
      continue;
    }
    declared_size_ =
        (declared_size_ << 8 | static_cast<uint8_t>(input[0])) & UINT16_MAX;
    input.remove_prefix(1);
    header_seen_ = (header_seen_ + 1) % kHeaderSize;
    if (header_seen_ == 0) body_left_ = declared_size_;
  }
}

ConnectionState Engine::State() const {
  const ErrorQueue queue;
  const SSL* const ssl = ssl_.get();
  ConnectionState state;
  state.Version = static_cast<uint16_t>(SSL_version(ssl));
  state.HandshakeComplete = true;
  state.CipherSuite = SSL_CIPHER_get_protocol_id(SSL_get_current_cipher(ssl));
  const unsigned char* protocol = nullptr;
  unsigned size = 0;
  SSL_get0_alpn_selected(ssl, &protocol, &size);
  state.NegotiatedProtocol.assign(protocol, protocol + size);
  if (const char* host = SSL_get_servername(ssl, TLSEXT_NAMETYPE_host_name)) {
    state.ServerName = host;
  }
  const X509* const leaf = SSL_get0_peer_certificate(ssl);
  if (leaf == nullptr) return state;
  state.PeerCertificates = DescribeAll(SSL_get_peer_cert_chain(ssl));
  // OpenSSL leaves the leaf out of a client's chain, though not a server's.
  if (role_ == Role::kServer) {
    state.PeerCertificates.insert(state.PeerCertificates.begin(),
                                  Describe(*leaf));
  }
  if (RootsFor(role_, *config_) != nullptr) {
    state.VerifiedChains = {DescribeAll(SSL_get0_verified_chain(ssl))};
  }
  return state;
}

}  // namespace gort::tls::internal
