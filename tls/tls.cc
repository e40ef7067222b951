// Connections: the waiting, and the order of calls, round an Engine.
//
// The engine computes and the inner Conn waits, and neither happens inside the
// other. So a Read and a Write can both be waiting, and they exclude each other
// only while one of them is in the engine.

#include "gort/tls/tls.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "gort/chan/chan.h"
#include "gort/errors/errors.h"
#include "gort/io/io.h"
#include "gort/sync/mutex.h"
#include "gort/time/time.h"
#include "gort/tls/internal/engine.h"

namespace gort::tls {
namespace {

using internal::Engine;
using internal::Role;

// How long this side waits for something that a working peer gives at once:
// room for an alert, or the rest of a message that it has begun.
constexpr std::chrono::seconds kPatience(5);

// A large Write sends this many records in each call of the inner connection.
// One more would pass the 128 KiB at which malloc asks the kernel for memory.
constexpr size_t kRecordsPerBatch = 7;

// The buffer for input starts small, and doubles whenever a read fills it.
constexpr size_t kFirstInputSize = 4 << 10;
constexpr size_t kLastInputSize = 128 << 10;

class Connection final : public Conn {
 public:
  Connection(net::Conn inner, Role role, std::shared_ptr<const Config> config)
      : Conn(std::move(inner)), engine_(role, std::move(config)) {}

  absl::Status HandshakeContext(const context::Context& ctx) override {
    if (established_) return absl::OkStatus();
    if (ctx.Done() == nullptr) return HandshakeOnce();
    const std::function<bool()> stop = context::AfterFunc(
        ctx, [inner = Inner()] { inner.Close().IgnoreError(); });
    const absl::Status err = HandshakeOnce();
    return stop() ? err : ctx.Err();
  }

  tls::ConnectionState ConnectionState() override {
    const std::lock_guard handshake(handshake_lock_);
    if (!established_) return {};
    const std::lock_guard hold(engine_lock_);
    return engine_.State();
  }

  net::IoResult Read(std::span<char> buffer) override {
    if (absl::Status err = HandshakeOnce(); !err.ok()) return {0, err};
    const std::lock_guard reading(read_lock_);
    if (closed_) return {0, net::ErrClosed};
    if (buffer.empty()) return {};
    for (;;) {
      auto [step, fills] = Run([&] { return engine_.Decrypt(buffer); });
      if (step.needs_input) {
        if (absl::Status err = Fill(fills); !err.ok()) return {0, err};
        continue;
      }
      // A Write in progress sends the alert itself, when it meets the failure.
      if (!step.err.ok() && step.err != io::Eof) {
        const std::unique_lock writing(write_lock_, std::try_to_lock);
        if (!writing) return {0, std::move(step.err)};
        if (write_error_.ok()) SendAlert().err.IgnoreError();
        write_error_.Update(step.err);
      }
      return {step.n, std::move(step.err)};
    }
  }

  net::IoResult Write(std::string_view data) override {
    if (absl::Status err = HandshakeOnce(); !err.ok()) return {0, err};
    const std::lock_guard writing(write_lock_);
    if (closed_) return {0, net::ErrClosed};
    size_t sent = 0;
    while (sent < data.size() && write_error_.ok()) {
      sent += WriteBatch(data.substr(sent));
    }
    return {sent, write_error_};
  }

  absl::Status CloseWrite() override {
    if (!established_) {
      return errors::New(absl::StatusCode::kFailedPrecondition,
                         "tls: CloseWrite called before handshake complete");
    }
    const std::lock_guard writing(write_lock_);
    if (closed_) return net::ErrClosed;
    return SendClosingAlert();
  }

  absl::Status Close() override {
    if (closed_.exchange(true)) return net::ErrClosed;
    // A Close beside a Write is meant to interrupt it, and must not queue
    // behind it.
    absl::Status alert_error;
    if (established_) {
      const std::unique_lock writing(write_lock_, std::try_to_lock);
      if (writing && write_error_.ok()) alert_error = SendClosingAlert();
    }
    if (absl::Status err = CustomConn::Close(); !err.ok()) return err;
    return errors::Wrap(
        alert_error,
        "tls: failed to send closeNotify alert (but connection was closed "
        "anyway)");
  }

  absl::Status SetDeadline(time::Time deadline) override {
    write_deadline_ = deadline;
    return CustomConn::SetDeadline(deadline);
  }

  absl::Status SetWriteDeadline(time::Time deadline) override {
    write_deadline_ = deadline;
    return CustomConn::SetWriteDeadline(deadline);
  }

 private:
  // The end of kPatience, or the user's deadline for writes if that is nearer.
  time::Time EndOfPatience() const {
    const time::Time end = time::Now() + kPatience;
    const time::Time deadline = write_deadline_;
    return deadline.IsZero() ? end : std::min(deadline, end);
  }

  // Makes one call of the engine. Also returns what to give Fill if the call
  // needs input.
  template <typename Call>
  std::pair<Engine::Step, uint64_t> Run(Call call) {
    const std::lock_guard hold(engine_lock_);
    return {call(), fills_};
  }

  absl::Status HandshakeOnce() {
    if (established_) return absl::OkStatus();
    const std::lock_guard handshake(handshake_lock_);
    // Until `established_` is set, no other call uses the engine or writes.
    while (!established_ && handshake_error_.ok()) {
      auto [step, fills] = Run([&] { return engine_.Handshake(); });
      if (!step.err.ok()) {
        SendAlert().err.IgnoreError();
        handshake_error_ = std::move(step.err);
        break;
      }
      handshake_error_ = Flush().err;
      if (!handshake_error_.ok()) break;
      if (step.needs_input) {
        handshake_error_ = Fill(fills);
      } else {
        established_ = true;
      }
    }
    return handshake_error_;
  }

  // Feeds the engine, which ran out of input after `fills` calls of this, or
  // returns at once if another call has fed it since.
  absl::Status Fill(uint64_t fills) {
    fill_turn_.Send({});
    const absl::Cleanup end_turn = [this] { fill_turn_.Recv(); };
    if (fills != fills_) return absl::OkStatus();
    if (!input_error_.ok()) return input_error_;

    if (input_ == nullptr ||
        (input_was_full_ && input_size_ < kLastInputSize)) {
      input_size_ = input_ == nullptr ? kFirstInputSize : 2 * input_size_;
      input_ = std::make_unique_for_overwrite<char[]>(input_size_);
    }
    auto [n, err] = CustomConn::Read({input_.get(), input_size_});
    input_was_full_ = n == input_size_;

    const std::lock_guard hold(engine_lock_);
    engine_.Feed({input_.get(), n});
    ++fills_;
    if (err.ok()) return err;
    if (err == io::Eof && engine_.InsideRecord()) err = io::ErrUnexpectedEof;
    // A socket reports a reset once, and then a plain end of file. Remembering
    // the error keeps a second Read from taking that for a clean end.
    if (!net::IsTimeout(err) || net::Errno(err) != 0) input_error_ = err;
    return n > 0 ? absl::OkStatus() : err;
  }

  // OpenSSL writes nothing while it holds part of a handshake message from the
  // peer, such as a session ticket that spans two records. No deadline of the
  // inner connection's can bound a Write's wait for the rest, since a Read may
  // be waiting there too. So a peer that stalls loses the connection.
  absl::Status FillForWrite(uint64_t fills) {
    const time::Timer limit =
        time::AfterFunc(time::Until(EndOfPatience()),
                        [inner = Inner()] { inner.Close().IgnoreError(); });
    const absl::Status err = Fill(fills);
    return limit.Stop() ? err : net::ErrDeadlineExceeded;
  }

  // Sends the engine's output. The caller holds `write_lock_` or is running the
  // handshake, which keeps the records in order.
  net::IoResult Flush() {
    std::string output;
    {
      const std::lock_guard hold(engine_lock_);
      output.swap(engine_.output());
    }
    return output.empty() ? net::IoResult{} : CustomConn::Write(output);
  }

  // Sends a few records from the start of `data`. Returns how many of its bytes
  // the peer can read: if the inner connection fails, those in whole records.
  size_t WriteBatch(std::string_view data) {
    // Where each record ends, in `data` and in the output.
    struct End {
      size_t plain = 0;
      size_t sealed = 0;
    };
    std::array<End, kRecordsPerBatch> ends;
    data = data.substr(0, kRecordsPerBatch * internal::kMaxPlaintext);
    size_t records = 0;
    size_t taken = 0;
    while (records < ends.size() && taken < data.size() && write_error_.ok()) {
      const auto [step, fills] = Run([&] {
        // The extra room is for the records' headers and tags.
        if (records == 0) engine_.output().reserve(data.size() + 256);
        Engine::Step step = engine_.Encrypt(data.substr(taken));
        taken += step.n;
        if (step.n > 0) ends[records++] = {taken, engine_.output().size()};
        return step;
      });
      write_error_ = step.needs_input ? FillForWrite(fills) : step.err;
    }
    const auto [n, err] = write_error_.ok() ? Flush() : SendAlert();
    write_error_.Update(err);
    while (records > 0 && ends[records - 1].sealed > n) --records;
    return records == 0 ? 0 : ends[records - 1].plain;
  }

  // Flush, for output that ends in an alert after which nothing is written.
  net::IoResult SendAlert() {
    CustomConn::SetWriteDeadline(EndOfPatience()).IgnoreError();
    return Flush();
  }

  // The caller holds `write_lock_`.
  absl::Status SendClosingAlert() {
    if (write_error_ == kShutDown) return absl::OkStatus();
    if (!write_error_.ok()) return write_error_;
    absl::Status err = Run([&] { return engine_.Shutdown(); }).first.err;
    write_deadline_ = time::Time();  // As in Go, it does not bind this alert.
    err.Update(SendAlert().err);
    write_error_ = err.ok() ? kShutDown : err;
    return err;
  }

  static constexpr gort::internal::StatusConstant kShutDown = {
      absl::StatusCode::kFailedPrecondition, "tls: protocol is shutdown"};

  std::atomic<bool> established_ = false;
  std::atomic<bool> closed_ = false;
  std::atomic<time::Time> write_deadline_ = time::Time();

  // Each of these three is held for a whole call, waits included. They come
  // before `fill_turn_`, and that comes before `engine_lock_`.
  sync::Mutex handshake_lock_;
  absl::Status handshake_error_;  // Guarded by `handshake_lock_`.
  sync::Mutex read_lock_;
  sync::Mutex write_lock_;
  absl::Status write_error_;  // Guarded by `write_lock_`.

  // A lock for reading the inner connection, which guards the next four fields.
  // It is a channel because that is served in order: a Read that came back for
  // more could overtake a Write at a Mutex, and then wait for ever.
  const Chan<Unit> fill_turn_ = MakeChan<Unit>(1);
  std::unique_ptr<char[]> input_;
  size_t input_size_ = 0;
  bool input_was_full_ = false;
  absl::Status input_error_;

  sync::Mutex engine_lock_;  // Never held while waiting for anything else.
  Engine engine_;
  uint64_t fills_ = 0;  // Written under `fill_turn_` and `engine_lock_` both.
};

class SecureListener final : public net::CustomListener {
 public:
  SecureListener(net::Listener inner, const Config& config)
      : CustomListener(std::move(inner)),
        config_(std::make_shared<Config>(config)) {}

  absl::StatusOr<net::Conn> Accept() override {
    absl::StatusOr<net::Conn> inner = CustomListener::Accept();
    if (!inner.ok()) return inner;
    return std::make_shared<Connection>(*std::move(inner), Role::kServer,
                                        config_);
  }

 private:
  const std::shared_ptr<const Config> config_;
};

}  // namespace

net::Conn Client(net::Conn inner, const Config& config) {
  return std::make_shared<Connection>(std::move(inner), Role::kClient,
                                      std::make_shared<Config>(config));
}

net::Conn Server(net::Conn inner, const Config& config) {
  return std::make_shared<Connection>(std::move(inner), Role::kServer,
                                      std::make_shared<Config>(config));
}

absl::StatusOr<net::Conn> Dial(AnyText network, AnyText address,
                               const Config& config) {
  return DialContext(context::Background(), network, address, config);
}

absl::StatusOr<net::Conn> DialContext(const context::Context& ctx,
                                      AnyText network, AnyText address,
                                      const Config& config) {
  const absl::StatusOr<net::Conn> inner =
      net::DialContext(ctx, network, address);
  if (!inner.ok()) return inner;
  Config named = config;
  if (named.ServerName.empty()) {
    named.ServerName = address.substr(0, address.rfind(':'));
  }
  net::Conn conn = Client(*inner, named);
  // After a failure, dropping the handles closes the socket.
  const absl::Status err = conn.As<Conn>()->HandshakeContext(ctx);
  if (!err.ok()) return err;
  return conn;
}

net::Listener NewListener(net::Listener inner, const Config& config) {
  return std::make_shared<SecureListener>(std::move(inner), config);
}

absl::StatusOr<net::Listener> Listen(AnyText network, AnyText address,
                                     const Config& config) {
  const absl::Status err = Engine::Check(Role::kServer, config);
  if (!err.ok()) return err;
  absl::StatusOr<net::Listener> inner = net::Listen(network, address);
  if (!inner.ok()) return inner;
  return NewListener(*std::move(inner), config);
}

}  // namespace gort::tls
