// Writes files whole or not at all.

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <random>
#include <system_error>

#include "base/error.h"
#include "formats/file.h"

namespace treadle::formats {
namespace {

bool write_all(int descriptor, std::span<const std::string_view> parts) {
  for (std::string_view part : parts) {
    while (!part.empty()) {
      const ssize_t written = write(descriptor, part.data(), part.size());
      if (written < 0 && errno != EINTR) return false;
      part.remove_prefix(std::max<ssize_t>(written, 0));
    }
  }
  return true;
}

constexpr const char* kOwnFiles = "/proc/self/fd/";

/// A file without a name vanishes if the process is killed. Gives -1 where there can be none.
int open_unnamed_beside(const std::filesystem::path& path) {
  if (access(kOwnFiles, F_OK) != 0) return -1;
  return open((path.has_parent_path() ? path.parent_path() : ".").c_str(),
              O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666);
}

bool give_name(int unnamed, const std::filesystem::path& path) {
  return linkat(AT_FDCWD, cat(kOwnFiles, unnamed).c_str(), AT_FDCWD, path.c_str(),
                AT_SYMLINK_FOLLOW) == 0;
}

/// A new file beside `path`, which either takes that name with all its content or goes again.
class DraftFile {
 public:
  explicit DraftFile(const std::string& path) : path_(path), name_(path) {
    struct stat status{};
    const bool replaces = stat(path.c_str(), &status) == 0;
    if (!replaces && (path.empty() || errno == ENAMETOOLONG)) refuse();
    if (replaces && !S_ISREG(status.st_mode)) refuse("it is not a regular file");
    name_.replace_filename(cat(".treadle-", std::random_device()()));
    opened_ = open_unnamed_beside(name_);
    is_named_ = opened_ < 0;
    if (is_named_) opened_ = open(name_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (opened_ < 0) refuse();
    if (replaces)
      fchmod(opened_, status.st_mode & ACCESSPERMS);  // Not every file system has modes.
  }
  DraftFile(const DraftFile&) = delete;
  DraftFile& operator=(const DraftFile&) = delete;
  ~DraftFile() {
    close(opened_);
    unlink(name_.c_str());
  }

  void publish(std::span<const std::string_view> parts) const {
    const bool done = write_all(opened_, parts) && fsync(opened_) == 0 &&
                      (is_named_ || give_name(opened_, name_)) &&
                      rename(name_.c_str(), path_.c_str()) == 0;
    if (!done) refuse();
  }

 private:
  [[noreturn]] void refuse(
      const std::string& cause = std::generic_category().message(errno)) const {
    fail(ErrorKind::argument, "cannot write \"", path_, "\": ", cause);
  }

  std::string path_;
  std::filesystem::path name_;
  int opened_ = -1;
  bool is_named_ = false;
};

}  // namespace

void write_atomically(const std::string& path, std::span<const std::string_view> parts) {
  DraftFile(path).publish(parts);
}

void check_writable(const std::string& path) { const DraftFile draft(path); }

}  // namespace treadle::formats
