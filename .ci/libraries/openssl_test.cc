// OpenSSL keeps its queue of errors for each thread, and SSL_get_error reads
// it.

#include <openssl/bio.h>
#include <openssl/err.h>
#include <openssl/rand.h>
#include <openssl/ssl.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdlib>
#include <string>

#include "gort/chan/chan.h"
#include "gort/gort.h"
#include "gort/test_support.h"
#include "gort/testing/support/helpers.h"
#include "gtest/gtest.h"

namespace gort {
namespace {

// Counts OpenSSL's blocks. It must be set before OpenSSL's first allocation.
std::atomic<int> blocks = 0;
const bool counts_blocks = CRYPTO_set_mem_functions(
    [](size_t size, const char*, int) { return ++blocks, std::malloc(size); },
    [](void* block, size_t size, const char*, int) {
      blocks += int{block == nullptr};
      return std::realloc(block, size);
    },
    [](void* block, const char*, int) {
      blocks -= int{block != nullptr};
      std::free(block);
    });

// Parks until the channel has text. An empty text stands for a time-out.
int ReadFromChannel(BIO* bio, char* buffer, int size) {
  const std::string text =
      static_cast<Chan<std::string>*>(BIO_get_data(bio))->Recv();
  if (!text.empty()) {
    return static_cast<int>(text.copy(buffer, static_cast<size_t>(size)));
  }
  BIO_set_retry_read(bio);
  return -1;
}

// What SSL_get_error says of a server's first read from `input`.
int ErrorOfServer(Chan<std::string> input) {
  BIO_METHOD* method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "channel");
  BIO_meth_set_read(method, &ReadFromChannel);
  BIO_meth_set_ctrl(method, [](BIO*, int, long, void*) { return 0L; });
  BIO* bio = BIO_new(method);
  BIO_set_data(bio, &input);
  BIO_set_init(bio, 1);
  SSL_CTX* context = SSL_CTX_new(TLS_server_method());
  SSL* server = SSL_new(context);
  SSL_set_bio(server, bio, BIO_new(BIO_s_null()));
  ERR_clear_error();
  const int error = SSL_get_error(server, SSL_accept(server));
  SSL_free(server);
  SSL_CTX_free(context);
  BIO_meth_free(method);
  return error;
}

// On one P, the goroutine whose read times out resumes on the thread where the
// other has just failed.
TEST(OpenSslTest, ATimeOutIsNotAnotherConnectionsFailure) {
  const WithProcs one(1);
  const auto silent = MakeChan<std::string>();
  const auto result = MakeChan<int>();
  Go([=] { result.Send(ErrorOfServer(silent)); });
  OnGoroutine([=] {
    AwaitAllBlocked();
    const auto plain_http = MakeChan<std::string>(1);
    plain_http.Send("GET / HTTP/1.1\r\n");
    EXPECT_EQ(ErrorOfServer(plain_http), SSL_ERROR_SSL);
    silent.Send("");
  });
  EXPECT_EQ(result.Recv(), SSL_ERROR_WANT_READ);
}

TEST(OpenSslTest, AnErrorMovesWithItsGoroutine) {
  OnGoroutine([] {
    ERR_raise(ERR_LIB_USER, 7);
    Migrate();
    EXPECT_EQ(ERR_GET_REASON(ERR_get_error()), 7);
  });
}

TEST(OpenSslTest, AGoroutinesStateIsFreedAtItsEnd) {
  ASSERT_TRUE(counts_blocks);
  const auto use = [] {
    std::array<unsigned char, 16> bytes;
    EXPECT_EQ(RAND_bytes(bytes.data(), bytes.size()), 1);
    ERR_raise(ERR_LIB_USER, 7);
  };
  const auto blocks_after = [&](int goroutines) {
    for (int i = 0; i < goroutines; ++i) Go(use);
    Await([] { return NumGoroutine() == 0; });
    return blocks.load();
  };
  const int before = blocks_after(1);
  EXPECT_LT(blocks_after(200), before + 100);
}

}  // namespace
}  // namespace gort
