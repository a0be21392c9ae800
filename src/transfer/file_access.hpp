// Who may use a file or a device, and how a file that replaces another keeps that.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace verbcast::transfer {

/// Gives the new file `fd` the owner, group, mode, ACL and extended attributes of `old_path`, whose
/// status is `old`. Where one cannot be kept, nobody gains access by that. Returns what was lost.
std::vector<std::string> inherit_access(int fd, const std::filesystem::path& old_path,
                                        const struct stat& old);

/// Null if renaming a file over the existing `path` should work; otherwise why it would not.
const char* why_irreplaceable(const std::filesystem::path& path);

/// Waits until the names in `folder` are on the disk, and returns 0 or an errno. `file` is in it.
int sync_folder(const std::filesystem::path& folder, int file);

/// A name that opens the same file as `fd`, through /proc.
std::string path_of_descriptor(int fd);
/// The bytes of a block device from the offset of `fd` on.
std::uint64_t room_on_device(int fd) noexcept;
/// Whether a block device is mounted, or held by swap, RAID or the device mapper.
bool device_is_in_use(int fd);

}  // namespace verbcast::transfer
