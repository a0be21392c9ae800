// Which interface to examine, and the order of the checks.
#pragma once

#include "report.hpp"

namespace cli::doctor {

/// Empty if there is no such interface.
std::optional<Subject> examine_host(const verbcast::EndpointOptions& given, Report& report);
/// Adds `join` and `send`. Unless the interface was `asked_for`, nothing leaves this host.
void run_trial(const Subject& subject, bool asked_for, Report& report);

}  // namespace cli::doctor
