#include "formats/archive.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cstring>

#include "base/error.h"
#include "formats/checksum.h"

namespace treadle::formats {
namespace {

/// No ONNX file starts so, and a transfer as text changes it.
constexpr std::string_view kMagic = "\x89TREADLE\r\n\x1a\n";
constexpr std::size_t kAlignment = 64;
constexpr std::array<char, kAlignment> kZeros{};
constexpr std::uint32_t kMostMembers = 1 << 20;
/// A mapped member is checked in parts, so that it is never resident all at once.
constexpr std::size_t kCheckedAtOnce = std::size_t{4} << 20U;

std::string_view padding_after(std::size_t offset) { return {kZeros.data(), -offset % kAlignment}; }

template <class Number>
void put(std::string& bytes, Number number) {
  bytes.append(reinterpret_cast<const char*>(&number), sizeof number);
}

/// Takes the fields of a file in order.
class Reader {
 public:
  explicit Reader(const File& file) : file_(file) {}

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... cause) const {
    fail(ErrorKind::model, file_.name(), " is a damaged compiled file: ", cause...,
         ". Copy or compile it again");
  }

  std::string_view taken() const { return file_.text().substr(0, offset_); }
  std::size_t left() const { return file_.bytes().size() - offset_; }

  std::string_view take(std::uint64_t count, std::string_view where = "its directory") {
    if (count > left())
      refuse("it is cut short after ", file_.bytes().size(), " bytes, in ", where);
    offset_ += count;
    return taken().substr(offset_ - count);
  }

  template <class Number>
  Number number() {
    Number value = 0;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }

 private:
  const File& file_;
  std::size_t offset_ = 0;
};

struct Entry {
  std::uint64_t size;
  std::uint64_t checksum;
  std::string_view name;
};

std::vector<Entry> read_directory(Reader& in) {
  const auto count = in.number<std::uint32_t>();
  if (count > kMostMembers)
    in.refuse("it claims ", count, " members, and the limit is ", kMostMembers);
  std::vector<Entry> entries;
  while (entries.size() < count) {
    entries.push_back({in.number<std::uint64_t>(), in.number<std::uint64_t>(),
                       in.take(in.number<std::uint32_t>())});
  }
  const std::uint64_t found = checksum(in.taken());
  if (in.number<std::uint64_t>() != found) in.refuse("its directory has a wrong checksum");
  return entries;
}

}  // namespace

std::uint64_t checksum(std::string_view content, const File* holder) {
  XXH3_state_t state{};
  XXH3_64bits_reset(&state);
  for (std::size_t start = 0; start < content.size(); start += kCheckedAtOnce) {
    const std::string_view part = content.substr(start, kCheckedAtOnce);
    XXH3_64bits_update(&state, part.data(), part.size());
    if (holder != nullptr) holder->release(std::as_bytes(std::span(part)));
  }
  return XXH3_64bits_digest(&state);
}

bool Archive::is_one(const File& file) { return file.text().starts_with(kMagic.substr(0, 8)); }

Archive::Archive(std::shared_ptr<const File> file) : file_(std::move(file)) {
  if (!is_one(*file_)) {
    fail(ErrorKind::model, name(),
         " is not a compiled file. `treadle compile` makes one of a model");
  }
  Reader in(*file_);
  if (in.take(kMagic.size()) != kMagic)
    in.refuse("its first bytes were changed, as if it were text");
  version_ = in.number<std::uint32_t>();
  for (const Entry& entry : read_directory(in)) {
    const std::string quoted = cat('"', entry.name, '"');
    const std::string_view padding = padding_after(in.taken().size());
    if (in.take(padding.size(), quoted) != padding)
      in.refuse("the gap before ", quoted, " is not blank");
    const std::string_view content = in.take(entry.size, quoted);
    if (checksum(content, file_.get()) != entry.checksum)
      in.refuse(quoted, " has a wrong checksum");
    if (!positions_.emplace(entry.name, members_.size()).second) in.refuse(quoted, " occurs twice");
    members_.push_back({std::string(entry.name), content});
  }
  if (in.left() > 0) in.refuse(in.left(), " bytes follow its end");
}

const Archive::Member* Archive::find(std::string_view name) const {
  const auto found = positions_.find(name);
  return found == positions_.end() ? nullptr : &members_[found->second];
}

std::shared_ptr<const File> Archive::open(std::string_view name) const {
  const Member* member = find(name);
  if (member == nullptr) fail(ErrorKind::model, file_->name(), " holds no \"", name, '"');
  return std::make_shared<File>(*file_, std::as_bytes(std::span(member->content)),
                                cat('"', name, "\" in ", file_->name()));
}

void Archive::write(const std::string& path, std::span<const Member> members) {
  if (members.size() > kMostMembers) {
    fail(ErrorKind::unsupported, "a compiled file holds at most ", kMostMembers,
         " kernels and files");
  }
  std::string directory(kMagic);
  put(directory, kVersion);
  put(directory, static_cast<std::uint32_t>(members.size()));
  for (const auto& [name, content] : members) {
    put(directory, std::uint64_t{content.size()});
    put(directory, checksum(content));
    put(directory, static_cast<std::uint32_t>(name.size()));
    directory += name;
  }
  put(directory, checksum(directory));

  std::vector<std::string_view> parts{directory};
  for (const Member& member : members) {
    parts.push_back(padding_after(parts.back().size()));
    parts.push_back(member.content);
  }
  write_atomically(path, parts);
}

}  // namespace treadle::formats
