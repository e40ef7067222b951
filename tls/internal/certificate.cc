#include "gort/tls/internal/certificate.h"

#include <openssl/bio.h>
#include <openssl/crypto.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <cerrno>
#include <cstddef>
#include <cstdio>
#include <memory>
#include <new>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/status/statusor.h"
#include "gort/errors/errors.h"

namespace gort::tls {
namespace internal {
namespace {

// A bundle of every public authority is about 200 KiB.
constexpr size_t kMaxPemSize = 16 << 20;

absl::Status BadInput(std::string_view message) {
  return errors::New(absl::StatusCode::kInvalidArgument, message);
}

absl::StatusOr<Owned<BIO, BIO_free>> OpenPem(std::string_view pem) {
  if (pem.size() > kMaxPemSize) return BadInput("tls: PEM input over 16 MiB");
  // OpenSSL refuses a null pointer even for empty text.
  Owned<BIO, BIO_free> reader(BIO_new_mem_buf(pem.empty() ? "" : pem.data(),
                                              static_cast<int>(pem.size())));
  if (reader == nullptr) throw std::bad_alloc();
  return reader;
}

// Without this callback OpenSSL would ask for a password at the terminal.
int RefusePassword(char* /*buffer*/, int /*size*/, int /*writing*/,
                   void* was_asked) {
  if (was_asked != nullptr) *static_cast<bool*>(was_asked) = true;
  return -1;
}

// Returns at least one certificate. Other kinds of PEM block are skipped.
absl::StatusOr<CertificateStack> ParseCertificates(std::string_view pem) {
  const ErrorQueue queue;
  const auto reader = OpenPem(pem);
  if (!reader.ok()) return reader.status();
  CertificateStack all(sk_X509_new_null());
  while (X509* next = PEM_read_bio_X509(reader->get(), nullptr, RefusePassword,
                                        nullptr)) {
    if (sk_X509_push(all.get(), next) <= 0) throw std::bad_alloc();
    // OpenSSL decodes extensions at their first use. Doing so now leaves the
    // connections that share this certificate nothing to write.
    X509_check_purpose(next, -1, 0);
  }
  if (queue.reason() != PEM_R_NO_START_LINE) {
    return queue.Invalid("failed to parse certificate");
  }
  if (sk_X509_num(all.get()) <= 0) {
    return BadInput("tls: failed to find any PEM data in certificate input");
  }
  return all;
}

absl::StatusOr<KeyPair> ParseKeyPair(std::string_view cert_pem,
                                     std::string_view key_pem) {
  absl::StatusOr<CertificateStack> chain = ParseCertificates(cert_pem);
  if (!chain.ok()) return chain.status();
  KeyPair pair;
  pair.leaf.reset(sk_X509_shift(chain->get()));
  pair.intermediates = *std::move(chain);

  const ErrorQueue queue;
  const auto reader = OpenPem(key_pem);
  if (!reader.ok()) return reader.status();
  bool encrypted = false;
  pair.key.reset(PEM_read_bio_PrivateKey(reader->get(), nullptr, RefusePassword,
                                         &encrypted));
  if (pair.key == nullptr) {
    if (encrypted) return BadInput("tls: private key is encrypted");
    return BadInput(key_pem.find("PRIVATE KEY-----") == std::string_view::npos
                        ? "tls: failed to find a private key in key input"
                        : "tls: failed to parse private key");
  }
  if (X509_check_private_key(pair.leaf.get(), pair.key.get()) != 1) {
    return BadInput("tls: private key does not match public key");
  }
  return pair;
}

Roots ParseRoots(std::string_view pem) {
  absl::StatusOr<CertificateStack> all = ParseCertificates(pem);
  if (!all.ok()) return {.error = all.status(), .text_was_empty = pem.empty()};
  const ErrorQueue queue;
  Roots roots = {.certificates = *std::move(all)};
  roots.store.reset(X509_STORE_new());
  for (int i = 0; i < sk_X509_num(roots.certificates.get()); ++i) {
    X509* const root = sk_X509_value(roots.certificates.get(), i);
    if (X509_STORE_add_cert(roots.store.get(), root) != 1) {
      return {.error = queue.Invalid("failed to add certificate")};
    }
  }
  return roots;
}

// Stops soon after kMaxPemSize, which OpenPem then refuses.
absl::StatusOr<std::string> ReadPemFile(const std::string& path) {
  const auto failure = [&](const char* call) {
    const int number = errno;
    return errors::FromErrno(number, call + path);
  };
  errno = EINVAL;  // A zero byte would end the name early.
  if (path.find('\0') != std::string::npos) return failure("open ");
  std::FILE* const file = std::fopen(path.c_str(), "re");
  if (file == nullptr) return failure("open ");
  const absl::Cleanup close = [file] { std::fclose(file); };
  std::string text;
  char block[4096];
  while (text.size() <= kMaxPemSize && std::feof(file) == 0) {
    text.append(block, std::fread(block, 1, sizeof block, file));
    if (std::ferror(file) != 0) return failure("read ");
  }
  return text;
}

std::string BytesOf(const ASN1_STRING* text) {
  return {reinterpret_cast<const char*>(ASN1_STRING_get0_data(text)),
          static_cast<size_t>(ASN1_STRING_length(text))};
}

// The values of the attribute `nid`, in UTF-8.
std::vector<std::string> Attributes(const X509_NAME* name, int nid) {
  std::vector<std::string> values;
  for (int i = -1; (i = X509_NAME_get_index_by_NID(name, nid, i)) >= 0;) {
    unsigned char* utf8 = nullptr;
    const int size = ASN1_STRING_to_UTF8(
        &utf8, X509_NAME_ENTRY_get_data(X509_NAME_get_entry(name, i)));
    const absl::Cleanup free = [utf8] { OPENSSL_free(utf8); };
    if (size >= 0) values.emplace_back(utf8, utf8 + size);
  }
  return values;
}

PeerCertificate::Name Describe(const X509_NAME* name) {
  const std::vector<std::string> common = Attributes(name, NID_commonName);
  return {.CommonName = common.empty() ? "" : common.back(),
          .Organization = Attributes(name, NID_organizationName)};
}

}  // namespace

ErrorQueue::ErrorQueue() {
  // OpenSSL would otherwise free its globals at exit, when a thread may still
  // be inside it, and before the destructor of a Config that is a global.
  [[maybe_unused]] static const int initialized =
      OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, nullptr);
  if (ERR_peek_error() != 0) ERR_clear_error();
}

ErrorQueue::~ErrorQueue() {
  if (ERR_peek_error() != 0) ERR_clear_error();
}

int ErrorQueue::reason() const { return ERR_GET_REASON(ERR_peek_error()); }

std::string ErrorQueue::text() const {
  const char* const text = ERR_reason_error_string(ERR_peek_error());
  return text == nullptr ? "internal error" : text;
}

absl::Status ErrorQueue::Invalid(std::string_view what) const {
  return BadInput("tls: " + std::string(what) + ": " + text());
}

void FreeCertificates(STACK_OF(X509) * certificates) {
  sk_X509_pop_free(certificates, X509_free);
}

const Roots& Roots::System() {
  static const Roots* const system = [] {
    const ErrorQueue queue;
    auto* const roots = new Roots;
    roots->store.reset(X509_STORE_new());
    if (X509_STORE_set_default_paths(roots->store.get()) != 1) {
      roots->error = queue.Invalid("failed to load system roots");
    }
    return roots;
  }();
  return *system;
}

PeerCertificate Describe(const X509& certificate) {
  PeerCertificate result;
  unsigned char* der = nullptr;
  const int size = i2d_X509(&certificate, &der);
  const absl::Cleanup free = [der] { OPENSSL_free(der); };
  if (size > 0) result.Raw.assign(der, der + size);
  result.Subject = Describe(X509_get_subject_name(&certificate));
  result.Issuer = Describe(X509_get_issuer_name(&certificate));
  const Owned<GENERAL_NAMES, GENERAL_NAMES_free> names(
      static_cast<GENERAL_NAMES*>(X509_get_ext_d2i(
          &certificate, NID_subject_alt_name, nullptr, nullptr)));
  for (int i = 0; i < sk_GENERAL_NAME_num(names.get()); ++i) {
    const GENERAL_NAME& name = *sk_GENERAL_NAME_value(names.get(), i);
    if (name.type == GEN_DNS) result.DNSNames.push_back(BytesOf(name.d.ia5));
    if (name.type == GEN_URI) result.URIs.push_back(BytesOf(name.d.ia5));
  }
  return result;
}

}  // namespace internal

absl::StatusOr<Certificate> X509KeyPair(AnyText cert_pem, AnyText key_pem) {
  auto pair = internal::ParseKeyPair(cert_pem, key_pem);
  if (!pair.ok()) return pair.status();
  Certificate certificate;
  certificate.pair_ = std::make_shared<internal::KeyPair>(*std::move(pair));
  return certificate;
}

absl::StatusOr<Certificate> internal::LoadKeyPair(const std::string& cert_file,
                                                  const std::string& key_file) {
  const absl::StatusOr<std::string> cert = ReadPemFile(cert_file);
  if (!cert.ok()) return cert.status();
  const absl::StatusOr<std::string> key = ReadPemFile(key_file);
  if (!key.ok()) return key.status();
  return X509KeyPair(*cert, *key);
}

CertPool::CertPool(AnyText pem)
    : roots_(std::make_shared<internal::Roots>(internal::ParseRoots(pem))) {}

absl::Status CertPool::Err() const {
  return roots_ == nullptr ? absl::OkStatus() : roots_->error;
}

}  // namespace gort::tls
