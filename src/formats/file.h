#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace treadle::formats {

inline std::string_view as_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// The bytes of a model, of its weights or of other tensors. Its errors are `ErrorKind::model`.
class File {
 public:
  /// Maps a large file and reads a small one, which may then be rewritten freely.
  explicit File(const std::string& path);
  explicit File(std::vector<std::byte> bytes, std::string name = "the model");
  /// Borrows bytes that outlive it.
  explicit File(std::span<const std::byte> lasting, std::string name = "the model");
  /// Shares a part of another's bytes.
  File(const File& whole, std::span<const std::byte> part, std::string name);
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  /// For messages.
  const std::string& name() const { return name_; }
  std::span<const std::byte> bytes() const { return bytes_; }
  std::string_view text() const { return as_text(bytes_); }
  /// Throws if the file is mapped and has been written to since, which changes its bytes.
  void check_unchanged() const;
  /// What tells a mapped file's present content from any other on this machine, without reading it.
  /// It is empty if nothing does.
  const std::string& stamp() const { return stamp_; }
  /// Unmaps the pages of `part` until they are next read, if it lies in a mapping of this file.
  void release(std::span<const std::byte> part) const;

 private:
  struct Descriptor;

  void check_not_a_pointer() const;

  std::string name_;
  std::span<const std::byte> bytes_;
  std::shared_ptr<void> owner_;
  std::shared_ptr<const Descriptor> descriptor_;  ///< Kept open while mapped.
  std::int64_t modified_ = 0;
  std::int64_t size_on_disk_ = 0;
  std::string stamp_;
};

/// Writes the parts end to end. Whatever happens, `path` then holds all of them or what it held
/// before. Throws `ErrorKind::argument`.
void write_atomically(const std::string& path, std::span<const std::string_view> parts);
/// Throws now what that would throw for a bad path, so that no long work is done in vain.
void check_writable(const std::string& path);

}  // namespace treadle::formats
