#include "gort/chan/selector.h"

#include <cstddef>
#include <utility>

#include "gort/internal/base/fatal.h"

namespace gort {
namespace {

constexpr int kMostCases = 65536;

}  // namespace

Selector::Selector(Selector&& other) noexcept { *this = std::move(other); }

Selector& Selector::operator=(Selector&& other) noexcept {
  entries_.swap(other.entries_);
  std::swap(default_index_, other.default_index_);
  return *this;
}

Selector::~Selector() {
  for (const Entry* entry : entries_) delete entry;
}

void Selector::MakeRoom(bool is_default) {
  if (is_default && default_index_ != internal::kNoDefault) {
    internal::ThrowPanic("reflect.Select: multiple default cases");
  }
  if (Len() == kMostCases) {
    internal::ThrowPanic("reflect.Select: too many cases (max 65536)");
  }
  if (entries_.size() == entries_.capacity()) {
    entries_.reserve(2 * entries_.size() + 1);
  }
}

int Selector::Append(Entry* entry, bool is_default) noexcept {
  if (is_default) default_index_ = Len();
  entries_.push_back(entry);
  return Len() - 1;
}

void Selector::Disable(int position) {
  if (position < 0 || position >= Len()) {
    internal::ThrowPanic("gort: Selector::Disable: no such case");
  }
  entries_[static_cast<size_t>(position)]->disabled = true;
  if (position == default_index_) default_index_ = internal::kNoDefault;
}

int Selector::Select() {
  operations_.clear();
  for (Entry* entry : entries_) {
    operations_.push_back(entry->disabled ? internal::Operation{}
                                          : entry->Describe());
  }
  scratch_.resize(entries_.size());
  const internal::Choice choice =
      internal::RunSelect(operations_, scratch_.data(), default_index_);
  entries_[static_cast<size_t>(choice.index)]->Finish(choice.ok);
  return choice.index;
}

}  // namespace gort
