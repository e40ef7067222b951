#include "gort/testing/internal/member.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <new>

#include "gort/internal/base/os.h"
#include "gort/internal/sched/stack/stack.h"

namespace gort::internal {
namespace {

bool PointsInto(std::span<const std::byte> words,
                std::span<const std::byte> target) {
  const auto begin = reinterpret_cast<uintptr_t>(target.data());
  for (; words.size() >= sizeof begin; words = words.subspan(sizeof begin)) {
    uintptr_t word = 0;
    std::memcpy(&word, words.data(), sizeof word);
    if (word - begin < target.size()) return true;
  }
  return false;
}

// What the parent has borrowed, it may lend on.
bool Borrows(std::span<const std::byte> closure, const Member& parent) {
  const Stack& stack = *parent.goroutine->stack;
  return parent.borrows || PointsInto(closure, stack.bytes()) ||
         PointsInto(closure, parent.closure);
}

}  // namespace

Member& MemberTable::Add(Goroutine& goroutine,
                         std::span<const std::byte> closure,
                         const Member* parent) {
  if (free_.empty()) {
    slabs_ = new (MapPages(sizeof(Slab), "a synctest bubble")) Slab{slabs_, {}};
    for (Member& member : slabs_->members) free_.PushBack(member);
  }
  Member& member = *std::construct_at(free_.PopFront());
  ++size_;
  member.goroutine = &goroutine;
  member.number = ++last_number_;
  member.closure = closure;
  if (parent != nullptr) {
    member.parent = parent->number;
    member.borrows = Borrows(closure, *parent);
  } else if (member.number != kMain) {
    // A timer's function is out of sight.
    member.parent = kMain;
    member.borrows = true;
  }
  goroutine.member = &member;
  return member;
}

void MemberTable::Remove(Member& member) {
  member.goroutine = nullptr;
  free_.PushFront(member);
  --size_;
}

std::vector<Member*> MemberTable::All() {
  std::vector<Member*> all;
  for (Slab* slab = slabs_; slab != nullptr; slab = slab->next) {
    for (Member& member : slab->members) {
      if (member.goroutine != nullptr) all.push_back(&member);
    }
  }
  std::ranges::sort(all, {}, &Member::number);
  for (Member* member : all) {
    if (member->number == kMain) continue;
    const Member* parent =
        *std::ranges::lower_bound(all, member->parent, {}, &Member::number);
    member->orphan = parent->number != member->parent || parent->orphan;
  }
  return all;
}

}  // namespace gort::internal
