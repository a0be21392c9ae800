#include "fabric/shm/shm_fabric.hpp"

#include <algorithm>

#include "base/random.hpp"
#include "fabric/shm/receiver.hpp"
#include "fabric/shm/sender.hpp"

namespace verbcast::detail {
namespace {

class ShmFabric final : public Fabric {
 public:
  explicit ShmFabric(const FabricConfig& config)
      : segments_(std::max<std::size_t>(config.send_depth / 4, 4)),
        name_(random_value<std::uint64_t>() | 1),
        listener_(shm::listen_as(name_)),
        directory_(listener_.get(), name_),
        receiver_(directory_, listener_.get(), config.retainable, counters_) {}

  [[nodiscard]] Gid mgid_of(const Group& group) const noexcept override {
    return group.address().gid;
  }
  std::unique_ptr<GroupJoin> join(const Group& group, Role role) override {
    return std::make_unique<ShmJoin>(*this, mgid_of(group), role);
  }
  [[nodiscard]] int progress_fd() const noexcept override { return receiver_.departures_fd(); }
  void progress(std::vector<GroupJoin*>& /*changed*/) override { receiver_.see_to_departures(); }
  void set_qkey(QKey qkey) override { qkey_ = qkey; }

  std::size_t receive(std::span<Packet> packets) noexcept override {
    return receiver_.receive(packets, qkey_);
  }
  [[nodiscard]] SlotPool* receive_pool() noexcept override { return &receiver_.pool(); }
  [[nodiscard]] int receive_fd() const noexcept override { return receiver_.fd(); }
  bool arm_receive() noexcept override { return receiver_.arm(); }

  [[nodiscard]] std::uint32_t max_payload() const noexcept override { return shm::largest_payload; }
  [[nodiscard]] PayloadLimits limits_to(const Peer& /*peer*/) const noexcept override {
    return limits;
  }

  SendResult send_to(const Peer& peer, std::span<const Message> batch) noexcept override try {
    if (peer != shm::peer_of(peer.qpn)) return {.status = Status::unsupported};
    return sender().reply(peer.qpn, qkey_, batch);
  } catch (const Error& error) {
    return {.status = error.status()};
  } catch (const std::bad_alloc&) {
    return {.status = Status::no_resources, .system_error = ENOMEM};
  }

  // A send has written all when it returns, and there is always room.
  std::unique_ptr<Registration> register_memory(Bytes memory) override {
    return std::make_unique<Registration>(memory);
  }
  [[nodiscard]] std::uint64_t send_mark() const noexcept override { return 0; }
  std::uint64_t completed_mark() noexcept override { return 0; }
  bool has_room() noexcept override { return true; }
  bool drained() noexcept override { return true; }
  [[nodiscard]] int send_fd() const noexcept override { return -1; }
  void arm_send(bool /*wanted*/) noexcept override {}

  [[nodiscard]] Counters counters() const noexcept override { return counters_; }

 private:
  static constexpr PayloadLimits limits{shm::largest_payload, shm::largest_payload};

  class ShmJoin final : public GroupJoin {
   public:
    ShmJoin(ShmFabric& fabric, const Gid& group, Role role)
        : fabric_(fabric),
          sender_(fabric.sender()),
          channel_(sender_.open(group)),
          group_(group),
          role_(role) {
      if (role == Role::full) fabric.receiver_.join(group);
      complete({group, shm::peer_of(fabric.directory_.qpn()), limits});
    }
    ShmJoin(const ShmJoin&) = delete;
    ShmJoin& operator=(const ShmJoin&) = delete;

    ~ShmJoin() override {
      if (role_ == Role::full) fabric_.receiver_.leave(group_);
      // Receivers keep the ring until they have read it.
      if (!sender_.close(channel_)) fabric_.sender_.reset();
    }

    SendResult send(std::span<const Message> batch,
                    const Registration* /*in_place*/) noexcept override {
      return sender_.send(channel_, fabric_.qkey_, batch);
    }

   private:
    ShmFabric& fabric_;
    shm::Sender& sender_;
    shm::Sender::Channel& channel_;
    Gid group_;
    Role role_;
  };

  shm::Sender& sender() {
    return sender_ ? *sender_ : sender_.emplace(directory_, segments_, counters_);
  }

  std::size_t segments_;
  std::uint64_t name_;
  Fd listener_;
  shm::Directory directory_;
  QKey qkey_ = default_qkey;
  Counters counters_;
  shm::Receiver receiver_;
  std::optional<shm::Sender> sender_;
};

}  // namespace

std::unique_ptr<Fabric> open_shm_fabric(const FabricConfig& config) {
  return std::make_unique<ShmFabric>(config);
}

}  // namespace verbcast::detail
