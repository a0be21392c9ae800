// A subnet administrator behind the libibumad table. It is for what ibsim cannot do: long tables,
// lost and late replies, and a port that also has queue pairs. All else is tested on OpenSM.
#pragma once

#include <infiniband/umad_sa_mcm.h>

#include <chrono>
#include <deque>
#include <filesystem>
#include <functional>
#include <map>
#include <vector>

#include <verbcast/address.hpp>

#include "base/umad.hpp"

namespace verbcast::test {

/// It answers as a request is sent, so no outcome depends on how fast the machine is.
class FakeSa {
 public:
  struct Group {
    umad_sa_mcmember_record record{};
    std::uint8_t states = 0;  ///< Of our port, mlx5_0:1.
    bool has_others = false;
  };
  struct Sent {
    umad_sa_packet packet{};
    std::uint16_t lid = 0;
    std::chrono::steady_clock::time_point time{};
  };
  enum class Fate : std::uint8_t { answered, ignored, reply_lost, busy };

  FakeSa();
  FakeSa(const FakeSa&) = delete;
  FakeSa& operator=(const FakeSa&) = delete;
  ~FakeSa();

  /// A group that other hosts keep alive, with an MTU of 1,024.
  Group& add(const Gid& mgid, std::uint32_t qkey = 0x01234567);
  /// Forgets every group, and assigns the same MGIDs again.
  void restart();
  /// Carries out a request that it had ignored. The reply comes too late to be passed on.
  void carry_out(const Sent& request) { answer(request.packet); }
  [[nodiscard]] std::size_t count(int method) const;

  std::map<Gid, Group> groups;
  std::vector<Sent> sent;
  std::function<Fate(const umad_sa_packet&)> fate = [](const auto&) { return Fate::answered; };
  int open_error = 0;
  int receive_error = 0;
  unsigned port_state = 4;
  std::uint16_t sm_lid = 1;
  bool has_send_only_full = true;
  std::size_t longest_reply = SIZE_MAX;
  std::filesystem::path runtime_dir;

 private:
  using Buffer = std::vector<std::uint8_t>;
  friend struct FakeUmad;

  Buffer answer(umad_sa_packet packet);
  unsigned change(std::uint8_t method, std::uint64_t mask, umad_sa_mcmember_record& record);

  detail::Umad table_;
  std::map<int, std::deque<Buffer>> inboxes_;
  std::uint16_t next_mlid_ = 0xc000;
  std::uint8_t assigned_ = 0;
};

}  // namespace verbcast::test
