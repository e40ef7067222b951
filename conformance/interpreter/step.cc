#include "gort/conformance/interpreter/step.h"

#include <mutex>
#include <stdexcept>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/time/time.h"
#include "gort/errors/errors.h"
#include "gort/gort.h"
#include "gort/panic.h"

namespace gort::conformance {
namespace {

Operations AllOperations() {
  Operations all = {
      {"panic", [](Step& s) { throw Panic(s.Word()); }},
      {"goexit", [](Step&) { Goexit(); }},
  };
  all.merge(ChannelOperations());
  all.merge(SyncOperations());
  all.merge(SharedOperations());
  all.merge(TimeOperations());
  all.merge(ContextOperations());
  all.merge(ErrorOperations());
  all.merge(StreamOperations());
  all.merge(XsyncOperations());
  all.merge(FileOperations());
  return all;
}

const Operations kOperations = AllOperations();

}  // namespace

std::string ShowError(const absl::Status& error) {
  if (error.ok()) return "none";
  return absl::StrReplaceAll(error.message(), {{"\n", "|"}});
}

Step::Step(World& world, int number, const std::string& line)
    : world_(&world), number_(number), words_(absl::StrSplit(line, ' ')) {}

bool Step::MayEndProcess() const {
  return words_.front() == "unrecovered" || words_.front() == "stray_unlock";
}

time::Duration Step::Duration() {
  const std::string word = Word();
  absl::Duration parsed;
  if (!absl::ParseDuration(word, &parsed)) {
    throw std::invalid_argument("bad duration " + word);
  }
  const time::Duration duration = absl::ToChronoNanoseconds(parsed);
  if (duration <= kShortDuration) world_->timer_due_soon = true;
  return duration;
}

absl::Status Step::Failure() {
  const std::string text = Word();
  if (text == "nil") return absl::OkStatus();
  if (text == "EOF") return io::Eof;
  if (text == "canceled") return context::Canceled;
  return errors::New(text);
}

std::string Step::Perform() {
  const std::string name = Word();
  const auto found = kOperations.find(name);
  if (found == kOperations.end()) {
    throw std::invalid_argument("unknown operation " + name);
  }
  return found->second(*this);
}

void Step::PerformAndLog() {
  std::string result = "goexit";
  const absl::Cleanup log = [&] { Log(result); };
  if (words_.at(next_) == "unrecovered") {
    ++next_;
    result = Perform();
    return;
  }
  try {
    result = Perform();
  } catch (const Panic& panic) {
    result = absl::StrCat("panic: ", panic.what());
  }
}

std::function<void()> Step::Callback() const {
  return [step = *this] { step.Log("called"); };
}

void Step::Log(const std::string& text) const {
  const std::lock_guard hold(world_->log_mutex);
  world_->events.emplace(number_, text);
}

}  // namespace gort::conformance
