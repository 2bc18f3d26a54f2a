#include "base/os/file.h"

#include <fcntl.h>
#include <glob.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <random>
#include <tuple>

#include "base/error.h"
#include "base/os/memory.h"
#include "base/os/native.h"
#include "base/os/sources.h"
#include "base/text.h"
#include "tenon/paths.h"

namespace tenon {
namespace {

[[noreturn]] void fail_to(std::string_view action, const std::string& path) {
  const std::string reason = std::generic_category().message(errno);
  fail("cannot {} {}: {}", action, quote(path), reason);
}

class Descriptor {
 public:
  Descriptor(const std::string& path, int flags)
      : number_(open(path.c_str(), flags | O_CLOEXEC, 0666)) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }
  int number() const { return number_; }

 private:
  int number_;
};

/// A file in the making. Where the system allows, it has no name until it is whole, so that a
/// process that is killed leaves nothing behind.
class Draft {
 public:
  explicit Draft(const std::string& folder)
      : name_(fmt::format("{}/.tenon-{}-{:08x}.partial", folder, getpid(), std::random_device()())),
        file_(std::make_unique<Descriptor>(folder, O_WRONLY | O_TMPFILE)),
        link_(fmt::format("/proc/self/fd/{}", file_->number())) {
    if (access(link_.c_str(), F_OK) == 0) return;
    link_.clear();
    file_ = std::make_unique<Descriptor>(name_, O_WRONLY | O_CREAT | O_EXCL);
  }
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft() { unlink(name_.c_str()); }

  const Descriptor& file() const { return *file_; }

  bool become(const std::string& target) {
    return fsync(file_->number()) == 0 &&
           (link_.empty() ||
            linkat(AT_FDCWD, link_.c_str(), AT_FDCWD, name_.c_str(), AT_SYMLINK_FOLLOW) == 0) &&
           rename(name_.c_str(), target.c_str()) == 0;
  }

 private:
  std::string name_;
  std::unique_ptr<Descriptor> file_;
  /// The way to a file that has no name.
  std::string link_;
};

void write_all(int file, std::string_view bytes, const std::string& path) {
  while (!bytes.empty()) {
    const ssize_t written = write(file, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) fail_to("write", path);
    if (written > 0) bytes.remove_prefix(written);
  }
}

/// The number of the open file that `path` names, as /dev/fd/1 does.
std::optional<int> descriptor_named(const std::filesystem::path& path) {
  std::error_code missing;
  if (!std::filesystem::equivalent(path.parent_path(), "/proc/self/fd", missing) ||
      !std::filesystem::is_symlink(path, missing))
    return std::nullopt;
  return std::stoi(path.filename());
}

/// Where the links from `path` end, whether or not a file is there yet.
std::filesystem::path follow_links(const std::string& path) {
  constexpr int most_links = 40;
  std::filesystem::path target = path;
  for (int links = 0; links < most_links; ++links) {
    std::error_code not_a_link;
    const std::filesystem::path next = std::filesystem::read_symlink(target, not_a_link);
    if (not_a_link || descriptor_named(target)) return target;
    target = target.parent_path() / next;
  }
  errno = ELOOP;
  fail_to("write", path);
}

/// So that whoever could use the old file can use the new one, as far as this process may allow it.
void copy_access(const std::string& old_path, const struct stat& old, int file) {
  // Anyone may pass a file to a group of their own, but only root to another owner.
  std::ignore = fchown(file, -1, old.st_gid);
  std::ignore = fchown(file, old.st_uid, -1);
  fchmod(file, old.st_mode & ACCESSPERMS);
  constexpr const char* name = "system.posix_acl_access";
  std::string list(4096, '\0');
  const ssize_t size = getxattr(old_path.c_str(), name, list.data(), list.size());
  if (size > 0) fsetxattr(file, name, list.data(), size, 0);
}

}  // namespace

Blob read_file(const std::string& path, std::uint64_t offset, std::optional<std::uint64_t> length) {
  const Descriptor file(path, O_RDONLY | O_NONBLOCK);  // Opening a pipe would wait for its writer.
  struct stat status {};
  if (file.number() < 0 || fstat(file.number(), &status) != 0) fail_to("open", path);
  require(S_ISREG(status.st_mode), "{} is {}", quote(path),
          S_ISDIR(status.st_mode) ? "a folder, not a file" : "not a regular file");
  sources::record(path);
  const auto size = static_cast<std::uint64_t>(status.st_size);
  require(offset <= size && length.value_or(0) <= size - offset,
          "{} is truncated: it has {} bytes, but {} are needed at offset {}", quote(path), size,
          length.value_or(0), offset);
  const std::uint64_t wanted = length.value_or(size - offset);
  Blob blob{allocate_host(wanted), wanted};
  for (std::uint64_t done = 0; done < wanted;) {
    const ssize_t count = pread(file.number(), static_cast<char*>(blob.memory.get()) + done,
                                wanted - done, static_cast<off_t>(offset + done));
    if (count < 0 && errno != EINTR) fail_to("read", path);
    require(count != 0, "{} shrank while it was being read", quote(path));
    if (count > 0) done += count;
  }
  return blob;
}

void write_file_atomically(const std::string& path,
                           const std::function<void(const ByteSink&)>& produce) {
  const auto write_to = [&](int file) {
    if (file < 0) fail_to("write", path);
    produce([&](std::string_view bytes) { write_all(file, bytes, path); });
  };
  const std::string target = follow_links(path);
  // Opening it again would lose its position, and renaming would lose what it already holds.
  if (const std::optional<int> file = descriptor_named(target)) return write_to(*file);
  struct stat old {};
  const bool exists = stat(target.c_str(), &old) == 0;
  // Renaming over a device such as /dev/null would destroy it.
  if (exists && !S_ISREG(old.st_mode)) return write_to(Descriptor(target, O_WRONLY).number());
  Draft draft(folder_of(target));
  if (exists && draft.file().number() >= 0) copy_access(target, old, draft.file().number());
  write_to(draft.file().number());
  if (!draft.become(target)) fail_to("write", path);
}

// No other process can open the file, so none can change it or cut it short.
void back_with_file(void* pages, std::size_t bytes, const std::string& folder) {
  constexpr std::size_t piece_bytes = 32 << 20;  // The most that is ever held twice.
  const Descriptor file(folder, O_RDWR | O_TMPFILE | O_EXCL);
  if (file.number() < 0) fail_to("make a file in", folder);
  for (std::size_t offset = 0; offset < bytes; offset += piece_bytes) {
    char* const piece = static_cast<char*>(pages) + offset;
    const std::size_t length = std::min(piece_bytes, bytes - offset);
    write_all(file.number(), {piece, length}, folder);
    // It is mapped elsewhere first, because MAP_FIXED may leave a hole when it fails.
    void* const mapped = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE, file.number(),
                              static_cast<off_t>(offset));
    if (mapped == MAP_FAILED) fail_to("map a file in", folder);
    if (mremap(mapped, length, length, MREMAP_MAYMOVE | MREMAP_FIXED, piece) == MAP_FAILED) {
      munmap(mapped, length);
      fail_to("map a file in", folder);
    }
  }
}

void back_with_zeros(void* pages, std::size_t bytes) noexcept {
  std::ignore =
      mmap(pages, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
}

std::optional<std::string> real_path(const std::string& path) {
  std::error_code error;
  std::string resolved = std::filesystem::canonical(path, error);
  if (error) return std::nullopt;
  return resolved;
}

std::vector<std::string> matching_paths(const std::string& pattern) {
  glob_t matches{};
  const std::unique_ptr<glob_t, void (*)(glob_t*)> release(&matches, globfree);
  if (glob(pattern.c_str(), 0, nullptr, &matches) != 0) return {};
  return {matches.gl_pathv, matches.gl_pathv + matches.gl_pathc};
}

std::optional<FileId> identify_file(const std::string& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  return FileId{status.st_dev, status.st_ino};
}

std::filesystem::path native_path(const std::string& path) { return path; }

std::string path_text(const std::filesystem::path& path) { return path; }

}  // namespace tenon
