// Package os. All scripts share one file that has no name, so that none is left
// behind. They open it through procfs, and each begins with file_reset.

#include <fcntl.h>

#include <array>
#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "gort/conformance/interpreter/step.h"
#include "gort/errors/errors.h"
#include "gort/io/io.h"
#include "gort/os/os.h"

namespace gort::conformance {
namespace {

std::array<os::File, 3> files;

std::string ScratchPath() {
  static const os::File file = [] {
    os::File made = os::CreateTemp("", "conformance").value();
    std::filesystem::remove(made.Name());
    return made;
  }();
  return absl::StrCat("/proc/self/fd/", file.Fd());
}

// Adds which of the package's errors it is.
std::string ShowFileError(const absl::Status& err) {
  std::string text =
      absl::StrReplaceAll(ShowError(err), {{ScratchPath(), "FILE"}});
  for (const auto& target : {os::ErrNotExist, os::ErrExist, os::ErrInvalid,
                             os::ErrNoDeadline, io::Eof}) {
    text += " " + ShowBool(errors::Is(err, target));
  }
  return text;
}

std::string ShowFileBytes(const std::string& buffer, const io::Result& read) {
  return Hex(buffer.substr(0, read.n)) + " " + ShowFileError(read.err);
}

std::string ShowFileCount(const io::Result& result) {
  return absl::StrCat(result.n, " ", ShowFileError(result.err));
}

std::string Reset(Step& s) {
  files = {};
  return ShowFileError(os::WriteFile(ScratchPath(), NextBytes(s), 0));
}

std::string Open(Step& s) {
  const std::map<std::string, std::string> paths = {
      {"file", ScratchPath()},
      {"below", ScratchPath() + "/x"},
      {"missing", "/proc/self/fd/none"},
      {"null", "/dev/null"},
      {"full", "/dev/full"}};
  const std::map<char, int> letters = {
      {'r', O_RDONLY}, {'w', O_WRONLY}, {'b', O_RDWR},          {'a', O_APPEND},
      {'t', O_TRUNC},  {'s', O_SYNC},   {'x', O_CREAT | O_EXCL}};
  os::File& slot = files.at(s.Int());
  const std::string& path = paths.at(s.Word());
  int flags = 0;
  for (const char letter : s.Word()) flags |= letters.at(letter);
  const absl::StatusOr<os::File> opened = os::OpenFile(path, flags, 0);
  slot = opened.value_or(nullptr);
  return ShowFileError(opened.status());
}

std::string Contents(Step&) {
  const absl::StatusOr<std::string> text = os::ReadFile(ScratchPath());
  return Hex(text.value_or("")) + " " + ShowFileError(text.status());
}

using In = const os::File&;

// An operation on the file whose slot is the next word.
Operation OnFile(std::string (*act)(Step&, In)) {
  return [act](Step& s) { return act(s, files.at(s.Int())); };
}

}  // namespace

Operations FileOperations() {
  return {
      {"file_reset", Reset},
      {"file_open", Open},
      {"file_contents", Contents},
      {"file_read", OnFile([](Step& s, In file) {
         std::string buffer(s.Int(), '\0');
         return ShowFileBytes(buffer, file.Read(buffer));
       })},
      {"file_read_at", OnFile([](Step& s, In file) {
         std::string buffer(s.Int(), '\0');
         return ShowFileBytes(buffer, file.ReadAt(buffer, s.Int()));
       })},
      {"file_write", OnFile([](Step& s, In file) {
         return ShowFileCount(file.Write(NextBytes(s)));
       })},
      {"file_write_at", OnFile([](Step& s, In file) {
         const std::string data = NextBytes(s);
         return ShowFileCount(file.WriteAt(data, s.Int()));
       })},
      {"file_seek", OnFile([](Step& s, In file) {
         const int offset = s.Int();
         const absl::StatusOr<int64_t> position = file.Seek(offset, s.Int());
         return absl::StrCat(position.value_or(0), " ",
                             ShowFileError(position.status()));
       })},
      {"file_truncate", OnFile([](Step& s, In file) {
         return ShowFileError(file.Truncate(s.Int()));
       })},
      {"file_sync",
       OnFile([](Step&, In file) { return ShowFileError(file.Sync()); })},
      {"file_deadline", OnFile([](Step&, In file) {
         return ShowFileError(file.SetDeadline({}));
       })},
      {"file_close", OnFile([](Step&, In file) {
         const absl::Status err = file.Close();
         return ShowFileError(err) + " " +
                ShowBool(errors::Is(err, os::ErrClosed));
       })},
  };
}

}  // namespace gort::conformance
