// Declaring commands and their options. It keeps CLI11, and its quirks, to one file.
#pragma once

#include <chrono>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <verbcast/verbcast.hpp>

namespace CLI {
class App;
}

namespace cli {

enum class Exit : std::uint8_t { done = 0, failed = 1, usage = 2, timed_out = 3 };

/// What every command takes.
struct CommonArguments {
  verbcast::EndpointOptions endpoint;
  std::optional<std::chrono::nanoseconds> timeout;
  bool json = false;
};

/// What every command that joins takes.
struct GroupArguments : CommonArguments {
  std::vector<verbcast::Group> groups;
};

/// Throws the Error of wrong usage: "OPTION takes EXPECTED, not 'TEXT'".
[[noreturn]] void refuse_value(const std::string& option, const std::string& expected,
                               const std::string& text);
/// Decimal, or hexadecimal after "0x".
std::uint64_t parse_integer(const std::string& option, const std::string& text, std::uint64_t low,
                            std::uint64_t high);

struct SecondsRange {
  double shortest = 0;
  double longest = 1e9;
};
std::chrono::nanoseconds parse_seconds(const std::string& option, const std::string& text,
                                       SecondsRange range);

/// Declares one command's options, which write straight into its arguments.
class Command {
 public:
  /// With --interface, --timeout and --json.
  Command(CLI::App& app, CommonArguments& arguments);

  Command& text(const std::string& name, const std::string& type, const std::string& help,
                const std::function<void(const std::string&)>& store);
  Command& word(const std::string& name, const std::string& type, const std::string& help,
                std::string& target);
  /// All remaining operands.
  Command& words(const std::string& name, const std::string& help,
                 std::vector<std::string>& target);
  Command& flag(const std::string& name, const std::string& help, bool& setting);
  Command& switch_off(const std::string& name, const std::string& help, bool& setting);

  template <typename T>
  Command& integer(const std::string& name, const std::string& help, auto& target, T low = 0,
                   T high = std::numeric_limits<T>::max()) {
    return text(name, "N", help, [=, &target](const std::string& value) {
      target = static_cast<T>(parse_integer(name, value, low, high));
    });
  }
  template <typename Duration = std::chrono::nanoseconds>
  Command& seconds(const std::string& name, const std::string& help, auto& target,
                   SecondsRange range = {}) {
    return text(name, "SECONDS", help, [=, &target](const std::string& value) {
      target = std::chrono::ceil<Duration>(parse_seconds(name, value, range));
    });
  }

  // These three are about the option that was declared last.
  /// Each of its values is stored, and not only the last.
  Command& repeatable();
  Command& required();
  Command& excludes(const std::string& name);

  // Options that several commands have.
  Command& group_operands(std::vector<verbcast::Group>& groups, bool several);
  Command& endpoint_options();
  /// Both of those.
  Command& groups(std::vector<verbcast::Group>& groups, bool several) {
    return group_operands(groups, several).endpoint_options();
  }
  Command& deadline(const std::string& help, std::chrono::milliseconds& target) {
    return seconds<std::chrono::milliseconds>("--deadline", help, target, {0.3, 86'400});
  }
  Command& max_rate(std::uint64_t& target);
  /// Without the option `target` stays empty, and the library turns to $VERBCAST_KEY_FILE.
  Command& key_file(std::optional<verbcast::Key>& target) {
    return text("--key-file", "FILE",
                "Encrypt with this key from verbcast keygen [$VERBCAST_KEY_FILE]",
                [&target](const std::string& path) { target = verbcast::Key::load(path); });
  }
  Command& interval(const std::string& help, std::chrono::nanoseconds& target) {
    return seconds("--interval", help, target, {0.001});
  }
  /// The command becomes that program, so it has no timeout and no output of its own.
  Command& program(std::vector<std::string>& target);
  Command& interface_help(const std::string& help);
  Command& without_interface();
  /// Leaves the command out of the help, and so of the manual.
  Command& hidden();

 private:
  CLI::App& app_;
  CommonArguments& arguments_;
};

/// The commands of `verbcast`, or of a command such as `verbcast sa` that has some of its own.
class CommandSet {
 public:
  /// `chosen` is set to run the command that the user has named.
  CommandSet(CLI::App& app, std::function<Exit()>& chosen) noexcept : app_(app), chosen_(chosen) {}

  /// Returns the command, and the arguments that `run` will get.
  template <typename Arguments>
  std::pair<Command, Arguments&> add(const std::string& name, const std::string& help,
                                     Exit (*run)(const Arguments&)) {
    const auto arguments = std::make_shared<Arguments>();
    return {add(name, help, *arguments, [arguments, run] { return run(*arguments); }), *arguments};
  }
  CommandSet add_set(const std::string& name, const std::string& help);

 private:
  Command add(const std::string& name, const std::string& help, CommonArguments& arguments,
              std::function<Exit()> run);

  CLI::App& app_;
  std::function<Exit()>& chosen_;
};

/// Runs the command that `words` name, of those that `declare` adds; or prints help or the usage's
/// fault. May throw whatever a command does.
Exit run_command_line(std::span<char*> words, void (*declare)(CommandSet&));

}  // namespace cli
