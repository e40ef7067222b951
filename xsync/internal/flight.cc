#include "gort/xsync/internal/flight.h"

#include <memory>
#include <mutex>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/strings/string_view.h"
#include "gort/chan/chan.h"
#include "gort/gort.h"
#include "gort/internal/report/caught_exception.h"

namespace gort::internal {

bool Flight::Fly(absl::FunctionRef<void()> body) {
  try {
    exception_ = CaughtException::From(body);
  } catch (...) {
    exited_ = true;
    table_->Remove(*this);
    Announce();
    throw;
  }
  table_->Remove(*this);
  if (!exception_) return joined();
  Announce();
  if (HasListeners()) {
    // They would wait for ever if this caller recovered.
    Go([exception = exception_] { exception.Rethrow(); });
    Select();
  }
  exception_.Rethrow();
}

void Flight::Await() {
  landed_.Recv();
  if (exited_) Goexit();
  if (exception_) exception_.Rethrow();
}

std::pair<std::shared_ptr<Flight>, bool> FlightTable::Join(
    std::string_view key, absl::FunctionRef<std::shared_ptr<Flight>()> make,
    absl::FunctionRef<void(Flight&)> board) {
  const std::lock_guard hold(mu_);
  std::weak_ptr<Flight>& entry =
      flights_[absl::string_view(key.data(), key.size())];
  std::shared_ptr<Flight> flight = entry.lock();
  const bool is_new = flight == nullptr;
  if (is_new) {
    flight = make();
    flight->table_ = shared_from_this();
    flight->key_ = key;
    entry = flight;
  } else if (!flight->joined()) {
    flight->landed_ = MakeChan<Unit>();
  }
  board(*flight);
  return {std::move(flight), is_new};
}

void FlightTable::Forget(std::string_view key) {
  const std::lock_guard hold(mu_);
  flights_.erase(absl::string_view(key.data(), key.size()));
}

void FlightTable::Remove(const Flight& flight) {
  const std::lock_guard hold(mu_);
  const auto entry = flights_.find(flight.key_);
  if (entry != flights_.end() && entry->second.lock().get() == &flight) {
    flights_.erase(entry);
  }
}

}  // namespace gort::internal
