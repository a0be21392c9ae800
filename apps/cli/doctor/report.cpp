#include "report.hpp"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "../escape.hpp"

namespace cli::doctor {
namespace {

const char* name_of(Verdict verdict) noexcept {
  switch (verdict) {
    case Verdict::ok: return "ok";
    case Verdict::skipped: return "skipped";
    case Verdict::warning: return "warning";
    case Verdict::failed: break;
  }
  return "failed";
}

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

}  // namespace

Json check_event(std::string_view check, const Finding& finding) {
  return {{"event", "check"},
          {"check", check},
          {"status", name_of(finding.verdict)},
          {"detail", finding.detail},
          {"cure", text_or_null(finding.cure.advice)},
          {"command", text_or_null(finding.cure.command)}};
}

void Report::add(std::string_view check, const Finding& finding) {
  if (finding.verdict == Verdict::failed) ++failures_;
  if (finding.verdict == Verdict::warning) ++warnings_;
  if (sink_) return sink_(check, finding);
  const auto& [advice, command] = finding.cure;
  if (json_) {
    output_.json(check_event(check, finding));
  } else {
    print(check, name_of(finding.verdict), finding.detail);
    if (!advice.empty()) print("", "cure:", advice);
    if (!command.empty()) print("", "as root:", command);
  }
  output_.flush();
}

void Report::finish(const Subject* subject) {
  if (json_) {
    output_.json({{"event", "result"},
                  {"interface", text_or_null(subject != nullptr ? subject->interface.name : "")},
                  {"fabric", text_or_null(subject != nullptr ? to_string(subject->fabric) : "")},
                  {"failures", failures_},
                  {"warnings", warnings_}});
  } else {
    output_.line(fmt::format("{} failed, {} with a warning", failures_, warnings_));
  }
  output_.flush();
}

// Escaped in a pipe too: a report is there to be pasted and read.
void Report::print(std::string_view check, std::string_view verdict, std::string_view text) {
  output_.line(fmt::format("{:<15} {:<8} {}", check, verdict, escaped(text)));
}

}  // namespace cli::doctor
