// Libraries that services are made of, on goroutines that park inside them.

#include <curl/curl.h>
#include <glog/logging.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/base_sink.h>
#include <sqlite3.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "gort/chan/chan.h"
#include "gort/gort.h"
#include "gort/net/net.h"
#include "gort/sync/sync.h"
#include "gort/test_support.h"
#include "gort/testing/support/helpers.h"
#include "gort/time/time.h"
#include "gtest/gtest.h"

namespace gort {
namespace {

using namespace std::chrono_literals;

constexpr int kGoroutines = 16;

void OnEachGoroutine(const std::function<void(int)>& fn) {
  sync::WaitGroup group;
  for (int i = 0; i < kGoroutines; ++i) group.Go([&, i] { fn(i); });
  group.Wait();
}

// Parks under a library's lock, and checks that the lock holds meanwhile.
void ParkAsOnlyHolder() {
  static std::atomic<int> holders = 0;
  const pid_t thread = gettid();
  EXPECT_EQ(++holders, 1);
  time::Sleep(100us);
  --holders;
  EXPECT_EQ(gettid(), thread);
}

// glog builds a line in a buffer of the thread on which the statement began, so
// that thread must outlive the statement, however long it has been idle.
TEST(GlogTest, AStatementMayParkInAnOperand) {
  struct Sink : google::LogSink {
    void send(google::LogSeverity, const char*, const char*, int,
              const google::LogMessageTime&, const char* text,
              size_t size) override {
      whole += int{std::string_view(text, size) == "before 42 after"};
    }
    std::atomic<int> whole = 0;
  } sink;
  google::InitGoogleLogging("test");
  google::SetLogDestination(google::GLOG_INFO, "");
  google::AddLogSink(&sink);
  std::atomic<int> arrived = 0;
  OnEachGoroutine([&](int) {
    // Each blocks until all have begun, and so has a thread of its own.
    for (++arrived; arrived < kGoroutines;) usleep(1000);
    LOG(INFO) << "before " << (time::Sleep(3s), 42) << " after";
  });
  google::RemoveLogSink(&sink);
  EXPECT_EQ(sink.whole, kGoroutines);
}

TEST(SpdlogTest, ASinkMayParkUnderItsLock) {
  struct Sink : spdlog::sinks::base_sink<std::mutex> {
    void sink_it_(const spdlog::details::log_msg& message) override {
      ParkAsOnlyHolder();
      text.append(message.payload.begin(), message.payload.end());
    }
    void flush_() override {}
    std::string text;
  };
  const auto sink = std::make_shared<Sink>();
  spdlog::logger logger("test", sink);
  OnEachGoroutine([&](int i) {
    logger.info("<{}>", i);
    Migrate();
    logger.info("[{}]", i);
  });
  for (int i = 0; i < kGoroutines; ++i) {
    EXPECT_LT(sink->text.find("<" + std::to_string(i) + ">"),
              sink->text.find("[" + std::to_string(i) + "]"));
  }
}

// A connection's lock is recursive, so it would let in any goroutine that ran
// on its holder's thread.
TEST(SqliteTest, AFunctionMayParkInsideASharedConnection) {
  sqlite3* db = nullptr;
  sqlite3_open_v2(":memory:", &db,
                  SQLITE_OPEN_READWRITE | SQLITE_OPEN_FULLMUTEX, nullptr);
  const auto successor = [](sqlite3_context* call, int,
                            sqlite3_value** values) {
    ParkAsOnlyHolder();
    sqlite3_result_int(call, sqlite3_value_int(values[0]) + 1);
  };
  sqlite3_create_function(db, "successor", 1, SQLITE_UTF8, nullptr, successor,
                          nullptr, nullptr);
  const auto execute = [&](const char* sql) {
    EXPECT_EQ(sqlite3_exec(db, sql, nullptr, nullptr, nullptr), SQLITE_OK);
  };
  execute("create table counter as select 0 as n");
  OnEachGoroutine([&](int) {
    execute("update counter set n = successor(n)");
    Migrate();
    execute("update counter set n = successor(n)");
  });
  sqlite3_stmt* query = nullptr;
  sqlite3_prepare_v2(db, "select n from counter", -1, &query, nullptr);
  OnGoroutine([&] {
    EXPECT_EQ(sqlite3_step(query), SQLITE_ROW);
    Migrate();
    EXPECT_EQ(sqlite3_column_int(query, 0), 2 * kGoroutines);
  });
  sqlite3_finalize(query);
  EXPECT_EQ(sqlite3_close(db), SQLITE_OK);
}

// Answers a request with its own first line, once `all_asked` is done.
void EchoRequestLine(const net::Conn& conn, sync::WaitGroup& all_asked) {
  std::string request;
  for (std::array<char, 256> part; !request.ends_with("\r\n\r\n");) {
    const auto [size, error] = conn.Read(part);
    ASSERT_TRUE(error.ok()) << error;
    request.append(part.data(), static_cast<size_t>(size));
  }
  all_asked.Done();
  all_asked.Wait();
  const std::string line = request.substr(0, request.find('\r'));
  EXPECT_TRUE(conn.Write("HTTP/1.0 200 OK\r\n\r\n" + line).err.ok());
  conn.Close().IgnoreError();
}

// Every transfer blocks its thread at once, while the server is on goroutines.
TEST(CurlTest, TransfersOverlapAndTheirCallbacksMayChangeThread) {
  curl_global_init(CURL_GLOBAL_DEFAULT);
  const net::Listener listener = *net::Listen("tcp", "127.0.0.1:0");
  sync::WaitGroup all_asked;
  sync::WaitGroup server;
  all_asked.Add(kGoroutines);
  for (int i = 0; i < kGoroutines; ++i) {
    server.Go([&] { EchoRequestLine(*listener.Accept(), all_asked); });
  }
  OnEachGoroutine([&](int i) {
    const std::string path = "/" + std::to_string(i);
    const std::string url = "http://" + listener.Addr().String() + path;
    std::string body;
    const curl_write_callback append = [](char* data, size_t, size_t size,
                                          void* text) {
      Migrate();
      static_cast<std::string*>(text)->append(data, size);
      return size;
    };
    CURL* transfer = curl_easy_init();
    curl_easy_setopt(transfer, CURLOPT_URL, url.c_str());
    curl_easy_setopt(transfer, CURLOPT_PROXY, "");
    curl_easy_setopt(transfer, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(transfer, CURLOPT_WRITEFUNCTION, append);
    curl_easy_setopt(transfer, CURLOPT_WRITEDATA, &body);
    Migrate();
    EXPECT_EQ(curl_easy_perform(transfer), CURLE_OK);
    curl_easy_cleanup(transfer);
    EXPECT_EQ(body, "GET " + path + " HTTP/1.1");
  });
  server.Wait();
}

}  // namespace
}  // namespace gort
