// The features that coordinate goroutines: xsync, contexts, tickers, Selector,
// sockets, and channels of values that are not numbers.

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "gort/atomic/atomic.h"
#include "gort/benchmarks/gort/overload.h"
#include "gort/benchmarks/gort/workloads.h"
#include "gort/benchmarks/harness.h"
#include "gort/chan/chan.h"
#include "gort/chan/selector.h"
#include "gort/context/context.h"
#include "gort/gort.h"
#include "gort/io/io.h"
#include "gort/net/net.h"
#include "gort/time/time.h"
#include "gort/xsync/errgroup.h"
#include "gort/xsync/rate.h"
#include "gort/xsync/semaphore.h"
#include "gort/xsync/singleflight.h"

namespace gort::benchmarks {
namespace {

using namespace std::chrono_literals;

void CheckOk(const absl::Status& err) {
  if (!err.ok()) CheckEqual(err.raw_code(), 0);
}

// A limit of -1 is none.
template <int kTasks, int kLimit>
void RunGroups(int size) {
  atomic::Int64 ran;
  for (int i = 0; i < size / kTasks; ++i) {
    auto made = errgroup::WithContext(context::Background());
    made.first.SetLimit(kLimit);
    for (int task = 0; task < kTasks; ++task) {
      made.first.Go([&] {
        ran.Add(1);
        return made.second.Err();
      });
    }
    CheckOk(made.first.Wait());
  }
  CheckEqual(ran.Load(), size / kTasks * kTasks);
}

void AcquireFree(int size) {
  semaphore::Weighted units(100);
  const context::Context ctx = context::Background();
  Split(size, [&](int count) {
    for (int i = 0; i < count; ++i) {
      CheckOk(units.Acquire(ctx, 3));
      units.Release(3);
    }
  });
}

void AcquireScarce(int size) {
  semaphore::Weighted units(7);
  const auto scope = context::WithCancel(context::Background());
  InParallel(12, [&](int) {
    for (int i = 0; i < size / 12; ++i) {
      CheckOk(units.Acquire(scope.first, 3));
      Gosched();
      units.Release(3);
    }
  });
  scope.second();
}

// With kShared, the function yields, so that the other callers join it.
template <bool kShared>
void Fly(int size) {
  singleflight::Group<int> group;
  InParallel(12, [&](int caller) {
    const int id = kShared ? 0 : caller;
    const std::string key = "profile-" + std::to_string(id);
    for (int i = 0; i < size / 12; ++i) {
      const auto load = [&] {
        if (kShared) Gosched();
        return id;
      };
      CheckEqual(group.Do(key, load).Val, id);
    }
  });
}

template <bool kWaits>
void TakeTokens(int size) {
  const rate::Limiter limiter = rate::NewLimiter(1000, size);
  const context::Context ctx = context::Background();
  Split(size, [&](int count) {
    for (int i = 0; i < count; ++i) {
      CheckEqual(kWaits ? limiter.Wait(ctx).ok() : limiter.Allow(), true);
    }
  });
}

constexpr context::Key<int> kUser("user"), kOther("other");

void LookUpValue(int size) {
  context::Context ctx = context::WithValue(context::Background(), kUser, 7);
  const auto scope = context::WithCancel(ctx);
  ctx = scope.first;
  for (int i = 0; i < 5; ++i) ctx = context::WithValue(ctx, kOther, i);
  Split(size, [&](int count) {
    int sum = 0;
    for (int i = 0; i < count; ++i) sum += *ctx.Value(kUser);
    CheckEqual(sum, 7 * count);
  });
  scope.second();
}

void AddValue(int size) {
  const auto scope = context::WithCancel(context::Background());
  Split(size, [&](int count) {
    int64_t sum = 0;
    for (int i = 0; i < count; ++i) {
      sum += *context::WithValue(scope.first, kUser, i).Value(kUser);
    }
    CheckEqual(sum, SumBelow(count));
  });
  scope.second();
}

// Each context but the root is a child of an earlier one, three to a parent.
template <int kNodes>
void CancelTrees(int size) {
  Split(size, [](int count) {
    std::vector<std::pair<context::Context, context::CancelFunc>> tree;
    for (int i = 0; i < count / kNodes; ++i) {
      tree.clear();
      tree.push_back(context::WithCancel(context::Background()));
      for (int node = 1; node < kNodes; ++node) {
        tree.push_back(context::WithCancel(tree[(node - 1) / 3].first));
      }
      tree[0].second();
      CheckEqual(tree.back().first.Err().ok(), false);
    }
  });
}

void RegisterAndStop(int size) {
  const auto scope = context::WithCancel(context::Background());
  Split(size, [&](int count) {
    for (int i = 0; i < count; ++i) {
      CheckEqual(context::AfterFunc(scope.first, [] {})(), true);
    }
  });
  scope.second();
}

void MakeTickers(int size) {
  Split(size, [](int count) {
    for (int i = 0; i < count; ++i) {
      const time::Ticker ticker = time::NewTicker(1min);
      CheckEqual(Select(Recv(ticker.C), Default()), 1);
      ticker.Stop();
    }
  });
}

// So many tickers that some are always due.
void ReceiveTicks(int size) {
  InParallel(1500, [&](int) {
    const time::Ticker ticker = time::NewTicker(70us);
    for (int i = 0; i < size / 1500; ++i) {
      CheckEqual(ticker.C.Recv() != time::Time(), true);
    }
    ticker.Stop();
  });
}

template <int kCases>
void SelectAmong(int size) {
  Selector selector;
  int value = 0;
  for (int i = 0; i < kCases; ++i) {
    const auto input = MakeChan<int>(10);
    selector.Add(Recv(input, &value));
    Go([=] {
      for (int n = 0; n < size / kCases; ++n) input.Send(i);
    });
  }
  for (int i = 0; i < size / kCases * kCases; ++i) {
    const int chosen = selector.Select();
    CheckEqual(value, chosen);
  }
}

void EchoDatagrams(int size) {
  const net::PacketConn server =
      net::ListenPacket("udp", "127.0.0.1:0").value();
  const net::Conn client =
      net::Dial("udp", server.LocalAddr().String()).value();
  InParallel(2, [&](int side) {
    std::string message(350, 'x');
    for (int i = 0; i < size; ++i) {
      if (side == 0) {
        const auto [n, peer, err] = server.ReadFrom(message);
        CheckEqual(server.WriteTo({message.data(), n}, peer).n, message.size());
      } else {
        CheckOk(client.Write(message).err);
        CheckEqual(client.Read(message).n, message.size());
      }
    }
  });
}

// The client resets each connection, so that none keeps a port in TIME_WAIT.
void Accept(int size) {
  const net::Listener listener = net::Listen("tcp", "127.0.0.1:0").value();
  const std::string address = listener.Addr().String();
  InParallel(2, [&](int side) {
    for (int i = 0; i < size; ++i) {
      if (side == 0) {
        CheckOk(listener.Accept().value().Close());
      } else {
        const net::Conn conn = net::Dial("tcp", address).value();
        char byte[1];
        CheckEqual(conn.Read(byte).err == io::Eof, true);
        CheckOk(conn.SetLinger(0));
        CheckOk(conn.Close());
      }
    }
  });
}

void Proxy(int size) {
  constexpr size_t kBytes = 100'000;
  const net::Listener listener = net::Listen("tcp", "127.0.0.1:0").value();
  const auto in = Connect(listener), out = Connect(listener);
  InParallel(3, [&](int role) {
    std::string block(kBytes, 'x');
    if (role == 0) {
      for (int i = 0; i < size; ++i) CheckOk(in.first.Write(block).err);
      CheckOk(in.first.Close());
    } else if (role == 1) {
      CheckEqual(io::Copy(out.first, in.second).n, size * kBytes);
    } else {
      for (int i = 0; i < size; ++i)
        CheckOk(io::ReadFull(out.second, block).err);
    }
  });
}

// Sends `make(i)` from one goroutine to another, which adds up their `weigh`.
int64_t Transfer(int size, int slots, const auto& make, const auto& weigh) {
  const auto values = MakeChan<std::decay_t<decltype(make(0))>>(slots);
  Go([&make, values, size] {
    for (int i = 0; i < size; ++i) values.Send(make(i));
    values.Close();
  });
  int64_t sum = 0;
  for (const auto& value : values) sum += weigh(value);
  return sum;
}

template <int64_t kBytes>
void SendStrings(int size) {
  const std::string text(kBytes, 'x');
  CheckEqual(Transfer(
                 size, 100, [&](int) -> const std::string& { return text; },
                 [](const std::string& got) { return got.size(); }),
             size * kBytes);
}

void SendPointers(int size) {
  using Job = std::array<int64_t, 6>;
  CheckEqual(Transfer(
                 size, 100, [](int i) { return std::make_unique<Job>(Job{i}); },
                 [](const std::unique_ptr<Job>& job) { return (*job)[0]; }),
             SumBelow(size));
}

template <int kSlots>
void SendStructs(int size) {
  using Page = std::array<int64_t, 128>;
  CheckEqual(Transfer(
                 size, kSlots, [](int i) { return Page{i}; },
                 [](const Page& page) { return page[0] + page[127]; }),
             SumBelow(size));
}

}  // namespace

void AddFeatures() {
  AddTimed("errgroup", RunGroups<6, -1>);
  AddTimed("errgroup-limit", RunGroups<300, 5>);
  AddTimed("semaphore-free", AcquireFree);
  AddTimed("semaphore-scarce", AcquireScarce);
  AddTimed("singleflight-alone", Fly<false>);
  AddTimed("singleflight-shared", Fly<true>);
  AddTimed("rate-allow", TakeTokens<false>);
  AddTimed("rate-wait", TakeTokens<true>);

  AddTimed("context-value", LookUpValue);
  AddTimed("context-with-value", AddValue);
  AddTimed("context-tree-small", CancelTrees<13>);
  AddTimed("context-tree-large", CancelTrees<3000>);
  AddTimed("context-after-func", RegisterAndStop);
  AddTimed("ticker-new", MakeTickers);
  AddTimed("ticker-ticks", ReceiveTicks);
  AddTimed("selector-small", SelectAmong<5>);
  AddTimed("selector-large", SelectAmong<90>);

  AddTimed("net-udp", EchoDatagrams);
  AddTimed("net-accept", Accept);
  AddTimed("net-proxy", Proxy);

  AddTimed("chan-string-short", SendStrings<11>);
  AddTimed("chan-string-long", SendStrings<180>);
  AddTimed("chan-pointer", SendPointers);
  AddTimed("chan-struct", SendStructs<100>);
  AddTimed("chan-struct-direct", SendStructs<0>);
}

}  // namespace gort::benchmarks
