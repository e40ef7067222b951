// Carries many streams over one connection.
//
// A frame is three big-endian 32-bit words: its kind, its stream and a value.
// Only data has a body. A sender may have kWindow bytes unread on each stream,
// so the receiving loop never waits for the application, and one slow stream
// delays no other.

#ifndef GORT_EXAMPLES_PORTS_MUX_CPP_SESSION_H_
#define GORT_EXAMPLES_PORTS_MUX_CPP_SESSION_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gort/chan/chan.h"
#include "gort/context/context.h"
#include "gort/errors/errors.h"
#include "gort/net/net.h"
#include "gort/sync/sync.h"
#include "gort/time/time.h"

namespace mux {

namespace context = gort::context;
namespace errors = gort::errors;
namespace net = gort::net;
namespace sync = gort::sync;
namespace time = gort::time;
using gort::Chan;
using gort::MakeChan;
using gort::Recv;
using gort::RecvChan;
using gort::Select;
using gort::Send;
using gort::Unit;

inline constexpr size_t kWindow = 64 << 10;
inline constexpr size_t kMaxStreams = 64;  // That each side may have open.
inline constexpr size_t kMaxBody = 16 << 10;

inline const absl::Status ErrProtocol = errors::New("mux: protocol error");
inline const absl::Status ErrReset = errors::New("mux: stream closed by peer");
inline const absl::Status ErrGoodbye =
    errors::New("mux: session closed by peer");

enum class Kind : uint32_t {
  kOpen,
  kData,    // The value is the body's size.
  kCredit,  // The value is how many more bytes may be sent.
  kEof,
  kClose,  // A side's last frame on a stream.
  kPing,
  kPong,
  kGoodbye,  // A side's last frame of all.
};

// Exactly one of the two sides is the server.
struct Config {
  bool server = false;
  time::Duration keep_alive;  // How often to ping.
  time::Duration timeout;     // How long the peer may be silent, or not read.
};

class Stream;

// One side of a connection. It must be closed.
class Session : public std::enable_shared_from_this<Session> {
 public:
  // Takes over `conn`.
  static std::shared_ptr<Session> Start(net::Conn conn, Config config);

  // Makes a stream. It waits while kMaxStreams are open.
  absl::StatusOr<net::Conn> Open(const context::Context& ctx);
  // Waits for a stream that the peer has opened.
  absl::StatusOr<net::Conn> Accept(const context::Context& ctx);
  // Ends all streams, and waits until the peer has what was written.
  void Close();
  // Closed when the session ends.
  RecvChan<Unit> Done() const { return done_; }
  // Why the session has ended, or OK.
  absl::Status Err();

 private:
  friend class Stream;

  Session(net::Conn conn, Config config)
      : conn_(std::move(conn)), config_(config) {}

  void Run();
  void Fail(const absl::Status& err);
  void Enqueue(Kind kind, uint32_t id, uint32_t value, std::string_view body);
  absl::Status Send(Kind kind, uint32_t id, uint32_t value,
                    std::string_view body);
  void Forget(uint32_t id, bool last);
  bool Ours(uint32_t id) const { return (id % 2 == 1) == config_.server; }
  absl::Status SendLoop();
  absl::Status ReceiveLoop();
  bool Dispatch(Kind kind, uint32_t id, uint32_t value, std::string_view body);

  const net::Conn conn_;
  const Config config_;
  const Chan<net::Conn> incoming_ = MakeChan<net::Conn>(kMaxStreams);
  // Has a value for each stream that this side opened.
  const Chan<Unit> slots_ = MakeChan<Unit>(kMaxStreams);
  const Chan<Unit> queued_ = MakeChan<Unit>(1);
  const Chan<Unit> done_ = MakeChan<Unit>();
  const Chan<Unit> finished_ = MakeChan<Unit>();

  sync::Mutex mu_;  // Guards the rest. A stream's lock comes first.
  std::map<uint32_t, std::shared_ptr<Stream>> streams_;
  uint32_t opened_ = 0;
  std::string queue_;
  absl::Status err_;
};

}  // namespace mux

#endif  // GORT_EXAMPLES_PORTS_MUX_CPP_SESSION_H_
