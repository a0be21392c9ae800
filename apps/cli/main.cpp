#include <exception>

#include "commands.hpp"
#include "console.hpp"
#include "session.hpp"
#include "stop.hpp"

namespace {

cli::Exit run(int argc, char** argv) try {
  cli::occupy_standard_descriptors();
  const auto parsed = cli::parse_arguments(argc, argv);
  if (const auto* const exit = std::get_if<cli::Exit>(&parsed)) return *exit;
  const auto& arguments = std::get<cli::Arguments>(parsed);
  cli::stop::watch(arguments.timeout);
  return arguments.command(arguments);
} catch (const verbcast::Error& error) {
  cli::say(error.what());
  return error.status() == verbcast::Status::invalid_argument ? cli::Exit::usage
                                                              : cli::Exit::failed;
} catch (const cli::CutShort& error) {
  cli::say(error.what());
  return cli::cut_short();
} catch (const std::exception& error) {
  cli::say(error.what());
  return cli::Exit::failed;
}

}  // namespace

int main(int argc, char** argv) { return static_cast<int>(run(argc, argv)); }
