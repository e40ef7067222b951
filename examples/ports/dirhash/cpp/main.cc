// Hashes the files of a directory tree in parallel. A port of ../go.

#include <array>
#include <chrono>
#include <cstdint>
#include <iostream>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "gort/context/context.h"
#include "gort/examples/ports/dirhash/cpp/hash.h"
#include "gort/gort.h"
#include "gort/time/time.h"
#include "gort/xsync/errgroup.h"

namespace dirhash {
namespace {

namespace context = gort::context;
namespace errgroup = gort::errgroup;
namespace time = gort::time;
using gort::Defers;
using namespace std::chrono_literals;

constexpr char kUsage[] = R"(usage: dirhash [OPTION...] list DIR
       dirhash [OPTION...] duplicates DIR
       dirhash [OPTION...] compare DIR DIR
options: --workers=N (1 to 1000) --skip=PATTERN --max-size=BYTES --timeout=MS
)";

using Tree = std::vector<Entry>;

struct Options {
  Hasher hasher;
  time::Duration timeout = 24h;
  std::string command;
  std::vector<std::string> roots;
};

std::optional<Options> ParseOptions(std::span<const std::string> args) {
  Options o;
  for (; !args.empty() && args[0].starts_with("--"); args = args.subspan(1)) {
    const std::pair<std::string, std::string> parts =
        absl::StrSplit(args[0], absl::MaxSplits('=', 1));
    const auto& [name, value] = parts;
    int64_t number;
    if (name == "--skip") {
      o.hasher.skip = value;
    } else if (!absl::SimpleAtoi(value, &number) || number < 0) {
      return std::nullopt;
    } else if (name == "--workers" && number >= 1 && number <= 1000) {
      o.hasher.workers = static_cast<int>(number);
    } else if (name == "--max-size") {
      o.hasher.max_size = number;
    } else if (name == "--timeout" && number <= INT32_MAX) {
      o.timeout = number * 1ms;
    } else {
      return std::nullopt;
    }
  }
  if (args.size() < 2) return std::nullopt;
  o.command = args[0];
  o.roots.assign(args.begin() + 1, args.end());
  std::map<std::string, size_t> roots = {
      {"list", 1}, {"duplicates", 1}, {"compare", 2}};
  if (o.roots.size() != roots[o.command]) return std::nullopt;
  return o;
}

// Hashes all the roots at once.
absl::StatusOr<std::vector<Tree>> HashTrees(const Options& o) {
  Defers defer;
  auto [timed, cancel] = context::WithTimeout(context::Background(), o.timeout);
  defer.Add(cancel);
  auto [group, ctx] = errgroup::WithContext(timed);
  std::vector<Tree> trees(o.roots.size());
  for (size_t i = 0; i < trees.size(); ++i) {
    // Unlike in Go, all iterations share `i`, so it is copied.
    group.Go([&, i] {
      Hasher hasher = o.hasher;
      hasher.root = o.roots[i];
      absl::StatusOr<Tree> tree = hasher.Run(ctx);
      if (tree.ok()) trees[i] = std::move(*tree);
      return tree.status();
    });
  }
  if (absl::Status err = group.Wait(); !err.ok()) return err;
  return trees;
}

void List(const Tree& entries) {
  int64_t bytes = 0;
  for (const Entry& entry : entries) {
    absl::PrintF("%016x %d %s\n", entry.hash, entry.size, entry.path);
    bytes += entry.size;
  }
  absl::PrintF("%d files, %d bytes\n", entries.size(), bytes);
}

// Stands for what is in a file: its size and hash.
using Content = std::pair<int64_t, uint64_t>;

void Duplicates(const Tree& entries) {
  std::map<Content, std::vector<std::string>> paths;
  for (const Entry& entry : entries) {
    paths[{entry.size, entry.hash}].push_back(entry.path);
  }
  int64_t wasted = 0;
  for (const Entry& entry : entries) {
    const std::vector<std::string>& same = paths[{entry.size, entry.hash}];
    if (same[0] != entry.path) {
      wasted += entry.size;
    } else if (same.size() > 1) {
      absl::PrintF("%s\n", absl::StrJoin(same, " = "));
    }
  }
  absl::PrintF("%d bytes in copies\n", wasted);
}

absl::Status Compare(const std::vector<Tree>& trees) {
  std::map<std::string, std::array<std::optional<Content>, 2>> sides;
  for (int side : {0, 1}) {
    for (const Entry& entry : trees[side]) {
      sides[entry.path][side] = Content(entry.size, entry.hash);
    }
  }
  absl::Status err;
  for (const auto& [path, pair] : sides) {
    if (pair[0] == pair[1]) continue;
    const char* change = !pair[0] ? "added" : !pair[1] ? "removed" : "changed";
    absl::PrintF("%s %s\n", change, path);
    err = absl::FailedPreconditionError("the trees differ");
  }
  return err;
}

absl::Status Run(const Options& o) {
  const absl::StatusOr<std::vector<Tree>> trees = HashTrees(o);
  if (!trees.ok()) return trees.status();
  if (o.command == "list") List(trees->front());
  if (o.command == "duplicates") Duplicates(trees->front());
  if (o.command == "compare") return Compare(*trees);
  return absl::OkStatus();
}

}  // namespace
}  // namespace dirhash

int main(int argc, char** argv) {
  const auto options =
      dirhash::ParseOptions(std::vector<std::string>(argv + 1, argv + argc));
  if (!options) {
    std::cerr << dirhash::kUsage;
    return 2;
  }
  return gort::Main([&] {
    absl::Status err = dirhash::Run(*options);
    if (absl::IsDeadlineExceeded(err)) err = absl::UnknownError("timed out");
    if (err.ok()) return 0;
    std::cerr << "dirhash: " << err.message() << "\n";
    return 1;
  });
}
