#include "receiving.hpp"

#include <map>

#include <nlohmann/json.hpp>

#include <verbcast/transfer.hpp>

#include "../launch/network.hpp"

namespace cli::copy {
namespace {

using verbcast::TransferEvent;

class Receiving {
 public:
  Receiving(const Json& order, launch::Launcher& launcher)
      : launcher_(launcher),
        deadline_(order.at("deadline_ms").get<std::int64_t>()),
        paths_wanted_(order.at("most_paths")),
        receiver_(order.at("destination"),
                  verbcast::Group::parse(order.at("group").get<std::string>()), options_of(order)) {
  }

  void run() {
    if (!receiver_.run()) {
      const std::string why = launcher_.is_gone()
                                  ? "its login has ended, or it was interrupted"
                                  : "it cannot reach the sender: " + receiver_.stream().diagnosis();
      receiver_.leave(why);
      throw std::runtime_error(why);
    }
    send_paths();
    const verbcast::TransferChanges changes = receiver_.changes();
    launcher_.send({{"done", {changes.created, changes.updated, changes.deleted, changes.bytes}}});
  }

 private:
  using Clock = std::chrono::steady_clock;

  verbcast::FileReceiverOptions options_of(const Json& order) {
    verbcast::FileReceiverOptions options{
        .stream = {.endpoint = launch::endpoint_in(order.at("network")),
                   .name = order.at("name"),
                   .deadline = deadline_},
        .delete_extra = order.at("delete"),
        .dry_run = order.at("dry_run"),
        .mirror = true,
        .on_event = std::bind_front(&Receiving::on_event, this),
        .keep_going = std::bind_front(&Receiving::keep_going, this)};
    options.stream.key = verbcast::Key::parse(order.at("key").get<std::string>());
    return options;
  }

  // Once a sender has taken this receiver, the stream's own deadline notices a silence.
  bool keep_going() {
    launcher_.receive();
    return !launcher_.is_gone() &&
           (taken_ || Clock::now() - searching_since_ < search_time(deadline_));
  }

  void on_event(const TransferEvent& event) {
    using Kind = TransferEvent::Kind;
    if (event.kind == Kind::joined || event.kind == Kind::went) {
      taken_ = event.kind == Kind::joined;
      searching_since_ = Clock::now();
    } else if (event.kind == Kind::warning) {
      launcher_.send({{"warning", event.text}});
    } else if (event.kind == Kind::creates) {
      note_path("create", event.text);
    } else if (event.kind == Kind::updates) {
      note_path("update", event.text);
    } else if (event.kind == Kind::deletes) {
      note_path("delete", event.text);
    }
  }

  void note_path(const char* action, const std::string& path) {
    constexpr std::size_t paths_per_message = 200;
    if (paths_noted_[action]++ >= paths_wanted_) return;
    paths_.push_back(Json::array({action, path}));
    if (paths_.size() == paths_per_message) send_paths();
  }

  void send_paths() {
    if (!paths_.empty()) launcher_.send({{"paths", std::exchange(paths_, Json::array())}});
  }

  launch::Launcher& launcher_;
  std::chrono::milliseconds deadline_;
  std::size_t paths_wanted_;  // For each action of a dry run.
  std::map<std::string_view, std::size_t> paths_noted_;
  Json paths_ = Json::array();
  bool taken_ = false;
  Clock::time_point searching_since_ = Clock::now();
  verbcast::FileReceiver receiver_;
};

}  // namespace

void receive_copy(const Json& order, launch::Launcher& launcher) {
  Receiving(order, launcher).run();
}

}  // namespace cli::copy
