#include "gort/xsync/internal/flight.h"

#include <exception>
#include <memory>
#include <mutex>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "gort/chan/chan.h"
#include "gort/gort.h"
#include "gort/internal/sched/spawn/spawn.h"

namespace gort::internal {

bool Flight::Fly(absl::FunctionRef<void()> body) {
  const bool already_exiting = InGoexit();
  try {
    body();
  } catch (...) {
    // What Goexit throws belongs to its goroutine, and must not be kept.
    if (already_exiting || !InGoexit()) exception_ = std::current_exception();
    exited_ = exception_ == nullptr;
    table_->Remove(*this);
    Announce();
    if (!exited_ && HasListeners()) {
      // They would wait for ever if this caller recovered.
      Go([exception = exception_] { std::rethrow_exception(exception); });
      Select();
    }
    throw;
  }
  table_->Remove(*this);
  return joined_;
}

void Flight::Await() {
  landed_.Recv();
  if (exited_) Goexit();
  if (exception_ != nullptr) std::rethrow_exception(exception_);
}

std::pair<std::shared_ptr<Flight>, bool> FlightTable::Join(
    std::string_view key, absl::FunctionRef<std::shared_ptr<Flight>()> make,
    absl::FunctionRef<void(Flight&)> board) {
  const std::lock_guard hold(mu_);
  const auto entry = flights_.find(key);
  std::shared_ptr<Flight> flight =
      entry == flights_.end() ? nullptr : entry->second.lock();
  const bool is_new = flight == nullptr;
  if (is_new) {
    flight = make();
    flight->table_ = shared_from_this();
    flight->key_ = key;
    flights_[flight->key_] = flight;
  }
  flight->joined_ = !is_new;
  board(*flight);
  return {std::move(flight), is_new};
}

void FlightTable::Forget(std::string_view key) {
  const std::lock_guard hold(mu_);
  const auto entry = flights_.find(key);
  if (entry != flights_.end()) flights_.erase(entry);
}

void FlightTable::Remove(const Flight& flight) {
  const std::lock_guard hold(mu_);
  const auto entry = flights_.find(flight.key_);
  if (entry != flights_.end() && entry->second.lock().get() == &flight) {
    flights_.erase(entry);
  }
}

}  // namespace gort::internal
