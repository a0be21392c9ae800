#include "transfer/send/sender.hpp"

#include <poll.h>

#include "base/random.hpp"
#include "runtime/log.hpp"

namespace verbcast::transfer {
namespace {

using namespace std::chrono_literals;

Offer offer_of(const Source& source, const FileSenderOptions& options) {
  return {.kind = source.kind(),
          // What a device's size and time say is nothing about its content.
          .checksum = options.checksum || source.is_device(),
          .entries = source.manifest().size(),
          .size = source.manifest().bytes(),
          .seed = detail::random_value<std::uint64_t>(),
          .identity = source.identity(),
          .label = options.label};
}

// Each piece has a sum, so what can be read again goes without the stream's checksums.
SenderOptions stream_options(const Source& source, const FileSenderOptions& options) {
  detail::require_within<std::size_t>("receivers", options.receivers, 1, 65536);
  detail::require_within<std::size_t>("min_receivers", options.min_receivers, 0, options.receivers);
  SenderOptions stream = options.stream;
  stream.min_receivers = stream.max_receivers = options.receivers;
  stream.slow_receiver = SlowReceiver::evict;
  stream.window = 0;
  stream.max_message = max_message_size;
  stream.program_checks_data = source.kind() != Offer::Kind::pipe;
  return stream;
}

}  // namespace

Sender::Sender(std::unique_ptr<Source> source, const Group& group, FileSenderOptions options)
    : source_(std::move(source)),
      options_(std::move(options)),
      offer_(offer_of(*source_, options_)),
      outbox_(stream_,
              [this] {
                stream_.wait_writable(Pulse::period);
                pulse_();
              }),
      stream_(detail::Rounds::open_sender(group, stream_options(*source_, options_),
                                          hash_label(options_.label))) {
  offer_.pulse_ms = static_cast<std::uint32_t>(members_.pulse_period().count());
  if (offer_.kind != Offer::Kind::pipe) progress_.total = offer_.size;
}

bool Sender::run() try {
  while (!members_.has_started()) sleep();
  if (members_.is_over()) return true;
  progress_.round = 1;
  set_patience();
  send_offer(0);
  if (offer_.kind == Offer::Kind::pipe) send_pipe();
  send_manifest(0);
  for (bool is_first = true; !members_.is_over();) {
    const Round round = ask();
    send_manifest(round.entries);
    if (round.chunks.empty()) continue;
    if (!std::exchange(is_first, false)) ++progress_.round;
    send_round(round);
  }
  if (members_.confirmed() > 0) progress_.done = outbox_.added();
  if (progress_.total && members_.confirmed() > 0) progress_.total = progress_.done;
  return true;
} catch (const Stopped&) {
  members_.update(Clock::now());  // The service thread may have welcomed one just before the stop.
  return false;
}

// One that is still comparing when the others have long answered is not waited for. It takes what
// it lacks as that goes by, and asks for the rest in the next round.
Sender::Round Sender::ask() {
  constexpr Duration repeat_period = 500ms;  // For one that was passed just then.
  constexpr Duration least_grace = 200ms;
  const std::uint32_t question = members_.ask();
  const Time asked = Clock::now();
  Time repeat_at{};
  Time grace_ends = detail::never;
  while (!members_.is_over()) {
    finish_the_ready();
    members_.bring_back();
    std::vector<Member*> awaited = members_.present();
    std::erase_if(awaited, [](const Member* each) { return each->aside; });
    const std::size_t answers =
        std::erase_if(awaited, [](const Member* each) { return each->needs.has_value(); });
    const Time now = Clock::now();
    if (answers > 0) grace_ends = std::min(grace_ends, now + std::max(least_grace, now - asked));
    if (answers > 0 && (awaited.empty() || now >= grace_ends)) break;
    if (members_.take_latecomers() || now >= repeat_at) {
      repeat_at = now + repeat_period;
      send_offer(question);
    } else if (!members_.is_over()) {
      sleep();
    }
  }

  Round round{offer_.entries};
  for (Member* const each : members_.present()) {
    if (const auto needs = std::exchange(each->needs, {}); needs && !each->aside)
      plan(*each, *needs, round);
  }
  source_->look_afresh();
  round.chunks.insert(round.data);
  round.chunks.erase(source_->withdrawn());
  round.chunks.erase({source_->manifest().chunks(), all_chunks.end});
  set_patience();
  return round;
}

void Sender::finish_the_ready() {
  const auto is_moot = [this](const ChunkSet& wanted) {
    bool moot = true;
    wanted.for_each(
        [&](ChunkRange run) { moot = moot && source_->withdrawn().first_in(run) == run; });
    return moot;
  };
  std::vector<ReceiverId> ready;
  bool must_check = false;
  for (Member* const each : members_.present()) {
    if (!each->needs || each->needs->entries != offer_.entries) continue;
    each->has_compared = true;
    if (!is_moot(each->needs->data) || !is_moot(each->needs->sums)) continue;
    each->needs.reset();
    ready.push_back(each->id);
    must_check = must_check || !each->is_covered;
  }
  if (ready.empty()) return;
  // A receiver's folder may be the source itself. If this finds no change, then nothing that it
  // has seen there before is newer than the manifest, and it may delete or replace that.
  if (must_check) {
    for (Member* const each : members_.present()) each->is_covered = each->has_compared;
    source_->check_all(pulse_);
    pulse_.beat();
  }
  Finish finish = source_->verdict();
  finish.size = offer_.size;
  for (std::span rest(ready); !rest.empty(); rest = rest.subspan(finish.receivers.size())) {
    const std::span some = rest.first(std::min(rest.size(), Finish::max_items));
    finish.receivers.assign(some.begin(), some.end());
    outbox_.send(serialise(finish));
  }
}

void Sender::plan(Member& member, const Needs& needs, Round& round) {
  constexpr unsigned most_futile_rounds = 8;
  member.has_compared = member.has_compared || needs.entries == offer_.entries;
  const std::uint64_t work_left =
      needs.entries < offer_.entries ? UINT64_MAX - 1 - needs.entries : needs.work_left;
  member.futile_rounds = work_left < member.least_work_left ? 0 : member.futile_rounds + 1;
  member.least_work_left = std::min(member.least_work_left, work_left);
  if (member.futile_rounds == most_futile_rounds)
    return members_.fail(member, "round after round has brought it nothing");
  if (needs.damaged) {
    members_.with_protocol([](detail::SenderProtocol& protocol) { protocol.check_all_data(); });
    members_.raise(TransferEvent::Kind::warning, &member,
                   fmt::format("{} ({}) got damaged data, and will be sent that again", member.name,
                               member.address.to_string()));
  }
  round.entries = std::min(round.entries, needs.entries);
  round.data.insert(needs.data);
  round.chunks.insert(needs.sums);
}

// A receiver that writes in order loses the rest of the round by a gap, so it is given longer.
void Sender::set_patience() {
  if (offer_.kind == Offer::Kind::pipe) return;
  const bool in_order = std::ranges::any_of(members_.present(), &Member::in_order);
  const Duration patience = in_order ? std::max(options_.stream.deadline / 4, 400ms) : 400ms;
  members_.with_protocol(
      [&](detail::SenderProtocol& protocol) { protocol.set_patience(patience); });
}

void Sender::send_offer(std::uint32_t question) {
  offer_.question = question;
  outbox_.send(serialise(offer_));
}

void Sender::send_manifest(Index first) {
  while (first < offer_.entries && members_.has_present()) {
    pulse_();
    if (members_.take_latecomers()) send_offer(0);
    std::vector<std::byte> message = serialise(ManifestPart{first});
    first = source_->manifest().encode(first, ManifestPart::usual_size, message);
    outbox_.send(message);
  }
}

void Sender::send_round(const Round& round) {
  const Manifest& manifest = source_->manifest();
  progress_.total = outbox_.added() + manifest.bytes_in(round.data);
  detail::log_line(LogLevel::info, "transfer: round {} has {} chunks, and the sums of {} more",
                   progress_.round, round.data.size(), round.chunks.size() - round.data.size());
  ChunkRange rest = all_chunks;
  while (const auto run = round.chunks.first_in(rest)) {
    if (!members_.has_present()) break;
    const Index index = manifest.file_at(run->first);
    if (reader_.open(index)) send_file(index, round);
    rest.first = manifest[index].chunks().end;
  }
  outbox_.flush();
}

void Sender::send_file(Index index, const Round& round) {
  const Entry& file = source_->manifest()[index];
  ChunkRange rest = file.chunks();
  while (const auto run = round.chunks.first_in(rest)) {
    pulse_();
    if (!members_.has_present()) return;
    greet_latecomers();
    const ChunkRange first{run->first, run->first + 1};
    const bool with_data = round.data.overlaps(first);
    const bool in_place = with_data && !file.is_sparse();
    std::optional<Piece> piece = reader_.read(
        *run, in_place ? outbox_.room_for(file.bytes_of(first).size()) : std::span<std::byte>());
    if (!piece) return;
    rest.first = piece->chunks().end;
    piece->sealed = !round.chunks.overlaps(rest);
    if (piece->sealed && !reader_.vouch()) return;
    if (!with_data && piece->kind == Piece::Kind::data) {
      piece->kind = Piece::Kind::sum;
      piece->bytes = {};
    }
    std::uint64_t progress = 0;
    round.data.for_each([&](ChunkRange each) { progress += file.bytes_of(each).size(); },
                        piece->chunks());
    outbox_.add(*piece, progress);
  }
}

void Sender::greet_latecomers() {
  if (members_.take_latecomers()) {
    send_offer(0);
    owes_manifest_ = true;
  }
  if (!owes_manifest_ || Clock::now() - greeted_at_ < 1s) return;
  owes_manifest_ = false;
  constexpr std::uint64_t least_gain = 8;  // Over the manifest, which the others have to wait for.
  if (progress_.total < outbox_.added() + (least_gain * source_->manifest().encoded_bytes()))
    return;
  send_manifest(0);
  greeted_at_ = Clock::now();
}

void Sender::send_pipe() {
  while (members_.has_present()) {
    if (members_.take_latecomers()) send_offer(0);
    if (!sleep(source_->fd())) continue;
    const std::span<std::byte> room = outbox_.room_for(chunk_size);
    const ssize_t got = read(source_->fd(), room.data(), room.size());
    if (got < 0 && (errno == EINTR || errno == EAGAIN)) continue;
    if (got < 0) source_->withdraw(0, errno);
    if (got <= 0) return;
    const auto size = static_cast<std::size_t>(got);
    outbox_.add(Piece::of(offer_.size, room.first(size), false, offer_.seed), size);
    outbox_.flush();
    offer_.size += size;
  }
}

bool Sender::sleep(int input) {
  std::array<pollfd, 2> fds{{{input, POLLIN, 0}, {stream_.fd(), POLLIN, 0}}};
  poll(fds.data(), fds.size(), static_cast<int>(Pulse::period / 1ms));
  if (fds[1].revents != 0) members_.update(Clock::now());
  pulse_();
  return fds[0].revents != 0;
}

void Sender::beat() {
  // With no receiver left, messages are released without having arrived anywhere.
  const std::uint64_t arrived = outbox_.arrived();
  const Time now = Clock::now();
  members_.update(now);
  if (members_.has_present()) progress_.done = arrived;
  if (progress_.total && members_.has_started()) {
    members_.bring_back();
    stragglers_.look(stream_.counters().packet_bytes,
                     *progress_.total - std::min(*progress_.total, arrived), now);
  }
  for (std::string& warning : source_->take_warnings())
    members_.raise(TransferEvent::Kind::warning, nullptr, std::move(warning));
  if (options_.keep_going && !options_.keep_going()) throw Stopped();
}

}  // namespace verbcast::transfer
