// Prints the first N primes. Each prime found adds a goroutine to a chain of
// filters, and what comes out of the chain is the next prime.
//
//   ./bazelw run -c opt //examples:sieve -- 1000

#include <cstdio>

#include "absl/strings/numbers.h"
#include "gort/chan/chan.h"
#include "gort/gort.h"

constexpr int kMaxCount = 1'000'000;

void CountFromTwo(gort::SendChan<int> out) {
  for (int n = 2;; ++n) out.Send(n);
}

void DropMultiples(int prime, gort::RecvChan<int> in, gort::SendChan<int> out) {
  for (int n : in) {
    if (n % prime != 0) out.Send(n);
  }
}

void PrintPrimes(int count) {
  auto candidates = gort::MakeChan<int>();
  gort::Go(CountFromTwo, candidates);
  for (int i = 0; i < count; ++i) {
    const int prime = candidates.Recv();
    std::printf("%d\n", prime);
    auto survivors = gort::MakeChan<int>();
    gort::Go(DropMultiples, prime, candidates, survivors);
    candidates = survivors;
  }
}

int main(int argc, char** argv) {
  int count = 25;
  if (argc > 2 || (argc == 2 && !absl::SimpleAtoi(argv[1], &count)) ||
      count < 0 || count > kMaxCount) {
    std::fprintf(stderr,
                 "usage: sieve [N]\n"
                 "N, the number of primes, is a whole number from 0 to %d.\n",
                 kMaxCount);
    return 2;
  }
  // As in Go, the other goroutines stop when the main one returns.
  return gort::Main([count] { PrintPrimes(count); });
}
