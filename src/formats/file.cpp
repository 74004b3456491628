#include "formats/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <ctime>
#include <system_error>

#include "base/error.h"
#include "base/host_memory.h"

namespace treadle::formats {
namespace {

/// Copying this much takes a few milliseconds.
constexpr std::size_t kLargestCopied = std::size_t{16} << 20U;

[[noreturn]] void cannot_read(const std::string& name) {
  const int cause = errno;
  fail(cause == ENOMEM ? ErrorKind::memory : ErrorKind::model, "cannot read ", name, ": ",
       std::generic_category().message(cause));
}

struct stat status_of(int descriptor, const std::string& name) {
  struct stat status{};
  if (fstat(descriptor, &status) != 0) cannot_read(name);
  return status;
}

std::int64_t nanoseconds(const timespec& time) {
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(time.tv_sec) * 1'000'000'000 +
                                   time.tv_nsec);
}

/// Every write moves the time of change, unless it falls in the same tick of a coarse clock.
std::string stamp_of(const struct stat& status) {
  constexpr int kLongestTick = 2;
  if (status.st_ctim.tv_sec >= std::time(nullptr) - kLongestTick) return "";
  return cat(status.st_dev, ':', status.st_ino, ':', status.st_size, ':',
             nanoseconds(status.st_mtim), ':', nanoseconds(status.st_ctim));
}

/// Gives the part of `room` that was filled, which is less if the file has just been cut short.
std::span<const std::byte> read_all(int descriptor, std::span<std::byte> room,
                                    const std::string& name) {
  std::size_t filled = 0;
  while (filled < room.size()) {
    const ssize_t count = read(descriptor, &room[filled], room.size() - filled);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) cannot_read(name);
    filled += std::max<ssize_t>(count, 0);
  }
  return room.first(filled);
}

}  // namespace

struct File::Descriptor {
  explicit Descriptor(int number) : number(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { close(number); }

  int number;
};

File::File(const std::string& path) : name_(cat('"', path, '"')) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const int opened = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (opened < 0) cannot_read(name_);
  descriptor_ = std::make_shared<Descriptor>(opened);
  const struct stat status = status_of(opened, name_);
  if (!S_ISREG(status.st_mode)) fail(ErrorKind::model, name_, " is not a regular file");
  modified_ = nanoseconds(status.st_mtim);
  size_on_disk_ = status.st_size;

  const auto size = static_cast<std::size_t>(status.st_size);
  if (size > kLargestCopied) {
    void* mapping = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, opened, 0);
    if (mapping == MAP_FAILED) cannot_read(name_);
    owner_.reset(mapping, [size](void* start) { munmap(start, size); });
    bytes_ = {static_cast<const std::byte*>(mapping), size};
    stamp_ = stamp_of(status);
  } else {
    owner_ = size < kHugePage / 4
                 ? std::shared_ptr<void>(
                       operator new(size), [](void* copy) { operator delete(copy); })
                 : allocate_huge_pages(size);
    bytes_ = read_all(opened, {static_cast<std::byte*>(owner_.get()), size}, name_);
    descriptor_.reset();
  }
  check_not_a_pointer();
}

File::File(std::vector<std::byte> bytes, std::string name) : name_(std::move(name)) {
  const auto kept = std::make_shared<std::vector<std::byte>>(std::move(bytes));
  bytes_ = *kept;
  owner_ = kept;
  check_not_a_pointer();
}

File::File(std::span<const std::byte> lasting, std::string name)
    : name_(std::move(name)), bytes_(lasting) {
  check_not_a_pointer();
}

File::File(const File& whole, std::span<const std::byte> part, std::string name)
    : name_(std::move(name)),
      bytes_(part),
      owner_(whole.owner_),
      descriptor_(whole.descriptor_),
      modified_(whole.modified_),
      size_on_disk_(whole.size_on_disk_) {}

void File::release(std::span<const std::byte> part) const {
  const std::uintptr_t offset = reinterpret_cast<std::uintptr_t>(part.data()) -
                                reinterpret_cast<std::uintptr_t>(owner_.get());
  if (!descriptor_ || offset >= static_cast<std::uintptr_t>(size_on_disk_)) return;
  // Reading one page maps its neighbours too, which may belong to parts that were released before.
  constexpr std::size_t kAround = std::size_t{2} << 20U;
  const std::size_t first = std::max(offset / kAround, std::size_t{1}) * kAround - kAround;
  const std::size_t end = std::min<std::size_t>(offset + part.size() + kAround, size_on_disk_);
  madvise(static_cast<char*>(owner_.get()) + first, end - first, MADV_DONTNEED);
}

void File::check_unchanged() const {
  if (!descriptor_) return;
  const struct stat status = status_of(descriptor_->number, name_);
  if (nanoseconds(status.st_mtim) != modified_ || status.st_size != size_on_disk_) {
    fail(ErrorKind::model, name_, " was overwritten after it was loaded; load the model again");
  }
}

void File::check_not_a_pointer() const {
  if (text().starts_with("version https://git-lfs")) {
    fail(ErrorKind::model, name_,
         " is a Git LFS pointer, not the file that it stands for; fetch that with `git lfs pull`");
  }
}

}  // namespace treadle::formats
