// The public handles.
#include <verbcast/transfer.hpp>

#include "transfer/receive/receiver.hpp"
#include "transfer/send/sender.hpp"

namespace verbcast {

TransferSource::TransferSource(const std::string& path, const KeepGoing& keep_going) {
  transfer::Pulse pulse([&] {
    if (keep_going && !keep_going()) throw transfer::Stopped();
  });
  source_ = std::make_unique<transfer::Source>(path, pulse);
}
TransferSource::TransferSource(TransferSource&& other) noexcept = default;
TransferSource& TransferSource::operator=(TransferSource&& other) noexcept = default;
TransferSource::~TransferSource() = default;

bool TransferSource::is_folder() const noexcept {
  return source_->kind() == transfer::Offer::Kind::folder;
}
std::uint64_t TransferSource::entries() const noexcept { return source_->manifest().size(); }
std::optional<std::uint64_t> TransferSource::size() const noexcept {
  return entries() > 0 ? std::optional(source_->manifest().bytes()) : std::nullopt;
}

FileSender::FileSender(TransferSource source, const Group& group, FileSenderOptions options)
    : sender_(std::make_unique<transfer::Sender>(std::move(source.source_), group,
                                                 std::move(options))) {}
FileSender::FileSender(FileSender&& other) noexcept = default;
FileSender& FileSender::operator=(FileSender&& other) noexcept = default;
FileSender::~FileSender() = default;

StreamSender& FileSender::stream() noexcept { return sender_->stream(); }
bool FileSender::run() { return sender_->run(); }
void FileSender::expect(std::size_t receivers) { sender_->members().expect(receivers); }
void FileSender::give_up(std::string_view name, std::string_view reason) {
  sender_->members().give_up(name, reason);
}
TransferProgress FileSender::progress() const { return sender_->progress(); }
std::vector<TransferMember> FileSender::members() const { return sender_->members().all(); }

FileReceiver::FileReceiver(const std::string& path, const Group& group, FileReceiverOptions options)
    : receiver_(std::make_unique<transfer::Receiver>(path, group, std::move(options))) {}
FileReceiver::FileReceiver(FileReceiver&& other) noexcept = default;
FileReceiver& FileReceiver::operator=(FileReceiver&& other) noexcept = default;
FileReceiver::~FileReceiver() = default;

StreamReceiver& FileReceiver::stream() noexcept { return receiver_->stream(); }
bool FileReceiver::writes_standard_output() const noexcept {
  return receiver_->writes_standard_output();
}
bool FileReceiver::run() { return receiver_->run(); }
void FileReceiver::leave(std::string_view reason) { receiver_->leave(reason); }
TransferProgress FileReceiver::progress() const { return receiver_->progress(); }
TransferChanges FileReceiver::changes() const { return receiver_->changes(); }

}  // namespace verbcast
