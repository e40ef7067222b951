// The only file that sees Relacy. It runs each check as it stands, which must
// pass, and then with each of its weakenings, which must fail.

#include "gort/verification/memory/checker.h"

#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <memory>
#include <sstream>
#include <string_view>
#include <vector>

#include "gort/internal/base/thread_state.h"
#include "gort/verification/memory/heap.h"

// Not relacy.hpp, whose macros redefine `new` and the memory orders.
// clang-format off
#include <relacy/context.hpp>
#include <relacy/context_base_impl.hpp>
#include <relacy/atomic.hpp>
#include <relacy/var.hpp>
#include <relacy/stdlib/mutex.hpp>
#include <relacy/stdlib/condition_variable.hpp>
#include <relacy/stdlib/semaphore.hpp>
#include <relacy/stdlib/event.hpp>
// clang-format on

namespace gort::checker {
namespace {

constexpr uint64_t kTicketsPerRun = 1 << 16;

const Check* check = nullptr;
const Weakening* weakening = nullptr;
uint64_t first_ticket = 0;
uint64_t next_ticket = 0;
rl::atomic<uint64_t>* pool = nullptr;
int steps_per_switch = 1;

rl::debug_info Info(Site site) {
  return {site.function_name(), site.file_name(), site.line()};
}

bool IsWeakened(Access access, std::string_view function) {
  return weakening != nullptr && weakening->access == access &&
         function.find(weakening->function) != std::string_view::npos;
}

void ExpectNotFreed(uint64_t bits, Site site) {
  if (bits != kPoison) return;
  rl::ctx().fail_test("", rl::test_result_access_to_freed_memory, Info(site));
}

// The fibers share one set of thread-locals, so each takes its own along.
void Switch(void (*how)()) {
  std::array<char, sizeof(internal::ThreadState)> saved;
  void* const state = &internal::ThisThread();
  std::memcpy(saved.data(), state, saved.size());
  how();
  std::memcpy(state, saved.data(), saved.size());
}

void ResetThreadState() { std::construct_at(&internal::ThisThread()); }

struct Suite : rl::test_suite<Suite, kThreads> {
  void before() {
    EmptyQuarantine();
    next_ticket = first_ticket += kTicketsPerRun;
    pool = new rl::atomic<uint64_t>[check->atomics];
    for (int i = 0; i < check->atomics; ++i) {
      pool[i].store(0, rl::mo_relaxed, RL_INFO);
    }
    // Some faults need one thread to stand still for many steps of another.
    steps_per_switch = 1 << Choose(5);
    ResetThreadState();
    scenario = check->make();
  }
  void thread(unsigned index) {
    ResetThreadState();
    scenario->Thread(static_cast<int>(index));
  }
  void after() {
    std::destroy_at(scenario);
    delete[] pool;
  }

  Scenario* scenario = nullptr;
};

// Returns whether every run passed. A failure leaves gort's globals in any
// state, so this takes a process of its own. The runs are the same each time.
bool Passes(bool with_history) {
  std::fflush(nullptr);
  if (fork() == 0) {
    std::ostringstream progress, state;
    rl::test_params params;
    params.iteration_count = check->runs;
    params.execution_depth_limit = 50'000;
    params.progress_stream = &progress;
    params.collect_history = with_history;
    if (!with_history) params.output_stream = &progress;
    const rl::test_result_e result =
        rl::run_test<Suite, rl::random_scheduler<kThreads>>(params, state,
                                                            with_history);
    if (result == rl::test_result_success) {
      std::cout << "holds in " << params.stop_iteration << " runs" << std::endl;
      std::_Exit(0);
    }
    std::cout << "fails in run " << params.stop_iteration << ": "
              << rl::test_result_str(result) << std::endl;
    std::_Exit(1);
  }
  int status = 0;
  wait(&status);
  if (WIFSIGNALED(status)) std::cout << "fails: it crashes" << std::endl;
  return status == 0;
}

// Returns whether each verdict was the expected one.
bool RunCheck() {
  constexpr std::array kAccesses = {"load", "store", "update", "HeavyFence"};
  std::cout << check->name << ' ';
  weakening = nullptr;
  if (!Passes(/*with_history=*/false)) {
    Passes(/*with_history=*/true);
    return false;
  }
  bool all_rejected = true;
  for (const Weakening& next : check->weakenings) {
    weakening = &next;
    std::cout << "  with a weaker " << kAccesses[static_cast<int>(next.access)]
              << " in " << next.function << ", it ";
    if (Passes(/*with_history=*/false)) all_rejected = false;
  }
  return all_rejected;
}

}  // namespace

void Expect(bool condition, const char* what, Site site) {
  if (condition) return;
  rl::ctx().fail_test(what, rl::test_result_user_assert_failed, Info(site));
}

int Choose(int bound) { return static_cast<int>(rl::rand(bound)); }

int ThreadIndex() { return static_cast<int>(rl::thread_index()); }

void Spin() {
  Switch([] { rl::ctx().yield(1, RL_INFO); });
}

void FenceAllThreads() {
  if (weakening != nullptr && weakening->access == Access::kHeavyFence) return;
  rl::systemwide_fence(RL_INFO);
}

struct Plain::Variable : rl::var<int> {
  using var::var;
};

Plain::Plain(int value) : variable_(new Variable(value)) {}

Plain::~Plain() {
  Set(-1);
  delete variable_;
}

int Plain::Get(Site site) const {
  ExpectNotFreed(reinterpret_cast<uintptr_t>(variable_), site);
  return (*variable_)(Info(site)).load();
}

void Plain::Set(int value, Site site) {
  ExpectNotFreed(reinterpret_cast<uintptr_t>(variable_), site);
  (*variable_)(Info(site)).store(value);
}

// One access. Another thread may run before it, and none during it. The pool's
// atomics begin at zero, so each holds its word's bits xor the initial ones.
struct Word::Step {
  Step(const Word& word, Access access, std::memory_order wanted, Site site)
      : info(Info(site)) {
    if (Choose(steps_per_switch) == 0) Switch([] { rl::ctx().sched(); });
    ExpectNotFreed(word.ticket_, site);
    if (word.ticket_ < first_ticket) word.ticket_ = next_ticket++;
    const auto index = static_cast<int>(word.ticket_ - first_ticket);
    Expect(index < check->atomics, "the check needs more atomics", site);
    cell = &pool[index];
    if (IsWeakened(access, site.function_name())) wanted = weakening->order;
    order = static_cast<rl::memory_order>(wanted);  // The same sequence.
    rl::ctx().disable_preemption();
  }
  Step(const Step&) = delete;
  Step& operator=(const Step&) = delete;
  ~Step() { rl::ctx().enable_preemption(); }

  const rl::debug_info info;
  rl::atomic<uint64_t>* cell;
  rl::memory_order order;
};

uint64_t Word::Load(std::memory_order order, Site site) const {
  const Step step(*this, Access::kLoad, order, site);
  return step.cell->load(step.order, step.info) ^ initial_;
}

void Word::Store(uint64_t value, std::memory_order order, Site site) {
  const Step step(*this, Access::kStore, order, site);
  step.cell->store(value ^ initial_, step.order, step.info);
}

uint64_t Word::Update(uint64_t (*combine)(uint64_t, uint64_t), uint64_t operand,
                      std::memory_order order, Site site) {
  const Step step(*this, Access::kUpdate, order, site);
  const uint64_t old = step.cell->debug_value() ^ initial_;
  step.cell->exchange(combine(old, operand) ^ initial_, step.order, step.info);
  return old;
}

bool Word::CompareExchange(uint64_t& expected, uint64_t value, bool weak,
                           std::memory_order order, Site site) {
  const Step step(*this, Access::kUpdate, order, site);
  expected ^= initial_;
  const bool swapped =
      weak ? step.cell->compare_exchange_weak(expected, value ^ initial_,
                                              step.order, step.info)
           : step.cell->compare_exchange_strong(expected, value ^ initial_,
                                                step.order, step.info);
  expected ^= initial_;
  return swapped;
}

}  // namespace gort::checker

int main() {
  int status = 0;
  for (const auto& next : gort::checker::AllChecks()) {
    gort::checker::check = &next;
    if (!gort::checker::RunCheck()) status = 1;
  }
  return status;
}
