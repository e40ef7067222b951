// The reference that net's public types are made of.

#ifndef GORT_NET_INTERNAL_HANDLE_H_
#define GORT_NET_INTERNAL_HANDLE_H_

#include <memory>
#include <utility>

#include "gort/internal/base/upcalls.h"

namespace gort::net::internal {

template <typename T>
class Handle {
 public:
  Handle() = default;
  explicit Handle(std::shared_ptr<T> object) : object_(std::move(object)) {}

  // A reference of the operation's own, so that one which blocks outlives a
  // reassignment of the handle. Panics if null.
  std::shared_ptr<T> Hold() const {
    if (object_ == nullptr) {
      gort::internal::ThrowPanic(
          "runtime error: invalid memory address or nil pointer dereference");
    }
    return object_;
  }

  T* get() const { return object_.get(); }
  bool operator==(const Handle&) const = default;

 private:
  std::shared_ptr<T> object_;
};

}  // namespace gort::net::internal

#endif  // GORT_NET_INTERNAL_HANDLE_H_
