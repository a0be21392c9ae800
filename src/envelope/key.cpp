#include <verbcast/key.hpp>

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <charconv>
#include <cstring>

#include <fmt/format.h>

#include "base/descriptor.hpp"
#include "base/environment.hpp"
#include "base/random.hpp"
#include "base/text.hpp"
#include "envelope/default_key.hpp"

namespace verbcast {
namespace detail {
namespace {

constexpr std::size_t key_digits = 2 * Key::size;
constexpr std::string_view hex_digits = "0123456789abcdefABCDEF";

/// Why `digits` is no key, without quoting any of it. Empty if it is one.
std::string fault_of_key(std::string_view digits) {
  if (digits.empty()) return "it is empty";
  if (digits.find('\0') != std::string_view::npos) return "it is binary or UTF-16, not plain text";
  if (digits.find_first_of("\r\n") != std::string_view::npos) return "it has more than one line";
  if (const std::size_t at = digits.find_first_not_of(hex_digits); at != std::string_view::npos)
    return fmt::format("character {} is not a hexadecimal digit", at + 1);
  return digits.size() == key_digits ? "" : fmt::format("it has {} digits", digits.size());
}

/// `origin` names the text in an Error.
Key parse_key(std::string_view text, std::string_view origin) {
  const std::string_view digits = trimmed(text);
  if (const std::string fault = fault_of_key(digits); !fault.empty()) {
    throw make_error(Status::invalid_argument,
                     "{} is not a key: {}; a key is {} hexadecimal digits, as `verbcast keygen` "
                     "prints them",
                     origin, fault, key_digits);
  }
  Key::Material bytes{};
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    std::uint8_t value = 0;
    std::from_chars(&digits[2 * i], &digits[2 * i] + 2, value, 16);
    bytes[i] = std::byte{value};
  }
  return Key(bytes);
}

Descriptor open_key_file(const std::string& path) {
  Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY));
  if (!file && fault_of_key(trimmed(path)).empty()) {
    throw Error(Status::invalid_argument,
                "a key was given in place of its file's name; put the key into a file, and name "
                "that");
  }
  struct stat status{};
  if (!file || fstat(file.get(), &status) < 0)
    throw errno_error("open the key file " + quoted(path));
  const bool holds_data = S_ISREG(status.st_mode) || S_ISFIFO(status.st_mode);
  if (holds_data && (status.st_mode & (S_IRGRP | S_IWGRP | S_IROTH | S_IWOTH)) != 0) {
    throw make_error(
        Status::permission_denied,
        "other users have access to the key file {} (mode {:03o}); run chmod 600 on it",
        quoted(path), status.st_mode & ACCESSPERMS);
  }
  return file;
}

/// Room for a key with white space around it, wiped after use.
struct KeyFileText {
  KeyFileText() = default;
  KeyFileText(const KeyFileText&) = delete;
  KeyFileText& operator=(const KeyFileText&) = delete;
  ~KeyFileText() { explicit_bzero(characters.data(), characters.size()); }

  std::array<char, 4096> characters{};
};

}  // namespace

std::optional<Key> key_or_default(const std::optional<Key>& given) try {
  const std::string path(environment::text("VERBCAST_KEY_FILE"));
  return given || path.empty() ? given : Key::load(path);
} catch (const Error& error) {
  throw make_error(error.status(), "VERBCAST_KEY_FILE: {}", error.what());
}

}  // namespace detail

Key::~Key() { explicit_bzero(bytes_.data(), bytes_.size()); }

Key Key::generate() { return Key(detail::random_value<Material>()); }

Key Key::parse(std::string_view text) { return detail::parse_key(text, "the text"); }

Key Key::load(const std::string& path) {
  const detail::Descriptor file = detail::open_key_file(path);
  const std::string name = detail::quoted(path);
  detail::KeyFileText text;
  for (std::size_t filled = 0; filled < text.characters.size();) {
    const ssize_t count =
        read(file.get(), &text.characters[filled], text.characters.size() - filled);
    if (count == 0) return detail::parse_key({text.characters.data(), filled}, "the file " + name);
    if (count < 0 && errno != EINTR) throw detail::errno_error("read the key file " + name);
    filled += static_cast<std::size_t>(std::max<ssize_t>(count, 0));
  }
  throw detail::make_error(
      Status::invalid_argument,
      "the file {} is not a key: it is far too long; `verbcast keygen` prints one", name);
}

std::string Key::to_string() const { return fmt::format("{:02x}", fmt::join(bytes_, "")); }

}  // namespace verbcast
