// Runs the two programs, and talks to them as their users would.

#include <fcntl.h>
#include <gtest/gtest.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <iterator>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "gort/internal/base/race.h"
#include "gort/net/net.h"
#include "gort/net/test_support.h"
#include "gort/time/time.h"

namespace gort::net {
namespace {

using namespace std::chrono_literals;

// The program that `variable` names, on a free port. Ends it with SIGTERM, and
// expects a clean exit.
class Server {
 public:
  explicit Server(const char* variable, const char* argument = nullptr) {
    const OsPipe output = MakeOsPipe();
    const char* const argv[] = {std::getenv(variable), "127.0.0.1:0", argument,
                                nullptr};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    Must(output.writer.SyscallConn().Control([&](int fd) {
      posix_spawn_file_actions_adddup2(&actions, fd, STDOUT_FILENO);
      const int error = posix_spawn(&pid_, argv[0], &actions, nullptr,
                                    const_cast<char**>(argv), environ);
      Must(absl::ErrnoToStatus(error, "posix_spawn"));
    }));
    posix_spawn_file_actions_destroy(&actions);
    Must(output.writer.Close());
    std::string line;
    while (!line.ends_with('\n')) line += ReadExactly(output.reader, 1);
    line.pop_back();
    address_ = line.substr(line.rfind(' ') + 1);
  }

  ~Server() {
    Terminate();
    int status = -1;
    waitpid(pid_, &status, 0);
    EXPECT_EQ(status, 0);
  }

  void Terminate() {
    if (!std::exchange(terminated_, true)) kill(pid_, SIGTERM);
  }

  Conn Connect() const { return Must(Dial("tcp", address_)); }

  ptrdiff_t Threads() const {
    using Listing = std::filesystem::directory_iterator;
    return std::distance(Listing("/proc/" + std::to_string(pid_) + "/task"),
                         {});
  }

  // All that comes back for `input`.
  std::string Exchange(std::string_view input) const {
    const Conn conn = Connect();
    Must(conn.Write(input).err);
    Must(conn.CloseWrite());
    return ReadAll(conn);
  }

 private:
  pid_t pid_ = 0;
  std::string address_;
  bool terminated_ = false;
};

TEST(EchoServer, ReturnsWhatItGetsAndStopsUnderAnIdleClient) {
  Server server("ECHO_SERVER");
  const Conn idle = server.Connect();
  Must(idle.Write("x").err);
  EXPECT_EQ(ReadExactly(idle, 1), "x");
  EXPECT_EQ(server.Exchange(Pattern(20'000)), Pattern(20'000));
  server.Terminate();
  EXPECT_EQ(ReadAll(idle), "");
}

TEST(EchoServer, HoldsNineThousandConnectionsOnAFewThreads) {
  constexpr int kCount = gort::internal::kRaceDetector ? 300 : 9'000;
  rlimit limit;
  getrlimit(RLIMIT_NOFILE, &limit);
  if (limit.rlim_max < kCount + 100) GTEST_SKIP() << "ulimit -Hn is too low";
  limit.rlim_cur = limit.rlim_max;
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &limit), 0);

  const Server server("ECHO_SERVER");
  std::vector<Conn> conns;
  const auto echo_from = [&](size_t first) {
    for (size_t i = first; i < conns.size(); ++i) {
      Must(conns[i].Write(std::to_string(i)).err);
    }
    for (size_t i = first; i < conns.size(); ++i) {
      const std::string sent = std::to_string(i);
      ASSERT_EQ(ReadExactly(conns[i], sent.size()), sent);
    }
  };
  // In batches that fit any backlog, and then on all at once.
  while (conns.size() < kCount) {
    for (int i = 0; i < 100; ++i) conns.push_back(server.Connect());
    echo_from(conns.size() - 100);
  }
  echo_from(0);
  RecordProperty("threads", server.Threads());
  EXPECT_LE(server.Threads(), 16);
  // A reset leaves no ports waiting behind for later tests.
  for (const Conn& conn : conns) Must(conn.SetLinger(0));
}

constexpr std::string_view kGet = "GET / HTTP/1.1\r\nHost: a\r\n\r\n";
constexpr char kPatient[] = "3600";

std::string Answer(std::string_view status, std::string_view body,
                   std::string_view headers = "") {
  return "HTTP/1.1 " + std::string(status) +
         "\r\nContent-Type: text/plain\r\nContent-Length: " +
         std::to_string(body.size()) + "\r\n" + std::string(headers) + "\r\n" +
         std::string(body);
}

std::string Greeting(std::string_view headers = "") {
  return Answer("200 OK", "Hello, world!\n", headers);
}

constexpr std::string_view kClose = "Connection: close\r\n";

TEST(HttpServer, KeepsAConnectionAliveUntilAskedNotTo) {
  const Server server("HTTP_SERVER", kPatient);
  const Conn conn = server.Connect();
  for (int i = 0; i < 3; ++i) {
    Must(conn.Write(kGet).err);
    EXPECT_EQ(ReadExactly(conn, Greeting().size()), Greeting());
  }
  Must(conn.Write("GET / HTTP/1.1\r\nhost: a\r\nconnection: x, Close\r\n\r\n")
           .err);
  EXPECT_EQ(ReadAll(conn), Greeting(kClose));
  EXPECT_EQ(server.Exchange("GET / HTTP/1.0\r\n\r\n"), Greeting(kClose));
}

TEST(HttpServer, AnswersPipelinedRequestsInOrder) {
  const Server server("HTTP_SERVER", kPatient);
  const std::string body = Pattern(10'000);
  const std::string head_only = Greeting().substr(0, Greeting().find("Hello"));
  EXPECT_EQ(server.Exchange("POST /echo HTTP/1.1\r\nHost: a\r\n"
                            "Expect: 100-continue\r\n"
                            "Content-Length: 10000\r\n\r\n" +
                            body +
                            "HEAD /?query HTTP/1.1\r\nHost: a\r\n\r\n"
                            "GET /echo HTTP/1.1\r\nHost: a\r\n\r\n"
                            "GET /none HTTP/1.1\r\nHost: a\r\n\r\n"),
            "HTTP/1.1 100 Continue\r\n\r\n" + Answer("200 OK", body) +
                head_only +
                Answer("405 Method Not Allowed", "", "Allow: POST\r\n") +
                Answer("404 Not Found", ""));
}

TEST(HttpServer, UsersTextStaysTextInAHeader) {
  const Server server("HTTP_SERVER", kPatient);
  EXPECT_EQ(
      server.Exchange(
          "GET /hello/a%0d%0aSet-Cookie:%20b%25 HTTP/1.1\r\nHost: a\r\n\r\n"),
      Answer("200 OK", "Hello, a\r\nSet-Cookie: b%!\n",
             "X-Name: a%0D%0ASet-Cookie: b%25\r\n"));
  EXPECT_EQ(server.Exchange("GET /hello/%4 HTTP/1.1\r\nHost: a\r\n\r\n"),
            Answer("400 Bad Request", ""));
}

TEST(HttpServer, RefusesMalformedRequestsAndCloses) {
  const Server server("HTTP_SERVER", kPatient);
  const std::string post = "POST /echo HTTP/1.1\r\nHost: a\r\n";
  const std::pair<std::string, std::string_view> cases[] = {
      {"hello", "400 Bad Request"},
      {"GET / HTTP/1.1", "400 Bad Request"},
      {"GET / HTTP/2.0\r\nHost: a", "400 Bad Request"},
      {post + "Host: b", "400 Bad Request"},
      {post + "no colon", "400 Bad Request"},
      {post + "Name : value", "400 Bad Request"},
      {post + "Name: a\nb", "400 Bad Request"},
      {post + "Content-Length: -1", "400 Bad Request"},
      {post + "Content-Length: 1\r\nContent-Length: 2", "400 Bad Request"},
      {post + "Content-Length: 1048577", "413 Content Too Large"},
      {post + "Transfer-Encoding: chunked", "501 Not Implemented"},
  };
  for (const auto& [head, status] : cases) {
    EXPECT_EQ(server.Exchange(head + "\r\n\r\n" + std::string(kGet)),
              Answer(status, "", kClose))
        << head;
  }
}

TEST(HttpServer, LimitsAHeadToEightKibibytes) {
  const Server server("HTTP_SERVER", kPatient);
  const auto head = [](size_t size) {
    std::string text = "GET / HTTP/1.1\r\nHost: ";
    text.resize(size - 4, 'a');
    return text + "\r\n\r\n";
  };
  const std::string refusal =
      Answer("431 Request Header Fields Too Large", "", kClose);
  EXPECT_EQ(server.Exchange(head(8192)), Greeting());
  EXPECT_EQ(server.Exchange(head(8193)), refusal);
  EXPECT_EQ(server.Exchange(std::string(8192, 'a')), refusal);
}

TEST(HttpServer, DropsASilentClientAtTheDeadline) {
  const Server server("HTTP_SERVER", "0.05");
  const time::Time start = time::Now();
  EXPECT_EQ(ReadAll(server.Connect()), "");
  EXPECT_GE(time::Since(start), 50ms);
}

TEST(HttpServer, ShutdownClosesIdleConnectionsAndFinishesRequests) {
  Server server("HTTP_SERVER", kPatient);
  const Conn idle = server.Connect();
  const Conn busy = server.Connect();
  // The first answer shows that the start of the second request was read too.
  Must(idle.Write(kGet).err);
  Must(busy.Write(std::string(kGet) + "GET / HT").err);
  ASSERT_EQ(ReadExactly(idle, Greeting().size()), Greeting());
  ASSERT_EQ(ReadExactly(busy, Greeting().size()), Greeting());

  server.Terminate();
  EXPECT_EQ(ReadAll(idle), "");
  Must(busy.Write("TP/1.1\r\nHost: a\r\n\r\n").err);
  EXPECT_EQ(ReadAll(busy), Greeting(kClose));
}

}  // namespace
}  // namespace gort::net
