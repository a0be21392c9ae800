#include "cm_connection.hpp"

#include "settings.hpp"

namespace standin {
namespace {

using Kind = LinkFrame::Kind;

// The statuses that InfiniBand's connection manager gives.
constexpr int no_such_service = 8;
constexpr int rejected_by_program = 28;
constexpr int lookup_unsupported = 1;
constexpr int lookup_rejected = 2;

}  // namespace

std::shared_ptr<Listener> Listener::share(const SocketAddress& address) {
  std::weak_ptr<Listener>& known = Manager::get().listeners[{address.ip(), address.port()}];
  std::shared_ptr<Listener> listener = known.lock();
  if (listener) return listener;
  known = listener = std::make_shared<Listener>(address);
  listener->watch_.emplace(listener->socket_.get(), listener);
  return listener;
}

Served::Again Listener::serve() {
  constexpr std::size_t most_greeted = 256;
  const std::scoped_lock lock(Manager::get().mutex);
  while (
      Descriptor accepted{accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK)}) {
    if (greeted_.size() == most_greeted) greeted_.pop_front();
    Connection& connection = *greeted_.emplace_back(std::make_shared<Connection>(
        std::make_shared<PeerLink>(std::move(accepted)), nullptr, std::nullopt));
    connection.link->send({Kind::greeting});
    connection.start();
  }
  if (errno != EAGAIN) return Again::soon;
  std::erase_if(greeted_, [](const auto& each) { return each->has_ended(); });
  if (watch_) watch_->renew();
  return Again::when_ready;
}

Connection::Connection(std::shared_ptr<PeerLink> to_peer, Id* id, std::optional<LinkFrame> request)
    : link(std::move(to_peer)),
      id_(id),
      request_(std::move(request)),
      stage_(id != nullptr ? Stage::asking : Stage::greeted) {}

void Connection::end() noexcept {
  stage_ = Stage::ended;
  id_ = nullptr;
  watch_.reset();
  link->end();
}

void Connection::answer(const LinkFrame& frame) {
  require(stage_ == Stage::asked);
  link->send(frame);
  stage_ = Stage::accepted;
  if (frame.kind == Kind::reject || id_->qp_type == IBV_QPT_UD) end();
}

Served::Again Connection::serve() {
  const std::scoped_lock lock(Manager::get().mutex);
  // Bounded, so that a fast sender does not keep the lock.
  for (int frames = 0; frames < 64 && !has_ended(); ++frames) {
    std::optional<LinkFrame> frame = link->receive();
    if (!frame) {
      if (link->has_ended()) on_end();
      break;
    }
    if (!handle(*std::move(frame))) on_end();
  }
  if (watch_) watch_->renew();
  return Again::when_ready;
}

bool Connection::handle(LinkFrame frame) {
  if (frame.kind == Kind::message || frame.kind == Kind::message_with_immediate) {
    return stage_ == Stage::established && id_->connected_pair_ &&
           id_->connected_pair_->take(std::move(frame));
  }
  if (frame.bytes.size() > UINT8_MAX) return false;
  if (frame.kind == Kind::request) return stage_ == Stage::greeted && on_request(frame);
  if (frame.kind == Kind::greeting) return request_ && link->send(*std::exchange(request_, {}));
  if (frame.kind == Kind::ready && stage_ == Stage::accepted) {
    stage_ = Stage::established;
    report(RDMA_CM_EVENT_ESTABLISHED, 0, frame);
    return true;
  }
  if (stage_ != Stage::asking || (frame.kind != Kind::accept && frame.kind != Kind::reject))
    return false;
  if (frame.kind == Kind::accept) {
    on_accept(frame);
  } else {
    const bool looks_up = id_->qp_type == IBV_QPT_UD;
    report(looks_up ? RDMA_CM_EVENT_UNREACHABLE : RDMA_CM_EVENT_REJECTED,
           looks_up ? lookup_rejected : rejected_by_program, frame);
    end();
  }
  return true;
}

bool Connection::on_request(const LinkFrame& frame) try {
  const SocketAddress own = link->own_address();
  const SocketAddress peer = link->peer_address();
  Manager& manager = Manager::get();
  const auto listening = std::ranges::find_if(manager.ids, [&](const Id* each) {
    if (each->stage_ != Id::Stage::listening || each->ps != frame.value) return false;
    const SocketAddress bound = each->local_address();
    return bound.port() == own.port() && (is_wildcard(bound.ip()) || bound.ip() == own.ip());
  });
  Device* const device = owner_of(own);
  if (listening == manager.ids.end() || device == nullptr) return false;

  id_ = new Id(*listening);
  id_->settle_on(*device, own);
  id_->set_destination(peer);
  id_->set_route();
  id_->stage_ = Id::Stage::connecting;
  id_->connection_ = shared_from_this();
  stage_ = Stage::asked;
  report(RDMA_CM_EVENT_CONNECT_REQUEST, 0, frame, *listening);
  return true;
} catch (const std::system_error&) {
  return false;  // The peer has gone already.
}

void Connection::on_accept(const LinkFrame& frame) {
  stage_ = Stage::established;
  if (id_->connected_pair_) id_->connected_pair_->start(link);
  if (id_->qp_type != IBV_QPT_UD) link->send({Kind::ready});
  report(RDMA_CM_EVENT_ESTABLISHED, 0, frame);
  if (id_->qp_type == IBV_QPT_UD) end();
}

void Connection::on_end() {
  const bool looks_up = id_ != nullptr && id_->qp_type == IBV_QPT_UD;
  if (stage_ == Stage::established) {
    report(RDMA_CM_EVENT_DISCONNECTED, 0, {});
  } else if (stage_ == Stage::asking && looks_up) {
    report(RDMA_CM_EVENT_UNREACHABLE, lookup_unsupported, {});
  } else if (id_ != nullptr && !looks_up) {
    report(RDMA_CM_EVENT_REJECTED, no_such_service, {});
  }
  end();
}

void Connection::report(rdma_cm_event_type type, int status, const LinkFrame& frame,
                        Id* listening) {
  Id& reader = listening != nullptr ? *listening : *id_;
  CmEvent event{{id_, listening, type, status, {}}, {}, &reader.own_events_, nullptr, frame.bytes};
  if (id_->qp_type != IBV_QPT_UD) {
    event.param.conn.qp_num = frame.qpn;
  } else if (type == RDMA_CM_EVENT_ESTABLISHED) {
    rdma_ud_param& ud = event.param.ud;
    ud.qp_num = frame.qpn;
    ud.qkey = frame.value;
    ud.ah_attr.is_global = 1;
    ud.ah_attr.port_num = the_port;
    ud.ah_attr.grh = {id_->path_.dgid, 0,
                      id_->device_->index_of(id_->local_address().ip()).value_or(0),
                      settings().hop_limit, id_->traffic_class_};
  }
  reader.events_->push(event);
}

void Id::listen() {
  const Lock lock(manager_.mutex);
  if (stage_ == Stage::idle) bind_locked(SocketAddress(IpAddress::from_ipv4(0)));
  require((stage_ == Stage::bound && (ps == RDMA_PS_UDP || ps == RDMA_PS_TCP)) ||
          stage_ == Stage::listening);
  listener_ = Listener::share(local_address());
  stage_ = Stage::listening;
}

Id& Id::await_request() {
  Lock lock(manager_.mutex);
  require(own_channel_ && stage_ == Stage::listening);
  await_if_synchronous(lock);
  require(event->event == RDMA_CM_EVENT_CONNECT_REQUEST);
  Id& made = unwrap<Id>(event->id);
  made.migrate(nullptr);
  made.event = std::exchange(event, nullptr);
  if (std::optional<ibv_qp_init_attr> wanted = for_requests;
      wanted && rdma_create_qp(&made, pd, &*wanted) != 0) {
    const int error = errno;
    delete &made;
    fail(error);
  }
  return made;
}

LinkFrame Id::frame_for(Kind kind, const rdma_conn_param* parameters) const {
  require(qp != nullptr || (parameters != nullptr && qp_type == IBV_QPT_UD));
  LinkFrame frame{kind, qp != nullptr ? qp->qp_num : parameters->qp_num,
                  kind == Kind::request ? std::uint32_t{ps} : std::uint32_t{RDMA_UDP_QKEY}};
  if (parameters != nullptr && parameters->private_data != nullptr)
    frame.bytes.assign(static_cast<const char*>(parameters->private_data),
                       parameters->private_data_len);
  return frame;
}

void Id::connect(const rdma_conn_param* parameters) {
  Lock lock(manager_.mutex);
  require(stage_ == Stage::routed);
  const rdma_conn_param none{};
  connection_ = std::make_shared<Connection>(
      std::make_shared<PeerLink>(local_address(), SocketAddress(&route.addr.dst_addr)), this,
      frame_for(Kind::request, parameters != nullptr ? parameters : &none));
  connection_->start();
  stage_ = Stage::connecting;
  await_if_synchronous(lock);
}

void Id::accept(const rdma_conn_param* parameters) {
  Lock lock(manager_.mutex);
  require(connection_ != nullptr);
  connection_->answer(frame_for(Kind::accept, parameters));
  if (qp_type == IBV_QPT_UD) return;
  if (connected_pair_) connected_pair_->start(connection_->link);
  await_if_synchronous(lock);
}

void Id::reject(std::string private_data) {
  const Lock lock(manager_.mutex);
  require(connection_ != nullptr);
  connection_->answer({.kind = Kind::reject, .bytes = std::move(private_data)});
}

// Each end then reads the end of the link, and so gets its event.
void Id::disconnect() {
  Lock lock(manager_.mutex);
  require(connection_ != nullptr);
  if (connected_pair_) connected_pair_->stop();
  connection_->link->end();
  if (!connection_->has_ended()) await_if_synchronous(lock);
}

}  // namespace standin
