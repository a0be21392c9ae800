// The command get.
#include <utility>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "destination.hpp"
#include "session.hpp"
#include "stop.hpp"
#include "transfer.hpp"

namespace cli {
namespace {

using namespace std::chrono_literals;
using verbcast::Delivery;

class Get {
 public:
  explicit Get(const Arguments& arguments)
      : arguments_(arguments),
        destination_(arguments.file),
        output_(destination_.is_standard_output() ? Output::Stream::error : Output::Stream::output),
        receiver_(open_receiver(arguments.groups.front())) {}

  Exit run() {
    if (!await_join(receiver_, arguments_, output_))
      return transfer_cut_short("while joining the group");
    try {
      while (!done_ && !stop::requested()) {
        for (const Delivery& delivery : receiver_.receive(50ms)) take(delivery);
        outages_.look(receiver_, arguments_, output_);
        // A receiver never goes back to a sender that it has given up, but a new one may.
        if (!outages_.is_away() && std::exchange(start_over_, false))
          receiver_ = open_receiver(receiver_.membership().group());
      }
    } catch (const CutShort&) {
      say_goodbye(why_stopped());
      throw;
    } catch (const transfer::FileError& error) {
      say_goodbye(error.for_peer);
      throw;
    } catch (const std::exception& error) {
      say_goodbye(error.what());
      throw;
    }
    if (!done_) {
      say_goodbye(why_stopped());
      return transfer_cut_short(when());
    }
    report();
    receiver_.flush(2s);
    return Exit::done;
  }

 private:
  enum class Part : std::uint8_t { header, body, trailer, end };

  [[nodiscard]] verbcast::StreamReceiver open_receiver(const verbcast::Group& group) const {
    return verbcast::StreamReceiver(group, {.endpoint = arguments_.endpoint,
                                            .name = arguments_.name,
                                            .max_streams = 1,
                                            .deadline = arguments_.deadline,
                                            .max_message = transfer::chunk_size,
                                            .confirm_at_end = false});
  }

  static const char* why_stopped() noexcept {
    return stop::by_timeout() ? "its timeout came" : "it was interrupted";
  }

  [[nodiscard]] const char* when() const {
    if (part_ != Part::header) return "during the transfer";
    if (stream_) return "while the sender waited for its other receivers";
    if (sender_went_) return "while waiting for another sender";
    return receiver_.counters().reports > 0
               ? "while a sender was heard but did not answer; does unicast reach it?"
               : "before any sender came";
  }

  [[noreturn]] void fail(const char* what, const Delivery& delivery) const {
    const std::string reason = receiver_.reason(delivery.stream);
    throw std::runtime_error(reason.empty() ? what : fmt::format("{}: {}", what, reason));
  }

  void tell(std::string_view status) const {
    if (!arguments_.json) say(status);
  }

  void take(const Delivery& delivery) {
    using Kind = Delivery::Kind;
    if (done_) return;
    switch (delivery.kind) {
      case Kind::started:
        stream_ = delivery.stream;
        if (delivery.number == 0) return tell("found a sender");
        fail(too_late, delivery);
      case Kind::refused:
        fail(delivery.status == verbcast::Status::unsupported ? "cannot take the transfer"
                                                              : too_late,
             delivery);
      case Kind::message: return take_message(delivery.payload);
      case Kind::ended: return finish(delivery.stream);
      case Kind::gap:
        throw std::runtime_error(delivery.status == verbcast::Status::ok ? too_late : not_a_file);
      case Kind::evicted: fail("the sender went on without this receiver", delivery);
      case Kind::lost:
        // A sender that went before it began leaves nothing to fail, and another may yet come.
        if (part_ == Part::header) {
          stream_.reset();
          sender_went_ = true;
          start_over_ = delivery.status == verbcast::Status::timed_out;
          return tell("the sender went before the start; waiting for another");
        }
        throw std::runtime_error(delivery.status == verbcast::Status::timed_out
                                     ? "the sender has fallen silent"
                                     : "the sender gave the transfer up");
      default: return;
    }
  }

  void take_message(verbcast::Bytes message) {
    if (part_ == Part::header) {
      const auto header = transfer::Header::read(message);
      if (!header) throw std::runtime_error(not_a_file);
      destination_.begin(*header);
      meter_.emplace(header->size, !arguments_.json);
      part_ = Part::body;
    } else if (part_ == Part::body) {
      destination_.write(message);
      digest_.add(message);
      if (meter_) meter_->show(digest_.size());
      if (message.empty()) part_ = Part::trailer;
    } else if (part_ == Part::trailer && verbcast::as_text(message) == digest_.trailer()) {
      part_ = Part::end;
    } else if (const auto reason = transfer::read_failure(message)) {
      throw std::runtime_error("the sender gave the transfer up: " + *reason);
    } else {
      throw std::runtime_error("what arrived does not have the sender's hash");
    }
  }

  void finish(verbcast::StreamId stream) {
    if (part_ != Part::end) throw std::runtime_error(not_a_file);
    destination_.commit();
    receiver_.confirm(stream);
    done_ = true;
  }

  void say_goodbye(const std::string& reason) {
    meter_.reset();
    if (!stream_) return;
    receiver_.leave(*stream_, reason);
    receiver_.flush(500ms);
  }

  void report() {
    if (!meter_) return;
    meter_->clear();
    if (!arguments_.json) return say("received " + meter_->summary(digest_.size()));
    output_.json({{"event", "result"}, {"bytes", digest_.size()}, {"seconds", meter_->seconds()}});
    output_.flush();
  }

  static constexpr const char* too_late = "the transfer on this group began without this receiver";
  static constexpr const char* not_a_file =
      "the stream on this group is not a whole file from 'verbcast put'";

  const Arguments& arguments_;
  Destination destination_;
  Output output_;
  verbcast::StreamReceiver receiver_;
  std::optional<verbcast::StreamId> stream_;
  OutageWatch outages_;
  Part part_ = Part::header;
  transfer::Digest digest_;
  std::optional<transfer::Meter> meter_;
  bool sender_went_ = false;
  bool start_over_ = false;
  bool done_ = false;
};

}  // namespace

Exit run_get(const Arguments& arguments) try {
  return Get(arguments).run();
} catch (const CutShort& error) {
  return transfer_cut_short(std::string("while ") + error.what());
}

}  // namespace cli
