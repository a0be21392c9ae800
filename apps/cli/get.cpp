// The command get.
#include <csignal>

#include <nlohmann/json.hpp>

#include "meter.hpp"
#include "session.hpp"
#include "stop.hpp"

namespace cli {
namespace {

using verbcast::TransferEvent;

struct GetArguments : GroupArguments {
  std::string file;
  verbcast::FileReceiverOptions options;
};

/// Whether a stop came while nothing read the output.
bool is_stop(const verbcast::Error& error) noexcept {
  return error.status() == verbcast::Status::queue_full;
}

class Get {
 public:
  explicit Get(const GetArguments& arguments)
      : arguments_(arguments),
        receiver_(arguments.file, arguments.groups.front(), options()),
        output_(receiver_.writes_standard_output() ? Output::Stream::error
                                                   : Output::Stream::output) {}

  Exit run() {
    if (!await_join(receiver_.stream(), arguments_, output_))
      return transfer_cut_short("while joining the group");
    has_joined_ = true;
    try {
      if (!receiver_.run()) return give_up(when_, receiver_.stream().diagnosis());
    } catch (const verbcast::Error& error) {
      if (!is_stop(error)) throw;
      return give_up(std::string("while ") + error.what());
    }
    print_result();
    return Exit::done;
  }

 private:
  verbcast::FileReceiverOptions options() {
    verbcast::FileReceiverOptions options = arguments_.options;
    options.stream.endpoint = arguments_.endpoint;
    options.on_event = std::bind_front(&Get::on_event, this);
    options.keep_going = std::bind_front(&Get::keep_going, this);
    return options;
  }

  void tell(std::string_view line) {
    if (meter_) meter_->clear();
    say(line);
  }

  bool keep_going() {
    if (has_joined_) {
      outages_.look(receiver_.stream(), arguments_, output_);
      if (const auto mismatch = keys_.news(receiver_.stream())) tell(*mismatch);
      if (meter_) meter_->show(receiver_.progress().done);
    }
    return !stop::requested();
  }

  void on_event(const TransferEvent& event) {
    using Kind = TransferEvent::Kind;
    switch (event.kind) {
      case Kind::joined:
        when_ = "while the sender waited for its other receivers";
        if (!arguments_.json) say("found a sender");
        return;
      case Kind::went:
        when_ = "while waiting for another sender";
        if (!arguments_.json) say("the sender went before the start; waiting for another");
        return;
      case Kind::started:
        when_ = "during the transfer";
        return meter_.emplace(receiver_.progress().total, !arguments_.json).show(0);
      case Kind::relayed:
        return print_path("relayed", "multicast does not bring the file, so it comes by relay");
      case Kind::reached: return print_path("reached", "multicast arrives again");
      case Kind::warning: return tell(event.text);
      default: return;
    }
  }

  void print_path(const char* event, const char* words) {
    if (!arguments_.json) return tell(words);
    output_.json({{"event", event}});
    output_.flush();
  }

  Exit give_up(const std::string& when, const std::string& diagnosis = "") {
    meter_.reset();
    receiver_.leave(stop::by_timeout() ? "its timeout came" : "it was interrupted");
    return transfer_cut_short(when, diagnosis);
  }

  void print_result() {
    if (!meter_) return;
    const std::uint64_t bytes = receiver_.progress().done;
    const verbcast::TransferChanges changes = receiver_.changes();
    if (!arguments_.json) {
      return tell("received " + meter_->summary(bytes) +
                  (changes.bytes < bytes
                       ? ", of which " + in_units(changes.bytes) + " had to travel"
                       : ""));
    }
    output_.json({{"event", "result"},
                  {"bytes", bytes},
                  {"seconds", meter_->seconds()},
                  {"received_bytes", changes.bytes},
                  {"created", changes.created},
                  {"updated", changes.updated},
                  {"deleted", changes.deleted}});
    output_.flush();
  }

  const GetArguments& arguments_;
  bool has_joined_ = false;
  verbcast::FileReceiver receiver_;
  Output output_;
  OutageWatch outages_;
  KeyWatch keys_;
  std::optional<Meter> meter_;
  const char* when_ = "before any sender took this receiver";
};

Exit run_get(const GetArguments& arguments) try {
  // These must come back as errors, so that the sender hears of them.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  return Get(arguments).run();
} catch (const CutShort& error) {
  return transfer_cut_short(std::string("while ") + error.what());
} catch (const verbcast::Error& error) {
  if (!is_stop(error)) throw;
  return transfer_cut_short(std::string("while ") + error.what());
}

}  // namespace

void declare_get(CommandSet& commands) {
  auto [get, to] = commands.add("get", "Receive a file or a folder from put", run_get);
  verbcast::FileReceiverOptions& options = to.options;
  get.groups(to.groups, false)
      .word("-o,--output", "FILE", "The file or folder to write; - is standard output", to.file)
      .required()
      .word("--name", "NAME", "What the sender calls this receiver [the host's name]",
            options.stream.name)
      .word("--label", "TEXT", "Take only the transfer that has this label", options.label)
      .flag("--delete", "Remove from the folder what the source lacks", options.delete_extra)
      .key_file(options.stream.key)
      .deadline("Give up on a sender that is silent for so long [10]", options.stream.deadline);
}

}  // namespace cli
