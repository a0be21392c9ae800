// InfiniBand groups, straight from the subnet administrator (SA): every join state, every
// parameter, and the subnet's table of groups. It needs no IPoIB, but usually root.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <verbcast/export.h>
#include <verbcast/event.hpp>
#include <verbcast/interface.hpp>
#include <verbcast/membership.hpp>

namespace verbcast {

namespace detail {
struct SaClientState;
struct SaMemberState;
}  // namespace detail

/// The values are the SA's bits. Only the two full states create a group and keep it alive.
enum class JoinState : std::uint8_t {
  full = 1,
  non_member = 2,  ///< Sends and receives.
  send_only_non_member = 4,
  send_only_full = 8,  ///< Not every SA has it; the join then fails with `unsupported`.
};

/// What the SA holds of a group: all that an address handle and ibv_attach_mcast() need.
struct GroupRecord {
  Gid mgid{};
  std::uint16_t mlid = 0;
  QKey qkey{};
  PKey pkey{};
  std::uint32_t mtu = 0;        ///< In bytes.
  std::uint32_t rate_mbps = 0;  ///< 0 for a rate that this version does not know.
  std::uint32_t flow_label = 0;
  std::uint8_t service_level = 0;
  std::uint8_t traffic_class = 0;
  std::uint8_t hop_limit = 0;
  std::uint8_t scope = 0;
};

/// The groups in the partitions of one port.
struct GroupTable {
  struct Member {
    Gid port{};
    std::uint8_t states = 0;  ///< JoinState bits.
  };
  struct Entry {
    GroupRecord record{};
    std::vector<Member> members{};  ///< Empty without the SM key.
  };

  std::vector<Entry> groups{};  ///< In the order of their MGIDs.
  bool cut = false;             ///< Only a part arrived: there are more groups or members.
};

struct SaOptions {
  /// DEVICE:PORT[:PKEY], or an IPoIB interface as find_interface() takes it. Empty:
  /// $VERBCAST_INTERFACE, or else "auto", which here is the first InfiniBand port that is active.
  std::string interface{};
  /// How long a request may go unanswered, with its three retries; 15 ms to 10 minutes.
  std::chrono::milliseconds timeout{7500};
  /// How often memberships are checked, 16 groups at a time; 1 ms to a day.
  std::chrono::milliseconds check_interval{5000};
  /// How long the destructor waits for the SA to confirm the leaves; up to 10 minutes.
  std::chrono::milliseconds linger{1000};
  /// How many requests may be in flight; 1 to 1,024.
  std::uint32_t window = 32;
};

/// A parameter that is set is given to a new group, and required of an existing one; so are the
/// Q_Key and P_Key of the Group. A new group takes the others from its partition's IPoIB broadcast
/// group or, with none, from the port.
struct SaJoinOptions {
  JoinState state = JoinState::full;
  std::optional<std::uint32_t> mtu{};           ///< 256, 512, 1024, 2048 or 4096.
  std::optional<std::uint32_t> rate_mbps{};     ///< An InfiniBand rate, such as 100'000.
  std::optional<std::uint32_t> flow_label{};    ///< 20 bits.
  std::optional<std::uint8_t> service_level{};  ///< 0 to 15.
  std::optional<std::uint8_t> traffic_class{};
  std::optional<std::uint8_t> hop_limit{};
  std::optional<std::uint8_t> scope{};  ///< 1 to 15. It is a part of the MGID.
};

/// Made by SaClient::join(). Destroying it leaves. If the client goes first, or in a forked child,
/// its state is `left`.
class VERBCAST_API SaMembership {
 public:
  SaMembership() noexcept;
  SaMembership(SaMembership&& other) noexcept;
  SaMembership& operator=(SaMembership&& other) noexcept;
  ~SaMembership();

  /// These four are as in Membership.
  [[nodiscard]] std::uint64_t id() const noexcept;
  [[nodiscard]] Membership::State state() const noexcept;
  void wait(std::chrono::nanoseconds timeout);
  void leave() noexcept;

  /// Once joined, what to tell peers.
  [[nodiscard]] Group group() const noexcept;
  /// Zero until joined. Read it again after each `joined` event: the MLID may have changed.
  [[nodiscard]] GroupRecord record() const noexcept;

 private:
  friend class SaClient;
  std::unique_ptr<detail::SaMemberState> state_;
};

/// One thread at a time may use a client with its memberships. It has no thread of its own: call
/// next_event() whenever fd() is readable, or losses go unnoticed and other processes' joins wait.
///
/// The clients and endpoints of a host count their joins together, so a port leaves a group only
/// when the last of them has. They do so in /run/verbcast, or $VERBCAST_RUNTIME_DIR.
class VERBCAST_API SaClient {
 public:
  /// Sends nothing. Throws Error.
  explicit SaClient(const SaOptions& options = {});
  SaClient(SaClient&& other) noexcept;
  SaClient& operator=(SaClient&& other) noexcept;
  /// Leaves every group, waiting up to SaOptions::linger. What is left then can be pruned.
  ~SaClient();

  /// As it was when the client was opened. Its `mtu` and its limits are zero.
  [[nodiscard]] const RdmaPort& port() const noexcept;

  /// Starts a join and returns at once; a `joined` or a `failed` event follows. Throws Error for
  /// what is wrong from the start.
  ///
  /// After a `lost` event the membership is `joining` again, until the group is back. One whose
  /// MGID the SA assigned stays `lost`, since that MGID may now be a stranger's.
  [[nodiscard]] SaMembership join(const Group& group, const SaJoinOptions& options = {});

  /// For poll() or a level-triggered epoll: readable while next_event() has work.
  [[nodiscard]] int fd() const noexcept;
  /// The oldest unread event, waiting up to `timeout` for one. The last 65,536 are kept.
  std::optional<Event> next_event(std::chrono::nanoseconds timeout = {});
  /// Blocks until the SA has answered every join and leave, or returns false at the timeout.
  bool flush(std::chrono::nanoseconds timeout);

  /// These two give nothing if `timeout` comes first. The work then goes on, and the next call
  /// takes it up. They throw Error if the SA refuses or does not answer.
  ///
  /// With the SM key (OpenSM's `sa_key`) the table has the members too.
  std::optional<GroupTable> list(std::chrono::nanoseconds timeout, std::uint64_t sm_key = 0);
  /// Leaves what dead processes had joined on this port, and tells in which groups. A client's
  /// first join does the same.
  std::optional<std::vector<Gid>> prune(std::chrono::nanoseconds timeout);

 private:
  std::shared_ptr<detail::SaClientState> state_;
};

}  // namespace verbcast
