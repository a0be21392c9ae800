// How a copy has ended for each host, as JSON events, status lines and a table.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <verbcast/transfer.hpp>

#include "../console.hpp"

namespace cli::copy {

struct Outcome {
  enum class State : std::uint8_t { open, confirmed, failed };

  State state = State::open;
  std::string reason{};                     ///< Why it failed.
  std::optional<verbcast::Peer> address{};  ///< Once it has come to the stream.
  bool relayed = false;
  verbcast::TransferChanges changes{};
  double seconds = 0;  ///< From the start of the command.
};

/// The `receiver` event.
Json event_of(const std::string& name, const Outcome& outcome);

/// A row for each host. Where hosts are many, those that fared alike share one.
void print_table(std::span<const std::string> names, std::span<const Outcome> outcomes,
                 Output& output);

}  // namespace cli::copy
