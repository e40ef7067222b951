#include "gort/testing/internal/member.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <new>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "gort/internal/base/os.h"

namespace gort::internal {

Member& MemberTable::Add(Goroutine& goroutine) {
  if (free_.empty()) {
    slabs_ = new (MapPages(sizeof(Slab), "a synctest bubble")) Slab{slabs_, {}};
    for (Member& member : slabs_->members) free_.PushBack(member);
  }
  Member& member = *std::construct_at(free_.PopFront());
  ++size_;
  member.goroutine = &goroutine;
  member.number = static_cast<Actor>(std::min<int64_t>(++started_, INT32_MAX));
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
  // Parents come before their children.
  absl::flat_hash_set<int64_t> with_all_ancestors;
  for (Member* member : all) {
    const Goroutine& goroutine = *member->goroutine;
    member->orphan =
        !member->is_root && !with_all_ancestors.contains(goroutine.parent_id);
    if (!member->orphan) with_all_ancestors.insert(goroutine.id);
  }
  return all;
}

}  // namespace gort::internal
