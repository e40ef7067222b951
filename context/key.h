// Typed keys for the values that a context carries.
//
// No call here can wait.

#ifndef GORT_CONTEXT_KEY_H_
#define GORT_CONTEXT_KEY_H_

#include <memory>
#include <type_traits>

namespace gort::internal {
class ContextNode;
}  // namespace gort::internal

namespace gort::context {

// Names one value of type `T`. Keys are told apart by address, so packages
// cannot collide, and a key must outlive the contexts that use it:
//
//   inline constexpr context::Key<User> kUser("user");
//
//   ctx = context::WithValue(ctx, kUser, User{...});
//   if (const User* user = ctx.Value(kUser)) ...
template <typename T>
class Key {
 public:
  // `name` only appears in `Context::String`.
  constexpr explicit Key(const char* name = "key") : name_(name) {}
  Key(const Key&) = delete;
  Key& operator=(const Key&) = delete;

  constexpr const char* name() const { return name_; }

 private:
  const char* name_;
};

// A search for one key's value, on its way up through a context's ancestors.
// Only implementations of `Custom` need it.
class Lookup {
 public:
  template <typename T>
  explicit Lookup(const Key<T>& key) : key_(&key) {}

  // Answers with `value`, and returns true, if `key` is the one sought. `value`
  // must live as long as the context that offers it.
  template <typename T>
  bool Offer(const Key<T>& key, const std::type_identity_t<T>& value) {
    if (!Seeks(key)) return false;
    value_ = std::addressof(value);
    return true;
  }
  template <typename T>
  bool Offer(const Key<T>&, const std::type_identity_t<T>&&) = delete;

  template <typename T>
  bool Seeks(const Key<T>& key) const {
    return key_ == &key;
  }

  // The answer, or null.
  template <typename T>
  const T* Found(const Key<T>& key) const {
    return Seeks(key) ? static_cast<const T*>(value_) : nullptr;
  }

 private:
  friend class internal::ContextNode;

  const void* key_;
  const void* value_ = nullptr;
};

}  // namespace gort::context

#endif  // GORT_CONTEXT_KEY_H_
