// What other packages need to define errors. Their public headers include
// this one and not errors.h, whose namespace could clash with a user's names.

#ifndef GORT_ERRORS_INTERNAL_IDENTITY_H_
#define GORT_ERRORS_INTERNAL_IDENTITY_H_

#include <cstdint>
#include <string_view>

#include "absl/status/status.h"

namespace gort::internal {

// FNV-1a, going on from `hash`.
constexpr uint64_t HashText(const char* text, uint64_t hash) {
  for (; text != nullptr && *text != '\0'; ++text) {
    hash = (hash ^ static_cast<uint8_t>(*text)) * 0x100000001B3;
  }
  return hash;
}

// A constant that converts to an absl::Status, and compares with one. Unlike a
// global Status it needs no initialization, and no count that all Ps share.
struct StatusConstant {
  operator absl::Status() const;

  // Go's `==`: false for an error that only wraps this one.
  bool Equals(const absl::Status& status) const;

  friend bool operator==(const absl::Status& status,
                         const StatusConstant& constant) {
    return !status.ok() && constant.Equals(status);
  }
  friend bool operator==(const StatusConstant& a, const StatusConstant& b) {
    return absl::Status(a) == b;
  }

  absl::StatusCode code;
  const char* message;
  // The identity, the same in every process: Go's name, such as "io.EOF".
  // Without one, the code and the message are the identity.
  const char* name = nullptr;
  // Tells constants apart quickly. An address would not do, since the library
  // that holds a constant may be unloaded.
  uint64_t hash =
      HashText(name, HashText(message, static_cast<uint64_t>(code)));
};

// The constants of package os that errors::FromErrno's errors match.
inline constexpr StatusConstant kErrNotExist = {
    absl::StatusCode::kNotFound, "file does not exist", "os.ErrNotExist"};
inline constexpr StatusConstant kErrExist = {
    absl::StatusCode::kAlreadyExists, "file already exists", "os.ErrExist"};
inline constexpr StatusConstant kErrPermission = {
    absl::StatusCode::kPermissionDenied, "permission denied",
    "os.ErrPermission"};

// Go's error type with an Is method: a new error that reads `message`, for
// which errors::Is finds whatever it finds in `cause`, and errors::Unwrap
// nothing. It has the code and the payloads of `cause`, which must not be OK.
absl::Status RewordError(const absl::Status& cause, std::string_view message);

}  // namespace gort::internal

#endif  // GORT_ERRORS_INTERNAL_IDENTITY_H_
