// Which interface to examine, and the order of the checks that only ask the local kernel.
#pragma once

#include "report.hpp"

namespace cli::doctor {

/// Empty if there is no such interface.
std::optional<Subject> examine_host(const verbcast::EndpointOptions& given, Report& report);

}  // namespace cli::doctor
