#include "channel.hpp"

#include <fmt/format.h>
#include <openssl/crypto.h>
#include <nlohmann/json.hpp>

#include <verbcast/verbcast.hpp>

#include "base/text.hpp"

namespace cli::launch {
namespace {

constexpr std::string_view line_mark = "verbcast-agent:";
/// Of the messages. It tells apart builds that have the same version.
constexpr int message_revision = 1;
constexpr std::size_t longest_line = std::size_t{4} << 20;
constexpr std::size_t longest_noise = 300;

std::string to_hex(const Octets& bytes) { return fmt::format("{:02x}", fmt::join(bytes, "")); }

Octets from_hex(const std::string& text) {
  Octets bytes(text.size() / 2);
  if (OPENSSL_hexstr2buf_ex(bytes.data(), bytes.size(), nullptr, text.c_str(), '\0') != 1)
    throw std::runtime_error("other output has got into a message from the other end");
  return bytes;
}

}  // namespace

std::string Channel::greeting(Json fields) const {
  fields["version"] = verbcast::version();
  fields["revision"] = message_revision;
  fields["public_key"] = to_hex(cipher_.public_key());
  return fmt::format("{}{}\n", line_mark,
                     fields.dump(-1, ' ', true, Json::error_handler_t::replace));
}

std::string Channel::line_of(const Json& message) {
  return fmt::format("{}{}\n", line_mark, to_hex(cipher_.seal(Json::to_cbor(message))));
}

std::optional<Json> Channel::next() {
  std::optional<Json> message;
  std::string_view rest = input_;
  while (!message && rest.find('\n') != std::string_view::npos) {
    const std::string_view line = verbcast::detail::trimmed(rest.substr(0, rest.find('\n')));
    rest.remove_prefix(rest.find('\n') + 1);
    // A login's last words may lack their newline.
    if (const std::size_t mark = line.find(line_mark); mark != std::string_view::npos) {
      const std::string text(line.substr(mark + line_mark.size()));
      message = greeted_ ? Json::from_cbor(cipher_.open(from_hex(text))) : accept_greeting(text);
    } else if (!greeted_ && !line.empty()) {
      noise_ = line.substr(0, longest_noise);
    }
  }
  input_.erase(0, input_.size() - rest.size());
  if (!message && input_.size() > longest_line)
    throw std::runtime_error("the login prints a line that does not end");
  return message;
}

Json Channel::accept_greeting(std::string_view text) {
  Json fields = Json::parse(text, nullptr, false);
  if (!fields.is_object()) throw std::runtime_error("other output has got into the greeting");
  const std::string version = fields.value("version", "");
  if (version != verbcast::version()) {
    throw std::runtime_error(
        fmt::format("its verbcast has version {:.40}, and this one {}; install the same on both",
                    version, verbcast::version()));
  }
  if (fields.value("revision", 0) != message_revision) {
    throw std::runtime_error(fmt::format(
        "its verbcast is another build of version {}; install the same on both", version));
  }
  cipher_.agree(from_hex(fields.value("public_key", "")));
  greeted_ = true;
  noise_.clear();
  return fields;
}

}  // namespace cli::launch
