#include "command_line.hpp"

#include <algorithm>
#include <charconv>
#include <iostream>
#include <map>

#include <fmt/core.h>
#include <CLI/CLI.hpp>

#include "base/text.hpp"
#include "console.hpp"
#include "stop.hpp"

namespace cli {
namespace {

using verbcast::Error;
using verbcast::Status;

// CLI11 gives a meaning to words such as "[a,b]" and "++", and a message may be any word. No real
// argument holds a NUL, so one in front makes a word plain.
constexpr char shield = '\0';

std::vector<std::string> shielded_in_reverse(std::span<char*> words) {
  std::vector<std::string> result;
  bool only_operands = false;
  for (const std::string word : words) {
    if (word == "--" && !only_operands) {
      only_operands = true;
    } else if (only_operands || word.empty() || word.find_first_of("[+%{") == 0) {
      result.push_back(shield + word);
    } else if (const std::size_t sign = word.find("=-");
               word.starts_with("--") && sign == word.find('=') && sign != std::string::npos) {
      result.push_back(word.substr(0, sign + 1) + shield + word.substr(sign + 1));
    } else {
      result.push_back(word);
    }
  }
  std::ranges::reverse(result);
  return result;
}

std::string bare(std::string word) {
  std::erase(word, shield);
  return word;
}

verbcast::FabricKind parse_fabric(const std::string& text) {
  using verbcast::FabricKind;
  for (const FabricKind kind : {FabricKind::verbs, FabricKind::udp, FabricKind::shm}) {
    if (verbcast::detail::lower_case(text) == to_string(kind)) return kind;
  }
  refuse_value("--fabric", "verbs, udp or shm", text);
}

std::uint64_t parse_rate(const std::string& text) {
  const char* const end = text.data() + text.size();
  double rate = 0;
  const auto parsed = std::from_chars(text.data(), end, rate);
  const std::map<std::string, double> units{{"", 1},    {"k", 1e3}, {"K", 1e3}, {"m", 1e6},
                                            {"M", 1e6}, {"g", 1e9}, {"G", 1e9}};
  const auto unit = units.find(std::string(parsed.ptr, end));
  if (parsed.ec == std::errc{} && unit != units.end() && rate * unit->second >= 1e5 &&
      rate * unit->second <= 1e15) {
    return static_cast<std::uint64_t>(rate * unit->second);
  }
  refuse_value("--max-rate", "bits a second from 100k, such as 200M or 2.5G", text);
}

}  // namespace

void refuse_value(const std::string& option, const std::string& expected, const std::string& text) {
  throw Error(Status::invalid_argument,
              fmt::format("{} takes {}, not '{}'", option, expected, text.substr(0, 40)));
}

std::uint64_t parse_integer(const std::string& option, const std::string& text, std::uint64_t low,
                            std::uint64_t high) {
  const bool hexadecimal = text.starts_with("0x") || text.starts_with("0X");
  const char* const end = text.data() + text.size();
  std::uint64_t value = 0;
  const auto parsed =
      std::from_chars(text.data() + (hexadecimal ? 2 : 0), end, value, hexadecimal ? 16 : 10);
  if (parsed.ec == std::errc{} && parsed.ptr == end && value >= low && value <= high) return value;
  refuse_value(option, fmt::format("a whole number from {} to {}", low, high), text);
}

std::chrono::nanoseconds parse_seconds(const std::string& option, const std::string& text,
                                       SecondsRange range) {
  const char* const end = text.data() + text.size();
  double seconds = 0;
  const auto parsed = std::from_chars(text.data(), end, seconds);
  if (parsed.ec == std::errc{} && parsed.ptr == end && seconds >= range.shortest &&
      seconds <= range.longest) {
    return std::chrono::round<std::chrono::nanoseconds>(std::chrono::duration<double>(seconds));
  }
  refuse_value(option,
               fmt::format("seconds, at least {} and at most {}, such as 5 or {}", range.shortest,
                           range.longest, std::max(range.shortest, 0.25)),
               text);
}

Command::Command(CLI::App& app, CommonArguments& arguments) : app_(app), arguments_(arguments) {
  word("-i,--interface", "NAME",
       "A name, an IP address, DEVICE:PORT[:PKEY], auto or local [$VERBCAST_INTERFACE, or local]",
       arguments.endpoint.interface);
  seconds("--timeout", "End the command after this long", arguments.timeout);
  flag("--json", "Print one JSON object a line", arguments.json);
}

Command& Command::text(const std::string& name, const std::string& type, const std::string& help,
                       const std::function<void(const std::string&)>& store) {
  // CLI11 would take whatever follows for the value, so that a forgotten one goes unnoticed.
  const auto checked = [&app = app_, name, store](const std::string& value) {
    if (value.starts_with('-') &&
        app.get_option_no_throw(value.substr(0, value.find('='))) != nullptr) {
      throw Error(Status::invalid_argument,
                  fmt::format("{0} needs a value, and {1} is an option; to mean it, write {0}={1}",
                              name.substr(name.find(',') + 1), value.substr(0, 40)));
    }
    store(bare(value));
  };
  app_.add_option_function<std::string>(name, checked, help)
      ->type_name(type)
      ->multi_option_policy(name.starts_with('-') ? CLI::MultiOptionPolicy::TakeLast
                                                  : CLI::MultiOptionPolicy::Throw);
  return *this;
}

Command& Command::endpoint_options() {
  verbcast::EndpointOptions& to = arguments_.endpoint;
  text("--fabric", "NAME", "verbs, udp or shm [the interface's own]",
       [&to](const std::string& value) { to.fabric = parse_fabric(value); });
  text("--range", "CIDR", "Where 'any' comes from on IP networks [239.192.0.0/14]",
       [&to](const std::string& value) { to.range = verbcast::Prefix::parse(value); });
  seconds<std::chrono::milliseconds>("--claim-time",
                                     "How long 'any' waits for an address to be defended [0.036]",
                                     to.claim_time, {0.001, 60});
  text("--qkey", "N", "The endpoint's Q_Key [that of the first group]",
       [&to](const std::string& value) {
         to.qkey = verbcast::QKey{
             static_cast<std::uint32_t>(parse_integer("--qkey", value, 0, 0xffffffff))};
       });
  integer<std::uint8_t>("--hop-limit", "How far datagrams go [1]", to.hop_limit, 1);
  integer<std::uint8_t>("--traffic-class", "DSCP and ECN bits", to.traffic_class);
  integer<std::uint8_t>("--service-level", "For verbs", to.service_level, 0, 15);
  integer<std::uint16_t>("--udp-port", "For udp [$VERBCAST_UDP_PORT, 4791, or 4792 on local]",
                         to.udp_port, 1);
  integer<std::uint16_t>("--unicast-port", "For udp: where unicast comes in, for a firewall [any]",
                         to.unicast_port, 1);
  integer<std::uint8_t>("--unicast-hop-limit", "How far unicast goes [64]", to.unicast_hop_limit,
                        1);
  switch_off("--ignore-pings", "Do not answer verbcast ping", to.answer_pings);
  return switch_off("--no-udp-offload", "Use neither UDP_SEGMENT nor UDP_GRO", to.udp_offload);
}

Command& Command::max_rate(std::uint64_t& target) {
  return text("--max-rate", "BITS",
              "A cap in bits a second, such as 200M [the slowest link's rate]",
              [&target](const std::string& value) { target = parse_rate(value); });
}

Command& Command::word(const std::string& name, const std::string& type, const std::string& help,
                       std::string& target) {
  return text(name, type, help, [&target](const std::string& value) { target = value; });
}

Command& Command::words(const std::string& name, const std::string& help,
                        std::vector<std::string>& target) {
  app_.add_option(name, target, help)->type_name("")->transform(bare);
  return *this;
}

Command& Command::flag(const std::string& name, const std::string& help, bool& setting) {
  app_.add_flag(name, setting, help);
  return *this;
}

Command& Command::switch_off(const std::string& name, const std::string& help, bool& setting) {
  app_.add_flag_callback(name, [&setting] { setting = false; }, help);
  return *this;
}

Command& Command::repeatable() {
  app_.get_options().back()->trigger_on_parse();
  return *this;
}

Command& Command::required() {
  app_.get_options().back()->required();
  return *this;
}

Command& Command::excludes(const std::string& name) {
  app_.get_options().back()->excludes(name);
  return *this;
}

Command& Command::group_operands(std::vector<verbcast::Group>& groups, bool several) {
  app_.add_option_function<std::vector<std::string>>(
          "GROUP",
          [&groups](const std::vector<std::string>& operands) {
            for (const std::string& each : operands)
              groups.push_back(verbcast::Group::parse(bare(each)));
          },
          "239.1.2.3, ff15::1, mgid:ff12:401b:ffff::1, any or any:sa; then settings such as "
          ",qkey=0xb1b")
      ->required()
      ->type_name("")
      ->expected(1, several ? -1 : 1)
      ->allow_extra_args(several);
  return *this;
}

Command& Command::program(std::vector<std::string>& target) {
  app_.remove_option(app_.get_option("--timeout"));
  app_.remove_option(app_.get_option("--json"));
  return words("PROGRAM", "After --, the program and its arguments", target).required();
}

Command& Command::interface_help(const std::string& help) {
  app_.get_option("--interface")->description(help);
  return *this;
}

Command& Command::without_interface() {
  app_.remove_option(app_.get_option("--interface"));
  return *this;
}

Command& Command::hidden() {
  app_.group("");
  return *this;
}

Command CommandSet::add(const std::string& name, const std::string& help,
                        CommonArguments& arguments, std::function<Exit()> run) {
  CLI::App& command = *app_.add_subcommand(name, help);
  command.callback([&chosen = chosen_, &arguments, run = std::move(run)] {
    chosen = [&] {
      stop::watch(arguments.timeout);
      return run();
    };
  });
  return {command, arguments};
}

CommandSet CommandSet::add_set(const std::string& name, const std::string& help) {
  return {*app_.add_subcommand(name, help), chosen_};
}

Exit run_command_line(std::span<char*> words, void (*declare)(CommandSet&)) {
  CLI::App app("Multicast on InfiniBand, RoCE and plain Ethernet.", "verbcast");
  app.set_version_flag("--version", fmt::format("verbcast {}", verbcast::version()));
  app.footer("Exit status: 0 done, 1 failed, 2 wrong usage, 3 the timeout came first.");
  app.require_subcommand(0, 1);
  std::function<Exit()> chosen;
  CommandSet commands(app, chosen);
  declare(commands);
  try {
    app.parse(shielded_in_reverse(words));
  } catch (const CLI::Success& request) {
    app.exit(request);
    return Exit::done;
  } catch (const CLI::ParseError& error) {
    // what() would end at a shield.
    std::string unexpected;
    for (const std::string& word : app.remaining(true))
      unexpected += " " + bare(word).substr(0, 40);
    say((unexpected.empty() ? error.what() : "not expected here:" + unexpected) + "; see --help");
    return Exit::usage;
  }
  if (chosen) return chosen();
  std::cerr << app.help();
  return Exit::usage;
}

}  // namespace cli
