// Certificates and keys as OpenSSL holds them, and the rules for calling it.

#ifndef GORT_TLS_INTERNAL_CERTIFICATE_H_
#define GORT_TLS_INTERNAL_CERTIFICATE_H_

#include <openssl/evp.h>
#include <openssl/x509.h>

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "gort/tls/tls.h"

static_assert(OPENSSL_VERSION_NUMBER >= 0x30000000L,
              "gort's tls needs OpenSSL 3.0 or later");

namespace gort::tls::internal {

// An object of OpenSSL's, which the function `kFree` releases.
template <auto kFree>
struct Freer {
  void operator()(auto* object) const { kFree(object); }
};
template <typename T, auto kFree>
using Owned = std::unique_ptr<T, Freer<kFree>>;

// OpenSSL reports errors in a queue that belongs to the thread, and a goroutine
// may change thread whenever it waits. So each run of calls into OpenSSL lies
// in the scope of one of these, and nothing in that scope may wait. The queue
// is empty when the scope begins and when it ends.
class ErrorQueue {
 public:
  ErrorQueue();
  ErrorQueue(const ErrorQueue&) = delete;
  ErrorQueue& operator=(const ErrorQueue&) = delete;
  ~ErrorQueue();

  // The number (such as SSL_R_HTTP_REQUEST) and the text of the first error.
  int reason() const;
  std::string text() const;

  // An error with the message "tls: `what`: `text()`".
  absl::Status Invalid(std::string_view what) const;
};

void FreeCertificates(STACK_OF(X509) * certificates);
using CertificateStack = Owned<STACK_OF(X509), FreeCertificates>;

// What a Certificate holds. It never changes, so connections share it.
struct KeyPair {
  Owned<X509, X509_free> leaf;
  CertificateStack intermediates;
  Owned<EVP_PKEY, EVP_PKEY_free> key;
};

// What a CertPool holds. It never changes either.
struct Roots {
  // The system's certificates, which are loaded by the first call.
  static const Roots& System();

  absl::Status error = {};  // If this is not OK, the rest must not be used.
  bool text_was_empty = false;
  CertificateStack certificates = {};  // Null for the system's.
  Owned<X509_STORE, X509_STORE_free> store = {};
};

PeerCertificate Describe(const X509& certificate);

}  // namespace gort::tls::internal

#endif  // GORT_TLS_INTERNAL_CERTIFICATE_H_
