// The TLS protocol of one connection, with no input or output of its own.

#ifndef GORT_TLS_INTERNAL_ENGINE_H_
#define GORT_TLS_INTERNAL_ENGINE_H_

#include <openssl/ssl.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "gort/tls/internal/certificate.h"
#include "gort/tls/tls.h"

namespace gort::tls::internal {

// The most application data that one record carries.
inline constexpr size_t kMaxPlaintext = 16 << 10;

enum class Role : uint8_t { kClient, kServer };

// Turns bytes from the network into plaintext, and plaintext into bytes for the
// network, in memory. No method waits, so a goroutine never parks with frames
// of OpenSSL's on its stack, or with an error in its thread's queue. An Engine
// is not thread-safe.
class Engine {
 public:
  // What one call achieved. At most one of the fields is set.
  struct [[nodiscard]] Step {
    size_t n = 0;  // Bytes of plaintext.
    // All input is used up. Feed more, and repeat the call.
    bool needs_input = false;
    // io::Eof after the peer's closing alert. Any other error is fatal: every
    // later call returns it, and the output may hold an alert that reports it.
    absl::Status err = {};
  };

  // Whether `config` is fit for `role`.
  static absl::Status Check(Role role, const Config& config);

  Engine(Role role, std::shared_ptr<const Config> config)
      : role_(role), config_(std::move(config)) {}
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  // The handshake must have succeeded before any call of the next four.
  Step Handshake();
  // Gives as much as the input holds and `room` takes. `room` is not empty.
  Step Decrypt(std::span<char> room);
  // Puts the start of `data`, which is not empty, in one record.
  Step Encrypt(std::string_view data);
  // Adds the closing alert to the output.
  Step Shutdown();
  ConnectionState State() const;

  // Lends the engine bytes from the network, until a Step needs input again.
  void Feed(std::string_view input);

  // Whether the bytes fed so far stop in the middle of a record.
  bool InsideRecord() const { return header_seen_ > 0 || body_left_ > 0; }

  // The bytes to send. The caller removes them, and must send them in order.
  std::string& output() { return output_; }

 private:
  // Every connection shares one SSL_CTX, which holds the callbacks below and no
  // setting of a Config's. Making one costs as much as a handshake.
  static SSL_CTX* SharedContext();
  static const BIO_METHOD* MemoryTransport();
  static Engine& Of(const SSL* ssl);

  // The roots that verify the peer, or null if the peer is not verified.
  static const Roots* RootsFor(Role role, const Config& config);

  absl::Status SetUp();
  bool SetUpClient();
  bool SetUpServer();

  // Runs `call`, which returns what SSL_get_error takes and sets a count.
  template <typename Call>
  Step Attempt(Call call);
  absl::Status Explain(const ErrorQueue& queue) const;

  // OpenSSL calls these during a handshake.
  bool ChooseCertificates();
  bool Verify(X509_STORE_CTX* chain);
  int ChooseProtocol(std::string_view offered, std::string_view& chosen) const;

  const Role role_;
  const std::shared_ptr<const Config> config_;
  Owned<SSL, SSL_free> ssl_;  // Null until the first call of Handshake.

  std::string_view input_;
  std::string output_;

  // The position of the input in its last record. OpenSSL does not tell.
  size_t header_seen_ = 0;
  size_t declared_size_ = 0;  // The last two bytes that the header has had.
  size_t body_left_ = 0;

  std::optional<uint8_t> alert_sent_;
  std::optional<uint8_t> alert_received_;
  absl::Status failure_;
};

}  // namespace gort::tls::internal

#endif  // GORT_TLS_INTERNAL_ENGINE_H_
