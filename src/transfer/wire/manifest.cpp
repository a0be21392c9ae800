#include "transfer/wire/manifest.hpp"

namespace verbcast::transfer {

const char* Manifest::why_misplaced(const Entry& entry, std::string_view name) const noexcept {
  if (entries_.empty()) {
    const bool may_be_root = entry.kind == Entry::Kind::file || entry.kind == Entry::Kind::folder;
    return may_be_root && name.empty() && entry.parent == 0 ? nullptr : "its root is malformed";
  }
  if (entries_.size() == max_entries) return "it has more than 10,000,000 files, links and folders";
  if (name.size() > max_name_size) return "a name is longer than 255 bytes";
  if (name.empty() || name == "." || name == ".." ||
      name.find_first_of(std::string_view("/\0", 2)) != std::string_view::npos)
    return "a name is not that of a file";
  if (entry.parent >= size() || entries_[entry.parent].kind != Entry::Kind::folder)
    return "an entry is in no folder";
  const Entry& parent = entries_[entry.parent];
  if (parent.depth == max_depth) return "it is more than 256 levels deep";
  if (parent.children > 0 &&
      (parent.first_child + parent.children != size() || name <= this->name(size() - 1)))
    return "its entries are out of order, or repeated";
  return nullptr;
}

const char* Manifest::why_malformed(const Entry& entry, std::string_view target) const noexcept {
  if (entry.nanoseconds >= 1'000'000'000) return "a time is malformed";
  switch (entry.kind) {
    case Entry::Kind::folder:
    case Entry::Kind::special: return nullptr;
    case Entry::Kind::file:
      return entry.size <= max_total_size - bytes_ ? nullptr : "it is larger than 4 EiB";
    case Entry::Kind::symlink:
      if (target.size() > max_target_size) return "a link's target is longer than 4,095 bytes";
      return target.empty() || target.find('\0') != std::string_view::npos
                 ? "a link's target is malformed"
                 : nullptr;
    case Entry::Kind::hard_link:
      return entry.size < size() && entries_[entry.size].kind == Entry::Kind::file
                 ? nullptr
                 : "a hard link leads to no file";
  }
  return "an entry is of an unknown kind";
}

const char* Manifest::add(Entry entry, std::string_view name, std::string_view target) {
  if (const char* const reason = why_misplaced(entry, name)) return reason;
  if (const char* const reason = why_malformed(entry, target)) return reason;
  if (text_.size() + name.size() + target.size() + 2 > max_text_bytes)
    return "its names take more than 1 GiB";

  entry.mode = mode_of_copy(entry.kind, entry.mode);
  entry.stored = std::min(entry.stored, entry.size);
  entry.first_child = entry.children = entry.depth = 0;
  if (!entries_.empty()) {
    Entry& parent = entries_[entry.parent];
    if (parent.children++ == 0) parent.first_child = size();
    entry.depth = parent.depth + 1;
  }
  entry.text = static_cast<std::uint32_t>(text_.size());
  text_.append(name).push_back('\0');
  if (entry.kind == Entry::Kind::symlink) {
    text_.append(target).push_back('\0');
    entry.size = target.size();
  }
  entry.first_chunk = chunks_;
  chunks_ = entry.chunks().end;
  if (entry.kind == Entry::Kind::file) bytes_ += entry.size;
  entries_.push_back(entry);
  return nullptr;
}

const char* Manifest::target(Index index) const noexcept {
  return name(index) + std::strlen(name(index)) + 1;
}

std::string Manifest::path(Index index) const {
  if (index == 0) return ".";
  std::string path = name(index);
  while ((index = entries_[index].parent) != 0) path.insert(0, std::string(name(index)) + '/');
  return path;
}

bool Manifest::has_child(Index folder, std::string_view name) const noexcept {
  const auto first = entries_.begin() + entries_[folder].first_child;
  return std::ranges::binary_search(
      first, first + entries_[folder].children, name, {},
      [this](const Entry& each) { return std::string_view(&text_[each.text]); });
}

Index Manifest::file_at(std::uint64_t chunk) const noexcept {
  const auto after = std::ranges::upper_bound(entries_, chunk, {}, &Entry::first_chunk);
  return static_cast<Index>(after - entries_.begin() - 1);
}

std::uint64_t Manifest::bytes_in(const ChunkSet& some) const noexcept {
  std::uint64_t bytes = 0;
  some.for_each(
      [&](ChunkRange run) {
        for (Index index = file_at(run.first); run.first < run.end; ++index) {
          const Entry& entry = entries_[index];
          const ChunkRange part{run.first, std::min(run.end, entry.chunks().end)};
          if (part.size() > 0) bytes += entry.bytes_of(part).size();
          run.first = part.end;
        }
      },
      {0, chunks_});
  return bytes;
}

std::size_t Manifest::encoded_bytes() const noexcept {
  return (entries_.size() * detail::encoded_size(Entry{})) + text_.size();
}

Index Manifest::encode(Index first, std::size_t enough, std::vector<std::byte>& out) const {
  const auto append = [&out](Bytes bytes) { out.insert(out.end(), bytes.begin(), bytes.end()); };
  for (; first < size() && out.size() < enough; ++first) {
    const Bytes its_name = as_bytes(name(first));
    append(detail::encode(entries_[first]));
    out.push_back(static_cast<std::byte>(its_name.size()));
    append(its_name);
    if (entries_[first].kind == Entry::Kind::symlink) append(as_bytes(target(first)));
  }
  return first;
}

const char* Manifest::decode(Bytes bytes) {
  constexpr const char* cut = "an entry is cut short";
  while (!bytes.empty()) {
    Entry entry;
    std::string name;
    if (!detail::decode_from(bytes, entry) || !detail::decode_from(bytes, name)) return cut;
    const std::size_t target_size = entry.kind == Entry::Kind::symlink ? entry.size : 0;
    if (target_size > bytes.size()) return cut;
    if (const char* const reason = add(entry, name, as_text(bytes.first(target_size))))
      return reason;
    bytes = bytes.subspan(target_size);
  }
  return nullptr;
}

}  // namespace verbcast::transfer
