// Why a command should end early: SIGINT, SIGTERM, SIGHUP or --timeout. Each interrupts a blocked
// write.
#pragma once

#include <chrono>
#include <optional>

namespace cli::stop {

void watch(std::optional<std::chrono::nanoseconds> timeout);

bool requested() noexcept;
bool by_timeout() noexcept;
/// Whether a second or more has passed since, which is all the grace that a stuck reader gets.
bool overdue() noexcept;
/// Readable once requested().
int fd() noexcept;

}  // namespace cli::stop
