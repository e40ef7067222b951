#include "gort/context/internal/node.h"

#include <atomic>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "gort/context/key.h"
#include "gort/internal/base/chaos.h"
#include "gort/internal/base/race.h"

namespace gort::internal {

const RecvChan<Unit>& ContextNode::MakeDone() {
  static constexpr RecvChan<Unit> kNil;
  const RaceHidden hidden;  // It orders nothing between callers.
  known_done_ = &kNil;
  return kNil;
}

void ContextNode::Search(context::Lookup& lookup) {
  ContextNode* node = this;
  while (node != nullptr && !node->Answer(lookup)) node = node->parent_.get();
}

std::string ContextNode::String() const {
  std::vector<std::string> links;
  for (auto* node = this; node != nullptr; node = node->parent_.get()) {
    links.push_back(node->Describe());
  }
  return absl::StrJoin(links.rbegin(), links.rend(), "");
}

void ContextNode::DropLast(ContextNode* node) {
  do {
    ChaosPoint();
    if (!node->Retire()) return;
    // A canceler may have taken a reference meanwhile. It then comes here too.
    if (node->DropUnlessLast()) return;
    ContextNode* const parent = node->parent_.Release();
    delete node;
    node = parent;
  } while (node != nullptr && !node->DropUnlessLast());
}

}  // namespace gort::internal
