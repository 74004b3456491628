#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace treadle::onnx {

/// The bytes of a model, or of its external weights.
class File {
 public:
  /// Maps a large file and reads a small one, which may then be rewritten freely.
  explicit File(const std::string& path);
  explicit File(std::vector<std::byte> bytes);
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  /// For messages.
  const std::string& name() const { return name_; }
  std::span<const std::byte> bytes() const { return bytes_; }
  /// Throws if the file is mapped and has been written to since, which changes its bytes.
  void check_unchanged() const;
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
};

}  // namespace treadle::onnx
