// One line of a script, and the operations that it can name.

#ifndef GORT_CONFORMANCE_INTERPRETER_STEP_H_
#define GORT_CONFORMANCE_INTERPRETER_STEP_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "gort/conformance/interpreter/world.h"

namespace gort::conformance {

// Operations consume its words in order. C++ evaluates arguments in any order,
// so no call may have two that do.
class Step {
 public:
  Step(World& world, int number, const std::string& line);

  World& world() const { return *world_; }
  int number() const { return number_; }
  bool AtEnd() const { return next_ == words_.size(); }
  bool MayEndProcess() const;
  bool UsesFiles() const { return words_.at(0).starts_with("file_"); }

  std::string Word() { return words_.at(next_++); }
  int Int() { return std::stoi(Word()); }
  time::Duration Duration();
  absl::Status Failure();

  // The object of a kind whose slot is the next word.
  template <typename Slots, typename Owner>
  auto& Slot(Slots Owner::* slots) {
    return (world_->*slots).at(Int());
  }

  // Runs the operation that the remaining words name.
  std::string Perform();
  void PerformAndLog();

  // A function that logs each call of it under this step.
  std::function<void()> Callback() const;

 private:
  void Log(const std::string& text) const;

  World* world_;
  int number_;
  std::vector<std::string> words_;
  size_t next_ = 0;
};

inline std::string ShowBool(bool value) { return value ? "true" : "false"; }

// A function of a step, with its result as the transcript shows it.
class Operation {
 public:
  template <typename Fn>
  Operation(Fn fn)
      : run_([fn](Step& step) -> std::string {
          using Result = decltype(fn(step));
          if constexpr (std::is_void_v<Result>) {
            fn(step);
            return "ok";
          } else if constexpr (std::is_same_v<Result, bool>) {
            return ShowBool(fn(step));
          } else {
            return fn(step);
          }
        }) {}

  std::string operator()(Step& step) const { return run_(step); }

 private:
  std::function<std::string(Step&)> run_;
};

using Operations = std::map<std::string, Operation>;

Operations ChannelOperations();
Operations SyncOperations();
Operations SharedOperations();
Operations TimeOperations();
Operations ContextOperations();
Operations ErrorOperations();
Operations StreamOperations();
Operations XsyncOperations();
Operations FileOperations();

std::string ShowError(const absl::Status& error);

// Bytes are written in hexadecimal, after an x.
std::string NextBytes(Step& s);
std::string Hex(std::string_view data);

template <typename T>
std::string ShowFound(const std::optional<T>& value) {
  return value ? absl::StrCat(*value) : "none";
}

template <typename Channel>
std::string ShowSize(const Channel& channel) {
  return absl::StrCat(channel.Len(), "/", channel.Cap());
}

}  // namespace gort::conformance

#endif  // GORT_CONFORMANCE_INTERPRETER_STEP_H_
