// The command get.
#include <csignal>

#include <nlohmann/json.hpp>

#include "meter.hpp"
#include "session.hpp"
#include "stop.hpp"
#include "transfer/file_receiver.hpp"

namespace cli {
namespace {

using verbcast::transfer::FileReceiver;
using Phase = FileReceiver::Phase;

struct GetArguments : GroupArguments {
  std::string file;
  std::string name;
  std::chrono::milliseconds deadline = verbcast::ReceiverOptions{}.deadline;
  std::optional<verbcast::Key> key;
};

const char* when_in(Phase phase) noexcept {
  switch (phase) {
    case Phase::searching: return "before any sender took this receiver";
    case Phase::sender_gone: return "while waiting for another sender";
    case Phase::welcomed: return "while the sender waited for its other receivers";
    default: return "during the transfer";
  }
}

class Get {
 public:
  explicit Get(const GetArguments& arguments)
      : arguments_(arguments),
        destination_(arguments.file, stop::source()),
        output_(destination_.is_standard_output() ? Output::Stream::error : Output::Stream::output),
        receiver_(destination_, arguments.groups.front(),
                  {.endpoint = arguments.endpoint,
                   .name = arguments.name,
                   .deadline = arguments.deadline,
                   .key = arguments.key},
                  stop::source(),
                  {std::bind_front(&Get::on_phase, this), std::bind_front(&Get::on_offer, this),
                   std::bind_front(&Get::on_progress, this), say,
                   std::bind_front(&Get::on_path, this)}) {}

  Exit run() {
    if (!await_join(receiver_.stream(), arguments_, output_))
      return transfer_cut_short("while joining the group");
    try {
      if (!receiver_.receive_file())
        return give_up(when_in(receiver_.phase()), receiver_.stream().diagnosis());
    } catch (const verbcast::transfer::OutputBlocked& blocked) {
      return give_up(std::string("while ") + blocked.what());
    }
    print_result();
    receiver_.stream().flush(std::chrono::seconds(2));  // Until the sender has our confirmation.
    return Exit::done;
  }

 private:
  void on_phase(Phase phase) const {
    if (arguments_.json) return;
    say(phase == Phase::welcomed ? "found a sender"
                                 : "the sender went before the start; waiting for another");
  }

  void on_path(bool relayed) {
    if (meter_) meter_->clear();
    if (!arguments_.json)
      return say(relayed ? "multicast does not bring the file, so it comes by relay"
                         : "multicast arrives again");
    output_.json({{"event", relayed ? "relayed" : "reached"}});
    output_.flush();
  }

  void on_offer(const verbcast::transfer::Offer& offer) {
    meter_.emplace(offer.known_size(), !arguments_.json);
  }

  void on_progress(std::uint64_t written) {
    outages_.look(receiver_.stream(), arguments_, output_);
    if (meter_) meter_->show(written);
  }

  Exit give_up(const std::string& when, const std::string& diagnosis = "") {
    meter_.reset();
    receiver_.leave(stop::by_timeout() ? "its timeout came" : "it was interrupted");
    return transfer_cut_short(when, diagnosis);
  }

  void print_result() {
    if (!meter_) return;
    meter_->clear();
    if (!arguments_.json) return say("received " + meter_->summary(receiver_.written()));
    output_.json(
        {{"event", "result"}, {"bytes", receiver_.written()}, {"seconds", meter_->seconds()}});
    output_.flush();
  }

  const GetArguments& arguments_;
  verbcast::transfer::Destination destination_;
  Output output_;
  FileReceiver receiver_;
  OutageWatch outages_;
  std::optional<Meter> meter_;
};

Exit run_get(const GetArguments& arguments) try {
  // These must come back as errors, so that the sender hears of them.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  return Get(arguments).run();
} catch (const CutShort& error) {
  return transfer_cut_short(std::string("while ") + error.what());
} catch (const verbcast::transfer::OutputBlocked& error) {
  return transfer_cut_short(std::string("while ") + error.what());
}

}  // namespace

void declare_get(CommandSet& commands) {
  auto [get, to] = commands.add("get", "Receive a file from put", run_get);
  get.groups(to.groups, false)
      .word("-o,--output", "FILE", "Where to write it; - is standard output", to.file)
      .required()
      .word("--name", "NAME", "What the sender calls this receiver [the host's name]", to.name)
      .key_file(to.key)
      .deadline("Give up on a sender that is silent for so long [10]", to.deadline);
}

}  // namespace cli
