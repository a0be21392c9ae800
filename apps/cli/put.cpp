// The command put.
#include <csignal>
#include <deque>
#include <map>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "session.hpp"
#include "source.hpp"
#include "stop.hpp"
#include "transfer.hpp"

namespace cli {
namespace {

using verbcast::SenderEvent;

class Put {
 public:
  explicit Put(const Arguments& arguments)
      : arguments_(arguments),
        source_(arguments.file),
        sender_(arguments.groups.front(), {.endpoint = arguments.endpoint,
                                           .min_receivers = arguments.receivers,
                                           .max_receivers = arguments.receivers,
                                           .deadline = arguments.deadline,
                                           .max_rate = arguments.max_rate}) {}

  Exit run() {
    if (!await_join(sender_, arguments_, output_))
      return transfer_cut_short("while joining the group");
    if (!arguments_.json)
      say(fmt::format("waiting for {} receiver{}", arguments_.receivers,
                      arguments_.receivers == 1 ? "" : "s"));
    while (!started_ && !stop::requested()) sleep();
    if (!started_) return give_up_waiting();
    transfer::Meter& meter = meter_.emplace(source_.header().size, !arguments_.json);
    if (send(source_.header().write())) {
      const std::string trailer = send_file(meter);
      if (send("") && send(trailer)) sender_.finish();
    }
    while (!finished_ && !is_over()) sleep();
    return summarise(meter);
  }

 private:
  [[nodiscard]] bool is_over() const noexcept {
    return stop::requested() || (started_ && present_.empty());
  }

  /// Returns whether `input` is readable.
  bool sleep(int input = -1) {
    const bool readable = sleep_on(sender_.fd(), input);
    take_events();
    return readable;
  }

  bool send(std::string_view message) {
    while (!is_over()) {
      const verbcast::SendResult result = sender_.send(verbcast::as_bytes(message));
      if (result) return true;
      sender_.wait_writable(std::chrono::milliseconds(50));
      take_events();
    }
    return false;
  }

  /// Returns the trailer. Receivers are told of a failure in that, after the data before it.
  std::string send_file(transfer::Meter& meter) try {
    std::uint64_t messages = 1;
    while (!is_over()) {
      meter.show(arrived_);
      const auto chunk = sleep(source_.fd()) ? source_.read() : std::nullopt;
      if (!chunk) continue;
      if (chunk->empty()) break;
      if (send(*chunk)) under_way_.push_back({++messages, source_.digest().size()});
    }
    return source_.digest().trailer();
  } catch (const transfer::FileError& error) {
    meter.clear();
    say(error.what());
    return transfer::failure_trailer(error.for_peer);
  }

  void take_events() {
    using Kind = SenderEvent::Kind;
    outages_.look(sender_, arguments_, output_);
    const std::uint64_t released = under_way_.empty() ? 0 : sender_.released();
    while (const auto event = sender_.next_event()) {
      if (event->kind == Kind::failed) throw std::runtime_error(event->reason);
      finished_ = finished_ || event->kind == Kind::finished;
      if (event->kind == Kind::joined) {
        // One that takes the place of another has missed the start, and will say so itself.
        if (!started_) present_[event->receiver] = *event;
        started_ = started_ || present_.size() == arguments_.receivers;
      } else if (event->kind == Kind::left && event->receiver == verbcast::ReceiverId{}) {
        say(event->reason);  // It has another wire version.
      } else if (event->kind == Kind::confirmed || event->kind == Kind::left ||
                 event->kind == Kind::evicted) {
        if (present_.erase(event->receiver) > 0) take_parting(*event);
      }
    }
    // With no receiver left, messages are released without having arrived anywhere.
    for (; !under_way_.empty() && under_way_.front().messages <= released && !present_.empty();
         under_way_.pop_front())
      arrived_ = under_way_.front().bytes;
  }

  void take_parting(const SenderEvent& event) {
    if (started_) {
      report(event, event.kind == SenderEvent::Kind::confirmed, event.reason);
    } else if (!arguments_.json) {
      say(fmt::format("{} ({}) left before the start: {}", event.name, event.address.to_string(),
                      event.reason));
    }
  }

  void report(const SenderEvent& receiver, bool confirmed, const std::string& reason) {
    confirmed_ += confirmed ? 1 : 0;
    if (arguments_.json) {
      Json object{{"event", "receiver"},
                  {"name", receiver.name},
                  {"source", receiver.address.to_string()},
                  {"confirmed", confirmed}};
      if (!confirmed) object["reason"] = reason;
      output_.json(object);
      output_.flush();
      return;
    }
    if (meter_) meter_->clear();
    say(fmt::format("{} ({}) {}", receiver.name, receiver.address.to_string(),
                    confirmed ? "has the file" : "failed: " + reason));
  }

  Exit give_up_waiting() {
    for (const auto& [id, receiver] : present_)
      report(receiver, false, "it came, but the transfer did not start");
    if (arguments_.json) print_result(0);
    return transfer_cut_short(
        fmt::format("with {} of {} receivers", present_.size(), arguments_.receivers));
  }

  void print_result(double seconds) {
    const verbcast::StreamCounters counters = sender_.counters();
    output_.json({{"event", "result"},
                  {"bytes", arrived_},
                  {"seconds", seconds},
                  {"receivers", arguments_.receivers},
                  {"confirmed", confirmed_},
                  {"sent_bytes", counters.packet_bytes},
                  {"repairs", counters.retransmissions + counters.parities}});
    output_.flush();
  }

  Exit summarise(transfer::Meter& meter) {
    for (const auto& [id, receiver] : present_)
      report(receiver, false, "the transfer was cut short");
    meter.clear();
    if (confirmed_ > 0) arrived_ = source_.digest().size();
    if (arguments_.json) {
      print_result(meter.seconds());
    } else {
      say(fmt::format("{} of {} receivers have {}{}", confirmed_, arguments_.receivers,
                      confirmed_ > 0 ? "" : "the file, after ", meter.summary(arrived_)));
    }
    if (confirmed_ == arguments_.receivers) return Exit::done;
    return stop::by_timeout() ? Exit::timed_out : Exit::failed;
  }

  /// So many messages of the stream hold so many bytes of the file.
  struct Mark {
    std::uint64_t messages = 0;
    std::uint64_t bytes = 0;
  };

  const Arguments& arguments_;
  Output output_;
  Source source_;
  verbcast::StreamSender sender_;
  OutageWatch outages_;
  std::deque<Mark> under_way_;
  std::uint64_t arrived_ = 0;  // At every receiver; the window holds far more than that.
  std::optional<transfer::Meter> meter_;
  std::map<verbcast::ReceiverId, SenderEvent> present_;
  std::size_t confirmed_ = 0;
  bool started_ = false;
  bool finished_ = false;
};

}  // namespace

Exit run_put(const Arguments& arguments) {
  std::signal(SIGPIPE, SIG_IGN);  // The receivers must be told, also once ssh has dropped.
  return Put(arguments).run();
}

}  // namespace cli
