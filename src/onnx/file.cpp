#include "onnx/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "base/error.h"

namespace treadle::onnx {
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

std::int64_t modified_at(const struct stat& status) {
  return static_cast<std::int64_t>(
      static_cast<std::uint64_t>(status.st_mtim.tv_sec) * 1'000'000'000 + status.st_mtim.tv_nsec);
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
  modified_ = modified_at(status);

  const auto size = static_cast<std::size_t>(status.st_size);
  if (size > 0) {
    void* mapping = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, opened, 0);
    if (mapping == MAP_FAILED) cannot_read(name_);
    owner_.reset(mapping, [size](void* start) { munmap(start, size); });
    bytes_ = {static_cast<const std::byte*>(mapping), size};
  }
  if (size <= kLargestCopied) {
    const auto copy = std::make_shared<std::vector<std::byte>>(bytes_.begin(), bytes_.end());
    bytes_ = *copy;
    owner_ = copy;
    descriptor_.reset();
  }
  check_not_a_pointer();
}

File::File(std::vector<std::byte> bytes) : name_("the model") {
  const auto kept = std::make_shared<std::vector<std::byte>>(std::move(bytes));
  bytes_ = *kept;
  owner_ = kept;
  check_not_a_pointer();
}

void File::release(std::span<const std::byte> part) const {
  const std::uintptr_t offset = reinterpret_cast<std::uintptr_t>(part.data()) -
                                reinterpret_cast<std::uintptr_t>(bytes_.data());
  if (!descriptor_ || offset >= bytes_.size()) return;
  const std::size_t before = offset % sysconf(_SC_PAGESIZE);
  madvise(static_cast<char*>(owner_.get()) + offset - before, before + part.size(), MADV_DONTNEED);
}

void File::check_unchanged() const {
  if (!descriptor_) return;
  const struct stat status = status_of(descriptor_->number, name_);
  if (modified_at(status) != modified_ || status.st_size != std::ssize(bytes_)) {
    fail(ErrorKind::model, name_, " was overwritten after it was loaded; load the model again");
  }
}

void File::check_not_a_pointer() const {
  const std::string_view text(reinterpret_cast<const char*>(bytes_.data()), bytes_.size());
  if (text.starts_with("version https://git-lfs")) {
    fail(ErrorKind::model, name_,
         " is a Git LFS pointer, not the file that it stands for; fetch that with `git lfs pull`");
  }
}

}  // namespace treadle::onnx
