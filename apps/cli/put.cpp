// The command put.
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <map>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "session.hpp"
#include "stop.hpp"
#include "transfer.hpp"

namespace cli {
namespace {

using verbcast::SenderEvent;

class Source {
 public:
  // Non-blocking, so that a named pipe with no writer yet does not hold us in open().
  explicit Source(const std::string& path)
      : name_(path == "-" ? "the input" : "'" + path + "'"),
        fd_(path == "-" ? STDIN_FILENO : open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
    struct stat status{};
    if (fd_ < 0 || fstat(fd_, &status) < 0) fail(errno);
    if (S_ISDIR(status.st_mode)) fail(EISDIR);
    // The files of /proc and /sys are on no disk, and their sizes are made up.
    if (struct statvfs disk{};
        S_ISREG(status.st_mode) && fstatvfs(fd_, &disk) == 0 && disk.f_blocks > 0) {
      size_ =
          static_cast<std::uint64_t>(std::max<off_t>(status.st_size - lseek(fd_, 0, SEEK_CUR), 0));
    }
  }

  [[nodiscard]] int fd() const noexcept { return fd_; }
  [[nodiscard]] std::optional<std::uint64_t> size() const noexcept { return size_; }

  /// Once fd() is readable. An empty chunk is the end.
  std::optional<std::string_view> read() {
    const ssize_t got = ::read(fd_, buffer_.data(), buffer_.size());
    if (got >= 0) return std::string_view(buffer_).substr(0, static_cast<std::size_t>(got));
    if (errno != EINTR && errno != EAGAIN) fail(errno);
    return std::nullopt;
  }

 private:
  [[noreturn]] void fail(int error) const {
    throw std::system_error(error, std::generic_category(), "cannot read " + name_);
  }

  std::string name_;
  int fd_;
  std::optional<std::uint64_t> size_;
  std::string buffer_ = std::string(transfer::chunk_size, '\0');
};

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
    if (!started_) {
      return transfer_cut_short(
          fmt::format("with {} of {} receivers", present_.size(), arguments_.receivers));
    }
    transfer::Meter& meter = meter_.emplace(source_.size(), !arguments_.json);
    if (send(transfer::header(source_.size())) && send_file(meter) && send("") &&
        send(digest_.trailer()))
      sender_.finish();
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

  bool send_file(transfer::Meter& meter) {
    while (!is_over()) {
      meter.show(digest_.size());
      const auto chunk = sleep(source_.fd()) ? source_.read() : std::nullopt;
      if (!chunk) continue;
      if (chunk->empty() && digest_.size() != source_.size().value_or(digest_.size())) {
        throw std::runtime_error("the file changed its size while it was being sent");
      }
      if (chunk->empty()) return true;
      if (send(*chunk)) digest_.add(verbcast::as_bytes(*chunk));
    }
    return false;
  }

  void take_events() {
    using Kind = SenderEvent::Kind;
    outages_.look(sender_, arguments_, output_);
    while (const auto event = sender_.next_event()) {
      if (event->kind == Kind::failed) throw std::runtime_error(event->reason);
      finished_ = finished_ || event->kind == Kind::finished;
      if (event->kind == Kind::joined) {
        // One that takes the place of another has missed the start, and will say so itself.
        if (!started_) present_[event->receiver] = *event;
        started_ = started_ || present_.size() == arguments_.receivers;
      } else if (event->kind == Kind::confirmed || event->kind == Kind::left ||
                 event->kind == Kind::evicted) {
        if (present_.erase(event->receiver) > 0) take_parting(*event);
      }
    }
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

  Exit summarise(transfer::Meter& meter) {
    for (const auto& [id, receiver] : present_)
      report(receiver, false, "the transfer was cut short");
    meter.clear();
    const verbcast::StreamCounters counters = sender_.counters();
    if (arguments_.json) {
      output_.json({{"event", "result"},
                    {"bytes", digest_.size()},
                    {"seconds", meter.seconds()},
                    {"receivers", arguments_.receivers},
                    {"confirmed", confirmed_},
                    {"sent_bytes", counters.packet_bytes},
                    {"repairs", counters.retransmissions + counters.parities}});
      output_.flush();
    } else {
      say(fmt::format("{} of {} receivers have {}", confirmed_, arguments_.receivers,
                      meter.summary(digest_.size())));
    }
    if (confirmed_ == arguments_.receivers) return Exit::done;
    return stop::by_timeout() ? Exit::timed_out : Exit::failed;
  }

  const Arguments& arguments_;
  Output output_;
  Source source_;
  verbcast::StreamSender sender_;
  OutageWatch outages_;
  transfer::Digest digest_;
  std::optional<transfer::Meter> meter_;
  std::map<verbcast::ReceiverId, SenderEvent> present_;
  std::size_t confirmed_ = 0;
  bool started_ = false;
  bool finished_ = false;
};

}  // namespace

Exit run_put(const Arguments& arguments) { return Put(arguments).run(); }

}  // namespace cli
