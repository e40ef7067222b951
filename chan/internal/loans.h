// How a select case borrows an operand for the expression that makes it, and
// owns the operand if it lives longer.
//
// A case cannot know whether it is a temporary. So the operand reaches it
// through a loan, an implicit conversion's temporary. A full expression
// destroys its temporaries in reverse order: the case if it is one, then the
// loan, then the operand. A loan that dies while its borrower is still there
// therefore knows that the case was stored, and that the operand is still
// alive to be taken over.

#ifndef GORT_CHAN_INTERNAL_LOANS_H_
#define GORT_CHAN_INTERNAL_LOANS_H_

#include <concepts>
#include <cstddef>
#include <new>
#include <optional>
#include <type_traits>
#include <utility>

#include "gort/chan/internal/channel.h"
#include "gort/chan/internal/element.h"
#include "gort/chan/internal/handle.h"
#include "gort/chan/internal/wait_queue.h"
#include "gort/internal/base/upcalls.h"

namespace gort::internal {

// A receive's channel. Borrowing it spares a select two atomic writes to its
// count of references, which all who use the channel share.
template <typename T>
class BorrowedChannel {
 public:
  class Loan {
   public:
    template <CanReceiveFrom C>
      requires std::same_as<typename C::value_type, T>
    Loan(const C& channel)  // NOLINT(google-explicit-constructor)
        : handle_(ReferenceOf(channel)) {}
    Loan(const Loan&) = delete;
    ~Loan() {
      if (borrower_ != nullptr) borrower_->Own();
    }

   private:
    friend BorrowedChannel;

    // The handle, not its channel: another operand may yet assign to it.
    const ChannelRef& handle_;
    BorrowedChannel* borrower_ = nullptr;
  };

  explicit BorrowedChannel(Loan& loan) : loan_(&loan) { loan.borrower_ = this; }
  BorrowedChannel(const BorrowedChannel& other)
      : owned_(ChannelRef::Share(other.get())) {}
  ~BorrowedChannel() { EndLoan(); }

  Channel* get() const {
    return loan_ != nullptr ? loan_->handle_.get() : owned_.get();
  }
  void Own() {
    if (loan_ != nullptr) owned_ = loan_->handle_;
    EndLoan();
  }

 private:
  void EndLoan() {
    if (loan_ != nullptr) std::exchange(loan_, nullptr)->borrower_ = nullptr;
  }

  Loan* loan_ = nullptr;
  ChannelRef owned_;
};

// Whether a send borrows the lvalue that `V&&` was deduced from, and copies it
// only if it must. A few plain bytes are copied at once.
template <typename V, typename T>
concept CopiedLate =
    std::is_lvalue_reference_v<V> &&
    std::is_object_v<std::remove_reference_t<V>> &&
    std::is_convertible_v<V, T> &&
    !(std::is_trivially_copyable_v<T> && sizeof(T) <= kCacheLine);

// A send's lvalue. It is copied when its case is about to run, to wait or to be
// stored, and not when another case is ready, or the channel is nil.
template <typename T>
class LateCopy {
 public:
  class Loan {
   public:
    template <CopiedLate<T> V>
    Loan(V&& value)  // NOLINT(google-explicit-constructor, *-forward*)
        : value_(
              const_cast<std::remove_cvref_t<V>*>(__builtin_addressof(value))),
          copy_([](std::optional<T>& to, void* from) {
            to.emplace(*static_cast<std::remove_reference_t<V>*>(from));
          }) {}
    Loan(const Loan&) = delete;
    ~Loan() noexcept(false) {
      if (borrower_ != nullptr) borrower_->Own();
    }

   private:
    friend LateCopy;

    void* const value_;
    void (*const copy_)(std::optional<T>& to, void* from);
    LateCopy* borrower_ = nullptr;
  };

  static constexpr bool kRepeatable = std::is_copy_constructible_v<T>;

  explicit LateCopy(Loan& loan) : loan_(&loan) { loan.borrower_ = this; }
  LateCopy(const LateCopy& other) : copy_(other.copy_) {
    if (other.loan_ != nullptr) other.loan_->copy_(copy_, other.loan_->value_);
  }
  // A case that is moved may be on its way to another goroutine, which must not
  // share the loan.
  LateCopy(LateCopy&& other) : copy_(other.Take()) {}
  ~LateCopy() {
    if (loan_ != nullptr) loan_->borrower_ = nullptr;
  }

  // Until `Own` the operation has no data, and must not be tried.
  template <bool kAgain>
  Operation Describe(Channel* channel) {
    using From =
        std::conditional_t<kAgain && kRepeatable, const T&, MoveSource<T>>;
    return {channel, copy_.has_value() ? __builtin_addressof(*copy_) : nullptr,
            &Emplace<T, From>};
  }

  T& Own() {
    if (Loan* loan = std::exchange(loan_, nullptr)) {
      loan->borrower_ = nullptr;
      loan->copy_(copy_, loan->value_);
    }
    return *copy_;
  }
  MoveSource<T> Take() { return Movable(Own()); }

 private:
  Loan* loan_ = nullptr;
  std::optional<T> copy_;
};

// Whether a send borrows the argument that `V&&` was deduced from: an rvalue,
// unless a copy of it is as good.
template <typename V, typename T>
concept LentToSend =
    !std::is_reference_v<V> &&
    !(std::is_trivially_copyable_v<V> && std::is_move_constructible_v<V> &&
      std::is_trivially_copyable_v<T>) &&
    (std::is_convertible_v<V, T> || std::is_convertible_v<const V&, T>);

// A type whose temporaries AsyncSelect must beware of; see
// interop/internal/select.h. A lambda that has captures cannot be assigned.
template <typename T>
concept OwningLiteral =
    !std::is_reference_v<T> && !std::is_trivially_destructible_v<T> &&
    (std::is_aggregate_v<T> || !std::is_move_assignable_v<T>);

// A send's rvalue. Borrowing it leaves it with the caller if another case runs.
// `kLiteral` is all that is left of the rvalue's type.
template <typename T, bool kLiteral>
class BorrowedValue {
 public:
  class Loan {
   public:
    template <LentToSend<T> V>
      requires(OwningLiteral<V> == kLiteral)
    Loan(V&& value)  // NOLINT(google-explicit-constructor, *-forward*)
        : value_(
              const_cast<std::remove_const_t<V>*>(__builtin_addressof(value))),
          emplace_(&Emplace<T, std::conditional_t<std::is_constructible_v<T, V>,
                                                  V&&, const V&>>) {}
    Loan(const Loan&) = delete;
    ~Loan() noexcept(false) {
      if (borrower_ != nullptr) borrower_->Own();
    }

   private:
    friend BorrowedValue;

    void* const value_;
    const EmplaceFn emplace_;
    BorrowedValue* borrower_ = nullptr;
  };

  // A value that was moved cannot be sent again.
  static constexpr bool kRepeatable = false;

  explicit BorrowedValue(Loan& loan) : loan_(&loan) { loan.borrower_ = this; }
  BorrowedValue(BorrowedValue&& other) {
    if (other.loan_ != nullptr) other.Own();  // As in LateCopy.
    if (std::exchange(other.owns_, false)) {
      Relocate<Stored<T>>(owned_, other.owned());
      owns_ = true;
    }
  }
  ~BorrowedValue() { Drop(); }

  template <bool kAgain>
  Operation Describe(Channel* channel) {
    if (loan_ != nullptr) return {channel, loan_->value_, loan_->emplace_};
    return {channel, owned(), &Emplace<Stored<T>, MoveSource<Stored<T>>>};
  }

  void Drop() {
    EndLoan();
    if (std::exchange(owns_, false)) Destroy<Stored<T>>(owned());
  }

  MoveSource<T> Take() {
    if (loan_ != nullptr) Own();
    if (!owns_) ThrowPanic("gort: this Send case has already sent its value");
    return Movable(ElementOf<T>(*owned()));
  }

 private:
  void EndLoan() {
    if (loan_ != nullptr) std::exchange(loan_, nullptr)->borrower_ = nullptr;
  }
  void Own() {
    Loan& loan = *loan_;
    EndLoan();
    loan.emplace_(owned_, loan.value_);
    owns_ = true;
  }
  Stored<T>* owned() {
    return std::launder(reinterpret_cast<Stored<T>*>(owned_));
  }

  Loan* loan_ = nullptr;
  bool owns_ = false;
  alignas(Stored<T>) std::byte owned_[sizeof(Stored<T>)];
};

}  // namespace gort::internal

#endif  // GORT_CHAN_INTERNAL_LOANS_H_
