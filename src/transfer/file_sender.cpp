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

bool FileSender::send(Bytes message) {
  constexpr std::chrono::milliseconds slice{50};  // How soon a stop is noticed.
  while (!is_over()) {
    if (stream_.send(message)) return true;
    stream_.wait_writable(slice);
    read_events();
  }
  return false;
}

std::vector<std::byte> FileSender::send_chunks() try {
  ChunkBuffer chunk;
  std::uint64_t messages = 1;  // The offer.
  while (!is_over()) {
    const auto size = sleep(source_.fd()) ? source_.read(chunk.room()) : std::nullopt;
    if (!size) continue;
    if (*size == 0) break;
    if (send(chunk.message(*size))) under_way_.push_back({++messages, source_.digest().size()});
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
  // With no receiver left, messages are released without having arrived anywhere.
  for (; !under_way_.empty() && under_way_.front().messages <= released && !present_.empty();
       under_way_.pop_front())
    arrived_ = under_way_.front().bytes;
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
