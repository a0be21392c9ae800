#include "errand.hpp"

#include <thread>

#include "handle.hpp"

namespace verbcast::python {

std::shared_ptr<void> Errand::run(Work work) {
  const auto errand = std::make_shared<Errand>();
  std::thread thread([errand, work = std::move(work)] {
    try {
      errand->result_ = work(*errand);
    } catch (...) {
      errand->error_ = std::current_exception();
    }
    errand->announce([&] { errand->done_ = true; });
  });
  try {
    errand->serve();
  } catch (...) {
    errand->announce([&] { errand->abandoned_ = true; });
    thread.detach();
    throw;
  }
  thread.join();
  if (errand->error_) std::rethrow_exception(errand->error_);
  return std::move(errand->result_);
}

void Errand::serve() {
  while (true) {
    const auto [done, request] = without_gil([this] {
      std::unique_lock lock(mutex_);
      changed_.wait_for(lock, wait_slice, [this] { return done_ || request_ != nullptr; });
      return std::pair(done_, request_);
    });
    if (done) return;
    check_signals();
    if (request == nullptr) continue;
    (*request)();
    announce([this] { request_ = nullptr; });
  }
}

void Errand::on_caller(const std::function<void()>& request) {
  std::unique_lock lock(mutex_);
  request_ = &request;
  changed_.notify_all();
  changed_.wait(lock, [this] { return request_ == nullptr || abandoned_; });
  if (std::exchange(request_, nullptr) != nullptr)
    throw Error(Status::closed, "the caller has given up");
}

}  // namespace verbcast::python
