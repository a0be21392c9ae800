#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace verbcast::detail {

/// Writes one object, in ASCII. Keys are ours, and are not escaped.
class JsonObject {
 public:
  JsonObject& add(const char* key, std::uint64_t number);
  /// Any bytes, as printable() shows them.
  JsonObject& add(const char* key, std::string_view text);
  JsonObject& add(const char* key, const JsonObject& object);
  JsonObject& add(const char* key, std::span<const JsonObject> objects);

  /// One key for each of `names`, from base/counters.hpp.
  JsonObject& add_all(const auto& names, const auto& counters) {
    for (const auto& [name, field] : names) add(name, counters.*field);
    return *this;
  }

  [[nodiscard]] std::string text() const { return '{' + members_ + '}'; }

 private:
  JsonObject& add_member(const char* key, std::string_view json);

  std::string members_;
};

}  // namespace verbcast::detail
