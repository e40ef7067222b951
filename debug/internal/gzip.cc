#include "gort/debug/internal/gzip.h"

#include <cstddef>
#include <cstdint>

namespace gort::debug::internal {
namespace {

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

}  // namespace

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

}  // namespace gort::debug::internal
