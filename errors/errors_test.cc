#include "gort/errors/errors.h"

#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "gort/context/context.h"
#include "gort/errors/internal/identity.h"
#include "gort/gort.h"
#include "gort/sync/sync.h"
#include "gort/testing/support/helpers.h"
#include "gtest/gtest.h"

namespace gort::errors {
namespace {

constexpr char kChain[] = "gort/errors";
constexpr internal::StatusConstant kNamed = {absl::StatusCode::kAborted,
                                             "named", "test.Named"};

// The error as another process would rebuild it, with `prefix` added.
absl::Status Rebuilt(const absl::Status& err, const std::string& prefix = "") {
  absl::Status copy(err.code(), prefix + std::string(err.message()));
  err.ForEachPayload([&](absl::string_view name, const absl::Cord& value) {
    const std::string bytes(value);
    copy.SetPayload(name, absl::Cord(bytes));
  });
  return copy;
}

TEST(Errors, EachNewErrorIsDistinct) {
  const absl::Status err = New("x");
  EXPECT_EQ(err.message(), "x");
  EXPECT_TRUE(absl::IsUnknown(err));
  EXPECT_TRUE(absl::IsNotFound(New(absl::StatusCode::kNotFound, "")));
  EXPECT_TRUE(Is(err, err));
  for (const absl::Status& other : {New("x"), absl::UnknownError("x")}) {
    EXPECT_NE(err, other);
    EXPECT_FALSE(Is(err, other));
    EXPECT_FALSE(Is(other, err));
  }
  EXPECT_EQ(PanicOf([] { return New(absl::StatusCode::kOk, "x"); }),
            "errors: New with code OK");
}

TEST(Errors, OkIsOnlyOk) {
  const absl::Status ok;
  EXPECT_TRUE(Wrap(ok, "x").ok());
  EXPECT_TRUE(Unwrap(ok).ok());
  EXPECT_TRUE(Join().ok());
  EXPECT_TRUE(Join(ok, ok).ok());
  EXPECT_TRUE(Is(ok, ok));
  EXPECT_FALSE(Is(ok, New("x")));
  EXPECT_FALSE(Is(New("x"), ok));
}

TEST(Errors, EveryKindOfErrorSurvivesWrapping) {
  std::vector<absl::Status> all = {New("x"),
                                   absl::NotFoundError("x"),
                                   absl::AbortedError("x"),
                                   kNamed,
                                   absl::AbortedError("named"),
                                   context::Canceled,
                                   absl::AbortedError("x;test.Named;"),
                                   absl::AbortedError("x%3Btest.Named%3B"),
                                   absl::AbortedError(""),
                                   Join(New("a"), New("b")),
                                   Wrap(New("a"), "b")};
  for (absl::Status& err : all) {
    err.SetPayload("user", absl::Cord("data"));
    const absl::Status inner = Wrap(err, "in");
    const absl::Status outer = Wrap(inner, "out");
    EXPECT_EQ(outer.message(), "out: in: " + std::string(err.message()));
    EXPECT_EQ(outer.code(), err.code());
    EXPECT_EQ(outer.GetPayload("user"), absl::Cord("data"));
    EXPECT_EQ(Unwrap(outer), inner);
    EXPECT_EQ(Unwrap(Rebuilt(inner, "remote: ")), err);
    EXPECT_TRUE(Is(outer, inner));
    EXPECT_FALSE(Is(inner, outer));
    EXPECT_FALSE(Is(outer, Wrap(err, "in")));
    for (const absl::Status& other : all) {
      EXPECT_EQ(Is(outer, other), &other == &err) << outer << other;
      EXPECT_EQ(Is(Rebuilt(outer, "remote: "), other), &other == &err);
    }
  }
}

TEST(Errors, JoinFindsEachPart) {
  absl::Status a = New(absl::StatusCode::kAborted, "a");
  absl::Status b = absl::NotFoundError("b");
  a.SetPayload("both", absl::Cord("a"));
  b.SetPayload("both", absl::Cord("b"));
  b.SetPayload("second", absl::Cord("b"));
  const absl::Status err = Join(absl::OkStatus(), a, Wrap(b, "w"), kNamed);
  EXPECT_EQ(err.message(), "a\nw: b\nnamed");
  EXPECT_TRUE(absl::IsAborted(err));
  EXPECT_EQ(err.GetPayload("both"), absl::Cord("a"));
  EXPECT_EQ(err.GetPayload("second"), absl::Cord("b"));
  EXPECT_TRUE(Is(err, a) && Is(err, b) && Is(err, kNamed));
  EXPECT_FALSE(Is(a, err));
  EXPECT_TRUE(Unwrap(err).ok());
  EXPECT_TRUE(Is(Join(std::vector{a, b}), b));
}

TEST(Errors, ConstantsCompareAsGosDo) {
  auto [ctx, cancel] = context::WithCancel(context::Background());
  cancel();
  EXPECT_EQ(ctx.Err(), context::Canceled);
  EXPECT_EQ(ctx.Err(), absl::CancelledError("context canceled"));
  EXPECT_NE(New(absl::StatusCode::kCancelled, "context canceled"),
            context::Canceled);
  EXPECT_TRUE(Is(Wrap(ctx.Err(), "x"), context::Canceled));
  EXPECT_FALSE(Is(absl::DeadlineExceededError("i/o timeout"),
                  context::DeadlineExceeded));
  EXPECT_EQ(kNamed, kNamed);
  EXPECT_EQ(Unwrap(Wrap(kNamed, "x")), kNamed);
  EXPECT_NE(Join(kNamed), kNamed);
  EXPECT_NE(absl::AbortedError("named"), kNamed);
  EXPECT_EQ([]() -> absl::StatusOr<int> { return kNamed; }().status(), kNamed);

  const absl::Status reworded = internal::RewordError(kNamed, "other words");
  EXPECT_EQ(reworded.message(), "other words");
  EXPECT_TRUE(Is(reworded, kNamed));
  EXPECT_TRUE(Unwrap(reworded).ok());
}

TEST(Errors, AnErrnoSurvivesWrappingAndJoining) {
  const absl::Status reset = FromErrno(ECONNRESET, "read");
  EXPECT_EQ(reset.message(), "read: connection reset by peer");
  EXPECT_TRUE(absl::IsUnavailable(reset));
  EXPECT_EQ(Errno(Join(New("x"), Wrap(reset, "y"), FromErrno(EIO))),
            ECONNRESET);
  EXPECT_EQ(Errno(New("x")), 0);
  EXPECT_EQ(Errno(absl::OkStatus()), 0);
  EXPECT_TRUE(FromErrno(0, "read").ok());
  EXPECT_TRUE(Is(reset, FromErrno(ECONNRESET)));
  EXPECT_FALSE(Is(reset, FromErrno(EPIPE)));

  for (const int number : {ENOENT, EEXIST, ENOTEMPTY, EACCES, EPERM, EIO}) {
    const absl::Status err = FromErrno(number, "open");
    EXPECT_EQ(Unwrap(err), FromErrno(number));
    EXPECT_TRUE(Is(err, FromErrno(number)));
    EXPECT_EQ(Is(err, FromErrno(EACCES)), number == EACCES);
    EXPECT_EQ(Is(err, internal::kErrNotExist), number == ENOENT);
    EXPECT_EQ(Is(err, internal::kErrExist),
              number == EEXIST || number == ENOTEMPTY);
    EXPECT_EQ(Is(err, internal::kErrPermission),
              number == EACCES || number == EPERM);
  }
}

TEST(Errors, AMessageIsText) {
  const absl::Status err = New("full");
  EXPECT_EQ(Wrap(New(err.message()), err.message()).message(), "full: full");
  const std::string text(1000, 'x');
  EXPECT_EQ(New({text.data(), 2}).message(), "xx");
  const absl::Status plain = absl::AbortedError(text);
  EXPECT_EQ(Unwrap(Wrap(plain, text)), plain);
  EXPECT_TRUE(Is(Wrap(plain, text), plain));
}

TEST(Errors, AChainWithHexadecimalSerialsIsRead) {
  absl::Status root = absl::UnknownError("b"), err = absl::UnknownError("a: b");
  root.SetPayload(kChain, absl::Cord("#8f3a5c7e9b1d2f40;"));
  err.SetPayload(kChain, absl::Cord(">1#8f3a5c7e9b1d2f41;#8f3a5c7e9b1d2f40;"));
  EXPECT_TRUE(Is(Wrap(err, "x"), root));
  EXPECT_EQ(Unwrap(err), root);
}

TEST(Errors, ThreadsShareConstantsAndNoIdentity) {
  std::vector<absl::Status> made[3];
  std::set<std::string> identities;
  for (std::vector<absl::Status>& errs : made) {
    std::thread([&] {
      absl::Status changed = kNamed;
      changed.SetPayload("user", absl::Cord("data"));
      EXPECT_FALSE(absl::Status(kNamed).GetPayload("user"));
      EXPECT_EQ(changed, kNamed);
      for (int i = 0; i < 5000; ++i) errs.push_back(New("x"));
    }).join();
    for (const absl::Status& err : errs) {
      identities.emplace(*err.GetPayload(kChain));
    }
  }
  EXPECT_EQ(identities.size(), 15'000u);
}

// Under TSan, goroutines that share a thread must not race on its state.
TEST(Errors, GoroutinesMakeThemAtOnce) {
  sync::WaitGroup wg;
  for (int i = 0; i < 20; ++i) {
    wg.Go([] { EXPECT_TRUE(Is(Wrap(kNamed, "x"), kNamed)); });
  }
  wg.Wait();
}

TEST(Errors, ADamagedChainIsHarmless) {
  for (const char* chain : {"", ";", ">", ">1#1", ">1#1;", ">x#1;a;", ">#;;"}) {
    absl::Status err = absl::UnknownError("text");
    err.SetPayload(kChain, absl::Cord(chain));
    EXPECT_TRUE(Unwrap(err).ok()) << chain;
    EXPECT_FALSE(Is(err, kNamed)) << chain;
  }
  absl::Status err = absl::UnknownError("text");
  err.SetPayload(kChain, absl::Cord(">99#1;test.Named;"));
  EXPECT_EQ(Unwrap(err).message(), "text");
}

TEST(Errors, AForkedChildMakesOtherIdentities) {
  New("starts the count").IgnoreError();
  int ends[2];
  ASSERT_EQ(pipe(ends), 0);
  const pid_t child = fork();
  const std::string mine(*New("x").GetPayload(kChain));
  if (child == 0) _exit(write(ends[1], mine.data(), mine.size()) < 0);
  char theirs[64] = {};
  EXPECT_GT(read(ends[0], theirs, sizeof theirs - 1), 0);
  EXPECT_NE(theirs, mine);
  waitpid(child, nullptr, 0);
  close(ends[0]);
  close(ends[1]);
}

TEST(Errors, JoinsChainsOfEveryLength) {
  std::vector<absl::Status> roots, chains;
  for (int depth = 0; depth < 40; ++depth) {
    roots.push_back(New("root"));
    chains.push_back(roots.back());
    for (int i = 0; i < depth; ++i) chains.back() = Wrap(chains.back(), "w");
  }
  const absl::Status all = Wrap(Join(chains), "all");
  for (const absl::Status& root : roots) EXPECT_TRUE(Is(Unwrap(all), root));
  for (const absl::Status& chain : chains) EXPECT_TRUE(Is(all, chain));
  EXPECT_FALSE(Is(all, New("root")));
}

// Most links are Joins of one error, since each Wrap copies a longer message.
TEST(Errors, ALongChainCostsNoStack) {
  OnGoroutine([] {
    WithStack(64 << 10, [] {
      const absl::Status root = New("root");
      absl::Status err = root;
      for (int i = 0; i < 98'000; ++i) err = Join(err);
      const absl::Status middle = err;
      for (int i = 0; i < 2'000; ++i) err = Wrap(err, "w");
      EXPECT_TRUE(Is(err, root) && Is(err, middle));
      EXPECT_FALSE(Is(err, New("root")));
      for (int i = 0; i < 2'000; ++i) err = Unwrap(err);
      EXPECT_TRUE(err == middle);
    });
  });
}

}  // namespace
}  // namespace gort::errors
