// The secret that the members of an encrypted stream or team share.
#pragma once

#include <array>
#include <cstddef>
#include <string>
#include <string_view>

#include <verbcast/export.h>

namespace verbcast {

/// A group key of 256 bits. It keeps strangers out; it does not stop members from forging each
/// other's packets. No Error or log line ever shows a key.
class VERBCAST_API Key {
 public:
  static constexpr std::size_t size = 32;
  using Material = std::array<std::byte, size>;

  /// `bytes` must be random. A password is no key.
  explicit Key(const Material& bytes) noexcept : bytes_(bytes) {}
  Key(const Key&) = default;
  Key& operator=(const Key&) = default;
  /// Overwrites the key's bytes.
  ~Key();

  /// From the kernel's random bits. Throws Error.
  static Key generate();
  /// Throws Error unless `text` is 64 hexadecimal digits. White space around them does not count,
  /// nor does a byte order mark.
  static Key parse(std::string_view text);
  /// Parses a file, or a pipe up to its end. Throws Error; with permission_denied if other users
  /// may read or write the file.
  static Key load(const std::string& path);

  /// What parse() takes.
  [[nodiscard]] std::string to_string() const;
  [[nodiscard]] const Material& bytes() const noexcept { return bytes_; }

 private:
  Material bytes_;
};

}  // namespace verbcast
