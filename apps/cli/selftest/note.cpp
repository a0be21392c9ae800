#include "note.hpp"

#include <random>

#include "base/codec.hpp"

namespace cli::selftest {
namespace {

struct Head {
  static constexpr std::uint32_t our_magic = 0x56435431;  // "VCT1"

  std::uint32_t magic = our_magic;
  Note::Kind kind{};
  std::uint64_t serial = 0;
  std::uint64_t from = 0;
  std::uint64_t number = 0;
  std::uint16_t text_size = 0;

  static constexpr void fields(auto& wire, auto& self) {
    wire(self.magic, self.kind, self.serial, self.from, self.number, self.text_size);
  }
};

}  // namespace

std::string to_bytes(const Note& note, std::size_t size) {
  constexpr std::size_t longest_text = 960;  // So that a note fits RoCE's usual 1,024 bytes.
  const std::string text = note.text.substr(0, longest_text);
  const auto head =
      verbcast::detail::encode(Head{Head::our_magic, note.kind, note.serial, note.from, note.number,
                                    static_cast<std::uint16_t>(text.size())});
  std::string bytes = std::string(verbcast::as_text(head)) + text;
  bytes.resize(std::max(bytes.size(), size));
  return bytes;
}

std::optional<Note> read_note(verbcast::Bytes bytes) {
  Head head;
  if (!verbcast::detail::decode_from(bytes, head) || head.magic != Head::our_magic ||
      head.text_size > bytes.size())
    return std::nullopt;
  return Note{head.kind, head.serial, head.from, head.number,
              std::string(verbcast::as_text(bytes.first(head.text_size)))};
}

std::uint64_t random_id() {
  std::random_device source;
  return std::uniform_int_distribution<std::uint64_t>(1)(source);
}

}  // namespace cli::selftest
