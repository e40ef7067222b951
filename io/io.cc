#include "gort/io/io.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace gort::io {
namespace {

constexpr int64_t kCopyBytes = 32 << 10;

// A Write whose short count is always an error.
Result WriteAll(const Writer& writer, std::string_view data) {
  Result result = writer.Write(data);
  if (result.n < data.size()) result.err.Update(ErrShortWrite);
  return result;
}

struct Limited {
  Result Read(std::span<char> buffer) {
    if (left <= 0) return {0, Eof};
    Result result =
        reader.Read(buffer.first(std::min<size_t>(buffer.size(), left)));
    left -= static_cast<int64_t>(result.n);
    return result;
  }

  Reader reader;
  int64_t left;
};

struct Tee {
  Result Read(std::span<char> buffer) const {
    Result read = reader.Read(buffer);
    if (read.n == 0) return read;
    Result written = writer.Write({buffer.data(), read.n});
    return written.err.ok() ? read : written;
  }

  Reader reader;
  Writer writer;
};

// A list whose tail may be that of another, so that a loop of
// `r = MultiReader(prefix, r)` builds no chain of calls.
struct Sequence {
  struct Link {
    ~Link() {
      while (next.use_count() == 1) next = std::move(next->next);
    }

    std::optional<Reader> reader;  // None once it has ended.
    std::shared_ptr<Link> next;
  };

  Result Read(std::span<char> buffer) {
    for (; first != nullptr; first = first->next) {
      if (!first->reader.has_value()) continue;
      Result result = first->reader->Read(buffer);
      if (result.err != Eof) return result;
      first->reader.reset();
      if (result.n > 0) return first->next ? Result{result.n} : result;
    }
    return {0, Eof};
  }

  std::shared_ptr<Link> first;
};

struct Broadcast {
  Result Write(std::string_view data) const {
    for (const Writer& writer : writers) {
      if (Result result = WriteAll(writer, data); !result.err.ok()) {
        return result;
      }
    }
    return {data.size()};
  }

  std::vector<Writer> writers;
};

struct Unclosed {
  Result Read(std::span<char> buffer) const { return reader.Read(buffer); }
  static absl::Status Close() { return absl::OkStatus(); }

  Reader reader;
};

// Unlike a Buffer, it reports its end to an empty Read too.
struct Text {
  Result Read(std::span<char> buffer) {
    if (offset == text.size()) return {0, Eof};
    const size_t n = text.copy(buffer.data(), buffer.size(), offset);
    offset += n;
    return {n};
  }

  std::string text;
  size_t offset = 0;
};

}  // namespace

Result ReadAtLeast(const Reader& reader, std::span<char> buffer, size_t min) {
  if (min > buffer.size()) return {0, ErrShortBuffer};
  size_t total = 0;
  while (total < min) {
    const auto [n, err] = reader.Read(buffer.subspan(total));
    total += n;
    if (err.ok() || total >= min) continue;
    if (total > 0 && err == Eof) return {total, ErrUnexpectedEof};
    return {total, err};
  }
  return {total};
}

Result ReadFull(const Reader& reader, std::span<char> buffer) {
  return ReadAtLeast(reader, buffer, buffer.size());
}

absl::StatusOr<std::string> ReadAll(const Reader& reader) {
  std::string text;
  for (size_t total = 0;;) {
    if (total == text.size()) text.resize(total + total / 2 + 512);
    const auto [n, err] = reader.Read(std::span(text).subspan(total));
    total += n;
    if (err.ok()) continue;
    if (err != Eof) return err;
    text.resize(total);
    return text;
  }
}

Result Copy(const Writer& to, const Reader& from) {
  const Limited* const limited = from.As<Limited>();
  const size_t size = limited == nullptr
                          ? kCopyBytes
                          : std::clamp<int64_t>(limited->left, 1, kCopyBytes);
  const auto buffer = std::make_unique_for_overwrite<char[]>(size);
  for (size_t total = 0;;) {
    const auto [n, err] = from.Read({buffer.get(), size});
    if (n > 0) {
      const Result written = WriteAll(to, {buffer.get(), n});
      total += written.n;
      if (!written.err.ok()) return {total, written.err};
    }
    if (err == Eof) return {total};
    if (!err.ok()) return {total, err};
  }
}

Result CopyN(const Writer& to, const Reader& from, int64_t n) {
  Result result = Copy(to, LimitReader(from, n));
  if (std::cmp_equal(result.n, n)) return {result.n};
  if (n > 0) result.err.Update(Eof);
  return result;
}

Reader LimitReader(Reader reader, int64_t n) {
  return Limited{std::move(reader), n};
}

Reader TeeReader(Reader reader, Writer writer) {
  return Tee{std::move(reader), std::move(writer)};
}

Reader MultiReader(std::vector<Reader> readers) {
  Sequence all;
  if (!readers.empty() && readers.back().As<Sequence>() != nullptr) {
    all = *readers.back().As<Sequence>();
    readers.pop_back();
  }
  for (; !readers.empty(); readers.pop_back()) {
    auto link = std::make_shared<Sequence::Link>();
    link->reader = std::move(readers.back());
    link->next = std::move(all.first);
    all.first = std::move(link);
  }
  return all;
}

Writer MultiWriter(std::vector<Writer> writers) {
  // Flat, so that a loop of `w = MultiWriter(w, other)` builds no chain.
  std::vector<Writer> all;
  for (Writer& writer : writers) {
    if (const Broadcast* const nested = writer.As<Broadcast>()) {
      all.insert(all.end(), nested->writers.begin(), nested->writers.end());
    } else {
      all.push_back(std::move(writer));
    }
  }
  return Broadcast{std::move(all)};
}

ReadCloser NopCloser(Reader reader) { return Unclosed{std::move(reader)}; }

Reader NewStringReader(std::string text) { return Text{std::move(text)}; }

}  // namespace gort::io
