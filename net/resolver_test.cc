// Addresses and names. The system is asked about no host but "localhost".

#include "gort/net/internal/resolver.h"

#include <gtest/gtest.h>
#include <netdb.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <future>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "gort/context/context.h"
#include "gort/gort.h"
#include "gort/net/net.h"
#include "gort/net/test_support.h"
#include "gort/sync/sync.h"
#include "gort/testing/synctest.h"
#include "gort/time/time.h"

namespace gort::net {
namespace {

using namespace std::chrono_literals;
using namespace std::string_literals;
using internal::Endpoint;
using internal::Endpoints;
using internal::Protocol;

Endpoint Ip(const char* text) {
  return *Endpoint::ParseIp(Protocol::kTcp, text);
}

TEST(Addr, SplitsAndJoinsAsGoDoes) {
  for (const char* address : {"host:80", "[::1%lo]:http", ":"}) {
    const auto [host, port] = Must(SplitHostPort(address));
    EXPECT_EQ(JoinHostPort(host, port), address);
  }
  EXPECT_EQ(Must(SplitHostPort("[::1]:80")), std::pair("::1"s, "80"s));
  const std::pair<std::string, std::string> refused[] = {
      {"a", "missing port"},          {"[::1]", "missing port"},
      {"[::1]x:1", "missing port"},   {"[::1]]:1", "missing port"},
      {"a:b:c", "too many colons"},   {"[::1]:1:2", "too many colons"},
      {"[::1", "missing ']'"},        {"a[:1", "unexpected '['"},
      {"[[::1]:1", "unexpected '['"}, {"[::1]:1]", "unexpected ']'"},
  };
  for (const auto& [address, problem] : refused) {
    EXPECT_EQ(Message(SplitHostPort(address).status()),
              "address " + address + ": " + problem + " in address");
  }
}

TEST(Addr, ResolvesLiteralsAndLocalhost) {
  const std::pair<const char*, const char*> cases[] = {
      {"", ":0"},
      {":80", ":80"},
      {"127.0.0.1:", "127.0.0.1:0"},
      {"127.0.0.1:+80", "127.0.0.1:80"},
      {"[::ffff:127.0.0.1]:1", "127.0.0.1:1"},
      {"[0:0::1%lo]:65535", "[::1%lo]:65535"},
      {"127.0.0.1:-", "127.0.0.1:0"},
      {"[::1.2.3.4]:1", "[::102:304]:1"},
      {"localhost:80", "127.0.0.1:80"},
  };
  for (const auto& [address, text] : cases) {
    EXPECT_EQ(Must(ResolveAddr("tcp", address)).String(), text);
  }
  const Addr addr = Must(ResolveAddr("udp6", "[::1]:53"));
  EXPECT_EQ(addr.Network(), "udp");
  EXPECT_EQ(addr.IP(), "::1");
  EXPECT_EQ(addr.Port(), 53);
  EXPECT_EQ(std::ranges::count(Must(LookupHost("localhost")), "127.0.0.1"), 1);
}

absl::StatusOr<Endpoints> FakeNames(const std::string& name) {
  if (name == "both") return Endpoints{Ip("::1"), Ip("127.0.0.1")};
  EXPECT_EQ(name, "absent");
  return absl::Status(ErrNoSuchHost);
}

// The endpoints, or the error.
std::string Resolved(const char* network, const std::string& address) {
  const auto found =
      Resolve(context::Background(), Must(internal::Network::Parse(network)),
              address, FakeNames);
  std::string text = Message(found.status());
  for (const Endpoint& each : found.value_or(Endpoints{})) {
    text += each.ToString() + ";";
  }
  return text;
}

TEST(Resolver, FiltersByNetworkAndNamesWhatIsWrong) {
  EXPECT_EQ(Resolved("tcp", "both:http"), "[::1]:80;127.0.0.1:80;");
  EXPECT_EQ(Resolved("udp4", "both:1"), "127.0.0.1:1;");
  EXPECT_EQ(Resolved("tcp6", "both:1"), "[::1]:1;");
  EXPECT_EQ(Resolved("tcp4", "[::1]:1"),
            "address ::1: no suitable address found");
  EXPECT_EQ(Resolved("tcp", "absent:1"), "lookup absent: no such host");
  EXPECT_EQ(Resolved("tcp", "both:what"), "lookup tcp/what: unknown port");
  for (const std::string port : {"65536", "-1", "99999999999999999999"}) {
    EXPECT_EQ(Resolved("tcp", "both:" + port),
              "address " + port + ": invalid port");
  }
}

TEST(Resolver, DoesNotAskAboutWhatCannotBeAName) {
  for (const std::string& host :
       {"both\0x"s, "127.0.0.1\0x"s, "a b"s, std::string(255, 'a')}) {
    EXPECT_EQ(Resolved("tcp", host + ":1"),
              "lookup " + host + ": no such host");
  }
}

TEST(Resolver, KnowsCommonServicesInAnyCase) {
  EXPECT_EQ(Resolved("tcp", ":HTTP"), ":80;");
  EXPECT_EQ(Resolved("udp4", ":domain"), ":53;");
  EXPECT_EQ(Resolved("udp4", ":http"), "lookup udp/http: unknown port");
  EXPECT_EQ(Message(ResolveAddr("tcp6", ":No-Such").status()),
            "lookup tcp/No-Such: unknown port");
}

TEST(Resolver, AsksTheSystemAboutOtherServices) {
  if (getservbyname("ntp", "udp") == nullptr) GTEST_SKIP() << "no such service";
  EXPECT_EQ(Resolved("udp", ":Ntp"), ":123;");
}

TEST(Resolver, ReturnsALiteralAsItIs) {
  for (const std::string host : {"0:0::1", "::ffff:127.0.0.1", "::1%nope"}) {
    EXPECT_EQ(Must(LookupHost(host)), std::vector{host});
  }
}

// With no descriptor, nothing can be asked of any server.
TEST(Resolver, SaysWhenNoDescriptorIsFree) {
  Must(LookupHost("localhost"));
  {
    const NoFreeDescriptor full;
    const absl::Status err = LookupHost("localhost").status();
    EXPECT_EQ(Message(err), "lookup localhost: too many open files");
    EXPECT_EQ(Errno(err), EMFILE);
  }
  Must(LookupHost("localhost"));
}

// Its look-ups block their threads until they are released.
class SlowResolver : public testing::Test {
 protected:
  SlowResolver() {
    names_ = [this,
              wait = answer_.get_future().share()](const std::string& name) {
      ++asked_;
      if (name != "quick") wait.wait();
      return Endpoints{Ip("127.0.0.1")};
    };
  }

  // The workers must end.
  ~SlowResolver() override {
    Await([&] { return NumGoroutine() <= before_; });
  }

  absl::Status Ask(const context::Context& ctx, const std::string& name) {
    return internal::LookupHost(ctx, name, names_).status();
  }

  // Returns once the name has been asked for, and given up on.
  void AskBriefly(const std::string& name) {
    const auto [ctx, cancel] = context::WithTimeout(context::Background(), 1ms);
    EXPECT_EQ(Message(Ask(ctx, name)), "lookup " + name + ": i/o timeout");
    cancel();
  }

  static void Await(absl::FunctionRef<bool()> condition) {
    while (!condition()) time::Sleep(1ms);
  }

  const int before_ = NumGoroutine();
  std::promise<void> answer_;
  std::atomic<int> asked_ = 0;
  internal::NameService names_;
};

TEST_F(SlowResolver, HoldsNeitherAProcessorNorItsCaller) {
  const auto [ctx, cancel] = context::WithCancel(context::Background());
  sync::WaitGroup wg;
  wg.Go([&] {
    Await([&] { return asked_ == 1; });
    cancel();
  });
  EXPECT_EQ(Message(Ask(ctx, "slow")), "lookup slow: operation was canceled");
  wg.Wait();
  answer_.set_value();
}

TEST_F(SlowResolver, MergesLookUpsOfOneNameAndCachesNothing) {
  sync::WaitGroup patient;
  patient.Go([&] { Must(Ask(context::Background(), "slow")); });
  Await([&] { return asked_ == 1; });
  sync::WaitGroup hasty;
  for (int i = 0; i < 500; ++i) hasty.Go([&] { AskBriefly("slow"); });
  hasty.Wait();
  EXPECT_EQ(asked_, 1);
  answer_.set_value();
  patient.Wait();
  Must(Ask(context::Background(), "slow"));
  EXPECT_EQ(asked_, 2);
}

TEST_F(SlowResolver, RunsALimitedNumberAndDropsThoseThatNobodyAwaits) {
  constexpr int kWaiting = internal::kMaxLookups + 10;
  sync::WaitGroup patient;
  for (int i = 0; i < kWaiting; ++i) {
    patient.Go([&, i] {
      Must(Ask(context::Background(), "host" + std::to_string(i)));
    });
  }
  Await([&] { return asked_ >= internal::kMaxLookups; });
  for (int i = 0; i < 10; ++i) AskBriefly("other" + std::to_string(i));
  EXPECT_EQ(asked_, internal::kMaxLookups);
  answer_.set_value();
  patient.Wait();
  Await([&] { return NumGoroutine() <= before_; });
  EXPECT_EQ(asked_, kWaiting);
}

TEST_F(SlowResolver, ServesABubbleFromOutsideIt) {
  synctest::Test([&] { Must(Ask(context::Background(), "quick")); });
  EXPECT_EQ(asked_, 1);
}

}  // namespace
}  // namespace gort::net
