// The command put.
#include <fcntl.h>

#include <csignal>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "meter.hpp"
#include "session.hpp"
#include "stop.hpp"
#include "transfer/file_sender.hpp"

namespace cli {
namespace {

using verbcast::SenderEvent;

struct PutArguments : GroupArguments {
  std::string file;
  std::size_t receivers = 0;
  std::chrono::milliseconds deadline = verbcast::SenderOptions{}.deadline;
  std::uint64_t max_rate = 0;
  std::optional<verbcast::Key> key;
};

// The kernel grants a read lease only while nobody has the file open for writing, or mapped so.
bool has_writer(int fd) noexcept {
  fcntl(fd, F_SETSIG, SIGURG);  // For a writer that comes meanwhile; SIGIO would end the process.
  if (fcntl(fd, F_SETLEASE, F_RDLCK) < 0) return errno == EAGAIN;
  fcntl(fd, F_SETLEASE, F_UNLCK);
  return false;
}

class Put {
 public:
  explicit Put(const PutArguments& arguments)
      : arguments_(arguments),
        source_(arguments.file, has_writer, stop::source()),
        sender_(source_, arguments.groups.front(),
                {.endpoint = arguments.endpoint,
                 .min_receivers = arguments.receivers,
                 .max_receivers = arguments.receivers,
                 .deadline = arguments.deadline,
                 .max_rate = arguments.max_rate,
                 .key = arguments.key},
                stop::source(),
                {std::bind_front(&Put::on_progress, this), std::bind_front(&Put::on_parting, this),
                 std::bind_front(&Put::tell, this), std::bind_front(&Put::on_path, this)}) {}

  Exit run() {
    if (!await_join(sender_.stream(), arguments_, output_))
      return transfer_cut_short("while joining the group");
    if (!arguments_.json)
      say(fmt::format("waiting for {} receiver{}", arguments_.receivers,
                      arguments_.receivers == 1 ? "" : "s"));
    if (!sender_.await_receivers()) return give_up_waiting();
    Meter& meter = meter_.emplace(source_.offer().known_size(), !arguments_.json);
    sender_.send_file();
    return summarise(meter);
  }

 private:
  void tell(std::string_view line) {
    if (meter_) meter_->clear();
    say(line);
  }

  void on_progress(std::uint64_t arrived) {
    outages_.look(sender_.stream(), arguments_, output_);
    if (meter_) meter_->show(arrived);
  }

  void on_parting(const SenderEvent& event, bool started) {
    if (started) {
      print_receiver(event, event.kind == SenderEvent::Kind::confirmed, event.reason);
    } else if (!arguments_.json) {
      say(fmt::format("{} ({}) left before the start: {}", event.name, event.address.to_string(),
                      event.reason));
    }
  }

  void on_path(const SenderEvent& event) {
    const bool relayed = event.kind == SenderEvent::Kind::relayed;
    if (!arguments_.json) {
      return tell(
          fmt::format("{} ({}) {}", event.name, event.address.to_string(),
                      relayed ? "is relayed: " + event.reason : "is reached by multicast again"));
    }
    Json object{{"event", to_string(event.kind)},
                {"name", event.name},
                {"source", event.address.to_string()}};
    if (relayed) object["reason"] = event.reason;
    output_.json(object);
    output_.flush();
  }

  void print_receiver(const SenderEvent& receiver, bool confirmed, const std::string& reason) {
    const bool relayed = sender_.relayed().contains(receiver.receiver);
    if (!arguments_.json) {
      const char* const success = relayed ? "has the file, by relay" : "has the file";
      return tell(fmt::format("{} ({}) {}", receiver.name, receiver.address.to_string(),
                              confirmed ? success : "failed: " + reason));
    }
    Json object{{"event", "receiver"},
                {"name", receiver.name},
                {"source", receiver.address.to_string()},
                {"confirmed", confirmed},
                {"relayed", relayed}};
    if (!confirmed) object["reason"] = reason;
    output_.json(object);
    output_.flush();
  }

  void print_result(double seconds) {
    output_.json({{"event", "result"},
                  {"bytes", sender_.arrived()},
                  {"seconds", seconds},
                  {"receivers", arguments_.receivers},
                  {"confirmed", sender_.confirmed()},
                  {"relayed", sender_.relayed().size()},
                  {"sent_bytes", sender_.sent_bytes()},
                  {"repairs", sender_.repairs()}});
    output_.flush();
  }

  Exit give_up_waiting() {
    for (const auto& [id, receiver] : sender_.present())
      print_receiver(receiver, false, "it came, but the transfer did not start");
    if (arguments_.json) print_result(0);
    return transfer_cut_short(
        fmt::format("with {} of {} receivers", sender_.present().size(), arguments_.receivers),
        sender_.stream().diagnosis());
  }

  Exit summarise(const Meter& meter) {
    if (!sender_.present().empty() && stop::by_timeout())
      tell("timed out during the transfer: " + sender_.stream().diagnosis());
    for (const auto& [id, receiver] : sender_.present())
      print_receiver(receiver, false, "the transfer was cut short");
    const std::size_t confirmed = sender_.confirmed();
    if (arguments_.json) {
      print_result(meter.seconds());
    } else {
      const std::size_t relayed = sender_.relayed().size();
      tell(fmt::format("{} of {} receivers have {}{}{}", confirmed, arguments_.receivers,
                       confirmed > 0 ? "" : "the file, after ", meter.summary(sender_.arrived()),
                       relayed > 0 ? fmt::format("; {} by relay", relayed) : ""));
    }
    if (confirmed == arguments_.receivers) return Exit::done;
    return stop::by_timeout() ? Exit::timed_out : Exit::failed;
  }

  const PutArguments& arguments_;
  Output output_;
  verbcast::transfer::Source source_;
  verbcast::transfer::FileSender sender_;
  OutageWatch outages_;
  std::optional<Meter> meter_;
};

Exit run_put(const PutArguments& arguments) {
  std::signal(SIGPIPE, SIG_IGN);  // The receivers must be told, also once ssh has dropped.
  return Put(arguments).run();
}

}  // namespace

void declare_put(CommandSet& commands) {
  auto [put, to] = commands.add("put", "Send a file reliably to many hosts at once", run_put);
  put.word("FILE", "", "What to send; - is standard input", to.file)
      .required()
      .groups(to.groups, false)
      .integer<std::size_t>("--receivers", "How many to wait for", to.receivers, 1, 65536)
      .required()
      .max_rate(to.max_rate)
      .key_file(to.key)
      .deadline("Go on without a receiver that is silent or stuck for so long [10]", to.deadline);
}

}  // namespace cli
