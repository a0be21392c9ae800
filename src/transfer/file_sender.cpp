#include "transfer/file_sender.hpp"

#include <poll.h>

namespace verbcast::transfer {

bool FileSender::await_receivers() {
  while (!started_ && !stop_.requested()) sleep();
  return started_;
}

void FileSender::send_file() {
  if (send(serialise(source_.offer())) && send(send_chunks())) stream_.finish();
  while (!finished_ && !is_over()) sleep();
}

bool FileSender::sleep(int input) {
  std::array<pollfd, 3> fds{{{input, POLLIN, 0}, {stream_.fd(), POLLIN, 0}, {stop_.fd, POLLIN, 0}}};
  poll(fds.data(), fds.size(), -1);
  read_events();
  return fds[0].revents != 0;
}

bool FileSender::send(Bytes message, bool in_place) {
  constexpr std::chrono::milliseconds slice{50};  // How soon a stop is noticed.
  while (!is_over()) {
    if (in_place ? stream_.send_in_place(message) : stream_.send(message)) return true;
    stream_.wait_writable(slice);
    read_events();
  }
  return false;
}

std::vector<std::byte> FileSender::send_chunks() try {
  std::uint64_t messages = 1;  // The offer.
  while (!is_over()) {
    // A file is always readable, and looking for events would cost a tenth of a chunk's time.
    constexpr std::uint64_t chunks_per_look = 16;
    if (source_.offer().known_size() && messages % chunks_per_look != 0) {
      note_released(stream_.released());
    } else if (!sleep(source_.fd())) {
      continue;
    }
    if (free_buffers_.empty()) free_buffers_.push_back(std::make_unique<ChunkBuffer>());
    std::unique_ptr<ChunkBuffer> chunk = std::move(free_buffers_.back());
    free_buffers_.pop_back();
    const auto size = source_.read(chunk->room());
    if (size == 0U) break;
    // What a pipe gives in small pieces is copied, or each would hold a whole buffer.
    const bool in_place = size > Chunk::max_size / 2;
    if (size && send(chunk->message(*size), in_place))
      under_way_.push_back(
          {++messages, source_.digest().size(), in_place ? std::move(chunk) : nullptr});
    if (chunk) free_buffers_.push_back(std::move(chunk));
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
  if (!present_.empty()) arrived_ = released_bytes_;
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
    started_ = started_ || present_.size() == wanted_;
  } else if (event.kind == Kind::left && event.receiver == ReceiverId{}) {
    callbacks_.on_warning(event.reason);  // It has another wire version.
  } else if (event.kind == Kind::confirmed || event.kind == Kind::left ||
             event.kind == Kind::evicted) {
    if (present_.erase(event.receiver) == 0) return;
    confirmed_ += event.kind == Kind::confirmed ? 1 : 0;
    callbacks_.on_parting(event, started_);
  }
}

}  // namespace verbcast::transfer
