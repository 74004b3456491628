#include "arrays.h"

#include <miniz.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>

#include "base/error.h"
#include "npy.h"

namespace treadle::cli {
namespace {

/// Deflate cannot shrink data further, so a member that claims more is damaged.
constexpr mz_uint64 kBestCompression = 1100;

struct Archive : mz_zip_archive {
  Archive() : mz_zip_archive{} {}
  Archive(const Archive&) = delete;
  Archive& operator=(const Archive&) = delete;
  ~Archive() { mz_zip_end(this); }

  void check(mz_bool succeeded) {
    if (succeeded != MZ_FALSE) return;
    // miniz records no error for damaged compressed data.
    const mz_zip_error error = mz_zip_get_last_error(this);
    fail(ErrorKind::argument,
         mz_zip_get_error_string(error == MZ_ZIP_NO_ERROR ? MZ_ZIP_DECOMPRESSION_FAILED : error));
  }
};

/// Runs `work`, and puts `subject` before the message of its error.
template <class Work>
auto about(const std::string& subject, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    fail(error.kind(), subject, ": ", error.what());
  }
}

std::string read_file(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) fail(ErrorKind::argument, std::strerror(errno));
  if (std::filesystem::is_directory(path)) fail(ErrorKind::argument, "it is a folder");
  std::ostringstream content;
  content << file.rdbuf();
  return std::move(content).str();
}

Tensor extract(Archive& archive, const mz_zip_archive_file_stat& member) {
  if (member.m_uncomp_size / kBestCompression > archive.m_archive_size) {
    fail(ErrorKind::argument, "it claims more bytes than the file can hold");
  }
  std::string npy(member.m_uncomp_size, '\0');
  archive.check(
      mz_zip_reader_extract_to_mem(&archive, member.m_file_index, npy.data(), npy.size(), 0));
  return decode_npy(npy);
}

std::vector<NamedTensor> decode_npz(std::string_view file) {
  Archive archive;
  about("the archive is damaged",
        [&] { archive.check(mz_zip_reader_init_mem(&archive, file.data(), file.size(), 0)); });
  std::vector<NamedTensor> arrays;
  for (mz_uint i = 0; i < mz_zip_reader_get_num_files(&archive); ++i) {
    mz_zip_archive_file_stat member;
    archive.check(mz_zip_reader_file_stat(&archive, i, &member));
    std::string name = member.m_filename;
    if (name.ends_with(".npy")) name.resize(name.size() - std::strlen(".npy"));
    arrays.push_back(
        {name, about(cat("array \"", name, '"'), [&] { return extract(archive, member); })});
  }
  return arrays;
}

}  // namespace

std::vector<NamedTensor> read_arrays(const std::string& path) {
  return about(cat("cannot read \"", path, '"'), [&]() -> std::vector<NamedTensor> {
    const std::string file = read_file(path);
    if (file.starts_with(kNpyMagic)) return {{"", decode_npy(file)}};
    if (file.starts_with("PK")) return decode_npz(file);
    fail(ErrorKind::argument, "it is neither .npy nor .npz. Save it with numpy.save or savez");
  });
}

void write_arrays(const std::string& path, const std::vector<NamedTensor>& arrays) {
  about(cat("cannot write \"", path, '"'), [&] {
    Archive archive;
    if (mz_zip_writer_init_file(&archive, path.c_str(), 0) == MZ_FALSE) {
      fail(ErrorKind::argument, std::strerror(errno));
    }
    std::set<std::string> written;
    for (const auto& [name, tensor] : arrays) {
      const std::string member = archive_name(name) + ".npy";
      if (!written.insert(member).second) {
        fail(ErrorKind::argument, "two outputs would be saved as ", member, ". Ask for one");
      }
      const std::string npy = encode_npy(tensor);
      archive.check(mz_zip_writer_add_mem(&archive, member.c_str(), npy.data(), npy.size(), 0));
    }
    archive.check(mz_zip_writer_finalize_archive(&archive));
  });
}

std::string archive_name(const std::string& name) {
  return name.substr(std::min(name.find_first_not_of('/'), name.size()));
}

}  // namespace treadle::cli
