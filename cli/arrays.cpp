#include "arrays.h"

#include <miniz.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>

#include "base/error.h"
#include "formats/file.h"
#include "formats/tensors.h"
#include "onnx/tensor_file.h"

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
    fail(error.kind() == ErrorKind::model ? ErrorKind::argument : error.kind(), subject, ": ",
         error.what());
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

std::shared_ptr<const formats::File> borrow(std::string_view content) {
  return std::make_shared<formats::File>(std::as_bytes(std::span(content)), "it");
}

NamedTensor copy_of(const formats::StoredTensor& stored) {
  const Literal& value = stored.value;
  const Tensor tensor = Tensor::copy({value.dtype(), value.sizes(), value.bytes().data()});
  if (value.dtype() == DType::boolean) {
    // Kernels rely on a boolean being 0 or 1, which a file does not promise.
    const std::span bytes(static_cast<std::uint8_t*>(tensor.data()), tensor.bytes());
    for (std::uint8_t& byte : bytes) byte = byte == 0 ? 0 : 1;
  }
  return {stored.name, tensor, stored.untyped};
}

NamedTensor extract(Archive& archive, const mz_zip_archive_file_stat& member) {
  if (member.m_uncomp_size / kBestCompression > archive.m_archive_size) {
    fail(ErrorKind::argument, "it claims more bytes than the file can hold");
  }
  std::string npy(member.m_uncomp_size, '\0');
  archive.check(
      mz_zip_reader_extract_to_mem(&archive, member.m_file_index, npy.data(), npy.size(), 0));
  return copy_of(formats::read_npy(borrow(npy)));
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
    if (member.m_is_directory != MZ_FALSE) continue;
    arrays.push_back(about(cat("array \"", name, '"'), [&] { return extract(archive, member); }));
    arrays.back().name = name;
  }
  return arrays;
}

}  // namespace

std::vector<NamedTensor> read_arrays(const std::string& path) {
  return about(cat("cannot read \"", path, '"'), [&]() -> std::vector<NamedTensor> {
    const std::string content = read_file(path);
    const std::shared_ptr<const formats::File> file = borrow(content);
    if (formats::is_npy(content)) return {copy_of(formats::read_npy(file))};
    if (formats::is_safetensors(content)) {
      std::vector<NamedTensor> arrays;
      std::ranges::transform(formats::read_safetensors(file), std::back_inserter(arrays), copy_of);
      return arrays;
    }
    if (content.starts_with("PK")) return decode_npz(content);
    if (const auto tensor = onnx::read_tensor_file(file)) return {copy_of(*tensor)};
    fail(ErrorKind::argument, "it is cut short, or is none of .npy, .npz, .safetensors and ONNX's ",
         ".pb of one tensor. Save it with numpy.save or savez");
  });
}

void write_arrays(const std::string& path, const std::vector<NamedTensor>& arrays) {
  void* bytes = nullptr;
  std::size_t size = 0;
  about(cat("cannot write \"", path, '"'), [&] {
    Archive archive;
    archive.check(mz_zip_writer_init_heap(&archive, 0, 0));
    std::set<std::string> written;
    for (const auto& [name, tensor, untyped] : arrays) {
      const std::string member = archive_name(name) + ".npy";
      if (!written.insert(member).second) {
        fail(ErrorKind::argument, "two outputs would be saved as ", member, ". Ask for one");
      }
      const std::string npy =
          cat(formats::npy_header(tensor.dtype(), tensor.shape()),
              std::string_view(static_cast<const char*>(tensor.data()), tensor.bytes()));
      archive.check(mz_zip_writer_add_mem(&archive, member.c_str(), npy.data(), npy.size(), 0));
    }
    archive.check(mz_zip_writer_finalize_heap_archive(&archive, &bytes, &size));
  });
  const std::unique_ptr<void, void (*)(void*)> owner(bytes, mz_free);
  const std::string_view content(static_cast<const char*>(bytes), size);
  formats::write_atomically(path, {&content, 1});
}

std::string archive_name(const std::string& name) {
  return name.substr(std::min(name.find_first_not_of('/'), name.size()));
}

}  // namespace treadle::cli
