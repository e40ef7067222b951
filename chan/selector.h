// Go's `reflect.Select`: a select whose cases are known only at run time.
//
// Calls that can wait: Select, unless it has a default.

#ifndef GORT_CHAN_SELECTOR_H_
#define GORT_CHAN_SELECTOR_H_

#include <cstddef>
#include <type_traits>
#include <utility>
#include <vector>

#include "gort/chan/internal/cases.h"
#include "gort/chan/internal/selection.h"
#include "gort/internal/base/ref_ptr.h"

namespace gort::internal {
class BackgroundSelect;
}  // namespace gort::internal

namespace gort {

//   Selector selector;
//   int value;
//   bool ok;
//   for (const auto& input : inputs) selector.Add(Recv(input, &value, &ok));
//   for (int open = selector.Len(); open > 0;) {
//     const int chosen = selector.Select();
//     if (ok) {
//       Use(value);
//     } else {
//       selector.Disable(chosen);
//       --open;
//     }
//   }
//
// One goroutine at a time may use it. Its handlers may call Add and Disable.
class Selector {
 public:
  Selector() = default;
  Selector(Selector&& other) noexcept;
  Selector& operator=(Selector&& other) noexcept;
  ~Selector() = default;

  // Takes a case of select.h, and returns its position. The selector owns the
  // case's channel and value. A send that is chosen again sends another copy; a
  // move-only value is sent once, and its case is then nil. A time::Timeout
  // counts anew from each call of Select.
  //
  // Panics at a second default, or past 65,536 cases.
  template <internal::IsSelectCase Case>
  int Add(Case added) {
    using Owned = decltype(std::move(added).Owning());
    CheckRoom(Case::kIsDefault);
    return Append(EntryPtr::Adopt(new EntryOf<Owned>(std::move(added))),
                  Case::kIsDefault);
  }

  // Makes a case like one on a nil channel. Positions do not change. Panics if
  // there is no such case.
  void Disable(int position);

  int Len() const { return static_cast<int>(entries_.size()); }

  // As gort::Select. It may be called any number of times.
  int Select();

 private:
  friend class internal::BackgroundSelect;

  struct Entry {
    virtual ~Entry() = default;
    virtual internal::Operation Describe() = 0;
    virtual void Finish(bool ok) = 0;
    virtual void Undo(internal::Rank rank) = 0;
    void Unref() { delete this; }

    bool disabled = false;
  };
  // Never copied. std::unique_ptr's header would slow every includer.
  using EntryPtr = internal::RefPtr<Entry>;

  template <typename Owned>
  struct EntryOf final : Entry {
    template <typename Case>
    explicit EntryOf(Case added) : owned(std::move(added).Owning()) {}
    internal::Operation Describe() override {
      return owned.template Describe</*kAgain=*/true>();
    }
    void Finish(bool ok) override { owned.Finish(ok); }
    void Undo(internal::Rank rank) override { owned.Undo(rank); }

    Owned owned;
  };

  // Select is Choose, and then Finish of the chosen entry.
  internal::Choice Choose(internal::Rank* rank = nullptr);
  Entry& entry(int position) const {
    return *entries_[static_cast<size_t>(position)].get();
  }

  void CheckRoom(bool is_default) const;
  int Append(EntryPtr added, bool is_default);

  std::vector<EntryPtr> entries_;
  std::vector<internal::Operation> operations_;
  std::vector<internal::Channel*> scratch_;
  int default_index_ = internal::kNoDefault;
};

}  // namespace gort

#endif  // GORT_CHAN_SELECTOR_H_
