#include "fabric/verbs/administrator.hpp"

#include "sa/agent.hpp"

namespace verbcast::detail {

Administrator::Administrator(RdmaPort port, Poller& poller)
    : port_(std::move(port)), poller_(poller) {}

Administrator::~Administrator() = default;

Administrator::Hold Administrator::join(const Group& group, Role role, bool open,
                                        Observer observer) {
  if (!agent_) agent_ = std::make_unique<sa::Agent>(port_, SaOptions{}, poller_);
  Hold join(new sa::Join, [this](sa::Join* ended) {
    agent_->leave(*ended);
    agent_->wake();
    delete ended;
  });
  join->group = group.with_pkey(port_.pkey);  // The queue pair is in no other partition.
  join->options.state = role == Role::full ? JoinState::full : JoinState::send_only_full;
  join->or_full = true;
  join->may_be_open = open;
  join->observer = [observer = std::move(observer), &it = *join](EventKind kind) {
    observer(kind, it);
  };
  agent_->join(*join);
  agent_->wake();
  return join;
}

void Administrator::abort() noexcept {
  if (agent_) agent_->forgo_lingering();
}

void Administrator::progress() {
  if (agent_) agent_->progress();
}

}  // namespace verbcast::detail
