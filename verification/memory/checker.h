// What the scenarios and the stand-in runtime need of Relacy, a checker for the
// C++ memory model. It runs three threads as fibers, switches between them at
// random, and lets each load return a stale value where the model allows one.

#ifndef GORT_VERIFICATION_MEMORY_CHECKER_H_
#define GORT_VERIFICATION_MEMORY_CHECKER_H_

#include <atomic>
#include <cstdint>
#include <source_location>
#include <string_view>
#include <vector>

namespace gort::checker {

using Site = std::source_location;

inline constexpr int kThreads = 3;

// Fills freed memory, which is not reused until the run ends.
inline constexpr uint64_t kPoison = 0xdddd'dddd'dddd'dddd;

// One run. Its constructor happens before the threads, and they before its
// destructor.
struct Scenario {
  virtual ~Scenario() = default;
  virtual void Thread(int index) = 0;
};

enum class Access { kLoad, kStore, kUpdate, kHeavyFence };

// A planted fault: each such access in `function` gets `order` instead of its
// own. For kHeavyFence, all of those are left out.
struct Weakening {
  std::string_view function;
  Access access;
  std::memory_order order = std::memory_order_relaxed;
};

struct Check {
  std::string_view name;
  Scenario* (*make)();  // In memory that it keeps.
  int runs;
  int atomics;  // The most that one run touches.
  std::vector<Weakening> weakenings;
};

const std::vector<Check>& AllChecks();

void Expect(bool condition, const char* what, Site site = Site::current());

// The checker's choice, below `bound`.
int Choose(int bound);

int ThreadIndex();

// One turn of a busy wait. One that never ends is reported as a livelock.
void Spin();

// As if every thread ran a sequentially consistent fence now.
void FenceAllThreads();

// An ordinary variable. Making and destroying it count as writes, and two
// accesses without an order between them are a failure.
class Plain {
 public:
  explicit Plain(int value = 0);
  Plain(const Plain& other) : Plain(other.Get()) {}
  Plain& operator=(const Plain&) = delete;
  ~Plain();

  int Get(Site site = Site::current()) const;
  void Set(int value, Site site = Site::current());

 private:
  struct Variable;
  Variable* variable_;
};

// The bits of an atomic. Relacy's own cannot be `constinit`, so a word takes
// one from a pool at its first use in each run. That also resets the globals.
class Word {
 public:
  constexpr explicit Word(uint64_t initial) : initial_(initial) {}

  uint64_t Load(std::memory_order order, Site site) const;
  void Store(uint64_t value, std::memory_order order, Site site);
  // Writes `combine(old, operand)`, and returns `old`.
  uint64_t Update(uint64_t (*combine)(uint64_t, uint64_t), uint64_t operand,
                  std::memory_order order, Site site);
  bool CompareExchange(uint64_t& expected, uint64_t value, bool weak,
                       std::memory_order order, Site site);

 private:
  struct Step;

  uint64_t initial_;
  mutable uint64_t ticket_ = 0;  // The run, and the place in the pool.
};

}  // namespace gort::checker

#endif  // GORT_VERIFICATION_MEMORY_CHECKER_H_
