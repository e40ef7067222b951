#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "gort/chan/chan.h"
#include "gort/gort.h"
#include "gort/internal/base/race.h"
#include "gort/sync/sync.h"
#include "gort/testing/support/helpers.h"
#include "gort/time/time.h"
#include "gtest/gtest.h"

namespace gort {
namespace {

template <typename T>
Chan<T> Holding(T value) {
  const auto channel = MakeChan<T>(1);
  channel.Send(std::move(value));
  return channel;
}

TEST(SelectTest, WakesThroughAnyOfItsCasesOnOneChannel) {
  const auto c = MakeChan<int>();
  std::array<int, 3> wins = {};
  // The chance that a fair choice misses a case is under 2^-56.
  for (int round = 0; round < 100; ++round) {
    Go([c] { Select(Send(c, 0), Send(c, 1), Send(c, 2)); });
    AwaitAllBlocked();
    ++wins.at(c.Recv());
  }
  for (const int count : wins) EXPECT_GT(count, 0);
}

TEST(SelectTest, ReceivesInEveryForm) {
  const auto closed = MakeChan<int>();
  closed.Close();
  int value = -1;
  bool ok = false;
  std::optional<int> maybe;
  EXPECT_EQ(Select(Default(), Recv(Holding(1), &value, &ok)), 1);
  EXPECT_TRUE(value == 1 && ok);
  Select(Recv(closed, &value, &ok));
  EXPECT_TRUE(value == 0 && !ok);
  Select(Recv(Holding(2), nullptr, &ok));
  EXPECT_TRUE(ok);
  Select(Recv(Holding(3), &maybe));
  EXPECT_EQ(maybe, 3);
  Select(Recv(closed, &maybe));
  EXPECT_EQ(maybe, std::nullopt);

  std::string log;
  Select(Recv(Holding(4), [&] { log += "a"; }));
  Select(Recv(Holding(5), [&](auto v) { log += std::to_string(v); }));
  Select(
      Recv(closed, [&](int v, bool got) { log += std::to_string(v + got); }));
  Select(Send(MakeChan<long>(1), 1, [&] { log += "b"; }));
  Select(Recv(Chan<int>()), Send(Chan<int>(), {}),
         Default([&] { log += "c"; }));
  EXPECT_EQ(log, "a50bc");
}

TEST(SelectTest, HandlerRunsWithNoLockHeld) {
  const auto channel = Holding(1);
  Select(Recv(channel, [&](int value) { channel.Send(value + 1); }));
  EXPECT_EQ(channel.Recv(), 2);
}

TEST(SelectTest, RvalueIsMovedOnlyIfItsCaseRuns) {
  const auto unready = MakeChan<std::shared_ptr<int>>();
  const auto ready = MakeChan<std::shared_ptr<int>>(1);
  auto value = std::make_unique<int>(7);
  EXPECT_EQ(Select(Send(unready, std::move(value)), Recv(Holding(1))), 1);
  // NOLINTBEGIN(bugprone-use-after-move)
  ASSERT_NE(value, nullptr);
  EXPECT_EQ(Select(Send(ready, std::move(value)), Default()), 0);
  EXPECT_EQ(value, nullptr);
  // NOLINTEND(bugprone-use-after-move)
  EXPECT_EQ(*ready.Recv(), 7);
}

TEST(SelectTest, CaseKeepsItsChannelAndItsCopy) {
  auto channel = MakeChan<std::string>(2);
  std::string text = "first";
  std::string got;
  auto send = Send(channel, text);
  auto receive = Recv(channel, &got);
  text = "second";
  channel = nullptr;
  for (int i = 0; i < 2; ++i) {
    Select(send);
    Select(receive);
    EXPECT_EQ(got, "first");
  }
}

// Counts its copies.
struct Message {
  explicit Message(int& count) : copies(&count) {}
  Message(const Message& other) : copies(other.copies) { ++*copies; }
  Message(Message&&) = default;
  Message& operator=(Message&&) = default;

  int* copies;
};

TEST(SelectTest, LvalueIsCopiedOnlyIfItsCaseRunsOrWaits) {
  int copies = 0;
  const Message message(copies);
  const Chan<Message> nil;
  const auto idle = MakeChan<Message>();
  EXPECT_EQ(Select(Send(nil, message), Send(idle, message), Recv(Holding(1))),
            2);
  EXPECT_EQ(Select(Send(idle, message), Default()), 1);
  EXPECT_EQ(Select(Send(nil, message), Recv(time::After(time::Millisecond))),
            1);
  EXPECT_EQ(copies, 0);
  const auto roomy = MakeChan<Message>(1);
  EXPECT_EQ(Select(Send(idle, message), Send(roomy, message)), 1);
  EXPECT_EQ(copies, 1);
}

TEST(SelectTest, WaitingSelectDependsOnNeitherItsLvalueNorItsHandle) {
  std::string text = "as it was when the select began";
  const auto out = MakeChan<std::string>();
  auto in = MakeChan<int>();
  sync::WaitGroup group;
  group.Go([&] {
    int number = 0;
    EXPECT_EQ(Select(Send(out, text), Recv(in, &number)), 0);
  });
  AwaitAllBlocked();
  if (!internal::kRaceDetector) {  // It sees no edge in that wait.
    text = "changed";
    in = nullptr;
  }
  EXPECT_EQ(out.Recv(), "as it was when the select began");
  group.Wait();
}

TEST(SelectTest, StoredCaseSendsItsOwnCopyAgainAndAgain) {
  std::string text = "the first text, too long to be stored inline";
  const auto out = MakeChan<std::string>(2);
  auto stored = Send(out, text);
  text = "changed";
  auto copy = stored;
  EXPECT_EQ(Select(stored) + Select(stored), 0);
  EXPECT_EQ(out.Recv(), "the first text, too long to be stored inline");
  EXPECT_EQ(Select(std::move(copy)), 0);
  EXPECT_EQ(out.Recv(), out.Recv());
}

TEST(SelectTest, CaseMayMoveToAnotherGoroutineInTheExpressionThatMadeIt) {
  const std::string text = "a text that is too long to be stored inline";
  const auto out = MakeChan<std::string>();
  for (int i = 0; i < 100; ++i) {
    Go([send = Send(out, text)]() mutable { Select(send); }),
        Go([send = Send(out, text + "")]() mutable { Select(send); }),
        Gosched();
    EXPECT_EQ(out.Recv(), text);
    EXPECT_EQ(out.Recv(), text);
  }
}

TEST(SelectTest, BracesRoundAnLvalueMakeAnElement) {
  struct Job {
    std::string name;
  };
  const std::string name = "name";
  const auto strings = MakeChan<std::string>(2);
  const auto jobs = MakeChan<Job>(1);
  const auto lists = MakeChan<std::vector<std::string>>(1);
  Select(Send(strings, {"abc"}));
  Select(Send(strings, {name}));
  Select(Send(jobs, {name}));
  Select(Send(lists, {name}));
  EXPECT_EQ(strings.Recv(), "abc");
  EXPECT_EQ(strings.Recv(), name);
  EXPECT_EQ(jobs.Recv().name, name);
  EXPECT_EQ(lists.Recv(), std::vector{name});
}

TEST(SelectTest, RvalueIsConvertedOnlyIfItsCaseRuns) {
  const auto no_text = []() -> const char* { return nullptr; };
  EXPECT_EQ(Select(Send(Chan<std::string>(), no_text()), Default()), 1);
}

TEST(SelectTest, StoredCaseOwnsItsTemporary) {
  const auto channel = MakeChan<std::string>(5);
  const auto make = [](char c) { return std::string(40, c); };
  auto first = Send(channel, make('a'));
  auto second = [&] { return Send(channel, make('b')); }();
  auto third = Send(channel, make('c').c_str());
  auto fourth = Send(channel, {40, 'd'});
  std::optional moved(Send(channel, make('e')));
  EXPECT_EQ(Select(first, Default()), 0);
  EXPECT_EQ(Select(first, Default()), 1);
  Select(std::move(second));
  Select(third);
  Select(fourth);
  Select(*moved);
  for (const std::string& expected :
       {make('a'), make('b'), make('c'), std::string{40, 'd'}, make('e')}) {
    EXPECT_EQ(channel.Recv(), expected);
  }

  const auto token = std::make_shared<int>();
  {
    auto unused =
        Send(MakeChan<std::shared_ptr<int>>(), std::shared_ptr(token));
    EXPECT_EQ(token.use_count(), 2);
  }
  EXPECT_EQ(token.use_count(), 1);
}

TEST(SelectTest, OneRvalueMayBeOfferedToTwoChannels) {
  const auto unready = MakeChan<std::unique_ptr<int>>();
  const auto ready = MakeChan<std::unique_ptr<int>>(1);
  auto value = std::make_unique<int>(7);
  // NOLINTNEXTLINE(bugprone-use-after-move)
  Select(Send(unready, std::move(value)), Send(ready, std::move(value)));
  EXPECT_EQ(*ready.Recv(), 7);
}

TEST(SelectTest, CaseBorrowsAChannelOfUnitOnlyWhileThatIsSafe) {
  auto channel = MakeChan<Unit>();
  const auto counted = [&] { return internal::ChannelOf(channel)->Watched(); };
  Select(Recv(channel), Default([&] { EXPECT_FALSE(counted()); }));
  {
    const auto stored = Recv(channel);
    EXPECT_TRUE(counted());
  }
  EXPECT_FALSE(counted());

  auto stored = Recv(Holding(Unit()));
  auto returned = [] {
    const auto local = Holding(Unit());
    return Recv(local);
  }();
  EXPECT_EQ(Select(stored, Default()) + Select(returned, Default()), 0);

  EXPECT_EQ(Select(Recv(channel), Send(Chan<int>(), (channel = nullptr, 1)),
                   Default()),
            2);
}

TEST(SelectTest, ChoosesUniformlyWhereverTheReadyCasesStand) {
  const auto ready = MakeChan<Unit>();
  const auto unready = MakeChan<Unit>();
  ready.Close();
  for (int first = 0; first < 4; ++first) {
    for (int second = first + 1; second < 4; ++second) {
      const auto at = [&](int i) {
        return Recv(i == first || i == second ? ready : unready);
      };
      int firsts = 0;
      for (int i = 0; i < 4000; ++i) {
        const int chosen = Select(at(0), at(1), at(2), at(3));
        ASSERT_TRUE(chosen == first || chosen == second);
        firsts += chosen == first ? 1 : 0;
      }
      EXPECT_NEAR(firsts, 2000, 250);  // Eight standard deviations.
    }
  }
}

TEST(SelectTest, NeverMatchesItselfButMatchesItsMirror) {
  const auto a = MakeChan<int>();
  const auto b = MakeChan<int>();
  EXPECT_EQ(Select(Send(a, 1), Recv(a), Default()), 2);
  sync::WaitGroup group;
  for (const int self : {1, 2}) {
    group.Go([=, x = self == 1 ? a : b, y = self == 1 ? b : a] {
      for (int i = 0; i < 2000; ++i) {
        int got = 0;
        Select(Send(x, self), Recv(x, &got), Recv(y, &got), Send(y, self));
        ASSERT_NE(got, self);
      }
    });
  }
  group.Wait();
}

// Whenever a chosen send runs, its value fails to convert, so only the mover
// changes the channels; and it keeps room in at least one at every moment.
TEST(SelectTest, DefaultMeansThatNoCaseWasReadyAtOneMoment) {
  struct Refusal {
    operator int() const { throw *this; }  // NOLINT(*-explicit-constructor)
  };
  const std::array channels = {Holding(0), MakeChan<int>(1)};
  std::atomic<bool> stop = false;
  sync::WaitGroup group;
  group.Go([&] {
    for (size_t full = 0; !stop; full ^= 1) {
      channels[full].Recv();
      channels[full ^ 1].Send(0);
    }
  });
  const auto attempt = [&] {
    Select(Send(channels[0], Refusal()), Send(channels[1], Refusal()),
           Default());
  };
  for (int i = 0; i < 5000; ++i) EXPECT_THROW(attempt(), Refusal);
  stop = true;
  group.Wait();
}

TEST(SelectTest, LosingCasesLeaveNoWaiterBehind) {
  const auto winner = MakeChan<int>();
  const auto loser = MakeChan<int>();
  sync::WaitGroup group;
  group.Go([&] { EXPECT_EQ(Select(Recv(loser), Recv(winner)), 1); });
  AwaitAllBlocked();
  winner.Send(1);
  EXPECT_EQ(Select(Send(loser, 1), Default()), 1);
  group.Wait();
  EXPECT_FALSE(internal::ChannelOf(loser)->Watched());
}

TEST(SelectTest, EachSendThatBeatsItsTimeOutIsReceivedOnce) {
  constexpr size_t kSenders = 4;
  constexpr size_t kEach = 1000;
  for (const int capacity : {0, 1}) {
    const auto channel = MakeChan<size_t>(capacity);
    const auto brief = [](size_t i) {
      return std::chrono::microseconds(1 + i % 50);
    };
    std::vector<int> sent(kSenders * kEach);
    std::vector<std::atomic<int>> received(sent.size());
    sync::WaitGroup senders;
    std::vector<std::thread> threads;
    sync::WaitGroup receivers;
    for (size_t s = 0; s < kSenders; ++s) {
      const auto send = [&, s] {
        for (size_t i = s * kEach; i < (s + 1) * kEach; ++i) {
          sent[i] = Select(time::Timeout(brief(i)), Send(channel, i));
          if (i % 8 == 0) time::Sleep(brief(i));
        }
      };
      if (s % 2 == 0) {
        senders.Go(send);
      } else {
        threads.emplace_back(send);
      }
      receivers.Go([&] {
        size_t value = 0;
        bool ok = true;
        for (size_t i = 0; ok; ++i) {
          const auto receive = [&](auto limit) {
            return Select(Recv(channel, &value, &ok), limit) == 0 && ok;
          };
          if (i % 2 == 0 ? receive(Recv(time::After(brief(i))))
                         : receive(time::Timeout(brief(i)))) {
            ++received[value];
          }
          if (i % 8 == 0) time::Sleep(brief(i));
        }
      });
    }
    senders.Wait();
    for (std::thread& thread : threads) thread.join();
    channel.Close();
    receivers.Wait();
    for (size_t i = 0; i < sent.size(); ++i)
      ASSERT_EQ(received[i], sent[i]) << i;
  }
}

TEST(SelectorTest, MergesChannelsUntilAllAreClosed) {
  Selector selector;
  int value = 0;
  bool ok = false;
  for (int i = 0; i < 100; ++i) {
    const auto input = MakeChan<int>();
    EXPECT_EQ(selector.Add(Recv(input, &value, &ok)), i);
    Go([=] {
      input.Send(i);
      input.Close();
    });
  }
  int values = 0;
  for (int open = selector.Len(); open > 0;) {
    const int chosen = selector.Select();
    if (ok) {
      EXPECT_EQ(value, chosen);
      ++values;
    } else {
      selector.Disable(chosen);
      --open;
    }
  }
  EXPECT_EQ(values, 100);
}

TEST(SelectorTest, OwnsItsValues) {
  const auto texts = MakeChan<std::string>(2);
  const auto pointers = MakeChan<std::unique_ptr<int>>(2);
  Selector selector;
  selector.Add(Send(texts, std::string(40, 'x')));
  selector.Add(Send(pointers, std::make_unique<int>(7)));
  const int fallback = selector.Add(Default());
  while (selector.Select() != fallback) {
  }
  EXPECT_EQ(texts.Recv() + texts.Recv(), std::string(80, 'x'));
  EXPECT_EQ(pointers.Len(), 1);
  EXPECT_EQ(*pointers.Recv(), 7);
}

TEST(SelectorTest, MisusePanics) {
  Selector selector;
  selector.Add(Default());
  EXPECT_EQ(PanicOf([&] { selector.Add(Default()); }),
            "reflect.Select: multiple default cases");
  EXPECT_EQ(PanicOf([&] { selector.Disable(1); }),
            "gort: Selector::Disable: no such case");
  EXPECT_EQ(PanicOf([&] {
              for (;;) selector.Add(Recv(Chan<int>()));
            }),
            "reflect.Select: too many cases (max 65536)");
}

}  // namespace
}  // namespace gort
