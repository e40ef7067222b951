// Certificates for tests, made on the spot.

#ifndef GORT_TLS_TEST_SUPPORT_H_
#define GORT_TLS_TEST_SUPPORT_H_

#include <string>

#include "gort/tls/tls.h"

namespace gort::tls {

struct Request {
  std::string common_name = "test";
  // The alternative names and the key's uses, as OpenSSL's configuration files
  // spell them. An empty one is left out.
  std::string names = "DNS:localhost,IP:127.0.0.1";
  std::string uses = "serverAuth,clientAuth";
  bool authority = false;
  // The certificate is valid between these hours, counted from now.
  int from = -1;
  int until = 1;
};

// A P-256 key and its certificate, in PEM.
struct Identity {
  // A self-signed authority.
  static Identity Root(const std::string& common_name);

  // The result's `cert` holds the new certificate only.
  Identity Issue(const Request& request = {}) const;

  Certificate Pair() const { return X509KeyPair(cert, key).value(); }

  std::string cert;
  std::string key;
};

}  // namespace gort::tls

#endif  // GORT_TLS_TEST_SUPPORT_H_
