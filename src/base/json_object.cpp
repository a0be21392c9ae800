#include "base/json_object.hpp"

#include "base/errors.hpp"

namespace verbcast::detail {

JsonObject& JsonObject::add(const char* key, std::uint64_t number) {
  return add_member(key, std::to_string(number));
}

JsonObject& JsonObject::add(const char* key, std::string_view text) {
  std::string json = "\"";
  for (const char c : printable(text)) {
    if (c == '"' || c == '\\') json += '\\';
    json += c;
  }
  return add_member(key, json + '"');
}

JsonObject& JsonObject::add(const char* key, const JsonObject& object) {
  return add_member(key, object.text());
}

JsonObject& JsonObject::add(const char* key, std::span<const JsonObject> objects) {
  std::string json;
  for (const JsonObject& each : objects) json += (json.empty() ? "" : ",") + each.text();
  return add_member(key, '[' + json + ']');
}

JsonObject& JsonObject::add_member(const char* key, std::string_view json) {
  members_ += fmt::format("{}\"{}\":{}", members_.empty() ? "" : ",", key, json);
  return *this;
}

}  // namespace verbcast::detail
