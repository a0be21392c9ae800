// The command put.
#include <csignal>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "meter.hpp"
#include "session.hpp"
#include "stop.hpp"

namespace cli {
namespace {

using verbcast::TransferEvent;
using verbcast::TransferMember;

struct PutArguments : GroupArguments {
  std::string file;
  verbcast::FileSenderOptions options;
  std::optional<std::chrono::milliseconds> wait;
};

class Put {
 public:
  Put(const PutArguments& arguments, verbcast::TransferSource source)
      : arguments_(arguments),
        receivers_(arguments.options.receivers),
        size_(source.size()),
        what_(source.is_folder() ? "the folder" : "the file"),
        sender_(std::move(source), arguments.groups.front(), options()) {}

  Exit run() {
    if (!await_join(sender_.stream(), arguments_, output_))
      return transfer_cut_short("while joining the group");
    if (!arguments_.json)
      say(fmt::format("waiting for {} receiver{}", receivers_, receivers_ == 1 ? "" : "s"));
    sender_.run();
    return meter_ ? summarise(*meter_) : give_up_waiting();
  }

 private:
  verbcast::FileSenderOptions options() {
    using namespace std::chrono_literals;
    verbcast::FileSenderOptions options = arguments_.options;
    options.stream.endpoint = arguments_.endpoint;
    // Either of the two is enough.
    options.wait = arguments_.wait.value_or(10s);
    if (arguments_.wait) options.min_receivers = std::max<std::size_t>(options.min_receivers, 1);
    options.on_event = std::bind_front(&Put::on_event, this);
    options.keep_going = std::bind_front(&Put::keep_going, this);
    return options;
  }

  void tell(std::string_view line) {
    if (meter_) meter_->clear();
    say(line);
  }
  void tell_of(const std::string& name, const verbcast::Peer& address, std::string_view words) {
    if (!arguments_.json) tell(fmt::format("{} ({}) {}", name, address.to_string(), words));
  }

  bool keep_going() {
    outages_.look(sender_.stream(), arguments_, output_);
    if (const auto mismatch = keys_.news(sender_.stream())) tell(*mismatch);
    const verbcast::TransferProgress progress = sender_.progress();
    if (meter_) meter_->show(progress.done, progress.total);
    return !stop::requested();
  }

  void on_event(const TransferEvent& event) {
    using Kind = TransferEvent::Kind;
    switch (event.kind) {
      case Kind::started: return meter_.emplace(size_, !arguments_.json).show(0);
      case Kind::went:
        return tell_of(event.name, event.address, "left before the start: " + event.text);
      case Kind::confirmed:
      case Kind::failed:
        return print_receiver(event.name, event.address, event.kind == Kind::confirmed, event.text);
      case Kind::deferred: return print_turn(event, "deferred", "will catch up: " + event.text);
      case Kind::relayed:
        relayed_.insert(event.address.to_string());
        return print_turn(event, "relayed", "is relayed: " + event.text);
      case Kind::reached: return print_turn(event, "reached", "is reached by multicast again");
      case Kind::warning: return tell(event.text);
      default: return;
    }
  }

  void print_turn(const TransferEvent& event, const char* name, const std::string& words) {
    if (!arguments_.json) return tell_of(event.name, event.address, words);
    Json object{{"event", name}, {"name", event.name}, {"source", event.address.to_string()}};
    if (!event.text.empty()) object["reason"] = event.text;
    output_.json(object);
    output_.flush();
  }

  void print_receiver(const std::string& name, const verbcast::Peer& address, bool confirmed,
                      const std::string& reason) {
    const bool relayed = relayed_.contains(address.to_string());
    if (!arguments_.json) {
      return tell_of(name, address,
                     confirmed ? fmt::format("has {}{}", what_, relayed ? ", by relay" : "")
                               : "failed: " + reason);
    }
    Json object{{"event", "receiver"},
                {"name", name},
                {"source", address.to_string()},
                {"confirmed", confirmed},
                {"relayed", relayed}};
    if (!confirmed) object["reason"] = reason;
    output_.json(object);
    output_.flush();
  }

  /// Names those who are still there as having failed, and counts the others.
  void close_the_list(const std::string& reason) {
    for (const TransferMember& each : sender_.members()) {
      if (each.state == TransferMember::State::present)
        print_receiver(each.name, each.address, false, reason);
      confirmed_ += each.state == TransferMember::State::confirmed ? 1 : 0;
      ever_relayed_ += each.relayed ? 1 : 0;
      ++came_;
    }
  }

  /// By the same receiver, started again, and not by another that took its place.
  [[nodiscard]] bool all_failures_are_made_good() const {
    const std::vector<TransferMember> all = sender_.members();
    return std::ranges::all_of(all, [&](const TransferMember& each) {
      return std::ranges::any_of(all, [&](const TransferMember& other) {
        return other.state == TransferMember::State::confirmed &&
               other.is_namesake_of(each.name, each.address);
      });
    });
  }

  [[nodiscard]] std::uint64_t bytes() const {
    return confirmed_ > 0 && size_ ? *size_ : sender_.progress().done;
  }

  void print_result(double seconds) {
    const verbcast::StreamCounters counters = sender_.stream().counters();
    output_.json({{"event", "result"},
                  {"bytes", bytes()},
                  {"seconds", seconds},
                  {"receivers", receivers_},
                  {"confirmed", confirmed_},
                  {"relayed", ever_relayed_},
                  {"sent_bytes", counters.packet_bytes},
                  {"repairs", counters.retransmissions + counters.parities},
                  {"rounds", sender_.progress().round}});
    output_.flush();
  }

  Exit give_up_waiting() {
    close_the_list("it came, but the transfer did not start");
    if (arguments_.json) print_result(0);
    return transfer_cut_short(fmt::format("with {} of {} receivers", came_, receivers_),
                              sender_.stream().diagnosis());
  }

  Exit summarise(const Meter& meter) {
    const auto is_present = [](const TransferMember& each) {
      return each.state == TransferMember::State::present;
    };
    if (stop::by_timeout() && std::ranges::any_of(sender_.members(), is_present))
      tell("timed out during the transfer: " + sender_.stream().diagnosis());
    close_the_list("the transfer was cut short");
    if (arguments_.json) {
      print_result(meter.seconds());
    } else {
      tell(fmt::format(
          "{} of {} receivers have {}{}{}{}", confirmed_, receivers_,
          confirmed_ > 0 ? "" : what_ + ", after ", meter.summary(bytes()),
          ever_relayed_ > 0 ? fmt::format("; {} by relay", ever_relayed_) : "",
          came_ < receivers_ ? fmt::format("; {} never came", receivers_ - came_) : ""));
    }
    if (confirmed_ >= receivers_ && all_failures_are_made_good()) return Exit::done;
    return stop::by_timeout() ? Exit::timed_out : Exit::failed;
  }

  const PutArguments& arguments_;
  std::size_t receivers_;
  std::optional<std::uint64_t> size_;
  std::string what_;
  Output output_;
  verbcast::FileSender sender_;
  OutageWatch outages_;
  KeyWatch keys_;
  std::optional<Meter> meter_;
  std::set<std::string> relayed_;  // By address.
  std::size_t came_ = 0;
  std::size_t confirmed_ = 0;
  std::size_t ever_relayed_ = 0;
};

Exit run_put(const PutArguments& arguments) {
  std::signal(SIGPIPE, SIG_IGN);  // The receivers must be told, also once ssh has dropped.
  if (arguments.options.min_receivers > arguments.options.receivers)
    refuse_value("--min-receivers", "no more than --receivers",
                 std::to_string(arguments.options.min_receivers));
  std::optional<verbcast::TransferSource> source;
  try {
    source.emplace(arguments.file, [] { return !stop::requested(); });
  } catch (const verbcast::Error& error) {
    if (error.status() != verbcast::Status::closed) throw;
    return transfer_cut_short("while listing the source");
  }
  return Put(arguments, *std::move(source)).run();
}

}  // namespace

void declare_put(CommandSet& commands) {
  auto [put, to] =
      commands.add("put", "Send a file or a folder reliably to many hosts at once", run_put);
  verbcast::FileSenderOptions& options = to.options;
  put.word("FILE", "", "What to send, which may be a folder; - is standard input", to.file)
      .required()
      .groups(to.groups, false)
      .integer<std::size_t>("--receivers", "How many to wait for", options.receivers, 1, 65536)
      .required()
      .integer<std::size_t>("--min-receivers", "After --wait, start with so many [1]",
                            options.min_receivers, 1, 65536)
      .seconds<std::chrono::milliseconds>(
          "--wait", "After so long, start with --min-receivers [10]", to.wait, {0, 86'400})
      .word("--label", "TEXT", "A name for this transfer, by which get can tell it", options.label)
      .flag("--checksum", "Compare content even where size and time agree", options.checksum)
      .max_rate(options.stream.max_rate)
      .key_file(options.stream.key)
      .deadline("Give up on a receiver that is silent or stuck for so long [10]",
                options.stream.deadline);
}

}  // namespace cli
