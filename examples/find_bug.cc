// Finding a bug with Explore. Two transfers lock the same accounts in opposite
// orders, which deadlocks only if each gets its first lock before the other's
// second. The report, with the steps and the stacks, goes to standard error.
//
// Output:
//   from, then to: deadlock: lock cycle
//   its seed alone gives the same report
//   by number: 1000 runs passed

#include <iostream>
#include <mutex>
#include <string>

#include "gort/sync/sync.h"
#include "gort/testing/testing.h"

struct Account {
  const int number;
  int balance = 100;
  gort::sync::Mutex mutex = {};
};

void Transfer(Account& from, Account& to, bool by_number) {
  const bool swap = by_number && to.number < from.number;
  const std::lock_guard first((swap ? to : from).mutex);
  const std::lock_guard second((swap ? from : to).mutex);
  from.balance -= 10;
  to.balance += 10;
}

void PayEachOther(bool by_number) {
  Account a{1};
  Account b{2};
  gort::sync::WaitGroup transfers;
  transfers.Go([&] { Transfer(a, b, by_number); });
  transfers.Go([&] { Transfer(b, a, by_number); });
  transfers.Wait();
}

int main() {
  const auto buggy = [] { PayEachOther(/*by_number=*/false); };
  const gort::synctest::Report bad =
      gort::synctest::Explore({.runs = 1000}, buggy);
  std::cerr << bad.message;
  std::cout << "from, then to: "
            << bad.message.substr(0, bad.message.find(": goroutine")) << "\n";

  if (gort::synctest::Explore({.runs = 1, .seed = bad.seed}, buggy).message ==
      bad.message) {
    std::cout << "its seed alone gives the same report\n";
  }

  const gort::synctest::Report good = gort::synctest::Explore(
      {.runs = 1000}, [] { PayEachOther(/*by_number=*/true); });
  std::cout << "by number: " << good.runs << " runs "
            << (good.failed ? "failed" : "passed") << "\n";
}
