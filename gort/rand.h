// Go's math/rand global source, for <random> and <algorithm>.
//
//   const int pips = std::uniform_int_distribution(1, 6)(Rand());
//   std::shuffle(peers.begin(), peers.end(), Rand());
//
// Unlike a thread_local engine it is safe on any goroutine, and unlike a global
// one it takes no lock. It is seeded anew in each process, and inside a
// synctest bubble follows the run's seed. It is not for secrets.
//
// No call here can wait.

#ifndef GORT_RAND_H_
#define GORT_RAND_H_

#include <cstdint>

namespace gort {

// A uniform random bit generator. It has no state, so copies do not repeat it.
struct RandSource {
  using result_type = uint64_t;

  static constexpr result_type min() { return 0; }
  static constexpr result_type max() { return UINT64_MAX; }
  result_type operator()() const;
};

RandSource& Rand();

}  // namespace gort

#endif  // GORT_RAND_H_
