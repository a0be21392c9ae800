#include "survey.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <list>
#include <map>
#include <ranges>
#include <set>
#include <system_error>

#include <fmt/core.h>

#include "base/abstract_address.hpp"
#include "base/descriptor.hpp"

namespace cli {
namespace {

using Instant = std::chrono::steady_clock::time_point;

std::set<std::string> socket_names() {
  std::ifstream table("/proc/net/unix");
  if (!table) throw std::system_error(errno, std::generic_category(), "cannot read /proc/net/unix");
  const std::string prefix =
      " @verbcast/stat/1/" + (geteuid() == 0 ? "" : fmt::format("{}/", geteuid()));
  std::set<std::string> names;
  for (std::string line; std::getline(table, line);) {
    if (const std::size_t start = line.find(prefix); start != std::string::npos)
      names.insert(line.substr(start + 2));
  }
  return names;
}

/// One endpoint's answer, as it comes.
class Question {
 public:
  explicit Question(const std::string& name)
      : socket_(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)),
        number_(static_cast<std::uint32_t>(std::hash<std::string>{}(name))) {
    if (!socket_) throw std::system_error(errno, std::generic_category(), "cannot open a socket");
    const verbcast::detail::AbstractAddress address(name);
    socklen_t peer_size = sizeof peer_;
    if (connect(socket_.get(), address.get(), address.size()) < 0) {
      backlogged_ = errno == EAGAIN;
    } else if (getsockopt(socket_.get(), SOL_SOCKET, SO_PEERCRED, &peer_, &peer_size) == 0) {
      open_ = peer_.uid == geteuid() || geteuid() == 0;  // Anybody can take such a name.
    }
  }

  [[nodiscard]] int fd() const noexcept { return open_ ? socket_.get() : -1; }

  void read() {
    constexpr std::size_t longest = std::size_t{64} << 20;
    std::array<char, 65536> buffer{};
    const ssize_t size = recv(socket_.get(), buffer.data(), buffer.size(), 0);
    if (size > 0) text_.append(buffer.data(), static_cast<std::size_t>(size));
    open_ = (size > 0 || (size < 0 && errno == EAGAIN)) && text_.size() < longest;
  }

  void add_to(Survey& survey) const {
    if (open_ || backlogged_) return survey.silent.push_back(peer_.pid);
    constexpr int deepest = 8;
    Json report = Json::parse(
        text_, [](int depth, auto /*event*/, Json& /*value*/) { return depth <= deepest; }, false);
    if (!is_report(report)) return;  // It has ended meanwhile.
    // As this pid namespace has it. The name tells apart those that it has no number for.
    report["pid"] = peer_.pid > 0 ? Json(peer_.pid) : Json();
    if (peer_.pid <= 0) report["endpoint"] = number_;
    if (!report.contains("streams")) report["streams"] = Json::array();
    survey.reports.push_back(std::move(report));
  }

 private:
  static bool has_counters(const Json& object) {
    return object.contains("counters") && object["counters"].is_object() &&
           std::ranges::all_of(object["counters"],
                               [](const Json& each) { return each.is_number_unsigned(); });
  }

  static bool is_report(const Json& report) {
    if (!has_counters(report) || !report.contains("endpoint") || !report.contains("groups"))
      return false;
    return std::ranges::all_of(std::array{"groups", "streams"}, [&](const char* key) {
      return !report.contains(key) ||
             (report[key].is_array() && std::ranges::all_of(report[key], has_counters));
    });
  }

  verbcast::detail::Descriptor socket_;
  std::uint32_t number_;
  ucred peer_{};
  bool open_ = false;
  bool backlogged_ = false;
  std::string text_;
};

/// Reads for a moment, and returns whether any answer is still to come.
bool read_answers(std::list<Question>& questions, int timeout_ms) {
  std::vector<pollfd> fds;
  for (const Question& each : questions) fds.push_back({each.fd(), POLLIN, 0});
  if (std::ranges::all_of(fds, [](const pollfd& each) { return each.fd < 0; })) return false;
  poll(fds.data(), fds.size(), timeout_ms);
  auto polled = fds.begin();
  for (Question& each : questions) {
    if ((polled++)->revents != 0) each.read();
  }
  return true;
}

/// Each object that has counters, under a key that finds it again in a later survey.
template <typename Reports>
auto counted_objects(Reports& reports) {
  std::map<std::string, decltype(&reports.front())> all;
  for (auto& report : reports) {
    const std::string endpoint = report["pid"].dump() + "/" + report["endpoint"].dump();
    all[endpoint] = &report;
    for (const char* kind : {"groups", "streams"}) {
      for (auto& each : report[kind])
        all[endpoint + kind + each.value("id", Json()).dump() + each.value("role", Json()).dump()] =
            &each;
    }
  }
  return all;
}

}  // namespace

Survey take_survey() {
  constexpr std::size_t at_a_time = 512;  // Within the usual limit on descriptors.
  Survey survey{std::chrono::steady_clock::now(), {}, {}};
  const std::set<std::string> names = socket_names();
  for (auto name = names.begin(); name != names.end();) {
    std::list<Question> questions;
    while (name != names.end() && questions.size() < at_a_time) questions.emplace_back(*name++);
    const Instant deadline = std::chrono::steady_clock::now() + std::chrono::seconds(1);
    while (read_answers(questions, 50) && std::chrono::steady_clock::now() < deadline) {
    }
    for (const Question& each : questions) each.add_to(survey);
  }
  std::ranges::sort(survey.reports, [](const Json& a, const Json& b) {
    return a["pid"] != b["pid"] ? a["pid"] < b["pid"] : a["endpoint"] < b["endpoint"];
  });
  std::ranges::sort(survey.silent);
  survey.silent.erase(std::unique(survey.silent.begin(), survey.silent.end()), survey.silent.end());
  return survey;
}

void add_rates(Survey& survey, const Survey& earlier) {
  const double seconds = std::chrono::duration<double>(survey.taken - earlier.taken).count();
  const auto before = counted_objects(earlier.reports);
  // Totals that could not be read then are not new.
  const auto was_silent = [&](const Json& report) {
    return std::ranges::any_of(earlier.silent,
                               [&](int pid) { return pid <= 0 || report["pid"] == pid; });
  };
  std::set<const Json*> unknown;
  for (const Json& report : survey.reports) {
    if (!was_silent(report)) continue;
    unknown.insert(&report);
    for (const char* kind : {"groups", "streams"}) {
      for (const Json& each : report[kind]) unknown.insert(&each);
    }
  }
  // All are worked out first, since to add a key moves an object's members.
  std::vector<std::pair<Json*, Json>> rates;
  for (const auto& [key, object] : counted_objects(survey.reports)) {
    const auto found = before.find(key);
    Json& rate = rates.emplace_back(object, Json::object()).second;
    if (found == before.end() && unknown.contains(object)) continue;
    for (const auto& [name, count] : (*object)["counters"].items()) {
      const double then = found == before.end() ? 0 : (*found->second)["counters"].value(name, 0.0);
      rate[name] = std::max(0.0, count.get<double>() - then) / seconds;
    }
  }
  // An endpoint's key sorts before those of its groups and streams.
  for (auto& [object, rate] : std::views::reverse(rates)) (*object)["rates"] = std::move(rate);
}

}  // namespace cli
