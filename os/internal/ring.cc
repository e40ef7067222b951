// One thread owns the ring. Goroutines queue their requests and park; it
// submits them in batches, and readies each goroutine when its result arrives.
//
// Goroutines could submit for themselves, but the kernel ties a request to the
// thread that submitted it, with three effects that gort must not have on the
// threads that run a program's code:
//
// - A completion interrupts that thread, so the program's epoll_wait, say,
//   would fail with EINTR.
// - If the thread ends, its requests are cancelled.
// - The kernel gives each such thread workers of its own, for fsync, and the
//   last of them never ends. The runtime declares a deadlock only when it can
//   account for every thread, so it never would again.
//
// This thread starts with the first request, and ends after a second without
// one, taking the ring and the kernel's workers with it. While it lives it
// holds back the verdict of deadlock like any plain thread, which is right,
// since it may yet wake a goroutine.

#include "gort/os/internal/ring.h"

#if __has_include(<liburing.h>) && !defined(GORT_NO_LIBURING)

#include <liburing.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstddef>
#include <exception>
#include <thread>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/functional/function_ref.h"
#include "gort/gort.h"
#include "gort/internal/base/list.h"
#include "gort/internal/base/process_state.h"
#include "gort/internal/base/race.h"
#include "gort/internal/base/spin_lock.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/sched/wait/park.h"
#include "gort/internal/sched/wait/schedule_point.h"
#include "gort/net/internal/descriptor.h"

namespace gort::os::internal {
namespace {

using gort::internal::RaceHidden;
using gort::internal::SpinLockHolder;
using net::internal::OwnedFd;

// How many operations the kernel has at once. Others wait in the queue.
constexpr unsigned kRingSize = 512;
// How many threads the kernel may start for what it cannot do without one.
constexpr unsigned kMaxWorkers = 32;
constexpr int kIdleSeconds = 1;
// A result must fit in an int.
constexpr size_t kMaxTransfer = size_t{1} << 30;

// It lives on the stack of its goroutine, which is parked.
struct Request {
  absl::FunctionRef<void(io_uring_sqe*)> prepare;
  std::optional<int> result = {};
  gort::internal::Waiter* waiter = nullptr;
  gort::internal::ListLinks<Request> links = {};
};
using Requests = gort::internal::List<Request>;

// Where goroutines leave requests for the thread.
struct Inbox {
  enum class Server {
    kAbsent,    // The next request must start a thread.
    kAwake,     // It will look at `requests` before it sleeps.
    kSleeping,  // The next request must write to `doorbell`.
  };

  gort::internal::SpinLock lock;  // Guards these three.
  Requests requests;
  Server server = Server::kAbsent;
  int doorbell = -1;  // An eventfd that the ring polls.

  // Set for good once the kernel has refused io_uring.
  std::atomic<bool> refused = false;
};

constinit Inbox inbox;

// For when no thread can serve them: every queued request ends with no result.
void TurnAwayAll() {
  inbox.lock.Lock();
  Requests requests = std::exchange(inbox.requests, {});
  inbox.server = Inbox::Server::kAbsent;
  inbox.lock.Unlock();
  const RaceHidden hidden;
  while (const Request* request = requests.PopFront()) Ready(*request->waiter);
}

class Ring {
 public:
  // The thread's function.
  static void Serve() {
    ::pthread_setname_np(::pthread_self(), "gort-ring");
    // TSan sees neither the kernel's side nor liburing's mapping of the ring.
    const RaceHidden hidden;
    Ring ring;
    if (const int error = ring.Open(); error != 0) {
      // A shortage of descriptors may pass, so the next request tries again.
      if (error != EMFILE && error != ENFILE) inbox.refused = true;
      return TurnAwayAll();
    }
    for (bool idle = false; ring.TakeRequests(idle); ring.Deliver()) {
      idle = !ring.SubmitAndWait();
    }
  }

 private:
  Ring() = default;
  Ring(const Ring&) = delete;
  Ring& operator=(const Ring&) = delete;
  ~Ring() {
    if (open_) io_uring_queue_exit(&ring_);
  }

  // Returns 0 or an errno.
  int Open() {
    // If the program has closed a standard stream, that number is filled for a
    // moment, so that neither descriptor is mistaken for the stream.
    std::vector<OwnedFd> fillers;
    while (doorbell_.get() <= STDERR_FILENO) {
      fillers.push_back(std::move(doorbell_));
      doorbell_ = OwnedFd(::eventfd(0, EFD_CLOEXEC));
      if (!doorbell_.valid()) return errno;
    }
    const int failed = io_uring_queue_init(kRingSize, &ring_, 0);
    if (failed != 0) return -failed;
    open_ = true;
    // Before Linux 5.12, io_uring was not to be relied on.
    if ((ring_.features & IORING_FEAT_NATIVE_WORKERS) == 0) return ENOSYS;
    unsigned limits[2] = {kMaxWorkers, 0};
    io_uring_register_iowq_max_workers(&ring_, limits);  // Since Linux 5.15.
    // A seccomp filter may allow the set-up, and refuse only this.
    Listen();
    return -std::min(io_uring_submit(&ring_), 0);
  }

  // Asks for a completion, with no Request, when the doorbell is next written
  // to. It is a poll and not a read, so that the kernel holds no buffer of this
  // thread's when the thread ends.
  void Listen() {
    io_uring_sqe* const entry = io_uring_get_sqe(&ring_);
    io_uring_prep_poll_add(entry, doorbell_.get(), POLLIN);
    io_uring_sqe_set_data(entry, nullptr);
  }

  // Moves requests from the inbox to the ring. Returns false if the thread is
  // to end, because it has been `idle` and still has nothing to do.
  bool TakeRequests(bool idle) {
    const SpinLockHolder hold(inbox.lock);
    // One entry is kept for the doorbell.
    while (in_flight_ < kRingSize - 1 && !inbox.requests.empty()) {
      Request* const request = inbox.requests.PopFront();
      io_uring_sqe* const entry = io_uring_get_sqe(&ring_);
      request->prepare(entry);
      io_uring_sqe_set_data(entry, request);
      ++in_flight_;
    }
    const bool ends = idle && in_flight_ == 0;
    inbox.doorbell = doorbell_.get();
    // With a full ring, only a completion is worth waking for.
    inbox.server = ends                     ? Inbox::Server::kAbsent
                   : inbox.requests.empty() ? Inbox::Server::kSleeping
                                            : Inbox::Server::kAwake;
    return !ends;
  }

  // Returns false if nothing has completed for kIdleSeconds.
  bool SubmitAndWait() {
    __kernel_timespec limit = {.tv_sec = kIdleSeconds, .tv_nsec = 0};
    io_uring_cqe* first = nullptr;
    const int result =
        io_uring_submit_and_wait_timeout(&ring_, &first, 1, &limit, nullptr);
    if (result >= 0 || result == -EINTR || result == -EAGAIN ||
        result == -EBUSY || result == -ENOMEM) {
      return true;
    }
    if (result == -ETIME) return false;
    // The kernel may still be writing to goroutines' buffers, so there is no
    // way to go on.
    gort::internal::Fatal(
        "io_uring stopped working: the program closed its descriptor, or "
        "installed a seccomp filter, within a second of using a file");
  }

  void Deliver() {
    if (const SpinLockHolder hold(inbox.lock); true) {
      inbox.server = Inbox::Server::kAwake;
    }
    io_uring_cqe* completion = nullptr;
    while (io_uring_peek_cqe(&ring_, &completion) == 0) {
      auto* const request =
          static_cast<Request*>(io_uring_cqe_get_data(completion));
      const int result = completion->res;
      io_uring_cqe_seen(&ring_, completion);
      if (request == nullptr) {
        eventfd_t count = 0;
        if (result > 0) ::eventfd_read(doorbell_.get(), &count);
        Listen();
        continue;
      }
      --in_flight_;
      // These three say that the operation was not made.
      if (result != -EAGAIN && result != -EINTR && result != -ECANCELED) {
        request->result = result;
      }
      Ready(*request->waiter);
    }
  }

  io_uring ring_ = {};
  bool open_ = false;
  OwnedFd doorbell_{-1};
  unsigned in_flight_ = 0;  // Requests that are prepared and not delivered.
};

// The thread blocks every signal, so that none of the program's comes to it.
void StartServer() {
  sigset_t all;
  sigset_t before;
  ::sigfillset(&all);
  ::pthread_sigmask(SIG_SETMASK, &all, &before);
  const absl::Cleanup restore = [&] {
    ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  };
  try {
    std::thread(Ring::Serve).detach();
  } catch (const std::exception&) {
    TurnAwayAll();
  }
}

// Whether the inbox has a server, or had one when this looked. Starting one
// allocates, so it cannot be done after a goroutine has prepared to park.
bool EnsureServer() {
  if (inbox.refused.load(std::memory_order_relaxed)) return false;
  if (const SpinLockHolder hold(inbox.lock); true) {
    if (inbox.server != Inbox::Server::kAbsent) return true;
    inbox.server = Inbox::Server::kAwake;
  }
  StartServer();
  return true;
}

std::optional<int> Perform(absl::FunctionRef<void(io_uring_sqe*)> prepare) {
  if (GoroutineId() == 0 || gort::internal::InBubble() ||
      gort::internal::ProcessIsForked() || gort::internal::ProcessIsExiting() ||
      !EnsureServer()) {
    return std::nullopt;
  }
  Request request = {prepare};
  inbox.lock.Lock();
  const Inbox::Server server = inbox.server;
  if (server == Inbox::Server::kAbsent) {
    inbox.lock.Unlock();
    return std::nullopt;
  }
  request.waiter = &gort::internal::PrepareToPark(
      gort::internal::WaitReason::kIoWait, &inbox);
  inbox.requests.PushBack(request);
  inbox.server = Inbox::Server::kAwake;
  // Written under the lock, since the thread closes the doorbell when it ends.
  if (server == Inbox::Server::kSleeping) ::eventfd_write(inbox.doorbell, 1);
  inbox.lock.Unlock();
  // The kernel has the buffer, so there is no withdrawing.
  gort::internal::Park([] { return false; });
  return request.result;
}

}  // namespace

std::optional<int> RingRead(int fd, std::span<char> buffer, int64_t offset) {
  return Perform([&](io_uring_sqe* entry) {
    io_uring_prep_read(entry, fd, buffer.data(),
                       std::min(buffer.size(), kMaxTransfer), offset);
  });
}

std::optional<int> RingWrite(int fd, std::string_view data, int64_t offset) {
  return Perform([&](io_uring_sqe* entry) {
    io_uring_prep_write(entry, fd, data.data(),
                        std::min(data.size(), kMaxTransfer), offset);
  });
}

std::optional<int> RingSync(int fd) {
  return Perform(
      [&](io_uring_sqe* entry) { io_uring_prep_fsync(entry, fd, 0); });
}

}  // namespace gort::os::internal

#else  // No liburing.

namespace gort::os::internal {

std::optional<int> RingRead(int, std::span<char>, int64_t) { return {}; }
std::optional<int> RingWrite(int, std::string_view, int64_t) { return {}; }
std::optional<int> RingSync(int) { return {}; }

}  // namespace gort::os::internal

#endif
