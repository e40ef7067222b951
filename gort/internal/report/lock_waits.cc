#include "gort/internal/report/lock_waits.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <new>
#include <span>
#include <utility>

#include "gort/internal/base/os.h"
#include "gort/internal/base/race.h"
#include "gort/internal/sched/goroutine.h"
#include "gort/internal/sched/stack/stack.h"
#include "gort/internal/sched/wait/sema.h"

namespace gort::internal {
namespace {

// 0 if it waits for no goroutine's lock.
int64_t HolderFor(const Goroutine& goroutine) {
  if (goroutine.status() != GoroutineStatus::kWaiting) return 0;
  return HolderAwaitedBy(goroutine).value_or(0);
}

// A goroutine that waits for another's lock.
struct Node {
  // The program may be running, so a finding is checked before it is printed.
  bool StillWaits() const {
    return HolderFor(*goroutine) == holder && goroutine->id == id;
  }

  int64_t id;
  int64_t holder;
  const Goroutine* goroutine;
  const Node* reached_from = nullptr;
  bool holder_lives = false;
};

// `nodes` is sorted by id.
Node* Find(std::span<Node> nodes, int64_t id) {
  const auto found = std::ranges::lower_bound(nodes, id, {}, &Node::id);
  return found != nodes.end() && found->id == id ? &*found : nullptr;
}

// A goroutine waits for at most one other. So each walk ends, or joins an
// earlier walk, or meets itself, and only then has it found a new cycle.
void PrintCycles(std::span<Node> nodes, absl::FunctionRef<Printer&()> line) {
  for (Node& start : nodes) {
    Node* first = &start;
    for (; first != nullptr && first->reached_from == nullptr;
         first = Find(nodes, first->holder)) {
      first->reached_from = &start;
    }
    if (first == nullptr || first->reached_from != &start) continue;
    const Node* node = first;
    while (node->StillWaits() && (node = Find(nodes, node->holder)) != first) {
    }
    if (node != first || !first->StillWaits()) continue;
    Printer& out = line() << "lock cycle: goroutine " << first->id;
    do {
      out << " -> goroutine " << node->holder;
    } while ((node = Find(nodes, node->holder)) != first);
    out << "\n";
  }
}

// Reorders `nodes`. Each holder had started before this search of the living
// begins, so one that it misses has ended.
void PrintEndedHolders(std::span<Node> nodes,
                       absl::FunctionRef<Printer&()> line) {
  std::ranges::sort(nodes, {}, &Node::holder);
  ForEachGoroutine([&](const Goroutine& goroutine) {
    const int64_t id = goroutine.id;
    for (Node& node : std::ranges::equal_range(nodes, id, {}, &Node::holder)) {
      node.holder_lives = true;
    }
  });
  int64_t last = 0;
  for (const Node& node : nodes) {
    if (node.holder_lives || node.holder == last || !node.StillWaits())
      continue;
    last = node.holder;
    line() << "goroutine " << last << " has ended, and still holds a lock\n";
  }
}

}  // namespace

void PrintLockFindings(Printer& out) {
  const ErrnoSaver saver;
  const RaceHidden hidden;
  size_t room = 0;
  ForEachGoroutine([&](const Goroutine& goroutine) {
    if (HolderFor(goroutine) != 0) ++room;
  });
  if (room == 0) return;
  room *= 2;  // For those that begin to wait meanwhile.
  const std::span<std::byte> memory = ReserveAddressSpace(room * sizeof(Node));
  if (memory.empty()) return;
  auto* const first = reinterpret_cast<Node*>(memory.data());
  size_t count = 0;
  ForEachGoroutine([&](const Goroutine& goroutine) {
    const int64_t holder = HolderFor(goroutine);
    if (holder == 0 || count == room) return;
    new (first + count++)
        Node{.id = goroutine.id, .holder = holder, .goroutine = &goroutine};
  });
  const std::span nodes(first, count);
  std::ranges::sort(nodes, {}, &Node::id);
  bool any = false;
  const auto line = [&]() -> Printer& {
    return out << (std::exchange(any, true) ? "" : "\n");
  };
  PrintCycles(nodes, line);
  PrintEndedHolders(nodes, line);
  munmap(memory.data(), memory.size());
}

}  // namespace gort::internal
