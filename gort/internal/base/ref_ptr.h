// An owning pointer to an object that counts its own references.

#ifndef GORT_INTERNAL_BASE_REF_PTR_H_
#define GORT_INTERNAL_BASE_REF_PTR_H_

#include <utility>

namespace gort::internal {

// `T` has `Unref()`, and `Ref()` unless the pointer is only ever moved.
template <typename T>
class RefPtr {
 public:
  constexpr RefPtr() = default;

  // Takes over a reference that is already counted.
  static RefPtr Adopt(T* object) {
    RefPtr pointer;
    pointer.object_ = object;
    return pointer;
  }
  static RefPtr Share(T* object) {
    if (object != nullptr) object->Ref();
    return Adopt(object);
  }

  RefPtr(const RefPtr& other) : RefPtr(Share(other.object_)) {}
  RefPtr(RefPtr&& other) noexcept : object_(other.Release()) {}
  RefPtr& operator=(RefPtr other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  constexpr ~RefPtr() {
    if (object_ != nullptr) object_->Unref();
  }

  // Hands the reference to the caller.
  T* Release() { return std::exchange(object_, nullptr); }

  T* get() const { return object_; }
  T* operator->() const { return object_; }
  explicit operator bool() const { return object_ != nullptr; }
  bool operator==(const RefPtr&) const = default;

 private:
  T* object_ = nullptr;
};

}  // namespace gort::internal

#endif  // GORT_INTERNAL_BASE_REF_PTR_H_
