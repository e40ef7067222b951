#include "gort/examples/ports/dirhash/cpp/hash.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <functional>
#include <memory>
#include <span>
#include <system_error>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "gort/chan/chan.h"
#include "gort/errors/errors.h"
#include "gort/gort.h"
#include "gort/io/io.h"
#include "gort/os/os.h"
#include "gort/sync/sync.h"
#include "gort/xsync/errgroup.h"

namespace dirhash {
namespace {

namespace context = gort::context;
namespace errgroup = gort::errgroup;
namespace errors = gort::errors;
namespace io = gort::io;
namespace os = gort::os;
namespace sync = gort::sync;
namespace fs = std::filesystem;
using gort::Defers;
using gort::Go;
using gort::MakeChan;
using gort::Recv;
using gort::Select;
using gort::Send;
using gort::SendChan;

using Buffer = std::array<unsigned char, 64 << 10>;

sync::Pool<Buffer> buffers{[] { return std::make_unique<Buffer>(); }};

template <typename T>
absl::Status SendOrQuit(const context::Context& ctx, SendChan<T> out, T value) {
  if (Select(Send(out, std::move(value)), Recv(ctx.Done())) == 1) {
    return ctx.Err();
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<fs::directory_entry>> ReadDir(const fs::path& dir) {
  try {
    return std::vector<fs::directory_entry>(fs::directory_iterator(dir), {});
  } catch (const fs::filesystem_error& error) {
    return errors::FromErrno(error.code().value(), dir.string());
  }
}

// Sends the path of each regular file. A directory gets its own goroutine if
// one is free.
absl::Status Walk(const Hasher& h, const context::Context& parent,
                  SendChan<std::string> paths) {
  auto [group, ctx] = errgroup::WithContext(parent);
  group.SetLimit(h.workers);
  std::function<absl::Status(const fs::path&)> visit;
  visit = [&](const fs::path& dir) -> absl::Status {
    if (!ctx.Err().ok()) return ctx.Err();
    const auto children = ReadDir(dir.empty() ? h.root : h.root / dir);
    if (!children.ok()) return children.status();
    for (const fs::directory_entry& child : *children) {
      const fs::path base = child.path().filename(), name = dir / base;
      if (fnmatch(h.skip.c_str(), base.c_str(), 0) == 0) continue;
      std::error_code vanished;
      const fs::file_status type = child.symlink_status(vanished);
      absl::Status err;
      if (fs::is_regular_file(type)) {
        err = SendOrQuit(ctx, paths, name.string());
      } else if (fs::is_directory(type) &&
                 !group.TryGo([&visit, name] { return visit(name); })) {
        err = visit(name);
      }
      if (!err.ok()) return err;
    }
    return absl::OkStatus();
  };
  group.Go([&] { return visit(""); });
  return group.Wait();
}

// errors::Unwrap strips the operation and the path from a file's error.
absl::StatusOr<Entry> HashFile(const Hasher& h, const context::Context& ctx,
                               const std::string& name) {
  const absl::StatusOr<os::File> file = os::Open(h.root / name);
  if (!file.ok()) return errors::Unwrap(file.status());
  std::unique_ptr<Buffer> buffer = buffers.Get();
  Defers defer;  // After `buffer`, which a deferred call uses.
  defer.Add([&] { buffers.Put(std::move(buffer)); });

  Entry entry = {.path = name, .hash = 0xcbf29ce484222325};
  while (ctx.Err().ok()) {
    const auto [n, err] = file->Read(*buffer);
    if (err == io::Eof) return entry;
    if (!err.ok()) return errors::Unwrap(err);
    if (entry.size += n; entry.size > h.max_size) {
      return absl::OutOfRangeError(
          absl::StrCat("larger than ", h.max_size, " bytes"));
    }
    for (unsigned char byte : std::span(buffer->data(), n)) {
      entry.hash = (entry.hash ^ byte) * 0x100000001b3;
    }
  }
  return ctx.Err();
}

}  // namespace

absl::StatusOr<std::vector<Entry>> Hasher::Run(context::Context parent) const {
  auto [group, ctx] = errgroup::WithContext(parent);
  auto paths = MakeChan<std::string>(64);
  group.Go([&] {
    Defers defer;
    defer.Add([&] { paths.Close(); });
    return Walk(*this, ctx, paths);
  });

  auto results = MakeChan<Entry>();
  for (int i = 0; i < workers; ++i) {
    group.Go([&]() -> absl::Status {
      for (const std::string& name : paths) {
        absl::StatusOr<Entry> entry = HashFile(*this, ctx, name);
        if (!entry.ok()) return errors::Wrap(entry.status(), name);
        absl::Status err = SendOrQuit<Entry>(ctx, results, *std::move(entry));
        if (!err.ok()) return err;
      }
      return absl::OkStatus();
    });
  }
  absl::Status err;
  // `results` is copied, since this function may return during Close.
  Go([&, results] {
    err = group.Wait();
    results.Close();
  });

  std::vector<Entry> entries;
  for (Entry entry : results) entries.push_back(std::move(entry));
  if (!err.ok()) return err;
  std::ranges::sort(entries, {}, &Entry::path);
  return entries;
}

}  // namespace dirhash
