// The type erasure behind io::Reader, Writer, Closer and their combinations.

#ifndef GORT_IO_INTERNAL_STREAM_H_
#define GORT_IO_INTERNAL_STREAM_H_

#include <concepts>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>

#include "absl/status/status.h"
#include "gort/errors/internal/identity.h"
#include "gort/io/internal/result.h"

namespace gort::internal {

// What a handle returns in place of a count larger than the caller's buffer.
inline constexpr StatusConstant kInvalidRead = {
    absl::StatusCode::kInternal, "invalid read result", "io.errInvalidRead"};
inline constexpr StatusConstant kInvalidWrite = {
    absl::StatusCode::kInternal, "invalid write result", "io.errInvalidWrite"};

[[noreturn]] void ThrowNilStream();

// What a handle points to. Panics if it is null.
template <typename T>
T& StateOf(const std::shared_ptr<T>& handle) {
  if (handle == nullptr) ThrowNilStream();
  return *handle;
}

// A set of methods is a sum of these.
inline constexpr int kReads = 1;
inline constexpr int kWrites = 2;
inline constexpr int kCloses = 4;

template <typename T, int kMethods>
concept HasMethods =
    ((kMethods & kReads) == 0 ||
     requires(T& object, std::span<char> buffer) {
       { object.Read(buffer) } -> std::convertible_to<IoResult>;
     }) &&
    ((kMethods & kWrites) == 0 || requires(T& object, std::string_view data) {
      { object.Write(data) } -> std::convertible_to<IoResult>;
    }) && ((kMethods & kCloses) == 0 || requires(T& object) {
      { object.Close() } -> std::convertible_to<absl::Status>;
    });

// The object that has the methods, given what a handle was made from.
template <typename T>
T* AddressOfStream(T& object) {
  return std::addressof(object);
}
template <typename T>
T* AddressOfStream(std::reference_wrapper<T>& borrowed) {
  return std::addressof(borrowed.get());
}
template <typename T>
T* AddressOfStream(std::shared_ptr<T>& shared) {
  return shared.get();
}
template <typename T, typename Deleter>
T* AddressOfStream(std::unique_ptr<T, Deleter>& owned) {
  return owned.get();
}

template <typename Source>
using StreamObject = std::remove_pointer_t<decltype(internal::AddressOfStream(
    std::declval<std::remove_cvref_t<Source>&>()))>;

// All three methods. A handle's type lets it call only those that exist.
class Stream {
 public:
  virtual ~Stream() = default;
  virtual IoResult Read(std::span<char> buffer) = 0;
  virtual IoResult Write(std::string_view data) = 0;
  virtual absl::Status Close() = 0;
};

template <typename T>
struct StreamOf : Stream {
  IoResult Read([[maybe_unused]] std::span<char> buffer) final {
    if constexpr (HasMethods<T, kReads>) return object->Read(buffer);
    ThrowNilStream();
  }
  IoResult Write([[maybe_unused]] std::string_view data) final {
    if constexpr (HasMethods<T, kWrites>) return object->Write(data);
    ThrowNilStream();
  }
  absl::Status Close() final {
    if constexpr (HasMethods<T, kCloses>) return object->Close();
    ThrowNilStream();
  }

  T* object = nullptr;
};

template <typename Source>
struct StreamHolder final : StreamOf<StreamObject<Source>> {
  explicit StreamHolder(Source&& from) : source(std::move(from)) {
    this->object = internal::AddressOfStream(source);
  }

  Source source;
};

// Each takes a reference of its own, so that a call which blocks outlives a
// reassignment of the handle. Each panics if `stream` is null.
IoResult ReadStream(std::shared_ptr<Stream> stream, std::span<char> buffer);
IoResult WriteStream(std::shared_ptr<Stream> stream, std::string_view data);
absl::Status CloseStream(std::shared_ptr<Stream> stream);

template <int kMethods>
class StreamHandle;

template <typename T>
inline constexpr bool kIsStreamHandle = false;
template <int kMethods>
inline constexpr bool kIsStreamHandle<StreamHandle<kMethods>> = true;

template <int kMethods>
class StreamHandle {
 public:
  StreamHandle() = default;
  // NOLINTBEGIN(google-explicit-constructor)
  StreamHandle(std::nullptr_t) {}

  template <int kMore>
    requires(kMore != kMethods && (kMore & kMethods) == kMethods)
  StreamHandle(StreamHandle<kMore> other) : stream_(std::move(other.stream_)) {}

  template <typename Source>
    requires(!kIsStreamHandle<std::remove_cvref_t<Source>> &&
             HasMethods<StreamObject<Source>, kMethods>)
  StreamHandle(Source&& source) {
    using Held = std::remove_cvref_t<Source>;
    // A copy of such an object would take the bytes, and the original none.
    static_assert(std::is_same_v<Source, Held> ||
                      !std::is_same_v<StreamObject<Source>, Held> ||
                      HasMethods<const Held, kMethods>,
                  "io would use a copy of this object: pass std::ref(x), a "
                  "shared_ptr, or std::move(x)");
    auto holder = std::make_shared<StreamHolder<Held>>(
        Held(std::forward<Source>(source)));
    if (holder->object != nullptr) stream_ = std::move(holder);
  }
  // NOLINTEND(google-explicit-constructor)

  IoResult Read(std::span<char> buffer) const
    requires((kMethods & kReads) != 0)
  {
    return ReadStream(stream_, buffer);
  }
  IoResult Write(std::string_view data) const
    requires((kMethods & kWrites) != 0)
  {
    return WriteStream(stream_, data);
  }
  absl::Status Close() const
    requires((kMethods & kCloses) != 0)
  {
    return CloseStream(stream_);
  }

  template <typename T>
  T* As() const {
    auto* const typed = dynamic_cast<StreamOf<T>*>(stream_.get());
    return typed == nullptr ? nullptr : typed->object;
  }

  explicit operator bool() const { return stream_ != nullptr; }
  bool operator==(std::nullptr_t) const { return stream_ == nullptr; }

 private:
  template <int>
  friend class StreamHandle;

  std::shared_ptr<Stream> stream_;
};

}  // namespace gort::internal

#endif  // GORT_IO_INTERNAL_STREAM_H_
