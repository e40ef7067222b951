// What a bubble is told about channels and other objects, beside its schedule
// points.

#include <cstdint>
#include <map>
#include <string>

#include "absl/strings/str_cat.h"
#include "gort/internal/base/race.h"
#include "gort/testing/internal/test_bubble.h"

namespace gort::internal {
namespace {

// Under Test, which has no replay in which to walk the stacks.
constexpr int64_t kMostLocatedChannels = 10'000;

}  // namespace

void TestBubble::OnObject(ObjectEvent event, const void* object) {
  const RaceHidden hidden;
  if (event == ObjectEvent::kChannelMade) return NoteChannelMade(object);
  if (event == ObjectEvent::kChannelFreed) {
    const SpinLockHolder hold(objects_lock_);
    channels_.erase(object);
    return;
  }
  if (!explores()) return;
  const SpinLockHolder hold(lock_);
  Member* const self = CallingMember();
  if (event == ObjectEvent::kMade) {
    Record(LogEntry::Kind::kMade, /*value=*/0, {.object = object});
  } else if (event == ObjectEvent::kChanged) {
    Record(LogEntry::Kind::kTouch, 0, {.object = object});
  } else if (self != nullptr && IsLogging()) {
    run_.log->AddCase({object, event}, self->next_select);
  }
}

void TestBubble::OnSelected(int position) {
  if (!explores()) return;
  const SpinLockHolder hold(lock_);
  if (Member* const self = CallingMember()) {
    Record(LogEntry::Kind::kSelected, position, self->intent);
    self->next_select = {};  // Under a runtime lock there is no schedule point.
  }
}

void TestBubble::NoteChannelMade(const void* channel) {
  const bool located = explores() ? run_.plan.locate.has_value()
                                  : ++channels_made_ <= kMostLocatedChannels;
  const Site site = located ? SiteOfCaller() : kNoSite;
  if (const SpinLockHolder hold(objects_lock_); true) {
    channels_[channel] = site;
  }
  const SpinLockHolder hold(lock_);
  Record(LogEntry::Kind::kMade, /*value=*/1, {.site = site, .object = channel});
}

std::string TestBubble::DescribeLiveChannels() {
  const RaceHidden hidden;
  std::map<Site, int64_t> by_site;
  CallSites sites;
  if (const SpinLockHolder hold(objects_lock_); !failed()) {
    for (const auto& [channel, site] : channels_) ++by_site[site];
    sites = run_.log->sites();
  }
  std::map<std::string, int64_t> by_name;
  for (const auto& [site, count] : by_site) by_name[sites.Name(site)] += count;
  std::string text;
  for (const auto& [name, count] : by_name) {
    absl::StrAppend(&text, count, count == 1 ? " channel" : " channels",
                    name.empty() ? "" : " made at ", name, "\n");
  }
  return text;
}

}  // namespace gort::internal
