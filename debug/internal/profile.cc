// Profiles in the format of pprof: a gzipped perftools.profiles.Profile.

#include <sys/auxv.h>

#include <cmath>
#include <cstdint>
#include <ctime>
#include <initializer_list>
#include <map>
#include <ostream>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "gort/debug/debug.h"
#include "gort/debug/internal/contention.h"
#include "gort/internal/base/os.h"
#include "gort/internal/report/dump.h"
#include "gort/internal/report/traceback.h"

namespace gort::debug::internal {
namespace {

using gort::internal::Frame;
using gort::internal::LoadedSegment;

uint32_t Crc32(std::string_view data) {
  uint32_t crc = ~uint32_t{0};
  for (const char byte : data) {
    crc ^= static_cast<unsigned char>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1) * 0xedb8'8320;
  }
  return ~crc;
}

void AppendLittleEndian(std::string& out, size_t number, int bytes) {
  for (; bytes > 0; --bytes, number >>= 8) out += static_cast<char>(number);
}

// The gzip container (RFC 1952), which profile.proto requires of files. It
// stores `data` uncompressed: profiles are small, and this needs no zlib.
std::string Gzip(std::string_view data) {
  constexpr size_t kLargestBlock = 0xffff;
  // The magic number, "deflate", no flags, no time, no hints, and "Unix".
  std::string out("\x1f\x8b\x08\0\0\0\0\0\0\x03", 10);
  std::string_view rest = data;
  do {
    const std::string_view block = rest.substr(0, kLargestBlock);
    rest.remove_prefix(block.size());
    out += rest.empty() ? '\1' : '\0';  // Whether it is the last.
    AppendLittleEndian(out, block.size(), 2);
    AppendLittleEndian(out, ~block.size(), 2);
    out += block;
  } while (!rest.empty());
  AppendLittleEndian(out, Crc32(data), 4);
  AppendLittleEndian(out, data.size(), 4);
  return out;
}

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

  std::string_view bytes() const { return bytes_; }

 private:
  void AddVarint(uint64_t number) {
    for (; number >= 0x80; number >>= 7)
      bytes_ += static_cast<char>(number | 0x80);
    bytes_ += static_cast<char>(number);
  }

  std::string bytes_;
};

// What the goroutines or waits of one sample have in common.
struct Group {
  std::vector<uintptr_t> pcs;
  uintptr_t created_by = 0;
  std::string_view state = {};
  std::string name = {};

  auto operator<=>(const Group&) const = default;
};

struct ValueType {
  std::string_view type;
  std::string_view unit;
};

// Each of the profile's tables gains an entry when that is first referred to.
class ProfileBuilder {
 public:
  explicit ProfileBuilder(std::initializer_list<ValueType> types) {
    StringIndex("");
    for (const ValueType& type : types) {
      profile_.Add(/*sample_type*/ 1, Encode(type));
    }
    profile_.Add(/*period_type*/ 11, Encode(*types.begin()));
    profile_.Add(/*period*/ 12, 1);
    profile_.Add(
        /*time_nanos*/ 9,
        static_cast<uint64_t>(gort::internal::ReadClock(CLOCK_REALTIME)));
    // pprof takes the first mapping for the program.
    MappingId(getauxval(AT_ENTRY));
  }

  void AddSample(const Group& group, std::initializer_list<uint64_t> values) {
    Message sample;
    gort::internal::NameFrames(group.pcs, group.created_by, /*verbose=*/false,
                               [&](const Frame& frame) {
                                 sample.Add(/*location_id*/ 1,
                                            LocationId(frame));
                               });
    for (const uint64_t value : values) sample.Add(/*value*/ 2, value);
    if (!group.state.empty()) AddLabel(sample, "state", group.state);
    if (!group.name.empty()) AddLabel(sample, "name", group.name);
    profile_.Add(/*sample*/ 2, sample);
  }

  absl::Status Write(std::ostream& out, const std::string& kind) const {
    const std::string file = Gzip(profile_.bytes());
    if (out.write(file.data(), std::ssize(file)).flush())
      return absl::OkStatus();
    return absl::DataLossError("cannot write the " + kind + " profile");
  }

 private:
  // Returns the key's number, counting from 1, and whether it is new.
  template <typename Key>
  static std::pair<uint64_t, bool> Enter(std::map<Key, uint64_t>& table,
                                         Key key) {
    const auto [entry, added] = table.emplace(std::move(key), table.size() + 1);
    return {entry->second, added};
  }

  Message Encode(const ValueType& value) {
    Message message;
    message.Add(/*type*/ 1, StringIndex(value.type));
    message.Add(/*unit*/ 2, StringIndex(value.unit));
    return message;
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

  uint64_t FunctionId(const Frame& frame) {
    const uint64_t name = StringIndex(frame.function);
    const uint64_t file = StringIndex(frame.file);
    const auto [id, added] = Enter(functions_, {name, file});
    if (added) {
      profile_.Add(/*function*/ 5, Message()
                                       .Add(/*id*/ 1, id)
                                       .Add(/*name*/ 2, name)
                                       .Add(/*filename*/ 4, file));
    }
    return id;
  }

  // 0 if there is none.
  uint64_t MappingId(uintptr_t pc) {
    uint64_t found = 0;
    gort::internal::FindSegment(pc, [&](const LoadedSegment& segment) {
      const auto begin = reinterpret_cast<uint64_t>(segment.begin);
      const auto [id, added] = Enter(mappings_, begin);
      found = id;
      if (!added) return;
      profile_.Add(/*mapping*/ 3,
                   Message()
                       .Add(/*id*/ 1, id)
                       .Add(/*memory_start*/ 2, begin)
                       .Add(/*memory_limit*/ 3, begin + segment.size)
                       .Add(/*file_offset*/ 4, segment.file_offset)
                       .Add(/*filename*/ 5, StringIndex(segment.object))
                       .Add(/*has_functions*/ 7, 1));
    });
    return found;
  }

  uint64_t LocationId(const Frame& frame) {
    const uint64_t function = FunctionId(frame);
    const auto line = static_cast<uint64_t>(frame.line);
    const auto [id, added] = Enter(locations_, {frame.pc, function, line});
    if (added) {
      profile_.Add(
          /*location*/ 4,
          Message()
              .Add(/*id*/ 1, id)
              .Add(/*mapping_id*/ 2, MappingId(frame.pc))
              .Add(/*address*/ 3, frame.pc)
              .Add(/*line*/ 4, Message()
                                   .Add(/*function_id*/ 1, function)
                                   .Add(/*line*/ 2, line)));
    }
    return id;
  }

  Message profile_;
  std::map<std::string, uint64_t> strings_;
  std::map<std::pair<uint64_t, uint64_t>, uint64_t> functions_;
  std::map<uint64_t, uint64_t> mappings_;
  std::map<std::tuple<uintptr_t, uint64_t, uint64_t>, uint64_t> locations_;
};

ProfileBuilder ProfileOf(const Contentions& contentions) {
  ProfileBuilder builder({{"contentions", "count"}, {"delay", "nanoseconds"}});
  for (const auto& [pcs, total] : contentions) {
    builder.AddSample({.pcs = pcs},
                      {static_cast<uint64_t>(std::llround(total.count)),
                       static_cast<uint64_t>(std::llround(total.nanos))});
  }
  return builder;
}

}  // namespace
}  // namespace gort::debug::internal

namespace gort::debug {

absl::Status WriteGoroutineProfile(std::ostream& out) {
  std::map<internal::Group, uint64_t> counts;
  gort::internal::VisitSnapshots([&](const gort::internal::Snapshot& snapshot) {
    const std::span<const uintptr_t> pcs = snapshot.traceback.unbroken_pcs();
    ++counts[{.pcs = {pcs.begin(), pcs.end()},
              .created_by = snapshot.created_by,
              .state = StateText(snapshot.status, snapshot.wait_reason),
              .name = std::string(snapshot.name.view())}];
  });
  internal::ProfileBuilder builder({{"goroutine", "count"}});
  for (const auto& [group, count] : counts) builder.AddSample(group, {count});
  return builder.Write(out, "goroutine");
}

absl::Status WriteBlockProfile(std::ostream& out) {
  return internal::ProfileOf(internal::BlockSamples()).Write(out, "block");
}

absl::Status WriteMutexProfile(std::ostream& out) {
  return internal::ProfileOf(internal::MutexSamples()).Write(out, "mutex");
}

}  // namespace gort::debug
