#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/file.h"

namespace treadle::formats {

/// The container of a compiled file: named members, each with a checksum. docs/shipping.md gives
/// its layout, which no later version may change.
class Archive {
 public:
  /// It says what the members mean. In all versions, the next two are the model and its weights.
  static constexpr std::uint32_t kVersion = 1;
  static constexpr std::string_view kModel = "model.onnx";
  static constexpr std::string_view kWeightsFolder = "weights/";

  struct Member {
    std::string name;
    std::string_view content;
  };

  static bool is_one(const File& file);
  /// Checks every byte. Throws `ErrorKind::model`, and says what is damaged.
  explicit Archive(std::shared_ptr<const File> file);

  const std::string& name() const { return file_->name(); }
  std::uint32_t version() const { return version_; }
  const std::vector<Member>& members() const { return members_; }
  /// Null if there is none of this name.
  const Member* find(std::string_view name) const;
  /// A member as a file of its own, which stays where it lies. Throws if there is none.
  std::shared_ptr<const File> open(std::string_view name) const;

  /// Writes an archive of these members, atomically.
  static void write(const std::string& path, std::span<const Member> members);

 private:
  std::shared_ptr<const File> file_;
  std::uint32_t version_ = 0;
  std::vector<Member> members_;
  std::map<std::string, std::size_t, std::less<>> positions_;
};

}  // namespace treadle::formats
