#include "format.hpp"

#include <fmt/core.h>

#include "../escape.hpp"

namespace cli {
namespace {

std::string with_prefix(double value) {
  for (const char* prefix : {"", "k", "M", "G"}) {
    if (value < 999.5) return fmt::format("{:.3g}{}", value, prefix);
    value /= 1000;
  }
  return fmt::format("{:.3g}T", value);
}

double number_in(const Json& object, const char* key) {
  return object.contains(key) && object[key].is_number() ? object[key].get<double>() : 0;
}

std::string flow(const Json& object, const char* count, const char* bytes) {
  const Json& rates = object["rates"];
  if (rates.empty()) return fmt::format("{} {}", count, text_in(object["counters"], count));
  return fmt::format("{} {} ({}/s, {}bit/s)", count, text_in(object["counters"], count),
                     with_prefix(number_in(rates, count)),
                     with_prefix(8 * number_in(rates, bytes)));
}

std::string both_flows(const Json& object) {
  return flow(object, "sent", "sent_bytes") + ", " + flow(object, "received", "received_bytes");
}

/// Empty if there are none.
std::string drops(const Json& object) {
  constexpr std::string_view prefix = "dropped_";
  std::string text;
  for (const auto& [name, count] : object["counters"].items()) {
    if (!name.starts_with(prefix) || count == 0) continue;
    text +=
        fmt::format("{}{} {} ({}/s)", text.empty() ? "dropped: " : ", ", name.substr(prefix.size()),
                    count.dump(), with_prefix(number_in(object["rates"], name.c_str())));
  }
  return text;
}

void add_stream(const Json& stream, std::vector<std::string>& lines) {
  const Json& counters = stream["counters"];
  lines.push_back(fmt::format("  stream {} {}: {}", text_in(stream, "role"), text_in(stream, "id"),
                              flow(stream, "messages", "message_bytes")));
  lines.push_back(fmt::format("    repairs: {} resent and {} parities in {} packets",
                              text_in(counters, "retransmissions"), text_in(counters, "parities"),
                              text_in(counters, "packets")));
  if (const std::string text = drops(stream); !text.empty()) lines.push_back("    " + text);
  if (text_in(stream, "relayed") == "true") lines.emplace_back("    it comes by relay");
  if (!stream.contains("slowest")) return;
  const Json& slowest = stream["slowest"];
  lines.push_back(fmt::format("    slowest of {}: {} ({}), {} packets behind, round trip {:.3f} ms",
                              text_in(stream, "receivers"), text_in(slowest, "name"),
                              text_in(slowest, "source"), text_in(slowest, "packets_behind"),
                              number_in(slowest, "round_trip_ns") / 1e6));

  constexpr std::size_t most_lines = 16;
  std::vector<Json> lossy;
  std::string names;
  std::size_t relayed = 0;
  for (const Json& each : stream.value("each_receiver", Json::array())) {
    if (text_in(each, "relayed") == "true" && relayed++ < most_lines)
      names += (names.empty() ? "" : ", ") + text_in(each, "name");
    if (each.is_object() && number_in(each, "lost") > 0) lossy.push_back(each);
  }
  if (relayed > 0)
    lines.push_back(
        fmt::format("    {} relayed: {}{}", relayed, names, relayed > most_lines ? ", ..." : ""));
  std::ranges::stable_sort(lossy, std::greater(),
                           [](const Json& each) { return number_in(each, "lost"); });
  for (const Json& each : std::span(lossy).first(std::min(lossy.size(), most_lines))) {
    lines.push_back(fmt::format("    {} ({}): {} lost, {} repaired", text_in(each, "name"),
                                text_in(each, "source"), text_in(each, "lost"),
                                text_in(each, "repairs")));
  }
  if (lossy.size() > most_lines)
    lines.push_back(
        fmt::format("    {} more have lost packets; --json has all", lossy.size() - most_lines));
}

}  // namespace

std::string text_in(const Json& object, const char* key) {
  if (!object.contains(key)) return {};
  return object[key].is_string() ? object[key].get<std::string>() : object[key].dump();
}

void print_for_people(const Survey& survey, Output& output) {
  std::vector<std::string> lines;
  for (const Json& report : survey.reports) {
    lines.push_back(fmt::format("{}[{}] endpoint {} on {} ({}): {}", text_in(report, "program"),
                                text_in(report, "pid"), text_in(report, "endpoint"),
                                text_in(report, "interface"), text_in(report, "fabric"),
                                both_flows(report)));
    if (report.contains("outage")) lines.push_back("  no network: " + text_in(report, "outage"));
    if (number_in(report["counters"], "losses") > 0)
      lines.push_back("  memberships lost so far: " + text_in(report["counters"], "losses"));
    if (const std::string text = drops(report); !text.empty()) lines.push_back("  " + text);
    const Json of_device = report.value("device_drops", Json::object());
    for (const auto& [name, count] : of_device.items())
      lines.push_back(
          fmt::format("  dropped by the device, for any program: {} {}", name, count.dump()));
    for (const Json& group : report["groups"]) {
      lines.push_back(fmt::format("  group {} {} {}: {}", text_in(group, "group"),
                                  text_in(group, "role"), text_in(group, "state"),
                                  both_flows(group)));
      if (group.contains("reason")) lines.push_back("    " + text_in(group, "reason"));
    }
    for (const Json& stream : report["streams"]) add_stream(stream, lines);
  }
  // The library has escaped its text already, but root also hears from other users' programs.
  for (const std::string& line : lines) output.line(escaped(line));
}

}  // namespace cli
