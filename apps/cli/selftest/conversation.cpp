#include "conversation.hpp"

#include "../console.hpp"
#include "../stop.hpp"

namespace cli::selftest {
namespace {

using namespace std::chrono_literals;
using std::chrono::steady_clock;

constexpr auto repeat_interval = 100ms;

void heed_stop() {
  if (stop::requested()) throw CutShort("before the tests were done");
}

}  // namespace

verbcast::Membership await_join(verbcast::Endpoint& endpoint, const verbcast::Group& group,
                                const verbcast::JoinOptions& options) {
  verbcast::Membership member = endpoint.join(group, options);
  for (const auto deadline = steady_clock::now() + 70s;  // Above the longest claim time.
       member.state() == verbcast::Membership::State::joining && steady_clock::now() < deadline;
       heed_stop())
    endpoint.next_event(repeat_interval);
  member.wait({});
  return member;
}

Conversation::Conversation(const verbcast::EndpointOptions& options, const verbcast::Group& group)
    : endpoint(options), home(await_join(endpoint, group, {.loopback = false})) {}

/// `take` gets each answer, and returns whether that was the last that is wanted.
template <typename Take>
void Conversation::listen(steady_clock::time_point until, Take take) {
  for (bool done = false; !done && steady_clock::now() < until; heed_stop()) {
    for (const verbcast::Datagram& each : endpoint.receive_batch(
             std::min<std::chrono::nanoseconds>(until - steady_clock::now(), repeat_interval))) {
      if (const auto note = read_note(each.payload); note && note->kind == Note::Kind::answer)
        done = take(*note) || done;
    }
  }
}

void Conversation::find_servers(std::size_t wanted) {
  constexpr std::size_t most = 1024;
  const Note hello{Note::Kind::hello, ++serial_};
  for (auto deadline = steady_clock::now() + 5s;
       steady_clock::now() < deadline && (wanted == 0 || servers.size() < wanted);) {
    home.send(verbcast::as_bytes(to_bytes(hello)));
    listen(steady_clock::now() + repeat_interval, [&](const Note& answer) {
      if (answer.serial != hello.serial || servers.size() == most) return false;
      if (servers.empty() && wanted == 0) deadline = steady_clock::now() + 1s;
      servers[answer.from] = {answer.text, answer.number};
      return servers.size() == wanted;
    });
  }
}

Conversation::Answers Conversation::ask(Note request, std::size_t size,
                                        verbcast::Membership* through,
                                        std::chrono::milliseconds patience) {
  request.serial = ++serial_;
  const std::string bytes = to_bytes(request, size);
  Answers answers;
  for (const auto deadline = steady_clock::now() + patience;
       steady_clock::now() < deadline && answers.size() < servers.size();) {
    (through != nullptr ? *through : home).send(verbcast::as_bytes(bytes));
    listen(steady_clock::now() + repeat_interval, [&](const Note& answer) {
      if (answer.serial == request.serial && servers.contains(answer.from))
        answers[answer.from] = answer;
      return answers.size() == servers.size();
    });
  }
  return answers;
}

std::map<std::uint64_t, std::size_t> Conversation::ask_in_batch(std::size_t count) {
  const std::uint64_t first = serial_ + 1;
  std::vector<std::string> requests;
  std::vector<verbcast::Message> batch;
  requests.reserve(count);
  while (batch.size() < count)
    batch.push_back(
        {verbcast::as_bytes(requests.emplace_back(to_bytes({Note::Kind::echo, ++serial_})))});
  home.send(batch);
  std::map<std::uint64_t, std::size_t> answered;
  std::size_t total = 0;
  listen(steady_clock::now() + 1s, [&](const Note& answer) {
    if (answer.serial - first >= count || !servers.contains(answer.from)) return false;
    ++answered[answer.from];
    return ++total == count * servers.size();
  });
  return answered;
}

std::string Conversation::missing_from(const Answers& answers) const {
  std::string names;
  for (const auto& [id, server] : servers) {
    if (!answers.contains(id)) names += (names.empty() ? "" : ", ") + server.name;
  }
  return names;
}

}  // namespace cli::selftest
