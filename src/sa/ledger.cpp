// A note is a small file named by its MGID. Turns and needs are locks on bytes of a few empty
// files, which the kernel drops when their holder dies. It searches a file's locks one by one,
// hence several files; and a process has few descriptors, hence not one for each group.
#include "sa/ledger.hpp"

#include <sys/stat.h>

#include <cstdlib>
#include <filesystem>
#include <map>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/bytes.hpp"
#include "base/environment.hpp"
#include "runtime/fd.hpp"

namespace verbcast::detail::sa {
namespace {

constexpr int state_bits = 4;
constexpr std::size_t lock_files = 16;
constexpr std::size_t note_size = 10;  // The version, the owned states, the epoch.
constexpr std::uint8_t note_version = 1;

// Whoever may write to the folder may take part, whatever the creator's umask.
int open_shared(int folder, const char* name) noexcept {
  const int fd = openat(folder, name, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0660);
  if (fd >= 0) fchmod(fd, 0660);
  return fd;
}

int open_folder(const std::string& base, const std::string& path) noexcept {
  if (mkdir(base.c_str(), 0755) != 0 && errno != EEXIST) return -1;
  struct stat parent{};
  if (stat(base.c_str(), &parent) == 0 && mkdir(path.c_str(), 0700) == 0) {
    chmod(path.c_str(), parent.st_mode & 02775);
  } else if (errno != EEXIST) {
    return -1;
  }
  return open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

class FileLedger final : public Ledger {
 public:
  FileLedger(const std::string& base, const Gid& port)
      : path_(base + "/" + port.to_string()),
        folder_(fmt::format("count this host's joins in {} (or set VERBCAST_RUNTIME_DIR, alike for "
                            "all its processes)",
                            base),
                [&] { return open_folder(base, path_); }) {}

  bool try_begin_turn(const Gid& mgid) override {
    if (set_lock(open_place(mgid), 0, F_WRLCK)) return true;
    if (errno != EAGAIN && errno != EACCES) throw trouble("lock");
    return false;
  }
  void end_turn(const Gid& mgid) noexcept override { set_lock(place_of(mgid), 0, F_UNLCK); }

  void set_needs(const Gid& mgid, States before, States now) override {
    for (int i = 0; i < state_bits; ++i) {
      if (((before ^ now) >> i & 1) == 0) continue;
      if (!set_lock(open_place(mgid), 1 + i, (now >> i & 1) != 0 ? F_RDLCK : F_UNLCK))
        throw trouble("lock");
    }
  }

  States others_needs(const Gid& mgid) override {
    const Place place = open_place(mgid);
    States needs = 0;
    if (!is_locked(place, 1, state_bits)) return needs;
    for (int i = 0; i < state_bits; ++i) {
      if (is_locked(place, 1 + i, 1)) needs |= static_cast<States>(1 << i);
    }
    return needs;
  }

  Note read(const Gid& mgid) override {
    const Descriptor file(
        openat(folder_.get(), mgid.to_string().c_str(), O_RDONLY | O_NOFOLLOW | O_CLOEXEC));
    if (!file && errno == ENOENT) return {};
    if (!file) throw trouble("read");
    std::array<std::uint8_t, note_size> bytes{};
    const bool whole = ::read(file.get(), bytes.data(), bytes.size()) == note_size;
    // A note that we cannot read gives us no right to any bit.
    if (!whole || bytes[0] != note_version) return {.epoch = 1};
    return {static_cast<States>(bytes[1] & 0xf), load_big<std::uint64_t>(&bytes[2])};
  }

  void write(const Gid& mgid, const Note& note) override {
    const std::string name = mgid.to_string();
    if (note == Note{}) {
      unlinkat(folder_.get(), name.c_str(), 0);
      return;
    }
    std::array<std::uint8_t, note_size> bytes{note_version, note.owned};
    store_big(&bytes[2], note.epoch);
    const Fd file("write in " + path_, [&] { return open_shared(folder_.get(), name.c_str()); });
    if (::write(file.get(), bytes.data(), bytes.size()) != note_size) throw trouble("write");
  }

  std::vector<Gid> groups() override {
    std::vector<Gid> all;
    std::error_code error;
    for (std::filesystem::directory_iterator each(path_, error), end; !error && each != end;
         each.increment(error)) {
      const auto address = IpAddress::parse(each->path().filename().native());
      if (address && address->is_multicast()) all.push_back(address->gid);
    }
    if (error) throw errno_error("list " + path_, error.value());
    return all;
  }

 private:
  /// A group's bytes: the first for the turn, then one for each state.
  struct Place {
    std::size_t file;
    off_t first;
  };

  // The hash is long enough to keep all groups apart.
  static Place place_of(const Gid& mgid) noexcept {
    static_assert(sizeof(off_t) == 8);
    const std::uint64_t hash = XXH3_64bits(mgid.bytes.data(), mgid.bytes.size());
    return {hash % lock_files, static_cast<off_t>(hash >> 5 << 3)};
  }

  Place open_place(const Gid& mgid) {
    const Place place = place_of(mgid);
    if (!locks_.contains(place.file)) {
      const std::string name = fmt::format("locks-{}", place.file);
      locks_.try_emplace(place.file, "open the locks in " + path_,
                         [&] { return open_shared(folder_.get(), name.c_str()); });
    }
    return place;
  }

  bool control(const Place& place, int command, struct flock& lock) const noexcept {
    const auto file = locks_.find(place.file);
    return file != locks_.end() && fcntl(file->second.get(), command, &lock) == 0;
  }

  static struct flock range(off_t first, off_t count, short type) noexcept {
    struct flock lock{};
    lock.l_type = type;
    lock.l_start = first;
    lock.l_len = count;
    return lock;
  }

  bool set_lock(const Place& place, off_t byte, short type) noexcept {
    struct flock lock = range(place.first + byte, 1, type);
    return control(place, F_OFD_SETLK, lock);
  }

  bool is_locked(const Place& place, off_t byte, off_t count) {
    struct flock lock = range(place.first + byte, count, F_WRLCK);
    if (!control(place, F_OFD_GETLK, lock)) throw trouble("lock");
    return lock.l_type != F_UNLCK;
  }

  [[nodiscard]] Error trouble(const char* verb, int error = errno) const {
    return errno_error(fmt::format("{} in {}", verb, path_), error);
  }

  std::string path_;
  Fd folder_;
  std::map<std::size_t, Fd> locks_;
};

}  // namespace

std::unique_ptr<Ledger> open_ledger(const Gid& port) {
  const std::string given(environment::text("VERBCAST_RUNTIME_DIR"));
  return std::make_unique<FileLedger>(given.empty() ? "/run/verbcast" : given, port);
}

}  // namespace verbcast::detail::sa
