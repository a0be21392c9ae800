// The commands send, recv and join. They are one loop with its two halves switched on or off.
#include <unistd.h>

#include <algorithm>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "base/environment.hpp"
#include "escape.hpp"
#include "line_reader.hpp"
#include "session.hpp"
#include "stop.hpp"

namespace cli {
namespace {

struct DatagramArguments : GroupArguments {
  std::vector<std::string> messages;
  std::optional<std::uint64_t> count;
  std::optional<std::uint32_t> immediate;
};

using verbcast::Error;
using verbcast::Role;
using verbcast::Status;

/// Sends the messages of the command line, or else the lines of the input.
class Speaker {
 public:
  Speaker(const DatagramArguments& arguments, Session& session)
      : session_(session), immediate_(arguments.immediate) {
    const verbcast::Membership& member = session.first();
    const std::size_t limit =
        immediate_ ? member.max_payload_with_immediate() : member.max_payload();
    if (arguments.messages.empty()) input_.emplace(limit);
    for (const std::string& text : arguments.messages) {
      if (text.size() > limit) {
        throw Error(Status::too_large,
                    fmt::format("message {} has {} bytes, above the limit of {} a datagram; "
                                "nothing was sent",
                                queue_.size() + 1, text.size(), limit));
      }
      enqueue(text);
    }
  }

  [[nodiscard]] bool has_backlog() const noexcept { return next_ < queue_.size(); }
  [[nodiscard]] bool wants_input() const noexcept {
    return !has_backlog() && input_ && !input_->ended();
  }
  [[nodiscard]] bool finished() const noexcept { return !has_backlog() && !wants_input(); }

  void read() {
    queue_.clear();
    next_ = 0;
    if (!input_) return;
    for (const std::string_view line : input_->read()) enqueue(line);
  }

  /// Sends one batch, so that our own echo is read before it can overflow. False if the queue is
  /// full, or the network is away.
  bool send() {
    constexpr std::size_t batch = 64;
    const auto rest = std::span(queue_).subspan(next_);
    const verbcast::SendResult result =
        session_.first().send(rest.first(std::min(rest.size(), batch)));
    next_ += result.sent;
    if (!result && result.status != Status::queue_full) session_.expect_outage(result);
    // The events that would wake us may have been read just now.
    return result || (result.status != Status::queue_full && session_.first().reason().empty());
  }

  [[nodiscard]] bool input_refused() const noexcept { return input_ && input_->refused(); }
  void check_input() const {
    if (input_) input_->check();
  }

 private:
  void enqueue(std::string_view text) {
    queue_.push_back({.payload = verbcast::as_bytes(text), .immediate = immediate_});
  }

  Session& session_;
  std::optional<std::uint32_t> immediate_;
  std::optional<LineReader> input_;
  std::vector<verbcast::Message> queue_;
  std::size_t next_ = 0;
};

/// Prints what arrives, up to --count.
class Listener {
 public:
  Listener(const DatagramArguments& arguments, Session& session, bool printing)
      : session_(session), json_(arguments.json), printing_(printing), left_(arguments.count) {}

  [[nodiscard]] bool satisfied() const noexcept { return left_ == 0U; }
  [[nodiscard]] bool expects_more() const noexcept { return left_ > 0U; }

  /// Returns whether anything came.
  bool receive() {
    bool any = false;
    // Bounded, so that a flood leaves room for sending and for a stop.
    for (int round = 0; round < 64 && !satisfied(); ++round) {
      const auto batch = session_.endpoint().receive_batch({}, left_.value_or(SIZE_MAX));
      if (batch.empty()) break;
      any = true;
      if (left_) *left_ -= batch.size();
      if (printing_) std::ranges::for_each(batch, [this](const auto& each) { print(each); });
    }
    return any;
  }

 private:
  void print(const verbcast::Datagram& datagram) {
    const std::string_view payload = verbcast::as_text(datagram.payload);
    if (!json_) {
      session_.output().line(payload);
      return;
    }
    Json object{{"event", "message"},
                {"group", datagram.is_reply() ? Json() : Json(datagram.group.to_string())},
                {"source", datagram.source.to_string()}};
    if (is_utf8(payload)) {
      object["text"] = payload;
    } else {
      object["base64"] = base64(payload);
    }
    if (datagram.immediate) object["immediate"] = *datagram.immediate;
    session_.output().json(object);
  }

  Session& session_;
  bool json_;
  bool printing_;
  std::optional<std::uint64_t> left_;
};

void converse(Session& session, Listener& listener, Speaker* speaker, bool stays) {
  while (!stop::requested()) {
    session.report_events();
    bool busy = listener.receive();
    if (listener.satisfied()) return;
    if (speaker != nullptr && speaker->has_backlog()) busy = speaker->send() || busy;
    if (speaker != nullptr && speaker->finished() && (!stays || speaker->input_refused())) return;

    const bool wants_input = speaker != nullptr && speaker->wants_input();
    if (busy && !wants_input) continue;
    if (session.sleep(wants_input ? STDIN_FILENO : -1) && wants_input) speaker->read();
  }
}

Exit run(const DatagramArguments& arguments, Role role, bool speaks) {
  if (speaks && !verbcast::detail::environment::text("VERBCAST_KEY_FILE").empty())
    say("VERBCAST_KEY_FILE is set, but datagrams are not encrypted");
  Session session(arguments, role);
  if (const auto exit = session.await_joins()) return *exit;
  Listener listener(arguments, session, role == Role::full);
  std::optional<Speaker> speaker;
  if (speaks) speaker.emplace(arguments, session);

  converse(session, listener, speaker ? &*speaker : nullptr, role == Role::full);
  // --count may be reached with lines already read. They are sent all the same.
  while (speaker && speaker->has_backlog() && !stop::requested()) {
    if (!speaker->send()) session.report_events(std::chrono::milliseconds(50));
  }
  session.output().flush();
  const bool all_left = session.drain() && !(speaker && speaker->has_backlog());
  const verbcast::Counters counters = session.endpoint().counters();
  warn_of_drops(counters);
  if (speaker) speaker->check_input();
  if (!all_left || listener.expects_more()) return cut_short();
  return counters.dropped_unsent > 0 ? Exit::failed : Exit::done;
}

Exit run_send(const DatagramArguments& arguments) { return run(arguments, Role::send_only, true); }
Exit run_recv(const DatagramArguments& arguments) { return run(arguments, Role::full, false); }
Exit run_join(const DatagramArguments& arguments) { return run(arguments, Role::full, true); }

}  // namespace

void declare_datagram_commands(CommandSet& commands) {
  constexpr const char* count_help = "End after this many datagrams";
  constexpr const char* immediate_help = "Send this 32-bit value with each datagram";
  auto [recv, to_recv] = commands.add("recv", "Join groups and print each datagram", run_recv);
  recv.groups(to_recv.groups, true).integer<std::uint64_t>("--count", count_help, to_recv.count);
  auto [send, to_send] =
      commands.add("send", "Join send-only and send messages, or lines of input", run_send);
  send.groups(to_send.groups, false)
      .words("MESSAGE", "What to send; with none, each line of input", to_send.messages)
      .integer<std::uint32_t>("--immediate", immediate_help, to_send.immediate);
  auto [join, to_join] = commands.add(
      "join", "Send lines of input to the first group, and print what arrives", run_join);
  join.groups(to_join.groups, true)
      .integer<std::uint64_t>("--count", count_help, to_join.count)
      .integer<std::uint32_t>("--immediate", immediate_help, to_join.immediate)
      .switch_off("--no-loopback", "Do not print our own lines", to_join.endpoint.loopback);
}

}  // namespace cli
