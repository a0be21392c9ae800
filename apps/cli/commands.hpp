// The commands, and what the command line tells them.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include <verbcast/verbcast.hpp>

namespace cli {

enum class Exit : std::uint8_t { done = 0, failed = 1, usage = 2, timed_out = 3 };

struct Arguments {
  Exit (*command)(const Arguments&) = nullptr;
  verbcast::EndpointOptions endpoint;
  std::optional<std::chrono::nanoseconds> timeout;
  bool json = false;

  std::vector<verbcast::Group> groups;
  std::vector<std::string> messages;
  std::optional<std::uint64_t> count;
  std::optional<std::uint32_t> immediate;

  std::string file;
  std::string name;
  std::size_t receivers = 0;
  std::chrono::milliseconds deadline = verbcast::SenderOptions{}.deadline;
  std::uint64_t max_rate = 0;

  std::vector<std::string> program;
  std::string mpi;

  verbcast::SaOptions sa;
  verbcast::SaJoinOptions sa_join;
  std::optional<std::uint64_t> sm_key;

  std::chrono::nanoseconds interval = std::chrono::seconds(1);
  bool watch = false;
  bool prometheus = false;

  std::size_t size = 64;
  std::size_t batch = 128;
  std::chrono::nanoseconds seconds = std::chrono::seconds(1);
};

/// An Exit if there is nothing to run: help was asked for, or the usage is wrong. May throw Error.
std::variant<Arguments, Exit> parse_arguments(int argc, char** argv);

/// The name of each join state on the command line.
inline constexpr std::array<std::pair<const char*, verbcast::JoinState>, 4> join_states{
    {{"full", verbcast::JoinState::full},
     {"non-member", verbcast::JoinState::non_member},
     {"send-only", verbcast::JoinState::send_only_non_member},
     {"send-only-full", verbcast::JoinState::send_only_full}}};

Exit run_interfaces(const Arguments& arguments);
Exit run_doctor(const Arguments& arguments);
Exit run_send(const Arguments& arguments);
Exit run_recv(const Arguments& arguments);
Exit run_join(const Arguments& arguments);
Exit run_put(const Arguments& arguments);
Exit run_get(const Arguments& arguments);
Exit run_mpi(const Arguments& arguments);
Exit run_rdma(const Arguments& arguments);
Exit run_sa_list(const Arguments& arguments);
Exit run_sa_join(const Arguments& arguments);
Exit run_sa_prune(const Arguments& arguments);
Exit run_ping(const Arguments& arguments);
Exit run_stat(const Arguments& arguments);
Exit run_bench_send(const Arguments& arguments);
Exit run_bench_recv(const Arguments& arguments);

}  // namespace cli
