// errgroup, semaphore, singleflight and rate. ../oracle/xsync.go says why some
// steps are skipped.

#include <atomic>
#include <string>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "gort/conformance/interpreter/step.h"
#include "gort/errors/errors.h"
#include "gort/gort.h"

namespace gort::conformance {
namespace {

absl::Status Await(const Gate& gate) {
  const std::string outcome = gate.Recv();
  if (outcome == "goexit") Goexit();
  return outcome == "nil" ? absl::OkStatus() : errors::New(outcome);
}

// Adds one to `count` for a scope.
auto Enter(std::atomic<int>& count) {
  ++count;
  return absl::Cleanup([&count] { --count; });
}

auto GroupMember(World& world) {
  return [&world] {
    const auto inside = Enter(world.active);
    return Await(world.errgroup_gate);
  };
}

std::string ErrgroupGo(Step& s) {
  World& world = s.world();
  if (world.waiting > 0) return "skipped";
  const auto inside = Enter(world.starting);
  world.errgroup.first.Go(GroupMember(world));
  return "ok";
}

std::string ErrgroupWait(Step& s) {
  World& world = s.world();
  if (world.starting > 0) return "skipped";
  const auto inside = Enter(world.waiting);
  return ShowError(world.errgroup.first.Wait());
}

std::string ErrgroupLimit(Step& s) {
  World& world = s.world();
  const int limit = s.Int();
  if (world.active > 0 && (!world.limited || limit < 0)) return "skipped";
  world.errgroup.first.SetLimit(limit);
  world.limited = limit >= 0;
  return "ok";
}

std::string Acquire(Step& s) {
  const auto [ctx, cancel] = context::WithCancel(context::Background());
  s.Slot(&World::acquire_cancels) = cancel;
  const int n = s.Int();
  const absl::Status err = s.world().semaphore.Acquire(ctx, n);
  if (err.ok()) s.world().held += n;
  return ShowError(err);
}

bool TryAcquire(Step& s) {
  const int n = s.Int();
  const bool ok = s.world().semaphore.TryAcquire(n);
  if (ok) s.world().held += n;
  return ok;
}

std::string Release(Step& s) {
  const int n = s.Int();
  if (n > s.world().held) return "skipped";
  s.world().held -= n;
  s.world().semaphore.Release(n);
  return "ok";
}

void CancelAcquire(Step& s) {
  if (const auto cancel = s.Slot(&World::acquire_cancels)) cancel();
}

std::string Fly(Step& s, bool by_channel) {
  auto& flights = s.world().flights;
  const std::string key = s.Word();
  const auto fn = [gate = s.world().flight_gates.at(std::stoi(key)),
                   value = s.number()] {
    return std::pair(value, Await(gate));
  };
  const auto [value, err, shared] =
      by_channel ? flights.DoChan(key, fn).Recv() : flights.Do(key, fn);
  return absl::StrCat(value, " ", ShowError(err), " ", ShowBool(shared));
}

bool FinishFlight(Step& s) {
  const Gate& gate = s.Slot(&World::flight_gates);
  return gate.TrySend(s.Word());
}

void NewLimiter(Step& s) {
  const double limit = std::stod(s.Word());
  s.world().limiter = rate::NewLimiter(limit, s.Int());
}

// An operation on the limiter, whose first operand is the time.
template <typename Fn>
Operation Timed(Fn fn) {
  return [fn](Step& s) {
    const time::Time now = s.world().origin + s.Int() * time::Second / 4;
    return fn(s, s.world().limiter, now);
  };
}

std::string Reserve(Step& s, const rate::Limiter& limiter, time::Time now) {
  rate::Reservation& slot = s.Slot(&World::reservations);
  slot = limiter.ReserveN(now, s.Int());
  return absl::StrCat(ShowBool(slot.OK()), " ", slot.DelayFrom(now).count());
}

}  // namespace

Operations XsyncOperations() {
  using Limiter = const rate::Limiter&;
  using time::Time;
  return {
      {"errgroup_go", ErrgroupGo},
      {"errgroup_try_go",
       [](Step& s) {
         return s.world().errgroup.first.TryGo(GroupMember(s.world()));
       }},
      {"errgroup_finish",
       [](Step& s) { return s.world().errgroup_gate.TrySend(s.Word()); }},
      {"errgroup_wait", ErrgroupWait},
      {"errgroup_context",
       [](Step& s) { return ShowError(s.world().errgroup.second.Err()); }},
      {"errgroup_limit", ErrgroupLimit},

      {"acquire", Acquire},
      {"try_acquire", TryAcquire},
      {"release", Release},
      {"acquire_cancel", CancelAcquire},

      {"flight_do", [](Step& s) { return Fly(s, /*by_channel=*/false); }},
      {"flight_chan", [](Step& s) { return Fly(s, /*by_channel=*/true); }},
      {"flight_finish", FinishFlight},
      {"flight_forget", [](Step& s) { s.world().flights.Forget(s.Word()); }},

      {"limiter_new", NewLimiter},
      {"limiter_allow", Timed([](Step& s, Limiter l, Time now) {
         return l.AllowN(now, s.Int());
       })},
      {"limiter_tokens", Timed([](Step&, Limiter l, Time now) {
         return absl::StrCat(l.TokensAt(now));
       })},
      {"limiter_set_limit", Timed([](Step& s, Limiter l, Time now) {
         l.SetLimitAt(now, std::stod(s.Word()));
       })},
      {"limiter_set_burst",
       Timed([](Step& s, Limiter l, Time now) { l.SetBurstAt(now, s.Int()); })},
      {"limiter_reserve", Timed(Reserve)},
      {"limiter_cancel", Timed([](Step& s, Limiter, Time now) {
         s.Slot(&World::reservations).CancelAt(now);
       })},
  };
}

}  // namespace gort::conformance
