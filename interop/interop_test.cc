#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <coroutine>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <stop_token>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "gort/chan/chan.h"
#include "gort/context/context.h"
#include "gort/gort.h"
#include "gort/interop/coro.h"
#include "gort/interop/select_then.h"
#include "gort/interop/stop_token.h"
#include "gort/sync/sync.h"
#include "gort/test_support.h"
#include "gort/testing/explore.h"
#include "gort/testing/support/helpers.h"
#include "gort/time/time.h"
#include "gtest/gtest.h"

namespace gort {
namespace {

using namespace std::chrono_literals;
using context::Background;
using context::Context;

// Runs `race` under every kind of schedule that Explore finds, and then on real
// threads, where TSan sees it too.
void ExploreAndRepeat(void (*race)()) {
  const synctest::Report report = synctest::Explore({.runs = 300}, race);
  EXPECT_FALSE(report.failed) << report.message;
  for (int i = 0; i < 300; ++i) race();
}

std::vector<void (*)(int)> SignalHandlers() {
  std::vector<void (*)(int)> handlers;
  for (int number = 1; number < NSIG; ++number) {
    struct sigaction action = {};
    sigaction(number, nullptr, &action);
    handlers.push_back(action.sa_handler);
  }
  return handlers;
}

// The process's threads, but for `known`. One that was joined may linger.
std::set<pid_t> ThreadsBut(const std::set<pid_t>& known) {
  std::set<pid_t> threads;
  for (const auto& task :
       std::filesystem::directory_iterator("/proc/self/task")) {
    const pid_t id = std::stoi(task.path().filename().string());
    if (!known.contains(id)) threads.insert(id);
  }
  return threads;
}

// Returns the one thread that it starts.
pid_t UseChannelsLocksAndContexts() {
  const auto jobs = MakeChan<std::string>();
  const auto worker_id = MakeChan<pid_t>();
  const auto parent = context::WithCancel(Background());
  sync::Mutex mu;
  sync::WaitGroup served;
  served.Add(1);
  const std::jthread worker([&](const std::stop_token& token) {
    const auto [ctx, cancel] = context::WithStopToken(parent.first, token);
    const std::stop_token back = context::StopToken(ctx);
    while (Select(Recv(jobs), Recv(ctx.Done()), time::Timeout(1h)) == 0) {
      mu.Lock();
      mu.Unlock();
      served.Done();
      worker_id.Send(gettid());
    }
  });
  mu.Lock();
  jobs.Send("job");
  Selector selector;
  selector.Add(Recv(jobs));
  selector.Add(time::Deadline(time::Now() + 1ms));
  selector.Select();
  time::Sleep(1ms);
  if (served.WaitFor(1ms)) std::abort();
  mu.Unlock();
  served.Wait();
  MakeChan<std::string>(1).TrySend("left behind");
  return worker_id.Recv();
}

TEST(PlainThreadsDeathTest, StartNoThreadAndInstallNoHandler) {
  const auto check = [] {
    // libc and the sanitizers set themselves up with the first thread.
    std::thread([] {}).join();
    const auto handlers = SignalHandlers();
    std::set<pid_t> known = ThreadsBut({});
    const auto report = [&] {
      std::fprintf(stderr, "threads %d, handlers %d; ",
                   !ThreadsBut(known).empty(), SignalHandlers() != handlers);
    };
    known.insert(UseChannelsLocksAndContexts());
    report();
    OnGoroutine([] {});  // The same check must see the runtime start.
    report();
    _exit(0);
  };
  EXPECT_EXIT(check(), testing::ExitedWithCode(0),
              "threads 0, handlers 0; threads 1, handlers 1; ");
}

TEST(SelectThenTest, OwnsItsCasesAndCallsBackOnceOnAGoroutine) {
  const auto texts = MakeChan<std::string>();
  const auto chosen = MakeChan<int>();
  const PendingSelect pending = SelectThen(
      [chosen, one = std::make_unique<int>(1)](int position) {
        EXPECT_NE(GoroutineId(), 0);
        chosen.Send(position + *one);
      },
      Recv(MakeChan<Unit>()), Send(texts, std::string(40, 'x')));
  EXPECT_EQ(texts.Recv(), std::string(40, 'x'));
  EXPECT_FALSE(pending.Cancel());
  EXPECT_EQ(chosen.Recv(), 2);

  const auto report = [chosen](int position) { chosen.Send(position); };
  SelectThen(report, Recv(texts), time::Timeout(1ms));
  EXPECT_EQ(chosen.Recv(), 1);
  SelectThen(report, Default(), Recv(texts));
  EXPECT_EQ(chosen.Recv(), 0);
  EXPECT_FALSE(PendingSelect().Cancel());
}

TEST(SelectThenTest, CancelSucceedsOnceAndFreesEverything) {
  const auto channel = MakeChan<int>();
  const auto token = std::make_shared<int>();
  const PendingSelect pending =
      SelectThen([token](int) { ADD_FAILURE(); }, Recv(channel));
  EXPECT_TRUE(pending.Cancel());
  EXPECT_FALSE(channel.TrySend(1));
  EXPECT_FALSE(pending.Cancel());
  while (token.use_count() > 1) Gosched();
}

TEST(SelectThenTest, HandlerMayCallCancel) {
  const auto handles = MakeChan<PendingSelect>();
  const auto finished = MakeChan<Unit>();
  handles.Send(SelectThen([finished](int) { finished.Close(); },
                          Recv(handles, [](const PendingSelect& own) {
                            EXPECT_FALSE(own.Cancel());
                          })));
  finished.Recv();
}

TEST(SelectThenTest, ValueArrivesOnceHoweverCancelRaces) {
  ExploreAndRepeat([] {
    const auto channel = MakeChan<int>(1);
    const auto called = MakeChan<Unit>();
    int value = 0;
    const PendingSelect pending =
        SelectThen([called](int) { called.Close(); }, Recv(channel, &value));
    std::atomic<int> cancels = 0;
    sync::WaitGroup group;
    group.Go([&] { channel.Send(7); });
    group.Go([&] { cancels += pending.Cancel(); });
    cancels += pending.Cancel();
    group.Wait();
    if (cancels == 0) called.Recv();
    EXPECT_EQ(cancels, channel.Len());
    EXPECT_EQ(value, cancels == 0 ? 7 : 0);
  });
}

// A coroutine that starts at once, and is destroyed with this.
class Task {
 public:
  struct promise_type {
    Task get_return_object() {
      return Task(std::coroutine_handle<promise_type>::from_promise(*this));
    }
    std::suspend_never initial_suspend() { return {}; }
    std::suspend_always final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() { std::terminate(); }
  };

  Task(Task&& other) noexcept : handle_(std::exchange(other.handle_, {})) {}
  ~Task() {
    if (handle_) handle_.destroy();
  }
  bool done() const { return handle_.done(); }

 private:
  explicit Task(std::coroutine_handle<> handle) : handle_(handle) {}

  std::coroutine_handle<> handle_;
};

// An executor, and its `post`.
struct Loop {
  void operator()(std::function<void()> fn) const { queue.Send(std::move(fn)); }
  void Finish(const Task& task) const {
    while (!task.done()) queue.Recv()();
  }

  Chan<std::function<void()>> queue = MakeChan<std::function<void()>>(4);
};

Task UseEveryCase(const Loop& loop, const std::shared_ptr<int>& token) {
  const pid_t thread = gettid();
  const auto texts = MakeChan<std::string>(1);
  const auto quit = MakeChan<Unit>();
  int chosen =
      co_await AsyncSelect(loop, Recv(quit), Send(texts, std::string(40, 'x')));
  EXPECT_EQ(chosen, 1);

  std::string got;
  auto select = AsyncSelect([loop, token](auto fn) { loop(fn); },
                            Recv(texts, [&, token](const std::string& text) {
                              EXPECT_EQ(gettid(), thread);
                              got = text;
                            }));
  co_await select;
  EXPECT_EQ(got, std::string(40, 'x'));

  chosen = co_await AsyncSelect(loop, Recv(texts, &got), time::Timeout(1ms));
  EXPECT_EQ(chosen, 1);

  texts.Close();
  std::string panics;
  try {
    co_await AsyncSelect(loop, Send(texts, got));
  } catch (const Panic& panic) {
    panics += panic.what();
  }
  try {
    co_await select;
  } catch (const Panic& panic) {
    panics += panic.what();
  }
  EXPECT_EQ(
      panics,
      "send on closed channelgort: an AsyncSelect can be awaited only once");
}

TEST(AsyncSelectTest, ResumesWherePostSays) {
  const Loop loop;
  const auto token = std::make_shared<int>();
  loop.Finish(UseEveryCase(loop, token));
  Await([&] { return token.use_count() == 1; });
}

template <typename Post, typename Channel, typename T>
Task Receive(Post post, Channel channel, std::optional<T>* result) {
  std::optional<T> value;
  co_await AsyncSelect(post, Recv(channel, &value));
  *result = std::move(value);
}

TEST(AsyncSelectTest, PostMayRunTheFunctionItself) {
  const auto channel = MakeChan<int>();
  const auto resumed = MakeChan<Unit>();
  std::optional<int> result;
  const auto post = [resumed](const std::function<void()>& fn) {
    fn();
    resumed.Close();
  };
  const Task task = Receive(post, channel, &result);
  channel.Send(7);
  resumed.Recv();
  EXPECT_EQ(result, 7);
}

TEST(AsyncSelectTest, DestroyedCoroutineGivesItsValueBack) {
  for (const int capacity : {0, 1, 2}) {
    const Loop loop;
    const auto channel = MakeChan<int>(capacity);
    std::optional<int> result;
    std::function<void()> posted;
    {
      const Task waiting = Receive(loop, channel, &result);
    }
    {
      const Task chosen = Receive(loop, channel, &result);
      channel.Send(1);
      posted = loop.queue.Recv();
      channel.TrySend(2);
    }
    posted();
    channel.Close();
    std::vector<int> left;
    for (const int value : channel) left.push_back(value);
    EXPECT_EQ(left, capacity == 0 ? std::vector{1} : (std::vector{1, 2}));
    EXPECT_EQ(result, std::nullopt);
  }
}

// The values go to selects that wait, or that find them there. Each order of
// destruction is tried, and so is a fourth select that picks up a returned one.
TEST(AsyncSelectTest, ValuesThatAreGivenBackKeepTheirOrder) {
  for (const int variant : {0, 1, 2, 3}) {
    std::array<size_t, 3> order = {0, 1, 2};
    do {
      const Loop loop;
      const auto channel = MakeChan<int>(4);
      std::optional<int> result;
      std::array<std::unique_ptr<Task>, 4> tasks;
      const auto start = [&](size_t i) {
        tasks[i].reset(new Task(Receive(loop, channel, &result)));
        AwaitAllBlocked();
      };
      const bool wait_first = variant % 2 == 0;
      for (size_t i = 0; i < 3 && wait_first; ++i) start(i);
      for (const int value : {1, 2, 3}) channel.Send(value);
      for (size_t i = 0; i < 3 && !wait_first; ++i) start(i);
      if (variant == 2) start(3);
      tasks[order[0]] = nullptr;
      if (variant == 3) start(3);
      channel.Send(4);
      tasks[order[1]] = nullptr;
      tasks[order[2]] = nullptr;
      tasks[3] = nullptr;
      EXPECT_EQ(channel.Len(), 4);
      for (const int value : {1, 2, 3, 4}) ASSERT_EQ(channel.Recv(), value);
    } while (std::ranges::next_permutation(order).found);
  }
}

TEST(AsyncSelectTest, TimerTakesItsValueBackUnlessItWasReset) {
  for (const bool reset : {false, true}) {
    const Loop loop;
    const time::Timer timer = time::NewTimer(1ms);
    std::optional<time::Time> result;
    {
      const Task chosen = Receive(loop, timer.C, &result);
      loop.queue.Recv();
      if (reset) timer.Reset(1h);
    }
    EXPECT_EQ(timer.C.TryRecv(), !reset);
  }
}

TEST(AsyncSelectTest, ValueArrivesOnceHoweverDestructionRaces) {
  ExploreAndRepeat([] {
    const auto channel = MakeChan<std::string>();
    std::optional<std::string> first;
    std::optional<std::string> second;
    sync::WaitGroup group;
    group.Go([&] { channel.Send(std::string(40, 'x')); });
    {
      const auto loop = std::make_unique<Loop>();
      const Task task =
          Receive([&loop = *loop](auto fn) { loop(fn); }, channel, &first);
      Gosched();
      if (std::function<void()> fn; loop->queue.TryRecv(&fn)) fn();
    }
    if (!first.has_value()) second = channel.Recv();
    group.Wait();
    EXPECT_EQ(first.value_or("") + second.value_or(""), std::string(40, 'x'));
    EXPECT_FALSE(channel.TryRecv());
  });
}

constexpr context::Key<std::shared_ptr<int>> kToken;

TEST(StopTokenTest, CancelsAContextBeforeRequestStopReturns) {
  std::stop_source source;
  const auto with_token = [&](const Context& parent) {
    return context::WithStopToken(parent, source.get_token());
  };
  const auto [canceled, cancel] = with_token(Background());
  const auto [parent, cancel_parent] = context::WithCancel(Background());
  const Context child = with_token(parent).first;
  cancel();
  cancel_parent();
  EXPECT_FALSE(canceled.Err().ok() || child.Err().ok());

  const RecvChan<Unit> done = with_token(Background()).first.Done();
  EXPECT_FALSE(done.TryRecv());
  source.request_stop();
  EXPECT_TRUE(done.TryRecv());
  EXPECT_EQ(with_token(Background()).first.Err(), context::Canceled);
  EXPECT_TRUE(context::WithStopToken(Background(), {}).first.Err().ok());
}

TEST(StopTokenTest, FollowsAContext) {
  EXPECT_FALSE(context::StopToken(Background()).stop_possible());
  const auto [ctx, cancel] = context::WithCancel(Background());
  const Context earlier_child = context::WithCancel(ctx).first;
  const std::stop_token token = context::StopToken(ctx);
  const std::stop_token of_child =
      context::StopToken(context::WithCancel(ctx).first);
  EXPECT_TRUE(context::StopToken(context::WithValue(ctx, kToken, nullptr)) ==
              token);
  EXPECT_TRUE(context::StopToken(std::make_shared<context::Custom>(ctx)) ==
              token);
  EXPECT_FALSE(context::StopToken(context::WithoutCancel(ctx)).stop_possible());
  int calls = 0;
  const std::stop_callback count(token, [&] { ++calls; });
  EXPECT_FALSE(token.stop_requested());
  cancel();
  EXPECT_EQ(calls, 1);
  EXPECT_TRUE(of_child.stop_requested());
  EXPECT_TRUE(context::StopToken(ctx).stop_requested());
}

TEST(StopTokenTest, NeitherDirectionKeepsAContextThatIsDropped) {
  const auto value = std::make_shared<int>();
  const auto root = [&] {
    return context::WithValue(Background(), kToken, value);
  };
  const std::stop_source source;
  EXPECT_FALSE(context::WithStopToken(root(), source.get_token())
                   .first.Done()
                   .TryRecv());
  const std::stop_token token =
      context::StopToken(context::WithCancel(root()).first);
  EXPECT_EQ(value.use_count(), 1);
  EXPECT_FALSE(token.stop_possible());
}

TEST(StopTokenTest, StopMayRaceWithTheContextsEnd) {
  ExploreAndRepeat([] {
    const auto value = std::make_shared<int>();
    std::stop_source source;
    const auto make = [&] {
      return context::WithStopToken(
                 context::WithValue(Background(), kToken, value),
                 source.get_token())
          .first;
    };
    sync::WaitGroup group;
    group.Go([ctx = make()] {});
    group.Go([done = make().Done()] { done.Recv(); });
    group.Go([&] { source.request_stop(); });
    const std::stop_token token = context::StopToken(make());
    group.Wait();
    EXPECT_TRUE(token.stop_requested());
    while (value.use_count() > 1) Gosched();
  });
}

}  // namespace
}  // namespace gort
