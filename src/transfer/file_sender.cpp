#include "transfer/file_sender.hpp"

#include <poll.h>

#include <fmt/core.h>

namespace verbcast::transfer {
namespace {

constexpr std::chrono::duration<int, std::milli> slice{50};  // How soon a stop is noticed.

}  // namespace

bool FileSender::await_receivers() {
  while (!started_ && !stop_.requested()) sleep();
  if (!started_) read_events();  // The service thread may have welcomed one just before the stop.
  return started_;
}

SenderOptions FileSender::for_first_stream() const {
  SenderOptions options = options_;
  options.program_checks_data = source_.offer().known_size().has_value();
  return options;
}

std::uint64_t FileSender::repairs() const {
  const StreamCounters present = stream_.counters();
  return earlier_.retransmissions + earlier_.parities + present.retransmissions + present.parities;
}

void FileSender::send_file() {
  send_stream(serialise(source_.offer()), 0);
  if (first_damage_ && !stop_.requested()) repeat(*first_damage_);
}

void FileSender::send_stream(Bytes opening, std::uint64_t offset) {
  if (send(opening) && send(send_chunks(offset))) stream_.finish();
  while (!finished_ && !is_over()) sleep();
}

void FileSender::repeat(std::uint64_t offset) {
  const Repeat opening{static_cast<std::uint64_t>(stream_.id()), offset};
  earlier_ = stream_.counters();
  SenderOptions options = options_;
  options.min_receivers = 0;
  const Group group = stream_.membership().group();
  std::ignore = StreamSender(std::move(stream_));  // The next may need its port.
  stream_ = StreamSender(group, options);
  under_way_.clear();
  arrived_ = released_bytes_ = offset;
  finished_ = false;
  repeating_ = true;

  const auto give_up = std::chrono::steady_clock::now() + options.deadline;
  while (following_.size() < present_.size() && std::chrono::steady_clock::now() < give_up) {
    if (stop_.requested()) return;
    sleep(-1, slice.count());
  }
  for (const auto& [id, receiver] : std::map(present_)) {
    if (!following_.contains(id)) part(receiver);
  }
  source_.rewind();
  send_stream(serialise(opening), offset);
}

bool FileSender::sleep(int input, int timeout_ms) {
  std::array<pollfd, 3> fds{{{input, POLLIN, 0}, {stream_.fd(), POLLIN, 0}, {stop_.fd, POLLIN, 0}}};
  poll(fds.data(), fds.size(), timeout_ms);
  read_events();
  return fds[0].revents != 0;
}

bool FileSender::send(Bytes message, bool in_place) {
  while (!is_over()) {
    if (in_place ? stream_.send_in_place(message) : stream_.send(message)) return true;
    stream_.wait_writable(slice);
    read_events();
  }
  return false;
}

std::vector<std::byte> FileSender::send_chunks(std::uint64_t offset) try {
  std::uint64_t messages = 1;  // The opening.
  while (!is_over()) {
    // A file is always readable, and looking for events would cost a tenth of a chunk's time.
    constexpr std::uint64_t chunks_per_look = 16;
    if (source_.offer().known_size() && messages % chunks_per_look != 0) {
      note_released(stream_.released());
    } else if (!sleep(source_.fd())) {
      continue;
    }
    if (free_buffers_.empty()) free_buffers_.push_back(std::make_unique<ChunkBuffer>());
    std::unique_ptr<ChunkBuffer> buffer = std::move(free_buffers_.back());
    free_buffers_.pop_back();
    const std::optional<Chunk> chunk = source_.read(buffer->room());
    if (chunk && chunk->bytes.empty()) break;
    const std::uint64_t end = source_.digest().size();
    const bool in_place = chunk && chunk->bytes.size() >= Chunk::least_in_place;
    if (chunk && end > offset && send(buffer->message(*chunk), in_place))
      under_way_.push_back({++messages, end, in_place ? std::move(buffer) : nullptr});
    if (buffer) free_buffers_.push_back(std::move(buffer));
  }
  return serialise(source_.digest().end());
} catch (const FileError& error) {
  callbacks_.on_warning(error.what());
  return serialise(Abort{error.for_peer});
}

void FileSender::read_events() {
  const std::uint64_t released = under_way_.empty() ? 0 : stream_.released();
  callbacks_.on_progress(arrived_);
  while (const auto event = stream_.next_event()) on_event(*event);
  note_released(released);
  // With no receiver left, messages are released without having arrived anywhere.
  if (!following_.empty()) arrived_ = released_bytes_;
}

void FileSender::note_released(std::uint64_t released) {
  for (; !under_way_.empty() && under_way_.front().messages <= released; under_way_.pop_front()) {
    Mark& mark = under_way_.front();
    released_bytes_ = mark.bytes;
    if (mark.buffer) free_buffers_.push_back(std::move(mark.buffer));
  }
}

void FileSender::on_event(const SenderEvent& event) {
  using Kind = SenderEvent::Kind;
  if (event.kind == Kind::failed) throw std::runtime_error(event.reason);
  finished_ = finished_ || event.kind == Kind::finished;
  if (event.kind == Kind::joined) {
    // A receiver that takes the place of another has missed the start, and will say so itself.
    if (!started_) present_[event.receiver] = event;
    if ((!started_ || repeating_) && present_.contains(event.receiver))
      following_.insert(event.receiver);
    started_ = started_ || present_.size() == wanted_;
  } else if (event.kind == Kind::relayed || event.kind == Kind::reached) {
    note_path(event);
  } else if (event.kind == Kind::left && event.receiver == ReceiverId{}) {
    callbacks_.on_warning(event.reason);  // It has another wire version.
  } else if (event.kind == Kind::confirmed || event.kind == Kind::left ||
             event.kind == Kind::evicted) {
    if (following_.erase(event.receiver) == 0) return;
    const bool may_repeat = started_ && !repeating_ && source_.offer().known_size();
    const auto damage = may_repeat ? parse_damage_reason(event.reason) : std::nullopt;
    if (!damage) return part(event);
    present_[event.receiver] = event;
    first_damage_ = std::min(*damage, first_damage_.value_or(*damage));
    callbacks_.on_warning(fmt::format("{} ({}) got damaged data, and will be sent the rest again",
                                      event.name, event.address.to_string()));
  }
}

void FileSender::note_path(const SenderEvent& event) {
  if (!present_.contains(event.receiver)) return;
  if (event.kind == SenderEvent::Kind::relayed) relayed_.insert(event.receiver);
  callbacks_.on_path(event);
}

void FileSender::part(const SenderEvent& event) {
  present_.erase(event.receiver);
  if (!started_) relayed_.erase(event.receiver);
  confirmed_ += event.kind == SenderEvent::Kind::confirmed ? 1 : 0;
  callbacks_.on_parting(event, started_);
}

}  // namespace verbcast::transfer
