// The command copy: it starts a receiver on each host, and is their sender.
#include <unistd.h>

#include <csignal>

#include <fmt/core.h>

#include "../launch/fleet.hpp"
#include "../meter.hpp"
#include "../session.hpp"
#include "dry_run.hpp"
#include "outcomes.hpp"
#include "receiving.hpp"

namespace cli::copy {
namespace {

using namespace std::chrono_literals;
using launch::Fleet;

struct CopyArguments : CommonArguments {
  std::string source;
  std::string destination;
  launch::LaunchOptions launch;
  std::uint64_t max_rate = 0;
  bool delete_extra = false;
  bool dry_run = false;
  bool checksum = false;
};

std::string without_trailing_slashes(std::string path) {
  while (path.size() > 1 && path.back() == '/') path.pop_back();
  return path;
}

class Copy {
 public:
  explicit Copy(const CopyArguments& arguments)
      : arguments_(arguments),
        names_(arguments.launch.hosts()),
        outcomes_(names_.size()),
        fleet_(names_, arguments.launch) {
    for (std::size_t host = 0; host < names_.size(); ++host) index_[names_[host]] = host;
  }

  Exit run() {
    // Logins begin meanwhile, if the listing takes long.
    std::optional<verbcast::TransferSource> source = open_source();
    std::string trouble = "the copy was cut short";
    try {
      if (source) send(*std::move(source));
    } catch (const std::exception& error) {
      trouble = fmt::format("the sender failed: {}", error.what());
    }
    return conclude(stop::by_timeout() ? "the timeout came first" : trouble);
  }

 private:
  using Clock = std::chrono::steady_clock;
  using State = Outcome::State;

  std::optional<verbcast::TransferSource> open_source() try {
    return verbcast::TransferSource(without_trailing_slashes(arguments_.source),
                                    [this] { return attend(0ms); });
  } catch (const verbcast::Error&) {
    if (stop::requested()) return std::nullopt;
    throw;
  }

  void send(verbcast::TransferSource source) {
    // A pipe cannot be sent again to a host that comes late.
    const bool needs_all = !source.size();
    while (needs_all ? fleet_.unanswered() > 0 : !fleet_.has_quorum()) {
      if (!attend(20ms)) return;
    }
    if (awaiting_orders_.empty()) return;

    const launch::NetworkPlan plan = launch::plan_network(arguments_.endpoint, fleet_.networks());
    const verbcast::Key key = verbcast::Key::generate();
    verbcast::FileSender& sender = sender_.emplace(std::move(source), launch::group_with_via(plan),
                                                   sender_options(plan, key, needs_all));
    if (!await_join(sender.stream(), arguments_, output_)) return;
    order_ = order_for_all(plan, key, sender.stream().membership().group());
    attend(0ms);
    sender.run();

    // The last of a dry run's paths may still be on their way.
    const auto end = Clock::now() + arguments_.launch.deadline;
    while (count(State::open) > 0 && Clock::now() < end && attend(20ms)) {
    }
  }

  verbcast::FileSenderOptions sender_options(const launch::NetworkPlan& plan,
                                             const verbcast::Key& key, bool needs_all) {
    // An agent comes within milliseconds of its order, unless a firewall is in its way.
    constexpr auto time_to_come = 500ms;
    verbcast::FileSenderOptions options{
        .stream = {.endpoint = plan.endpoint,
                   .deadline = arguments_.launch.deadline,
                   .max_rate = arguments_.max_rate},
        .receivers = names_.size(),  // At most; attend() tells how many to wait for.
        .min_receivers = needs_all ? 0U : 1U,
        .wait = time_to_come,
        .checksum = arguments_.checksum,
        .on_event = std::bind_front(&Copy::on_transfer_event, this),
        .keep_going = [this] { return attend(0ms) && count(State::open) > 0; }};
    options.stream.key = key;
    return options;
  }

  [[nodiscard]] Json order_for_all(const launch::NetworkPlan& plan, const verbcast::Key& key,
                                   const verbcast::Group& group) const {
    const std::string destination = without_trailing_slashes(arguments_.destination);
    return {{"task", "copy"},
            {"network", to_message(plan)},
            {"group", group.to_string()},
            {"key", key.to_string()},
            {"destination", destination == "-" ? "./-" : destination},
            {"deadline_ms", arguments_.launch.deadline.count()},
            {"delete", arguments_.delete_extra},
            {"dry_run", arguments_.dry_run},
            {"most_paths", DryRun::most_paths(names_.size())}};
  }

  /// Does what is due with the hosts and the terminal. False after a stop.
  bool attend(std::chrono::milliseconds patience) {
    for (const Fleet::Event& event : fleet_.poll(patience)) {
      if (stop::requested()) return false;
      on_fleet_event(event);
    }
    if (sender_ && !order_.is_null()) {
      sender_->expect(expected());
      for (const std::size_t host : std::exchange(awaiting_orders_, {})) {
        order_["name"] = names_[host];
        fleet_.send(host, order_);
        await_arrival(host);
      }
      fail_the_overdue();
      outages_.look(sender_->stream(), arguments_, output_);
      const verbcast::TransferProgress progress = sender_->progress();
      if (progress.round > 0) meter_.show(progress.done, progress.total);
    }
    return !stop::requested();
  }

  // An agent that finds no sender says why, and is given the time for that.
  void await_arrival(std::size_t host) {
    due_[host] = Clock::now() + search_time(arguments_.launch.deadline) + 2s;
  }

  // The stream knows nothing of a host that hangs or is cut off before it comes.
  void fail_the_overdue() {
    const Clock::time_point now = Clock::now();
    for (const auto& [host, due] : due_) {
      if (now >= due) fail(host, "it has answered, but then neither came nor said why");
    }
  }

  /// How many receivers have come to the stream, or still may. Hosts that have not answered count
  /// only after the start, so that they do not delay it.
  [[nodiscard]] std::size_t expected() const {
    const auto counts = [](const Outcome& each) {
      return each.address || each.state == State::open;
    };
    return static_cast<std::size_t>(std::ranges::count_if(outcomes_, counts)) -
           (started_ ? 0 : fleet_.unanswered());
  }

  void on_fleet_event(const Fleet::Event& event) {
    const std::size_t host = event.host;
    if (event.kind == Fleet::Event::Kind::answered) {
      awaiting_orders_.push_back(host);
    } else if (event.kind == Fleet::Event::Kind::lost) {
      std::erase(awaiting_orders_, host);
      if (outcomes_[host].state == State::open && sender_)
        sender_->give_up(names_[host], event.reason);
      fail(host, event.reason);
    } else if (event.message.contains("paths")) {
      dry_run_.add(host, event.message["paths"]);
    } else if (event.message.contains("warning")) {
      tell(names_[host] + ": " + event.message["warning"].get<std::string>());
    } else {
      const Json& done = event.message.at("done");
      confirm(host, {done.at(0), done.at(1), done.at(2), done.at(3)});
    }
  }

  void on_transfer_event(const verbcast::TransferEvent& event) {
    using Kind = verbcast::TransferEvent::Kind;
    if (event.kind == Kind::started) {
      started_ = true;
      if (sender_) sender_->expect(expected());
    } else if (event.kind == Kind::warning) {
      tell(event.text);
    } else if (const auto host = index_.find(event.name); host != index_.end()) {
      on_member_event(host->second, event);
    }
  }

  void on_member_event(std::size_t host, const verbcast::TransferEvent& event) {
    using Kind = verbcast::TransferEvent::Kind;
    Outcome& outcome = outcomes_[host];
    if (event.kind == Kind::joined) {
      outcome.address = event.address;
      due_.erase(host);
    } else if (event.kind == Kind::went) {
      outcome.address.reset();  // Its agent tells why, unless it comes again.
      await_arrival(host);
    } else if (event.kind == Kind::failed) {
      fail(host, event.text);
    } else if (event.kind == Kind::confirmed && sender_ && !arguments_.dry_run) {
      const std::vector<verbcast::TransferMember> members = sender_->members();
      confirm(host,
              std::ranges::find(members, event.name, &verbcast::TransferMember::name)->changes);
    } else if (event.kind == Kind::relayed) {
      outcome.relayed = true;
    }
  }

  // The stream and the agent's login both tell how a host has fared. The first counts.
  void confirm(std::size_t host, const verbcast::TransferChanges& changes) {
    if (outcomes_[host].state != State::open) return;
    outcomes_[host].changes = changes;
    if (arguments_.dry_run) dry_run_.complete(host, changes);
    settle(host, State::confirmed);
  }

  void fail(std::size_t host, const std::string& reason) {
    if (outcomes_[host].state != State::open) return;
    outcomes_[host].reason = reason;
    settle(host, State::failed);
    constexpr std::size_t told_at_once = 10;  // The rest are told at the end, in fewer lines.
    if (count(State::failed) > told_at_once) {
      untold_[reason].push_back(host);
    } else if (!arguments_.json) {
      tell(fmt::format("{} failed: {}", names_[host], reason));
    }
  }

  void tell_the_untold() {
    for (auto& [reason, hosts] : untold_) {
      std::ranges::sort(hosts);
      std::vector<std::string> names;
      for (const std::size_t host : hosts) names.push_back(names_[host]);
      tell(fmt::format("{} failed: {}", launch::folded(names), reason));
    }
  }

  void settle(std::size_t host, State state) {
    outcomes_[host].state = state;
    outcomes_[host].seconds = meter_.seconds();
    fleet_.dismiss(host);
    if (!arguments_.json) return;
    output_.json(event_of(names_[host], outcomes_[host]));
    output_.flush();
  }

  [[nodiscard]] std::size_t count(State state) const {
    return static_cast<std::size_t>(std::ranges::count(outcomes_, state, &Outcome::state));
  }

  void tell(std::string_view line) {
    meter_.clear();
    say(line);
  }

  /// Hosts that are still open fail for `trouble`.
  Exit conclude(const std::string& trouble) {
    meter_.clear();
    const bool timed_out = stop::by_timeout() && count(State::open) > 0;
    for (std::size_t host = 0; host < names_.size(); ++host) {
      if (outcomes_[host].state != State::open) continue;
      outcomes_[host].reason = trouble;
      settle(host, State::failed);
      untold_[trouble].push_back(host);
    }
    if (!arguments_.json) tell_the_untold();
    if (arguments_.dry_run) {
      dry_run_.print(names_, arguments_.json, output_);
    } else if (!arguments_.json && isatty(STDOUT_FILENO) == 1) {
      print_table(names_, outcomes_, output_);
    }
    output_.flush();
    summarise();
    if (count(State::failed) == 0) return Exit::done;
    return timed_out ? Exit::timed_out : Exit::failed;
  }

  void summarise() {
    std::uint64_t bytes = 0;
    for (const Outcome& each : outcomes_) bytes = std::max(bytes, each.changes.bytes);
    const auto relayed = std::ranges::count(outcomes_, true, &Outcome::relayed);
    if (!arguments_.json) {
      const std::string hosts =
          fmt::format("{} of {} hosts", count(State::confirmed), names_.size());
      if (arguments_.dry_run) return say(hosts + " were compared, and nothing was changed");
      return say(fmt::format("{} have everything; {}{}", hosts, meter_.summary(bytes),
                             relayed > 0 ? fmt::format("; {} by relay", relayed) : ""));
    }
    const auto sent = sender_ ? sender_->stream().counters() : verbcast::StreamCounters{};
    output_.json({{"event", "result"},
                  {"bytes", bytes},
                  {"seconds", meter_.seconds()},
                  {"receivers", names_.size()},
                  {"confirmed", count(State::confirmed)},
                  {"relayed", relayed},
                  {"sent_bytes", sent.packet_bytes},
                  {"repairs", sent.retransmissions + sent.parities}});
    output_.flush();
  }

  const CopyArguments& arguments_;
  std::vector<std::string> names_;
  std::map<std::string, std::size_t> index_;  // Of each name.
  std::vector<Outcome> outcomes_;
  Output output_;
  Meter meter_{std::nullopt, !arguments_.json && !arguments_.dry_run};
  DryRun dry_run_;
  Fleet fleet_;
  std::vector<std::size_t> awaiting_orders_;
  std::map<std::size_t, Clock::time_point> due_;  // When each host must have come to the stream.
  std::map<std::string, std::vector<std::size_t>> untold_;  // Failed hosts, by their reason.
  Json order_;                                              // Null until the group is known.
  bool started_ = false;
  OutageWatch outages_;
  std::optional<verbcast::FileSender>
      sender_;  // It goes before the fleet, and tells the receivers.
};

Exit run_copy(const CopyArguments& arguments) try {
  std::signal(SIGPIPE, SIG_IGN);
  if (arguments.source.empty()) refuse_value("SOURCE", "a path", "");
  if (arguments.destination.empty()) refuse_value("DEST", "a path", "");
  launch::named_interface(arguments.endpoint);  // A wrong name is refused before any login.
  return Copy(arguments).run();
} catch (const CutShort& when) {
  return transfer_cut_short(when.what());
}

}  // namespace
}  // namespace cli::copy

void cli::declare_copy(CommandSet& commands) {
  auto [command, to] =
      commands.add("copy", "Copy a file or a folder to many hosts at once", copy::run_copy);
  command.word("SOURCE", "", "A file or a folder here", to.source)
      .required()
      .word("DEST", "", "What becomes its copy on each host", to.destination)
      .required()
      .interface_help("This host's, as a name or an address [the one that the hosts share]");
  launch::declare_launch_options(command, to.launch);
  command.flag("--delete", "Remove from DEST what SOURCE lacks", to.delete_extra)
      .flag("--dry-run", "Say what would change, and change nothing", to.dry_run)
      .flag("--checksum", "Compare content even where size and time agree", to.checksum)
      .max_rate(to.max_rate)
      .endpoint_options();
}
