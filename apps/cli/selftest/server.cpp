#include "server.hpp"

#include <unistd.h>

#include <algorithm>
#include <deque>
#include <thread>

#include <fmt/core.h>

#include "../session.hpp"
#include "jobs.hpp"
#include "note.hpp"

namespace cli::selftest {
namespace {

using verbcast::Membership;

std::string host_name() {
  std::array<char, 64> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

class Server {
 public:
  explicit Server(GroupArguments arguments)
      : arguments_(std::move(arguments)), session_(arguments_, verbcast::Role::full) {}

  Exit run() {
    if (const auto stopped = session_.await_joins()) return *stopped;
    if (!arguments_.json) say("serving; run 'verbcast selftest' on another host");
    while (!stop::requested()) {
      session_.endpoint().receive([this](const verbcast::Datagram& each) { on_datagram(each); },
                                  std::chrono::milliseconds(50));
      while (session_.endpoint().next_event()) {
      }
    }
    return Exit::done;
  }

 private:
  struct Asked {
    std::uint64_t serial;
    Membership member;
  };

  void on_datagram(const verbcast::Datagram& datagram) {
    const std::optional<Note> request = read_note(datagram.payload);
    if (!request || request->kind == Note::Kind::answer || request->kind > Note::Kind::team) return;
    Note answer{.serial = request->serial, .from = id_, .number = 1};
    try {
      if (!carry_out(*request, datagram.source, answer)) return;
    } catch (const verbcast::Error& error) {
      answer.number = 0;
      answer.text = error.what();
    }
    const std::size_t size = request->kind == Note::Kind::echo ? datagram.payload.size() : 0;
    Membership& home = session_.first();
    home.send(verbcast::as_bytes(to_bytes(answer, std::min(size, home.max_payload()))));
  }

  /// Returns whether `answer` is to go to the home group.
  bool carry_out(const Note& request, const verbcast::Peer& asker, Note& answer) {
    verbcast::Endpoint& endpoint = session_.endpoint();
    if (request.kind == Note::Kind::hello) {
      answer.number = session_.first().max_payload();
      answer.text = fmt::format("{} ({})", host_name(), to_string(endpoint.fabric()));
    } else if (request.kind == Note::Kind::reply) {
      const verbcast::SendResult result =
          endpoint.reply(asker, verbcast::as_bytes(to_bytes(answer)));
      if (result) return false;
      throw verbcast::Error(result.status, result.status == verbcast::Status::unsupported
                                               ? no_unicast
                                               : result.message());
    } else if (request.kind == Note::Kind::join) {
      Membership& member = member_for(request);
      if (member.state() == Membership::State::joining) return false;
      member.wait({});
      answer.text = member.group().to_string();
    } else if (request.kind != Note::Kind::echo &&
               std::exchange(job_serial_, request.serial) != request.serial) {
      start_job(request);
    }
    return true;
  }

  Membership& member_for(const Note& request) {
    constexpr std::size_t most_groups = 8;
    const auto known = std::ranges::find(joins_, request.serial, &Asked::serial);
    if (known != joins_.end()) return known->member;
    if (joins_.size() == most_groups) joins_.pop_front();
    return joins_
        .emplace_back(request.serial,
                      session_.endpoint().join(verbcast::Group::parse(request.text)))
        .member;
  }

  void start_job(const Note& request) {
    job_ = {};
    job_ =
        std::jthread([this, request, home = session_.first().group()](const std::stop_token& stop) {
          try {
            if (request.kind == Note::Kind::stream) {
              receive_stream(verbcast::Group::parse(request.text), arguments_.endpoint, stop);
            } else if (const auto place = place_in_team(request, id_)) {
              run_team(*place, home, arguments_.endpoint, stop);
            }
          } catch (const std::exception& error) {
            say(error.what());
          }
        });
  }

  GroupArguments arguments_;
  Session session_;
  std::uint64_t id_ = random_id();
  std::deque<Asked> joins_;
  std::uint64_t job_serial_ = 0;
  std::jthread job_;
};

}  // namespace

Exit serve(const CommonArguments& arguments, const verbcast::Group& home) {
  return Server({arguments, {home}}).run();
}

}  // namespace cli::selftest
