#include <algorithm>
#include <map>

#include <fmt/core.h>

#include "format.hpp"

namespace cli {
namespace {

std::string label(const char* name, const Json& object, const char* key) {
  std::string text;
  for (const char c : text_in(object, key)) {
    if (c == '"' || c == '\\') text += '\\';
    text += c >= ' ' && c <= '~' ? c : '?';
  }
  return fmt::format("{}=\"{}\"", name, text);
}

/// The format wants all the samples of a metric together.
class Metrics {
 public:
  void add(const std::string& name, const std::string& labels, const Json& value) {
    const auto is_plain = [](char c) {
      return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || c == '_';
    };
    if (!value.is_number() || !std::ranges::all_of(name, is_plain)) return;
    samples_["verbcast_" + name].push_back((labels.empty() ? "" : '{' + labels + '}') + ' ' +
                                           value.dump());
  }

  void add_counters(const std::string& scope, const std::string& labels, const Json& object) {
    constexpr std::string_view dropped = "dropped_";
    for (const auto& [name, count] : object["counters"].items()) {
      if (name.starts_with(dropped)) {
        const Json cause{{"cause", name.substr(dropped.size())}};
        add(scope + "_dropped_total", labels + "," + label("cause", cause, "cause"), count);
      } else {
        add(fmt::format("{}_{}_total", scope, name), labels, count);
      }
    }
  }

  void add_stream(const std::string& endpoint, const Json& stream) {
    const std::string labels = fmt::format("{},{},{}", endpoint, label("stream", stream, "id"),
                                           label("role", stream, "role"));
    add_counters("stream", labels, stream);
    add("stream_receivers", labels, stream.value("receivers", Json()));
    for (const Json& each : stream.value("each_receiver", Json::array())) {
      if (!each.is_object()) continue;
      const std::string receiver = fmt::format("{},{},{}", labels, label("receiver", each, "name"),
                                               label("source", each, "source"));
      add("stream_receiver_lost_total", receiver, each.value("lost", Json()));
      add("stream_receiver_repairs_total", receiver, each.value("repairs", Json()));
      add("stream_receiver_relayed", receiver, text_in(each, "relayed") == "true" ? 1 : 0);
    }
    const Json slowest = stream.value("slowest", Json());
    if (!slowest.is_object()) return;
    const std::string receiver = labels + "," + label("receiver", slowest, "name");
    add("stream_slowest_packets_behind", receiver, slowest.value("packets_behind", Json()));
    if (const Json time = slowest.value("round_trip_ns", Json()); time.is_number())
      add("stream_slowest_round_trip_seconds", receiver, time.get<double>() / 1e9);
  }

  void print(Output& output) const {
    for (const auto& [name, samples] : samples_) {
      output.line(
          fmt::format("# TYPE {} {}", name, name.ends_with("_total") ? "counter" : "gauge"));
      for (const std::string& sample : samples) output.line(name + sample);
    }
  }

 private:
  std::map<std::string, std::vector<std::string>> samples_;
};

}  // namespace

void print_for_prometheus(const Survey& survey, Output& output) {
  Metrics metrics;
  metrics.add("endpoints", "", survey.reports.size());
  metrics.add("silent_processes", "", survey.silent.size());
  for (const Json& report : survey.reports) {
    std::string endpoint;
    for (const char* key : {"pid", "program", "endpoint", "interface", "fabric"})
      endpoint += (endpoint.empty() ? "" : ",") + label(key, report, key);
    metrics.add("endpoint_up", endpoint, report.contains("outage") ? 0 : 1);
    metrics.add_counters("endpoint", endpoint, report);
    const Json of_device = report.value("device_drops", Json::object());
    for (const auto& [name, count] : of_device.items()) {
      metrics.add("device_dropped_total",
                  endpoint + "," + label("cause", {{"cause", name}}, "cause"), count);
    }
    for (const Json& group : report["groups"]) {
      const std::string labels =
          fmt::format("{},{},{},{}", endpoint, label("membership", group, "id"),
                      label("group", group, "group"), label("role", group, "role"));
      metrics.add("group_joined", labels, text_in(group, "state") == "joined" ? 1 : 0);
      metrics.add_counters("group", labels, group);
    }
    for (const Json& stream : report["streams"]) metrics.add_stream(endpoint, stream);
  }
  metrics.print(output);
}

}  // namespace cli
