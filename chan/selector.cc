#include "gort/chan/selector.h"

#include <utility>
#include <vector>

#include "gort/internal/base/upcalls.h"

namespace gort {
namespace {

constexpr int kMostCases = 65536;

}  // namespace

Selector::Selector(Selector&& other) noexcept { *this = std::move(other); }

Selector& Selector::operator=(Selector&& other) noexcept {
  entries_ = std::exchange(other.entries_, std::vector<EntryPtr>());
  default_index_ = std::exchange(other.default_index_, internal::kNoDefault);
  return *this;
}

void Selector::CheckRoom(bool is_default) const {
  if (is_default && default_index_ != internal::kNoDefault) {
    internal::ThrowPanic("reflect.Select: multiple default cases");
  }
  if (Len() == kMostCases) {
    internal::ThrowPanic("reflect.Select: too many cases (max 65536)");
  }
}

int Selector::Append(EntryPtr added, bool is_default) {
  entries_.push_back(std::move(added));
  if (is_default) default_index_ = Len() - 1;
  return Len() - 1;
}

void Selector::Disable(int position) {
  if (position < 0 || position >= Len()) {
    internal::ThrowPanic("gort: Selector::Disable: no such case");
  }
  entry(position).disabled = true;
  if (position == default_index_) default_index_ = internal::kNoDefault;
}

int Selector::Select() {
  const auto [index, ok] = Choose();
  entry(index).Finish(ok);
  return index;
}

internal::Choice Selector::Choose(internal::Rank* rank) {
  operations_.clear();
  for (const EntryPtr& each : entries_) {
    operations_.push_back(each->disabled ? internal::Operation{}
                                         : each->Describe());
  }
  scratch_.resize(entries_.size());
  return internal::RunSelect(operations_, scratch_.data(), default_index_,
                             /*own=*/nullptr, rank);
}

}  // namespace gort
