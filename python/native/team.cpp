// A team, which keeps the buffers of each collective until that is seen to be complete.
#include <algorithm>

#include "errand.hpp"
#include "handle.hpp"
#include "module.hpp"

namespace verbcast::python {
namespace {

void exchange_in_python(py::handle exchange, Bytes mine, std::span<std::byte> all) {
  const py::tuple answer = call_python(exchange, copy_of(mine));
  const BufferBatch blocks(answer, "each item that the exchange returns");
  if (blocks.pieces().size() * mine.size() != all.size()) {
    throw Error(Status::invalid_argument,
                fmt::format("the exchange returned {} items for a team of {}",
                            blocks.pieces().size(), all.size() / mine.size()));
  }
  auto place = all.begin();
  for (const Bytes block : blocks.pieces()) {
    if (block.size() != mine.size()) {
      throw Error(Status::invalid_argument,
                  fmt::format("the exchange returned an item of {} bytes, where each rank gave {}",
                              block.size(), mine.size()));
    }
    place = std::ranges::copy(block, place).out;
  }
}

std::shared_ptr<void> form(std::size_t rank, std::size_t size, py::handle exchange,
                           const py::dict& keywords) {
  TeamOptions options;
  Keywords given(keywords);
  given.read("group", options.group);
  given.read("timeout", options.timeout);
  given.read("window", options.window);
  given.read("key", options.key);
  given.read_last(options.endpoint);
  try {
    // Only the caller's thread touches `exchange`, and only while it is still here.
    return Errand::run([=](Errand& errand) {
      const auto on_caller = [&](Bytes mine, std::span<std::byte> all) {
        errand.on_caller([&] { exchange_in_python(exchange, mine, all); });
      };
      return std::make_shared<Team>(rank, size, on_caller, options);
    });
  } catch (const Error& error) {
    if (error.status() == Status::timed_out) throw Timeout(error.what());
    throw;
  }
}

class TeamHandle final : public Member {
 public:
  TeamHandle(py::handle rank, py::handle size, py::handle exchange, const py::dict& keywords)
      : Member("the team",
               form(to_unsigned(rank, "rank"), to_unsigned(size, "size"), exchange, keywords)),
        rank_(own().rank()) {}

  std::uint64_t broadcast(py::handle data, py::handle from) {
    const std::size_t root = to_unsigned(from, "root");
    const auto buffer = std::make_shared<const Buffer>(
        data, "data", root == rank_ ? Buffer::Access::read : Buffer::Access::write);
    return start({buffer}, [&] { own().broadcast(buffer->memory(), root); });
  }

  std::uint64_t allgather(py::handle from, py::handle into, py::handle of_blocks) {
    const auto mine = std::make_shared<const Buffer>(from, "mine");
    const auto all = std::make_shared<const Buffer>(into, "all", Buffer::Access::write);
    if (of_blocks.is_none())
      return start({mine, all}, [&] { own().allgather(mine->memory(), all->memory()); });
    std::vector<std::size_t> sizes;
    for (const py::handle each : of_blocks)
      sizes.push_back(to_unsigned(each, "each size", all->memory().size()));
    return start({mine, all}, [&] { own().allgather(mine->memory(), all->memory(), sizes); });
  }

  std::uint64_t barrier() {
    return start({}, [this] { own().barrier(); });
  }

  bool wait_for(py::handle ticket, py::handle timeout) {
    const std::uint64_t number = to_unsigned(ticket, "ticket");
    return wait(Deadline(timeout), [&](Duration slice) {
      if (number == 0 || number > started_) {
        throw Error(Status::invalid_argument,
                    fmt::format("no collective has the ticket {}", number));
      }
      if (!noting_failure([&] { return own().wait(Ticket{number}, slice); })) return false;
      give_back(0, 0, number + 1);
      return true;
    });
  }

  // Team::flush() gives the other ranks a while to start what this one has sent, but only within
  // its timeout. If it has used a whole slice, then it was still waiting for that.
  bool flush(py::handle timeout) {
    constexpr Duration time_to_start = std::chrono::milliseconds(500);
    constexpr Duration shortest_slice = std::chrono::milliseconds(1);
    std::optional<Clock::time_point> flushed_at;
    wait(Deadline(timeout), [&](Duration offered) {
      const Duration slice = std::max(offered, shortest_slice);
      const Clock::time_point begun = Clock::now();
      Clock::time_point ended;
      const bool flushed = noting_failure([&] {
        const bool result = own().flush(slice);
        ended = Clock::now();
        return result;
      });
      if (!flushed) return false;
      give_back(0, 0, started_ + 1);
      flushed_at = flushed_at.value_or(ended);
      return ended - begun < slice || ended - *flushed_at >= time_to_start;
    });
    return flushed_at.has_value();
  }

  [[nodiscard]] bool has_failed() const noexcept { return failed_; }

  py::object degraded_at() {
    return to_python(call([this] { return own().degraded_at(); }));
  }

  py::object counters() {
    const TeamCounters totals = call([this] { return own().counters(); });
    return Record("TeamCounters")(totals.sent, totals.received);
  }

  int fileno() {
    return call([this] { return own().fd(); });
  }

 private:
  [[nodiscard]] Team& own() const { return object<Team>(); }
  [[nodiscard]] const Endpoint& endpoint() const override { return own().endpoint(); }
  [[nodiscard]] const Membership& join() const override { return own().membership(); }
  [[nodiscard]] std::string diagnose() const override { return own().diagnosis(); }

  std::uint64_t start(std::initializer_list<SharedBuffer> buffers,
                      const std::function<void()>& collective) {
    const Call turn(*this);
    const std::uint64_t ticket = started_ + 1;
    for (const SharedBuffer& each : buffers) lend({0, ticket}, each);
    try {
      without_gil(collective);
    } catch (const Error& error) {
      failed_ = failed_ || error.status() != Status::invalid_argument;
      give_back(0, ticket, ticket + 1);
      throw;
    }
    return started_ = ticket;
  }

  bool noting_failure(const std::function<bool()>& function) {
    try {
      return without_gil(function);
    } catch (const Error&) {
      failed_ = true;
      throw;
    }
  }

  std::size_t rank_;
  std::uint64_t started_ = 0;  // The last ticket.
  bool failed_ = false;        // And the program has been told.
};

}  // namespace

void bind_team(py::module_& module) {
  py::class_<TeamHandle, Member>(module, "Team")
      .def(py::init<py::handle, py::handle, py::handle, const py::dict&>())
      .def("broadcast", &TeamHandle::broadcast)
      .def("allgather", &TeamHandle::allgather)
      .def("barrier", &TeamHandle::barrier)
      .def("wait", &TeamHandle::wait_for)
      .def("flush", &TeamHandle::flush)
      .def("has_failed", &TeamHandle::has_failed)
      .def("degraded_at", &TeamHandle::degraded_at)
      .def("counters", &TeamHandle::counters)
      .def("fileno", &TeamHandle::fileno);
}

}  // namespace verbcast::python
