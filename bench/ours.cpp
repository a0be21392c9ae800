#include <vector>

#include <verbcast/verbcast.hpp>

#include "transport.hpp"

namespace bench {
namespace {

using namespace std::chrono_literals;

class Ours final : public Transport {
 public:
  explicit Ours(const Setup& setup)
      : setup_(setup),
        endpoint_({.interface = setup.source}),
        sending_(join(setup.send_to, verbcast::Role::send_only)),
        receiving_(join(setup.receive_from, verbcast::Role::full)),
        payloads_(setup.size * setup.batch, std::byte{1}) {
    for (std::size_t i = 0; i < setup.batch; ++i) {
      batch_.push_back({.payload = std::span(payloads_).subspan(i * setup.size, setup.size)});
    }
  }

  void send() override {
    for (std::span rest(batch_); !rest.empty();) {
      const verbcast::SendResult result = sending_.send(rest);
      rest = rest.subspan(result.sent);
      if (!result && result.status != verbcast::Status::queue_full) {
        throw std::runtime_error(result.message());
      }
      if (!result) endpoint_.wait_writable(nap);
    }
  }

  std::size_t receive() override {
    std::size_t count = 0;
    endpoint_.receive(
        [&](const verbcast::Datagram& each) {
          count += each.payload.size() == setup_.size ? 1U : 0U;
        },
        setup_.spin ? 0ms : nap);
    return count;
  }

 private:
  verbcast::Membership join(const std::string& group, verbcast::Role role) {
    if (group.empty()) return {};
    verbcast::Membership member = endpoint_.join(verbcast::Group::parse(group), {.role = role});
    member.wait(20s);
    return member;
  }

  Setup setup_;
  verbcast::Endpoint endpoint_;
  verbcast::Membership sending_;
  verbcast::Membership receiving_;
  std::vector<std::byte> payloads_;
  std::vector<verbcast::Message> batch_;
};

}  // namespace

std::unique_ptr<Transport> ours(const Setup& setup) { return std::make_unique<Ours>(setup); }

}  // namespace bench
