#include "gort/debug/internal/profile.h"

#include <sys/auxv.h>

#include <cstdint>
#include <ctime>
#include <map>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "gort/internal/base/os.h"
#include "gort/internal/report/dump.h"
#include "gort/internal/report/symbols.h"

namespace gort::debug::internal {
namespace {

using gort::internal::Frame;
using gort::internal::Segment;
using gort::internal::Snapshot;

// The protocol buffer wire format. Fields are named where they are written.
class Message {
 public:
  Message& Add(uint32_t field, uint64_t number) {
    AddVarint(field << 3);
    AddVarint(number);
    return *this;
  }
  Message& Add(uint32_t field, std::string_view bytes) {
    AddVarint(field << 3 | 2);
    AddVarint(bytes.size());
    bytes_ += bytes;
    return *this;
  }
  Message& Add(uint32_t field, const Message& message) {
    return Add(field, message.bytes_);
  }

  std::string Take() { return std::move(bytes_); }

 private:
  void AddVarint(uint64_t number) {
    for (; number >= 0x80; number >>= 7)
      bytes_ += static_cast<char>(number | 0x80);
    bytes_ += static_cast<char>(number);
  }

  std::string bytes_;
};

// What the goroutines of one sample have in common.
struct Group {
  std::vector<uintptr_t> pcs;
  uintptr_t created_by;
  std::string_view state;
  std::string name;

  auto operator<=>(const Group&) const = default;
};

// Each of the profile's tables gains an entry when that is first referred to.
class ProfileBuilder {
 public:
  ProfileBuilder() {
    StringIndex("");
    Message type;
    type.Add(/*type*/ 1, StringIndex("goroutine"));
    type.Add(/*unit*/ 2, StringIndex("count"));
    profile_.Add(/*sample_type*/ 1, type).Add(/*period_type*/ 11, type);
    profile_.Add(/*period*/ 12, 1);
    profile_.Add(
        /*time_nanos*/ 9,
        static_cast<uint64_t>(gort::internal::ReadClock(CLOCK_REALTIME)));
    // pprof takes the first mapping for the program.
    MappingId(getauxval(AT_ENTRY));
  }

  void AddSample(const Group& group, uint64_t count) {
    Message sample;
    gort::internal::NameFrames(group.pcs, group.created_by, /*verbose=*/false,
                               [&](const Frame& frame) {
                                 sample.Add(/*location_id*/ 1,
                                            LocationId(frame));
                               });
    sample.Add(/*value*/ 2, count);
    AddLabel(sample, "state", group.state);
    if (!group.name.empty()) AddLabel(sample, "name", group.name);
    profile_.Add(/*sample*/ 2, sample);
  }

  std::string Take() { return profile_.Take(); }

 private:
  // Returns the key's number, counting from 1, and whether it is new.
  template <typename Key>
  static std::pair<uint64_t, bool> Enter(std::map<Key, uint64_t>& table,
                                         Key key) {
    const auto [entry, added] = table.emplace(std::move(key), table.size() + 1);
    return {entry->second, added};
  }

  void AddLabel(Message& sample, std::string_view key, std::string_view text) {
    sample.Add(/*label*/ 3, Message()
                                .Add(/*key*/ 1, StringIndex(key))
                                .Add(/*str*/ 2, StringIndex(text)));
  }

  uint64_t StringIndex(std::string_view text) {
    const auto [number, added] = Enter(strings_, std::string(text));
    if (added)
      profile_.Add(/*string_table*/ 6, gort::internal::ValidUtf8(text));
    return number - 1;
  }

  uint64_t FunctionId(std::string_view name) {
    const uint64_t index = StringIndex(name);
    const auto [id, added] = Enter(functions_, index);
    if (added) {
      profile_.Add(/*function*/ 5,
                   Message().Add(/*id*/ 1, id).Add(/*name*/ 2, index));
    }
    return id;
  }

  // 0 if there is none.
  uint64_t MappingId(uintptr_t pc) {
    uint64_t found = 0;
    gort::internal::FindSegment(pc, [&](const Segment& segment) {
      const auto [id, added] = Enter<uint64_t>(mappings_, segment.begin);
      found = id;
      if (!added) return;
      profile_.Add(/*mapping*/ 3,
                   Message()
                       .Add(/*id*/ 1, id)
                       .Add(/*memory_start*/ 2, segment.begin)
                       .Add(/*memory_limit*/ 3, segment.end)
                       .Add(/*file_offset*/ 4, segment.file_offset)
                       .Add(/*filename*/ 5, StringIndex(segment.path))
                       .Add(/*has_functions*/ 7, 1));
    });
    return found;
  }

  uint64_t LocationId(const Frame& frame) {
    const uint64_t function = FunctionId(frame.function);
    const auto [id, added] = Enter(locations_, {frame.pc, function});
    if (added) {
      profile_.Add(
          /*location*/ 4,
          Message()
              .Add(/*id*/ 1, id)
              .Add(/*mapping_id*/ 2, MappingId(frame.pc))
              .Add(/*address*/ 3, frame.pc)
              .Add(/*line*/ 4, Message().Add(/*function_id*/ 1, function)));
    }
    return id;
  }

  Message profile_;
  std::map<std::string, uint64_t> strings_;
  std::map<uint64_t, uint64_t> functions_;
  std::map<uint64_t, uint64_t> mappings_;
  std::map<std::pair<uintptr_t, uint64_t>, uint64_t> locations_;
};

}  // namespace

std::string GoroutineProfile() {
  std::map<Group, uint64_t> counts;
  gort::internal::VisitSnapshots([&](const Snapshot& snapshot) {
    std::span<const uintptr_t> pcs = snapshot.traceback.pcs();
    // The frames on the two sides of a gap did not call each other.
    if (snapshot.traceback.elided() > 0) {
      pcs = pcs.first(gort::internal::Traceback::kEnd);
    }
    ++counts[{.pcs = {pcs.begin(), pcs.end()},
              .created_by = snapshot.created_by,
              .state = StateText(snapshot.status, snapshot.wait_reason),
              .name = std::string(snapshot.name.view())}];
  });
  ProfileBuilder builder;
  for (const auto& [group, count] : counts) builder.AddSample(group, count);
  return builder.Take();
}

}  // namespace gort::debug::internal
