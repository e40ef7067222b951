#include "gort/internal/process/children.h"

#include <alloca.h>
#include <fcntl.h>
#include <pthread.h>
#include <spawn.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <threads.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdarg>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <optional>

#include "gort/internal/base/process_state.h"
#include "gort/internal/base/race.h"
#include "gort/internal/base/signal_mask.h"
#include "gort/internal/base/thread_state.h"
#include "gort/internal/process/next_function.h"
#include "gort/internal/sched/machine.h"

namespace gort::internal {
namespace {

// Returns the mask for a child process of the calling thread, unless that is
// the thread's own.
std::optional<sigset_t> PrepareForChild() {
  const RaceHidden hidden;
  if (Machine* machine = ThisThread().machine) machine->has_children = true;
  return MaskWithoutExtraSignals();
}

void OnForkInChild() {
  MarkForked();
  if (const std::optional<sigset_t> mask = MaskWithoutExtraSignals()) {
    pthread_sigmask(SIG_SETMASK, &*mask, nullptr);
  }
}

}  // namespace

#ifndef GORT_NO_INTERPOSITION

using ExecFunction = int(const char*, char* const*, char* const*);
using SpawnFunction = int(pid_t*, const char*,
                          const posix_spawn_file_actions_t*,
                          const posix_spawnattr_t*, char* const*, char* const*);
using CreateThreadFunction = int(pthread_t*, const pthread_attr_t*,
                                 void* (*)(void*), void*);

// glibc's own names, for -static. A weak reference does not bring a function
// into the program: `_IO_popen` brings the next two, and `thrd_create` the
// last.
FILE* LibcPopen(const char* command, const char* mode) asm("_IO_popen");
[[gnu::weak]] ExecFunction LibcExecvpe asm("__execvpe");
[[gnu::weak]] int LibcSpawn(pid_t* pid, const char* file,
                            const posix_spawn_file_actions_t* actions,
                            const posix_spawnattr_t* attributes,
                            char* const* argv, char* const* envp,
                            int search_path) asm("__spawni");
[[gnu::weak]] CreateThreadFunction LibcCreateThread asm("__pthread_create_2_1");
[[gnu::used]] static constexpr auto* kBringsCreateThread = &thrd_create;

[[gnu::weak]] void SanitizerCreateThread() asm("__interceptor_pthread_create");

namespace {

template <bool kSearchPath, typename... Args>
int StaticSpawn(Args... args) {
  return LibcSpawn(args..., int{kSearchPath});
}

int KernelExec(const char* path, char* const* argv, char* const* envp) {
  return static_cast<int>(syscall(SYS_execve, path, argv, envp));
}

// `system` for -static. The caller's mask and the actions of SIGINT and SIGQUIT
// stay as they are.
int RunShell(const char* command) {
  if (command == nullptr) return RunShell("exit 0") == 0 ? 1 : 0;
  const char* const argv[] = {"sh", "-c", command, nullptr};
  pid_t child = 0;
  int status = W_EXITCODE(127, 0);
  if (posix_spawn(&child, "/bin/sh", nullptr, nullptr,
                  const_cast<char* const*>(argv), environ) == 0 &&
      TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0) {
    return -1;
  }
  return status;
}

constinit NextFunction<ExecFunction> next_execve("execve", &KernelExec);
constinit NextFunction<ExecFunction> next_execvpe("execvpe", &LibcExecvpe);
constinit NextFunction<SpawnFunction> next_spawn("posix_spawn",
                                                 &StaticSpawn<false>);
constinit NextFunction<SpawnFunction> next_spawnp("posix_spawnp",
                                                  &StaticSpawn<true>);
constinit NextFunction<decltype(RunShell)> next_system("system", &RunShell);
constinit NextFunction<decltype(LibcPopen)> next_popen("popen", &LibcPopen);
constinit NextFunction<CreateThreadFunction> next_create_thread(
    "pthread_create", &LibcCreateThread, &SanitizerCreateThread);

// Neither the child of a vfork nor the spawner may take the loader's lock.
[[gnu::constructor]] void FindNextFunctions() {
  next_execve.get();
  next_execvpe.get();
  next_spawn.get();
  next_spawnp.get();
  next_system.get();
  next_popen.get();
  next_create_thread.get();
}

// Gives the calling thread a child's mask, if any, for a function that takes
// none. A signal for the process may then come here, as to any thread.
class [[nodiscard]] WithMask {
 public:
  explicit WithMask(const std::optional<sigset_t>& mask) {
    if (mask.has_value()) pthread_sigmask(SIG_SETMASK, &*mask, &own_.emplace());
  }
  WithMask(const WithMask&) = delete;
  WithMask& operator=(const WithMask&) = delete;
  ~WithMask() {
    if (own_.has_value()) pthread_sigmask(SIG_SETMASK, &*own_, nullptr);
  }

 private:
  std::optional<sigset_t> own_;
};

// glibc's attributes own nothing, and start as zeroes.
posix_spawnattr_t WithChildMask(const posix_spawnattr_t* given) {
  posix_spawnattr_t attributes =
      given != nullptr ? *given : posix_spawnattr_t();
  short flags = 0;  // NOLINT(google-runtime-int)
  posix_spawnattr_getflags(&attributes, &flags);
  const std::optional<sigset_t> mask = PrepareForChild();
  if (mask.has_value() && (flags & POSIX_SPAWN_SETSIGMASK) == 0) {
    flags |= POSIX_SPAWN_SETSIGMASK;
    posix_spawnattr_setflags(&attributes, flags);
    posix_spawnattr_setsigmask(&attributes, &*mask);
  }
  return attributes;
}

// Calls `exec` with the arguments from `first` up to a null pointer, and then
// the environment: the next argument, or else the process's.
int ExecList(ExecFunction* exec, const char* file, const char* first,
             va_list rest, bool with_environment) {
  va_list counted;
  va_copy(counted, rest);
  size_t count = 1;
  for (const char* next = first; next != nullptr; next = va_arg(counted, char*))
    ++count;
  va_end(counted);
  auto** argv = static_cast<char**>(alloca(count * sizeof(char*)));
  argv[0] = const_cast<char*>(first);
  for (size_t i = 1; i < count; ++i) argv[i] = va_arg(rest, char*);
  return exec(file, argv, with_environment ? va_arg(rest, char**) : environ);
}

}  // namespace

#endif  // GORT_NO_INTERPOSITION

void WatchForChildren() {
  pthread_atfork([] { PrepareForChild(); }, nullptr, &OnForkInChild);
}

}  // namespace gort::internal

#ifndef GORT_NO_INTERPOSITION

#define GORT_INTERPOSED extern "C" GORT_INTERNAL_OVER_SANITIZER

namespace internal = gort::internal;

GORT_INTERPOSED int pthread_create(pthread_t* thread,
                                   const pthread_attr_t* attributes,
                                   void* (*run)(void*),
                                   void* argument) noexcept {
  const internal::WithMask mask(internal::MaskForAnotherThread());
  return internal::next_create_thread.get()(thread, attributes, run, argument);
}

GORT_INTERPOSED int posix_spawn(pid_t* pid, const char* path,
                                const posix_spawn_file_actions_t* actions,
                                const posix_spawnattr_t* given,
                                char* const argv[], char* const envp[]) {
  const posix_spawnattr_t attributes = internal::WithChildMask(given);
  return internal::next_spawn.get()(pid, path, actions, &attributes, argv,
                                    envp);
}

GORT_INTERPOSED int posix_spawnp(pid_t* pid, const char* file,
                                 const posix_spawn_file_actions_t* actions,
                                 const posix_spawnattr_t* given,
                                 char* const argv[], char* const envp[]) {
  const posix_spawnattr_t attributes = internal::WithChildMask(given);
  return internal::next_spawnp.get()(pid, file, actions, &attributes, argv,
                                     envp);
}

GORT_INTERPOSED int system(const char* command) {
  internal::PrepareForChild();
  const internal::WithMask mask(internal::MaskForAnotherThread());
  return internal::next_system.get()(command);
}

GORT_INTERPOSED FILE* popen(const char* command, const char* mode) {
  internal::PrepareForChild();
  const internal::WithMask mask(internal::MaskForAnotherThread());
  return internal::next_popen.get()(command, mode);
}

GORT_INTERPOSED int execve(const char* path, char* const argv[],
                           char* const envp[]) noexcept {
  const internal::WithMask mask(internal::PrepareForChild());
  return internal::next_execve.get()(path, argv, envp);
}

GORT_INTERPOSED int execvpe(const char* file, char* const argv[],
                            char* const envp[]) noexcept {
  const internal::WithMask mask(internal::PrepareForChild());
  return internal::next_execvpe.get()(file, argv, envp);
}

GORT_INTERPOSED int execveat(int directory, const char* path,
                             char* const argv[], char* const envp[],
                             int flags) noexcept {
  const internal::WithMask mask(internal::PrepareForChild());
  return static_cast<int>(
      syscall(SYS_execveat, directory, path, argv, envp, flags));
}

GORT_INTERPOSED int fexecve(int fd, char* const argv[],
                            char* const envp[]) noexcept {
  return execveat(fd, "", argv, envp, AT_EMPTY_PATH);
}

GORT_INTERPOSED int execv(const char* path, char* const argv[]) noexcept {
  return execve(path, argv, environ);
}

GORT_INTERPOSED int execvp(const char* file, char* const argv[]) noexcept {
  return execvpe(file, argv, environ);
}

#define GORT_EXEC_LIST(name, exec, with_environment)                      \
  GORT_INTERPOSED int name(const char* file, const char* first,           \
                           ...) noexcept {                                \
    va_list rest;                                                         \
    va_start(rest, first);                                                \
    const int result =                                                    \
        internal::ExecList(&(exec), file, first, rest, with_environment); \
    va_end(rest);                                                         \
    return result;                                                        \
  }
GORT_EXEC_LIST(execl, execve, false)
GORT_EXEC_LIST(execle, execve, true)
GORT_EXEC_LIST(execlp, execvpe, false)

// Unblocks only this signal: any other may be pending for the process.
GORT_INTERPOSED int raise(int signal) noexcept {
  if (const int error = pthread_kill(pthread_self(), signal); error != 0) {
    errno = error;
    return -1;
  }
  const std::optional<sigset_t> mask = internal::MaskWithoutExtraSignals();
  if (mask.has_value() && sigismember(&*mask, signal) == 0) {
    sigset_t itself;
    sigset_t own;
    sigemptyset(&itself);
    sigaddset(&itself, signal);
    pthread_sigmask(SIG_UNBLOCK, &itself, &own);
    pthread_sigmask(SIG_SETMASK, &own, nullptr);
  }
  return 0;
}

#endif  // GORT_NO_INTERPOSITION
