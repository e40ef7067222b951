// One child process: starting it, signalling it and reaping it.

#ifndef GORT_OS_INTERNAL_CHILD_PROCESS_H_
#define GORT_OS_INTERNAL_CHILD_PROCESS_H_

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gort/os/exec.h"
#include "gort/os/os.h"
#include "gort/sync/mutex.h"

namespace gort::internal {

// The kernel would silently cut such a string short.
inline bool HasNul(const std::string& text) {
  return text.find('\0') != std::string::npos;
}

struct ChildOptions {
  std::string path;
  std::vector<std::string> args;
  std::vector<std::string> environment;
  std::string directory;  // Empty for the current one.
  // Entry i becomes the child's descriptor i. A null one is /dev/null for a
  // standard stream, and closed for any other.
  std::vector<os::File> files;
  bool new_group = false;
};

class ChildProcess {
 public:
  // The caller must see to it that Wait is called, or the child stays a zombie.
  static absl::StatusOr<os::Process> Start(const ChildOptions& options);

  explicit ChildProcess(pid_t pid);

  pid_t pid() const { return pid_; }
  absl::Status Signal(int signal);
  absl::StatusOr<os::ProcessState> Wait();

 private:
  bool TryToReap();

  const pid_t pid_;
  // Becomes readable when the child exits, and is closed once it is reaped.
  // Null if the kernel has no pidfds, or the process had no descriptor to
  // spare. Wait then blocks a thread, as Go's does.
  os::File pidfd_;

  // Held for the whole of Wait, so that waiters take turns.
  sync::Mutex waiting_;
  // Held while reaping and while signalling. The kernel reuses a pid only after
  // the reaping, so a signal that finds `result_` empty reaches the child.
  sync::Mutex reaping_;
  // Written under both locks, and so read under either.
  std::optional<absl::StatusOr<os::ProcessState>> result_;
};

}  // namespace gort::internal

#endif  // GORT_OS_INTERNAL_CHILD_PROCESS_H_
