// The command keygen.
#include <sys/stat.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "console.hpp"

namespace cli {
namespace {

// `verbcast keygen >FILE` makes a file with the shell's umask, which --key-file would refuse.
void make_new_output_private() noexcept {
  struct stat status{};
  if (fstat(STDOUT_FILENO, &status) == 0 && S_ISREG(status.st_mode) && status.st_size == 0)
    fchmod(STDOUT_FILENO, status.st_mode & S_IRWXU);
}

Exit run_keygen(const CommonArguments& arguments) {
  const std::string key = verbcast::Key::generate().to_string();
  make_new_output_private();
  Output output;
  if (arguments.json) {
    output.json({{"event", "key"}, {"key", key}});
  } else {
    output.line(key);
  }
  output.flush();
  return Exit::done;
}

}  // namespace

void declare_keygen(CommandSet& commands) {
  commands.add("keygen", "Print a new key, for --key-file", run_keygen).first.without_interface();
}

}  // namespace cli
