#include "fabric/shm/table_file.hpp"

#include <sys/socket.h>
#include <sys/stat.h>

#include <filesystem>
#include <optional>

#include "base/network_namespace.hpp"
#include "base/random.hpp"

namespace verbcast::detail::shm {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t table_size = TableHeader::room + (max_endpoints * table_row_size);

/// The name includes the version of all that lies in shared memory.
std::string users_prefix() { return fmt::format("{}/verbcast-1-{}-", folder, geteuid()); }

std::string random_name() { return fmt::format("{:016x}", random_value<std::uint64_t>()); }

// A cookie is never used again, and needs no /proc. Kernels before 5.14 have none.
std::uint64_t namespace_of(int socket) noexcept {
  std::uint64_t cookie = 0;
  socklen_t size = sizeof cookie;
  return getsockopt(socket, SOL_SOCKET, SO_NETNS_COOKIE, &cookie, &size) == 0 ? cookie
                                                                              : network_namespace();
}

/// A `count` of 0 is all rows.
flock lock_on(std::size_t row, std::size_t count, short type) noexcept {
  flock lock{};
  lock.l_type = type;
  lock.l_start = static_cast<off_t>(row);
  lock.l_len = static_cast<off_t>(count);
  return lock;
}

/// Nothing if there is no such file.
std::optional<Fd> open_table(const std::string& path, int flags) {
  const auto lock = hold_off_fork();
  const int fd = ::open(path.c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW | flags, 0600);
  if (fd >= 0) return Fd({}, [fd] { return fd; });
  if (errno != ENOENT) throw memory_error("open the table of endpoints");
  return std::nullopt;
}

}  // namespace

TableFile::TableFile(Fd file, std::string path)
    : file_(std::move(file)), path_(std::move(path)), memory_(file_.get(), table_size, true) {}

// A process that joins takes a row and then counts the epoch up. So either we see its lock, or the
// epoch has changed, or it sees the end.
TableFile::~TableFile() {
  flock none = lock_on(0, 0, F_UNLCK);
  fcntl(file_.get(), F_OFD_SETLK, &none);
  for (std::uint64_t epoch = header().epoch.load(); (epoch & TableHeader::ended) == 0;) {
    flock any = lock_on(0, 0, F_WRLCK);
    if (fcntl(file_.get(), F_OFD_GETLK, &any) < 0 || any.l_type != F_UNLCK) return;
    if (header().epoch.compare_exchange_strong(epoch, TableHeader::ended)) break;
  }
  unlink(path_.c_str());
  path_.resize(path_.rfind('/'));
  rmdir(path_.c_str());
}

bool TableFile::take_row() {
  for (;; ++own_row_) {
    if (own_row_ == max_endpoints) {
      throw make_error(Status::no_resources,
                       "this user has {} shm endpoints open, which is the limit", max_endpoints);
    }
    flock row = lock_on(own_row_, 1, F_WRLCK);
    if (fcntl(file_.get(), F_OFD_SETLK, &row) == 0) break;
    if (errno != EAGAIN && errno != EACCES)
      throw memory_error("lock a row of the table of endpoints");
  }
  if ((header().epoch.fetch_add(1) & TableHeader::ended) != 0) return false;
  // The rows before ours too, whose holders may not have come this far.
  const std::uint64_t rows = own_row_ + 1;
  if (const int error = reserve(file_.get(), TableHeader::room, rows * table_row_size))
    throw memory_error("add an endpoint", error);
  for (std::uint64_t known = header().rows.load(); known < rows;)
    header().rows.compare_exchange_weak(known, rows);
  return true;
}

std::unique_ptr<TableFile> TableFile::open_in(const std::string& home) {
  struct stat status{};
  if (lstat(home.c_str(), &status) < 0) return nullptr;
  if (!S_ISDIR(status.st_mode) || status.st_uid != geteuid() || (status.st_mode & 077) != 0) {
    throw make_error(Status::system,
                     "{} is not this user's private folder; remove it, or use the udp fabric",
                     home);
  }
  std::error_code gone;
  const fs::directory_iterator first(home, gone);
  if (first == fs::directory_iterator()) {
    rmdir(home.c_str());
    return nullptr;
  }
  std::optional<Fd> file = open_table(first->path(), 0);
  // A file that is too short is still being made.
  if (!file || fstat(file->get(), &status) < 0 ||
      static_cast<std::size_t>(status.st_size) < table_size)
    return nullptr;
  return std::make_unique<TableFile>(std::move(*file), first->path());
}

std::unique_ptr<TableFile> TableFile::create_as(const std::string& home) {
  const std::string name = "/" + random_name();
  const std::string draft = users_prefix() + "new-" + random_name();
  if (mkdir(draft.c_str(), 0700) < 0) throw memory_error("create the table of endpoints");
  std::optional<Fd> file = open_table(draft + name, O_CREAT | O_EXCL);
  if (!file) return nullptr;
  int error = reserve(file->get(), 0, TableHeader::room);
  if (error == 0 && ftruncate(file->get(), table_size) < 0) error = errno;
  if (error != 0) {
    std::error_code ignored;
    fs::remove_all(draft, ignored);
    throw memory_error("create the table of endpoints", error);
  }
  auto table = std::make_unique<TableFile>(std::move(*file), draft + name);
  if (!table->take_row() || rename(draft.c_str(), home.c_str()) < 0) return nullptr;
  table->path_ = home + name;
  return table;
}

// Tables whose last holder was killed, in any namespace. To open one and close it is enough.
void TableFile::sweep() {
  const std::string prefix = users_prefix();
  std::error_code error;
  for (fs::directory_iterator each(folder, error), end; each != end; each.increment(error)) {
    try {
      if (each->path().native().starts_with(prefix)) open_in(each->path());
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): then it is none of ours
    }
  }
}

std::unique_ptr<TableFile> TableFile::join(int socket) {
  const std::string home = users_prefix() + std::to_string(namespace_of(socket));
  // An attempt fails only because another process has just made or ended the table.
  constexpr int attempts = 100;
  for (int attempt = 0; attempt < attempts; ++attempt) {
    if (auto table = open_in(home)) {
      if (table->take_row()) return table;
      continue;
    }
    sweep();
    if (auto table = create_as(home)) return table;
  }
  throw make_error(Status::system, "{} holds no usable table of endpoints; remove it", home);
}

}  // namespace verbcast::detail::shm
