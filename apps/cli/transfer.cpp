#include "transfer.hpp"

#include <endian.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <cstdio>
#include <cstring>

#include <fmt/core.h>

namespace cli::transfer {
namespace {

constexpr std::string_view magic = "verbcast file 2\n";
constexpr std::uint64_t unknown_size = UINT64_MAX;
// The first byte of a trailer.
constexpr char whole = 0;
constexpr char failed = 1;

std::string big_endian(std::uint64_t value) {
  value = htobe64(value);
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::uint64_t from_big_endian(verbcast::Bytes bytes) noexcept {
  std::uint64_t value = 0;
  std::memcpy(&value, bytes.data(), sizeof value);
  return be64toh(value);
}

std::string in_units(std::uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} bytes", bytes);
  auto value = static_cast<double>(bytes) / 1024;
  const char* unit = "KMGTPE";
  while (value >= 1024) {
    value /= 1024;
    ++unit;
  }
  return fmt::format("{:.1f} {}iB", value, *unit);
}

}  // namespace

std::string Header::write() const {
  return std::string(magic) + big_endian(size.value_or(unknown_size)) + big_endian(mode);
}

std::optional<Header> Header::read(verbcast::Bytes message) {
  constexpr std::size_t field = sizeof(std::uint64_t);
  if (message.size() < magic.size() + (2 * field) || !verbcast::as_text(message).starts_with(magic))
    return std::nullopt;
  const std::uint64_t size = from_big_endian(message.subspan(magic.size()));
  return Header{
      size == unknown_size ? std::nullopt : std::optional(size),
      static_cast<unsigned>(from_big_endian(message.subspan(magic.size() + field)) & 0777)};
}

std::string failure_trailer(std::string_view reason) { return failed + std::string(reason); }

std::optional<std::string> read_failure(verbcast::Bytes trailer) {
  constexpr std::size_t longest = 200;
  const std::string_view text = verbcast::as_text(trailer);
  if (!text.starts_with(failed)) return std::nullopt;
  return std::string(text.substr(1, longest));
}

Digest::Digest() : state_(XXH3_createState(), XXH3_freeState) {
  if (!state_) throw std::bad_alloc();
  XXH3_128bits_reset(state_.get());
}

void Digest::add(verbcast::Bytes bytes) noexcept {
  XXH3_128bits_update(state_.get(), bytes.data(), bytes.size());
  size_ += bytes.size();
}

std::string Digest::trailer() const {
  const XXH128_hash_t hash = XXH3_128bits_digest(state_.get());
  return whole + big_endian(size_) + big_endian(hash.high64) + big_endian(hash.low64);
}

Meter::Meter(std::optional<std::uint64_t> total, bool wanted)
    : total_(total), visible_(wanted && isatty(STDERR_FILENO) == 1) {}

void Meter::show(std::uint64_t done) {
  if (!visible_ || Clock::now() - last_drawn_ < std::chrono::milliseconds(100)) return;
  last_drawn_ = Clock::now();
  std::string bar;
  if (total_ > 0U) {
    constexpr std::size_t width = 25;
    const double share =
        std::min(1.0, static_cast<double>(done) / static_cast<double>(total_.value_or(1)));
    bar =
        fmt::format("[{:<{}}] {:3.0f}% ", std::string(static_cast<std::size_t>(share * width), '#'),
                    width, share * 100);
  }
  std::fputs(fmt::format("\r{}{}\x1b[K", bar, summary(done)).c_str(), stderr);
  drawn_ = true;
}

void Meter::clear() {
  if (drawn_) std::fputs("\r\x1b[K", stderr);
  drawn_ = false;
}

double Meter::seconds() const noexcept {
  return std::chrono::duration<double>(Clock::now() - start_).count();
}

std::string Meter::summary(std::uint64_t done) const {
  const double elapsed = std::max(seconds(), 1e-6);
  return fmt::format("{} in {:.2f} s ({:.1f} Mbit/s)", in_units(done), elapsed,
                     static_cast<double>(done) * 8 / elapsed / 1e6);
}

}  // namespace cli::transfer
