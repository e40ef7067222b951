// The type erasure behind io::Reader, Writer, Closer and their combinations.

#ifndef GORT_IO_INTERNAL_STREAM_H_
#define GORT_IO_INTERNAL_STREAM_H_

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <type_traits>
#include <typeinfo>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gort/errors/internal/identity.h"
#include "gort/internal/base/upcalls.h"
#include "gort/io/any_bytes.h"
#include "gort/io/internal/result.h"

namespace gort::internal {

// What a handle returns in place of a count larger than the caller's buffer.
inline constexpr StatusConstant kInvalidRead = {
    absl::StatusCode::kInternal, "invalid read result", "io.errInvalidRead"};
inline constexpr StatusConstant kInvalidWrite = {
    absl::StatusCode::kInternal, "invalid write result", "io.errInvalidWrite"};

// What a handle points to. Panics if it is null.
template <typename T>
T& StateOf(const std::shared_ptr<T>& handle) {
  return *NotNil(handle);
}

// A set of methods is a sum of these.
inline constexpr int kReads = 1 << 0;
inline constexpr int kWrites = 1 << 1;
inline constexpr int kCloses = 1 << 2;
inline constexpr int kSeeks = 1 << 3;
inline constexpr int kReadsAt = 1 << 4;
inline constexpr int kWritesAt = 1 << 5;
inline constexpr int kWritesTo = 1 << 6;
inline constexpr int kReadsFrom = 1 << 7;

template <int kMethods>
class StreamHandle;

// io::Reader and io::Writer, for headers that must not declare namespace io.
using StreamReader = StreamHandle<kReads>;
using StreamWriter = StreamHandle<kWrites>;

template <typename T>
concept HasRead = requires(T& object, std::span<char> buffer) {
  { object.Read(buffer) } -> std::convertible_to<IoResult>;
};
template <typename T>
concept HasWrite = requires(T& object, std::string_view data) {
  { object.Write(data) } -> std::convertible_to<IoResult>;
};
template <typename T>
concept HasClose = requires(T& object) {
  { object.Close() } -> std::convertible_to<absl::Status>;
};
// Exact, since a bare Status or a bool would also convert to a StatusOr.
template <typename T>
concept HasSeek = requires(T& object, int64_t offset, int whence) {
  { object.Seek(offset, whence) } -> std::same_as<absl::StatusOr<int64_t>>;
};
template <typename T>
concept HasReadAt =
    requires(T& object, std::span<char> buffer, int64_t offset) {
      { object.ReadAt(buffer, offset) } -> std::convertible_to<IoResult>;
    };
template <typename T>
concept HasWriteAt =
    requires(T& object, std::string_view data, int64_t offset) {
      { object.WriteAt(data, offset) } -> std::convertible_to<IoResult>;
    };
// A class that names itself as `WriteToOwner` keeps its WriteTo from classes
// that derive from it, whose own Read that method would bypass. `ReadFromOwner`
// does the same for ReadFrom and Write.
template <typename T>
concept InheritsWriteTo =
    !std::same_as<typename T::WriteToOwner, std::remove_cv_t<T>> &&
    std::same_as<decltype(&T::WriteTo), decltype(&T::WriteToOwner::WriteTo)>;
template <typename T>
concept InheritsReadFrom =
    !std::same_as<typename T::ReadFromOwner, std::remove_cv_t<T>> &&
    std::same_as<decltype(&T::ReadFrom), decltype(&T::ReadFromOwner::ReadFrom)>;
template <typename T>
concept HasWriteTo =
    !InheritsWriteTo<T> && requires(T& object, const StreamWriter& to) {
      { object.WriteTo(to) } -> std::convertible_to<IoResult>;
    };
template <typename T>
concept HasReadFrom =
    !InheritsReadFrom<T> && requires(T& object, const StreamReader& from) {
      { object.ReadFrom(from) } -> std::convertible_to<IoResult>;
    };

// Whether T's Read, Write, ReadAt and Seek neither wait nor run a user's code.
// Nothing can then drop the object during one.
template <typename T>
inline constexpr bool kSelfContained = false;

template <typename T, int kMethods>
concept HasMethods = ((kMethods & kReads) == 0 || HasRead<T>) &&
                     ((kMethods & kWrites) == 0 || HasWrite<T>) &&
                     ((kMethods & kCloses) == 0 || HasClose<T>) &&
                     ((kMethods & kSeeks) == 0 || HasSeek<T>) &&
                     ((kMethods & kReadsAt) == 0 || HasReadAt<T>) &&
                     ((kMethods & kWritesAt) == 0 || HasWriteAt<T>) &&
                     ((kMethods & kWritesTo) == 0 || HasWriteTo<T>) &&
                     ((kMethods & kReadsFrom) == 0 || HasReadFrom<T>);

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

enum class Sameness { kDifferent, kUnknown, kSame };

// Every method. A handle's type lets it call only those that exist, and those
// that do not exist panic.
class Stream {
 public:
  virtual ~Stream() = default;
  virtual IoResult Read(std::span<char> buffer) = 0;
  virtual IoResult Write(std::string_view data) = 0;
  virtual absl::Status Close() = 0;
  virtual absl::StatusOr<int64_t> Seek(int64_t offset, int whence) = 0;
  virtual IoResult ReadAt(std::span<char> buffer, int64_t offset) = 0;
  virtual IoResult WriteAt(std::string_view data, int64_t offset) = 0;
  virtual IoResult WriteTo(const StreamWriter& to) = 0;
  virtual IoResult ReadFrom(const StreamReader& from) = 0;
  // `other` has the same `type`.
  virtual Sameness Compare(const Stream& other) const = 0;

  // `typeid(T*)` of a StreamOf<T>. Comparing it is quicker than a dynamic_cast.
  const std::type_info* type = nullptr;
  // Copy looks for these two methods whatever the handle's type.
  bool writes_to = false;
  bool reads_from = false;
  bool self_contained = false;
};

template <typename T>
struct StreamOf : Stream {
  StreamOf() {
    type = &typeid(T*);
    writes_to = HasWriteTo<T>;
    reads_from = HasReadFrom<T>;
    self_contained = kSelfContained<T>;
  }

  IoResult Read([[maybe_unused]] std::span<char> buffer) final {
    if constexpr (HasRead<T>) return object->Read(buffer);
    ThrowNilDereference();
  }
  IoResult Write([[maybe_unused]] std::string_view data) final {
    if constexpr (HasWrite<T>) return object->Write(data);
    ThrowNilDereference();
  }
  absl::Status Close() final {
    if constexpr (HasClose<T>) return object->Close();
    ThrowNilDereference();
  }
  absl::StatusOr<int64_t> Seek([[maybe_unused]] int64_t offset,
                               [[maybe_unused]] int whence) final {
    if constexpr (HasSeek<T>) return object->Seek(offset, whence);
    ThrowNilDereference();
  }
  IoResult ReadAt([[maybe_unused]] std::span<char> buffer,
                  [[maybe_unused]] int64_t offset) final {
    if constexpr (HasReadAt<T>) return object->ReadAt(buffer, offset);
    ThrowNilDereference();
  }
  IoResult WriteAt([[maybe_unused]] std::string_view data,
                   [[maybe_unused]] int64_t offset) final {
    if constexpr (HasWriteAt<T>) return object->WriteAt(data, offset);
    ThrowNilDereference();
  }
  IoResult WriteTo([[maybe_unused]] const StreamWriter& to) final {
    if constexpr (HasWriteTo<T>) return object->WriteTo(to);
    ThrowNilDereference();
  }
  IoResult ReadFrom([[maybe_unused]] const StreamReader& from) final {
    if constexpr (HasReadFrom<T>) return object->ReadFrom(from);
    ThrowNilDereference();
  }

  // A type whose Read or Write is const is a handle, so two objects of it may
  // be one stream.
  Sameness Compare(const Stream& other) const final {
    const T* const mine = object;
    const T* const theirs = static_cast<const StreamOf&>(other).object;
    if (mine == theirs) return Sameness::kSame;
    if constexpr (!HasRead<const T> && !HasWrite<const T>) {
      return Sameness::kDifferent;
    } else if constexpr (requires { bool{mine->operator==(*theirs)}; }) {
      return mine->operator==(*theirs) ? Sameness::kSame : Sameness::kDifferent;
    } else {
      return Sameness::kUnknown;
    }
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

// Replaces the count by 0 and an error: `invalid`, unless the call reported a
// failure of its own. The end of a stream is no failure.
void RejectCount(IoResult& result, const StatusConstant& invalid);

inline void CheckCount(IoResult& result, size_t size,
                       const StatusConstant& invalid) {
  if (result.n > size) [[unlikely]]
    RejectCount(result, invalid);
}

IoResult CheckedRead(auto& object, std::span<char> buffer) {
  IoResult result = object.Read(buffer);
  CheckCount(result, buffer.size(), kInvalidRead);
  return result;
}

inline IoResult CheckedWrite(Stream& stream, std::string_view data) {
  IoResult result = stream.Write(data);
  CheckCount(result, data.size(), kInvalidWrite);
  return result;
}

template <typename T>
inline constexpr bool kIsStreamHandle = false;
template <int kMethods>
inline constexpr bool kIsStreamHandle<StreamHandle<kMethods>> = true;

// The library's own way to the Stream of a handle.
struct StreamAccess {
  // A call that may wait takes a reference of its own, so that it outlives a
  // reassignment of the handle. Panics if that is null.
  template <int kMethods>
  static std::shared_ptr<Stream> Hold(const StreamHandle<kMethods>& handle) {
    return NotNil(handle.stream_)->self_contained ? nullptr : handle.stream_;
  }

  template <int kMethods>
  static std::shared_ptr<Stream>& Of(StreamHandle<kMethods>& handle) {
    return handle.stream_;
  }
  template <int kMethods>
  static const std::shared_ptr<Stream>& Of(
      const StreamHandle<kMethods>& handle) {
    return handle.stream_;
  }
};

// The Stream of a handle that the library owns and never reassigns. Calls on it
// save the two atomic operations of the handle's own methods.
template <int kMethods>
Stream& Owned(const StreamHandle<kMethods>& handle) {
  return StateOf(StreamAccess::Of(handle));
}

// Either may be null.
Sameness CompareStreams(const Stream* a, const Stream* b);

// Unlike ==, it is also true for two handles of a type that has no ==.
template <int kA, int kB>
bool MayBeSameStream(const StreamHandle<kA>& a, const StreamHandle<kB>& b) {
  return CompareStreams(StreamAccess::Of(a).get(), StreamAccess::Of(b).get()) !=
         Sameness::kDifferent;
}

// Behind io::Reader, io::Writer and the other handles of io.h, which says how
// to make one and what each method promises. Of the methods from Read to
// ReadFrom, a handle has only those that its name says. `kMethods` is that set.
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

  IoResult Read(AnyBuffer buffer) const
    requires((kMethods & kReads) != 0)
  {
    const auto held = StreamAccess::Hold(*this);
    return CheckedRead(*stream_, buffer);
  }
  IoResult Write(AnyBytes data) const
    requires((kMethods & kWrites) != 0)
  {
    const auto held = StreamAccess::Hold(*this);
    return CheckedWrite(*stream_, data);
  }
  absl::Status Close() const
    requires((kMethods & kCloses) != 0)
  {
    return Retain(stream_)->Close();
  }
  absl::StatusOr<int64_t> Seek(int64_t offset, int whence) const
    requires((kMethods & kSeeks) != 0)
  {
    const auto held = StreamAccess::Hold(*this);
    return stream_->Seek(offset, whence);
  }
  IoResult ReadAt(AnyBuffer buffer, int64_t offset) const
    requires((kMethods & kReadsAt) != 0)
  {
    const auto held = StreamAccess::Hold(*this);
    IoResult result = stream_->ReadAt(buffer, offset);
    CheckCount(result, buffer.size(), kInvalidRead);
    return result;
  }
  IoResult WriteAt(AnyBytes data, int64_t offset) const
    requires((kMethods & kWritesAt) != 0)
  {
    IoResult result = Retain(stream_)->WriteAt(data, offset);
    CheckCount(result, data.size(), kInvalidWrite);
    return result;
  }
  IoResult WriteTo(const StreamWriter& to) const
    requires((kMethods & kWritesTo) != 0)
  {
    return Retain(stream_)->WriteTo(to);
  }
  IoResult ReadFrom(const StreamReader& from) const
    requires((kMethods & kReadsFrom) != 0)
  {
    return Retain(stream_)->ReadFrom(from);
  }

  // The object that it holds, if that has exactly the type `T`, or else null.
  template <typename T>
  T* As() const {
    if (stream_ == nullptr || *stream_->type != typeid(T*)) return nullptr;
    return static_cast<StreamOf<T>&>(*stream_).object;
  }

  explicit operator bool() const { return stream_ != nullptr; }
  bool operator==(std::nullptr_t) const { return stream_ == nullptr; }
  bool operator==(const StreamHandle& other) const {
    return CompareStreams(stream_.get(), other.stream_.get()) ==
           Sameness::kSame;
  }

 private:
  template <int>
  friend class StreamHandle;
  friend StreamAccess;

  std::shared_ptr<Stream> stream_;
};

}  // namespace gort::internal

#endif  // GORT_IO_INTERNAL_STREAM_H_
