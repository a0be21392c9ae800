// The messages of a transfer, and its manifest: genuine ones that are slightly wrong.
#include <filesystem>
#include <set>

#include "fuzz.hpp"
#include "transfer/wire/messages.hpp"

namespace verbcast::fuzz {
namespace {

using namespace transfer;

Manifest genuine_manifest() {
  Manifest manifest;
  using Kind = Entry::Kind;
  const bool is_taken =
      manifest.add({.kind = Kind::folder}, "") == nullptr &&
      manifest.add({.size = 3 * chunk_size, .stored = 1}, "a") == nullptr &&
      manifest.add({.kind = Kind::folder}, "b") == nullptr &&
      manifest.add({.kind = Kind::symlink}, "c", "../..") == nullptr &&
      manifest.add({.size = 1, .parent = 2, .kind = Kind::hard_link}, "...") == nullptr &&
      manifest.add({.size = 5, .stored = 5, .parent = 2}, "e") == nullptr;
  require(is_taken, "a genuine manifest is taken");
  return manifest;
}

Packet genuine_pieces(bool sparse) {
  Packet chunk(page_size + 100);
  chunk.back() = std::byte{sparse};
  const Piece piece = Piece::of(1, chunk, sparse, 7);
  Packet message{static_cast<std::byte>(Pieces::type)};
  for (const Piece& each : {Piece::of_holes({0, 1}), piece}) {
    message.resize(message.size() + Piece::head_size);
    each.write_head(&message[message.size() - Piece::head_size]);
    message.insert(message.end(), each.bytes.begin(), each.bytes.end());
  }
  return message;
}

Packet genuine_message(Input& input) {
  switch (input.ConsumeIntegralInRange(0, 7)) {
    case 0: return serialise(Offer{.kind = Offer::Kind::folder, .entries = 6, .label = "x"});
    case 1: return serialise(Finish{.receivers = {ReceiverId{1}}, .flaw = "y", .flawed = {2}});
    case 2: return genuine_pieces(input.ConsumeBool());
    case 3: {
      Needs needs;
      needs.data.insert({3, 300});
      needs.sums.insert({1000, 1001});
      return serialise(needs);
    }
    default: {
      Packet message = serialise(ManifestPart{});
      genuine_manifest().encode(0, ManifestPart::usual_size, message);
      return message;
    }
  }
}

// Whatever was accepted, also before an error.
void check(const Manifest& manifest) {
  std::set<std::string> paths;
  for (Index index = 1; index < manifest.size(); ++index) {
    const Entry& entry = manifest[index];
    const std::filesystem::path path = manifest.path(index);
    require(path.is_relative() && path == path.lexically_normal() && *path.begin() != ".." &&
                path.has_filename() && path != ".",
            "a path stays below the root");
    require(paths.insert(path).second, "no path is there twice");
    require(manifest[entry.parent].kind == Entry::Kind::folder, "nothing is below a link");
    require(manifest.has_child(entry.parent, manifest.name(index)), "an entry is found by name");
    require((entry.mode & 04000) == 0, "nothing is set-user-ID");
    if (entry.chunks().size() > 0)
      require(manifest.file_at(entry.chunks().end - 1) == index, "a chunk leads to its file");
  }
  ChunkSet all;
  all.insert(all_chunks);
  require(manifest.bytes_in(all) == manifest.bytes(), "the chunks hold all bytes");
}

}  // namespace
}  // namespace verbcast::fuzz

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace verbcast;
  using namespace verbcast::fuzz;
  Input input(data, size);
  const Packet bytes = altered(genuine_message(input), input);
  if (const auto answer = parse_answer(bytes)) {
    if (const auto* const needs = std::get_if<Needs>(&*answer)) {
      const auto again = parse_answer(serialise(*needs));
      require(again && std::get<Needs>(*again).data == needs->data, "needs travel whole");
    }
  }
  const auto message = parse_message(bytes);
  if (const auto* const part = message ? std::get_if<ManifestPart>(&*message) : nullptr) {
    Manifest manifest;
    std::ignore = manifest.decode(part->entries);
    check(manifest);
  }
  if (const auto* const pieces = message ? std::get_if<Pieces>(&*message) : nullptr) {
    Bytes rest = pieces->bytes;
    while (const auto piece = Piece::read(rest))
      require(!piece->is_intact(7) || piece->fits(page_size + 100), "an intact piece is whole");
  }
  return 0;
}
