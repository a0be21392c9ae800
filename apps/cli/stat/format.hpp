// A survey as lines of text.
#pragma once

#include "survey.hpp"

namespace cli {

/// For people. The survey has its rates.
void print_for_people(const Survey& survey, Output& output);
/// Prometheus's text exposition format.
void print_for_prometheus(const Survey& survey, Output& output);

/// A member of a report as text, whatever its type; empty if it is missing.
std::string text_in(const Json& object, const char* key);

}  // namespace cli
