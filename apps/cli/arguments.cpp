#include <algorithm>
#include <cctype>
#include <charconv>
#include <functional>
#include <iostream>
#include <limits>
#include <map>
#include <span>

#include <fmt/core.h>
#include <CLI/CLI.hpp>

#include "base/environment.hpp"
#include "commands.hpp"
#include "console.hpp"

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

/// Decimal, or hexadecimal after "0x".
template <typename T>
T parse_integer(const std::string& option, const std::string& text, T low, T high) {
  const bool hexadecimal = text.starts_with("0x") || text.starts_with("0X");
  const char* const end = text.data() + text.size();
  T value = 0;
  const auto parsed =
      std::from_chars(text.data() + (hexadecimal ? 2 : 0), end, value, hexadecimal ? 16 : 10);
  if (parsed.ec == std::errc{} && parsed.ptr == end && value >= low && value <= high) return value;
  throw Error(Status::invalid_argument,
              fmt::format("{} takes a whole number from {} to {}, not '{}'", option, low, high,
                          text.substr(0, 40)));
}

struct Range {
  double shortest = 0;
  double longest = 1e9;
};

std::chrono::nanoseconds parse_seconds(const std::string& option, const std::string& text,
                                       Range range) {
  const char* const end = text.data() + text.size();
  double seconds = 0;
  const auto parsed = std::from_chars(text.data(), end, seconds);
  if (parsed.ec == std::errc{} && parsed.ptr == end && seconds >= range.shortest &&
      seconds <= range.longest) {
    return std::chrono::round<std::chrono::nanoseconds>(std::chrono::duration<double>(seconds));
  }
  throw Error(Status::invalid_argument,
              fmt::format("{} takes seconds, at least {} and at most {}, such as 5 or {}, not '{}'",
                          option, range.shortest, range.longest, std::max(range.shortest, 0.25),
                          text.substr(0, 40)));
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
  throw Error(
      Status::invalid_argument,
      fmt::format("--max-rate takes bits a second from 100k, such as 200M or 2.5G, not '{}'",
                  text.substr(0, 40)));
}

verbcast::FabricKind parse_fabric(std::string name) {
  for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  if (name == "verbs") return verbcast::FabricKind::verbs;
  if (name == "udp") return verbcast::FabricKind::udp;
  if (name == "shm") return verbcast::FabricKind::shm;
  throw Error(Status::invalid_argument,
              fmt::format("--fabric takes verbs, udp or shm, not '{}'", name.substr(0, 40)));
}

std::string parse_mpi(const std::string& name) {
  if (name == "openmpi" || name == "mpich") return name;
  throw Error(Status::invalid_argument,
              fmt::format("--mpi takes openmpi or mpich, not '{}'", name.substr(0, 40)));
}

verbcast::JoinState parse_state(const std::string& text) {
  for (const auto& [name, state] : join_states) {
    if (text == name) return state;
  }
  throw Error(Status::invalid_argument,
              fmt::format("--state takes full, non-member, send-only or send-only-full, not '{}'",
                          text.substr(0, 40)));
}

/// Declares one command's options, which write straight into the Arguments.
class Command {
 public:
  Command(CLI::App& parent, const std::string& name, const std::string& help,
          Exit (*run)(const Arguments&), Arguments& arguments)
      : app_(*parent.add_subcommand(name, help)), arguments_(arguments) {
    app_.callback([&arguments, run] { arguments.command = run; });
    text("-i,--interface", "NAME",
         "A name, an IP address, DEVICE:PORT[:PKEY], auto or local [$VERBCAST_INTERFACE, or local]",
         [&arguments](const std::string& value) { arguments.endpoint.interface = value; });
    seconds("--timeout", "End the command after this long", arguments.timeout);
    app_.add_flag("--json", arguments.json, "Print one JSON object a line");
  }

  Command& groups(bool several) { return group_operands(several).endpoint_options(); }

  Command& group_operands(bool several) {
    app_.add_option_function<std::vector<std::string>>(
            "GROUP",
            [&all = arguments_.groups](const std::vector<std::string>& words) {
              for (const std::string& word : words)
                all.push_back(verbcast::Group::parse(bare(word)));
            },
            "239.1.2.3, ff15::1, mgid:ff12:401b:ffff::1, any or any:sa; then settings such as "
            ",qkey=0xb1b")
        ->required()
        ->type_name("")
        ->expected(1, several ? -1 : 1)
        ->allow_extra_args(several);
    return *this;
  }

  Command& interface_help(const std::string& help) {
    app_.get_option("--interface")->description(help);
    return *this;
  }

  /// It talks to the subnet administrator, so it has no use for `local`.
  Command& administrator() {
    interface_help(
        "DEVICE:PORT[:PKEY] or an IPoIB interface [$VERBCAST_INTERFACE, or the first active port]");
    return seconds<std::chrono::milliseconds>(
        "--sa-timeout", "Give up on a request that has no answer for so long [7.5]",
        arguments_.sa.timeout, {0.015, 600});
  }

  Command& messages() {
    app_.add_option("MESSAGE", arguments_.messages, "What to send; with none, each line of input")
        ->type_name("")
        ->transform(bare);
    return *this;
  }

  /// It becomes that program, so it has no time and no output of its own.
  Command& program() {
    app_.remove_option(app_.get_option("--timeout"));
    app_.remove_option(app_.get_option("--json"));
    app_.add_option("PROGRAM", arguments_.program, "After --, the program and its arguments")
        ->type_name("")
        ->transform(bare)
        ->required();
    return *this;
  }

  Command& count() {
    return integer<std::uint64_t>("--count", "End after this many datagrams", arguments_.count);
  }

  /// It is about every interface.
  Command& without_interface() {
    app_.remove_option(app_.get_option("--interface"));
    return *this;
  }

  Command& flag(const std::string& name, const std::string& help, bool& setting) {
    app_.add_flag(name, setting, help);
    return *this;
  }

  /// Of the option that was declared last.
  Command& excludes(const std::string& name) {
    app_.get_options().back()->excludes(name);
    return *this;
  }

  Command& interval(const std::string& help) {
    return seconds("--interval", help, arguments_.interval, {0.001});
  }

  Command& deadline(const std::string& help) {
    return seconds<std::chrono::milliseconds>("--deadline", help, arguments_.deadline,
                                              {0.3, 86'400});
  }

  Command& immediate() {
    return integer<std::uint32_t>("--immediate", "Send this 32-bit value with each datagram",
                                  arguments_.immediate);
  }

  Command& switch_off(const std::string& name, const std::string& help, bool& setting) {
    app_.add_flag_callback(name, [&setting] { setting = false; }, help);
    return *this;
  }

  template <typename T>
  Command& integer(const std::string& name, const std::string& help, auto& target, T low = 0,
                   T high = std::numeric_limits<T>::max()) {
    return text(name, "N", help, [=, &target](const std::string& value) {
      target = parse_integer<T>(name, value, low, high);
    });
  }

  Command& word(const std::string& name, const std::string& type, const std::string& help,
                std::string& target) {
    return text(name, type, help, [&target](const std::string& value) { target = value; });
  }

  /// Of the option that was declared last.
  Command& required() {
    app_.get_options().back()->required();
    return *this;
  }

  template <typename Duration = std::chrono::nanoseconds>
  Command& seconds(const std::string& name, const std::string& help, auto& target,
                   Range range = {}) {
    return text(name, "SECONDS", help, [=, &target](const std::string& value) {
      target = std::chrono::ceil<Duration>(parse_seconds(name, value, range));
    });
  }

  Command& text(const std::string& name, const std::string& type, const std::string& help,
                const std::function<void(const std::string&)>& store) {
    // CLI11 would take whatever follows for the value, so that a forgotten one goes unnoticed.
    const auto checked = [&app = app_, name, store](const std::string& value) {
      if (value.starts_with('-') &&
          app.get_option_no_throw(value.substr(0, value.find('='))) != nullptr) {
        throw Error(
            Status::invalid_argument,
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

  Command& endpoint_options() {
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
           to.qkey = verbcast::QKey{parse_integer<std::uint32_t>("--qkey", value, 0, 0xffffffff)};
         });
    integer<std::uint8_t>("--hop-limit", "How far datagrams go [1]", to.hop_limit, 1);
    integer<std::uint8_t>("--traffic-class", "DSCP and ECN bits", to.traffic_class);
    integer<std::uint8_t>("--service-level", "For verbs", to.service_level, 0, 15);
    integer<std::uint16_t>("--udp-port", "For udp [4791, or 4792 on local]", to.udp_port, 1);
    switch_off("--ignore-pings", "Do not answer verbcast ping", to.answer_pings);
    return switch_off("--no-udp-offload", "Use neither UDP_SEGMENT nor UDP_GRO", to.udp_offload);
  }

 private:
  CLI::App& app_;
  Arguments& arguments_;
};

void declare_sa(CLI::App& app, Arguments& to) {
  CLI::App& sa = *app.add_subcommand("sa", "Ask the InfiniBand subnet administrator");
  Command(sa, "list", "List the groups in this port's partitions", run_sa_list, to)
      .administrator()
      .integer<std::uint64_t>(
          "--sm-key", "OpenSM's sa_key, to list the members too [$VERBCAST_SM_KEY]", to.sm_key);
  verbcast::SaJoinOptions& join = to.sa_join;
  Command(sa, "join", "Hold memberships until --timeout or a signal", run_sa_join, to)
      .group_operands(true)
      .administrator()
      .text("--state", "STATE", "full, non-member, send-only or send-only-full [full]",
            [&join](const std::string& value) { join.state = parse_state(value); })
      .integer<std::uint32_t>("--mtu", "In bytes", join.mtu)
      .integer<std::uint32_t>("--rate", "In Mbit/s", join.rate_mbps)
      .integer<std::uint8_t>("--service-level", "0 to 15", join.service_level, 0, 15)
      .integer<std::uint8_t>("--traffic-class", "0 to 255", join.traffic_class)
      .integer<std::uint32_t>("--flow-label", "20 bits", join.flow_label, 0, 0xfffff)
      .integer<std::uint8_t>("--hop-limit", "0 to 255", join.hop_limit)
      .integer<std::uint8_t>("--scope", "Of the MGID [2, the subnet]", join.scope, 1, 15)
      .seconds<std::chrono::milliseconds>("--check-interval",
                                          "How often to check the memberships [5]",
                                          to.sa.check_interval, {0.001, 86'400});
  Command(sa, "prune", "Leave what killed processes had joined on this port", run_sa_prune, to)
      .administrator();
}

void declare(CLI::App& app, Arguments& to) {
  app.set_version_flag("--version", fmt::format("verbcast {}", verbcast::version()));
  app.footer("Exit status: 0 done, 1 failed, 2 wrong usage, 3 the timeout came first.");
  app.require_subcommand(0, 1);
  const Command interfaces(app, "interfaces", "List interfaces, their addresses and RDMA ports",
                           run_interfaces, to);
  Command(app, "recv", "Join groups and print each datagram", run_recv, to).groups(true).count();
  Command(app, "send", "Join send-only and send messages, or lines of input", run_send, to)
      .groups(false)
      .messages()
      .immediate();
  Command(app, "join", "Send lines of input to the first group, and print what arrives", run_join,
          to)
      .groups(true)
      .count()
      .immediate()
      .switch_off("--no-loopback", "Do not print our own lines", to.endpoint.loopback);

  Command(app, "put", "Send a file reliably to many hosts at once", run_put, to)
      .word("FILE", "", "What to send; - is standard input", to.file)
      .required()
      .groups(false)
      .integer<std::size_t>("--receivers", "How many to wait for", to.receivers, 1, 65536)
      .required()
      .text("--max-rate", "BITS", "A cap in bits a second, such as 200M [the slowest link's rate]",
            [&to](const std::string& value) { to.max_rate = parse_rate(value); })
      .deadline("Go on without a receiver that is silent or stuck for so long [10]");
  Command(app, "get", "Receive a file from put", run_get, to)
      .groups(false)
      .word("-o,--output", "FILE", "Where to write it; - is standard output", to.file)
      .required()
      .word("--name", "NAME", "What the sender calls this receiver [the host's name]", to.name)
      .deadline("Give up on a sender that is silent for so long [10]");

  Command(app, "mpi", "Run an MPI program with multicast collectives, under mpirun", run_mpi, to)
      .interface_help("A name or an IP address [$VERBCAST_INTERFACE, or one that all nodes share]")
      .text("--mpi", "NAME", "openmpi or mpich: the ABI of an MPI that is not recognised",
            [&to](const std::string& value) { to.mpi = parse_mpi(value); })
      .word("--report-file", "FILE",
            "Where rank 0 writes its report as JSON [$VERBCAST_MPI_REPORT_FILE]", to.file)
      .program();

  Command(app, "rdma", "Run a librdmacm multicast program on a host with no RDMA", run_rdma, to)
      .interface_help("The only one to offer as a device [$VERBCAST_INTERFACE, or all]")
      .integer<std::uint16_t>("--udp-port", "All members must agree [4791]", to.endpoint.udp_port,
                              1)
      .program();

  declare_sa(app, to);

  Command(app, "ping", "Find the verbcast members of a group, with round-trip times", run_ping, to)
      .groups(false)
      .integer<std::uint64_t>("--count", "How many pings [3, or until --timeout]", to.count, 1)
      .interval("How long to wait for the answers to each [1]");
  Command(app, "stat", "Show the endpoints, groups and streams of this user's processes", run_stat,
          to)
      .without_interface()
      .flag("--watch", "Again after each interval, until --timeout or a signal", to.watch)
      .flag("--prometheus", "Print Prometheus's text format", to.prometheus)
      .excludes("--json")
      .interval("The time over which rates are taken [1]");

  CLI::App& bench = *app.add_subcommand("bench", "Measure the datagram rate");
  Command(bench, "send", "Send datagrams as fast as possible", run_bench_send, to)
      .groups(false)
      .integer<std::uint16_t>("--size", "Bytes in each [64]", to.size)
      .integer<std::uint16_t>("--batch", "Datagrams in each call [128]", to.batch, 1)
      .seconds("--seconds", "For how long [1]", to.seconds);
  Command(bench, "recv", "Count datagrams, and end one second after the last", run_bench_recv, to)
      .groups(false);

  Command(app, "doctor", "Find out why multicast does not work here", run_doctor, to)
      .endpoint_options();
}

}  // namespace

std::variant<Arguments, Exit> parse_arguments(int argc, char** argv) {
  Arguments arguments;

  CLI::App app("Multicast on InfiniBand, RoCE and plain Ethernet.", "verbcast");
  declare(app, arguments);
  try {
    app.parse(shielded_in_reverse(std::span(argv, static_cast<std::size_t>(argc)).subspan(1)));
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
  constexpr const char* key_variable = "VERBCAST_SM_KEY";
  if (const std::string key(verbcast::detail::environment::text(key_variable));
      arguments.command == run_sa_list && !arguments.sm_key && !key.empty()) {
    arguments.sm_key = parse_integer<std::uint64_t>(key_variable, key, 0, UINT64_MAX);
  }
  if (arguments.command != nullptr) return arguments;
  std::cerr << app.help();
  return Exit::usage;
}

}  // namespace cli
