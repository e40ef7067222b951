#include "gort/tls/test_support.h"

#include <openssl/ec.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <cstddef>
#include <stdexcept>
#include <string>

#include "gort/tls/internal/certificate.h"

namespace gort::tls {
namespace {

using internal::Owned;
using Buffer = Owned<BIO, BIO_free>;

void Require(bool succeeded) {
  if (!succeeded) throw std::runtime_error("could not make a certificate");
}

Buffer ReaderOf(const std::string& text) {
  return Buffer(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())));
}

// What `write` puts in the BIO that it is given.
std::string Written(auto write) {
  const Buffer buffer(BIO_new(BIO_s_mem()));
  Require(write(buffer.get()) == 1);
  char* data = nullptr;
  const long size = BIO_get_mem_data(buffer.get(), &data);
  return {data, static_cast<size_t>(size)};
}

// Without an issuer, the certificate signs itself.
Identity Make(const Request& request, X509* issuer, EVP_PKEY* issuer_key) {
  const Owned<EVP_PKEY, EVP_PKEY_free> key(EVP_EC_gen("P-256"));
  const Owned<X509, X509_free> owner(X509_new());
  X509* const cert = owner.get();
  if (issuer == nullptr) {
    issuer = cert;
    issuer_key = key.get();
  }
  X509_set_version(cert, X509_VERSION_3);
  ASN1_INTEGER_set(X509_get_serialNumber(cert), 1);
  X509_gmtime_adj(X509_getm_notBefore(cert), request.from * 3600L);
  X509_gmtime_adj(X509_getm_notAfter(cert), request.until * 3600L);
  X509_NAME_add_entry_by_NID(
      X509_get_subject_name(cert), NID_commonName, MBSTRING_UTF8,
      reinterpret_cast<const unsigned char*>(request.common_name.data()),
      static_cast<int>(request.common_name.size()), -1, 0);
  X509_set_issuer_name(cert, X509_get_subject_name(issuer));
  X509_set_pubkey(cert, key.get());
  const auto extend = [&](int nid, const std::string& value) {
    if (value.empty()) return;
    const Owned<X509_EXTENSION, X509_EXTENSION_free> extension(
        X509V3_EXT_nconf_nid(nullptr, nullptr, nid, value.c_str()));
    Require(extension && X509_add_ext(cert, extension.get(), -1) == 1);
  };
  extend(NID_basic_constraints, request.authority ? "CA:TRUE" : "CA:FALSE");
  extend(NID_subject_alt_name, request.names);
  extend(NID_ext_key_usage, request.uses);
  Require(X509_sign(cert, issuer_key, EVP_sha256()) > 0);
  return {Written([&](BIO* out) { return PEM_write_bio_X509(out, cert); }),
          Written([&](BIO* out) {
            return PEM_write_bio_PrivateKey(out, key.get(), nullptr, nullptr, 0,
                                            nullptr, nullptr);
          })};
}

}  // namespace

Identity Identity::Root(const std::string& common_name) {
  const internal::ErrorQueue queue;
  return Make({.common_name = common_name, .names = "", .authority = true},
              nullptr, nullptr);
}

Identity Identity::Issue(const Request& request) const {
  const internal::ErrorQueue queue;
  const Owned<X509, X509_free> issuer(
      PEM_read_bio_X509(ReaderOf(cert).get(), nullptr, nullptr, nullptr));
  const Owned<EVP_PKEY, EVP_PKEY_free> issuer_key(
      PEM_read_bio_PrivateKey(ReaderOf(key).get(), nullptr, nullptr, nullptr));
  Require(issuer && issuer_key);
  return Make(request, issuer.get(), issuer_key.get());
}

}  // namespace gort::tls
