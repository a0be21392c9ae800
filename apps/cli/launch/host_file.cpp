#include "host_file.hpp"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <cstring>

#include <fmt/core.h>

#include <verbcast/error.hpp>

#include "../console.hpp"
#include "../stop.hpp"
#include "base/descriptor.hpp"
#include "base/text.hpp"

namespace cli::launch {
namespace {

using verbcast::detail::trimmed;

[[noreturn]] void refuse_file(const std::string& why) {
  throw verbcast::Error(verbcast::Status::invalid_argument, why);
}

std::string text_of_file(const std::string& path) {
  // A batch system writes a line for each core.
  constexpr std::size_t most_mib = 64;
  const verbcast::detail::Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string text;
  std::array<char, 65536> block{};
  while (const ssize_t got = file ? read(file.get(), block.data(), block.size()) : -1) {
    if (stop::requested()) throw CutShort("while reading " + path);
    if (got < 0) refuse_file(fmt::format("cannot read {}: {}", path, std::strerror(errno)));
    const std::string_view piece(block.data(), static_cast<std::size_t>(got));
    if (piece.find('\0') != std::string_view::npos)
      refuse_file(path + " is binary or UTF-16; save it as UTF-8");
    text += piece;
    if (text.size() > most_mib << 20)
      refuse_file(fmt::format("{} is above the limit of {} MiB for a host file", path, most_mib));
  }
  return text;
}

/// With "slots = 4" as one word.
std::vector<std::string> words_of_line(std::string_view line) {
  std::vector<std::string> words;
  for (const std::string_view word : split(trimmed(line.substr(0, line.find('#'))), ", \t")) {
    if (words.empty() || !(word.starts_with('=') || words.back().ends_with('=')))
      words.emplace_back();
    words.back() += word;
  }
  return words;
}

/// Returns whether the line names a host.
bool add_line(std::string_view line, HostList& hosts) {
  std::vector<std::string> entries;
  std::string user;
  for (const std::string& word : words_of_line(line)) {
    // Grid Engine and LSF give a count of slots, and then a queue's name.
    if (!entries.empty() && word.find_first_not_of("0123456789") == std::string::npos) break;
    const std::size_t equals = word.find('=');
    if (entries.empty() || equals == std::string::npos) {
      entries.push_back(word);
      continue;
    }
    const std::string setting = verbcast::detail::lower_case(word.substr(0, equals));
    if (setting == "port") refuse_file("a port belongs in ~/.ssh/config, or in --rsh 'ssh -p N'");
    if (setting == "user" || setting == "username") user = word.substr(equals + 1) + "@";
  }
  for (const std::string& entry : entries)
    hosts.add(entry.find('@') == std::string::npos ? user + entry : entry);
  return !entries.empty();
}

}  // namespace

void read_host_file(const std::string& path, HostList& hosts) {
  const std::string text = text_of_file(path);
  bool has_host = false;
  std::size_t number = 1;
  for (std::string_view rest = text; !rest.empty(); ++number) {
    const std::string_view line = rest.substr(0, rest.find_first_of("\r\n"));
    rest.remove_prefix(line.size());
    rest.remove_prefix(rest.starts_with("\r\n") ? 2 : std::min<std::size_t>(rest.size(), 1));
    try {
      has_host |= add_line(line, hosts);
    } catch (const verbcast::Error& error) {
      refuse_file(fmt::format("{}, line {}: {}", path, number, error.what()));
    }
  }
  if (!has_host) refuse_file(path + " names no host");
}

}  // namespace cli::launch
