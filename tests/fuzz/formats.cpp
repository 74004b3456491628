// The parsers that Treadle wrote, apart from the importer. An input's first byte picks one, in the
// order of seed.py.

#include <array>

#include "api/format_tag.h"
#include "base/error.h"
#include "cpu/linker.h"
#include "formats/archive.h"
#include "formats/catalog.h"
#include "formats/checkpoint.h"
#include "formats/tensors.h"
#include "harness.h"
#include "kernel/encoding.h"
#include "llm/checkpoint_files.h"

namespace treadle::fuzz {
namespace {

using Input = std::shared_ptr<const formats::File>;

void npy(const Input& file) { touch(formats::read_npy(file).value.bytes()); }

void safetensors(const Input& file) {
  for (const auto& tensor : formats::read_safetensors(file)) touch(tensor.value.bytes());
  formats::read_checkpoint_notes(*file);
  formats::read_checkpoint(file);
}

void archive(const Input& file) {
  const formats::Archive opened(file);
  for (const auto& member : opened.members()) touch(opened.open(member.name)->bytes());
}

void catalog(const Input& file) {
  const auto parsed = formats::Catalog::parse(file->text(), "1");
  if (!parsed || parsed->precision.empty()) return;
  const std::string text = parsed->text();
  ensure(formats::Catalog::parse(text, "1")->text() == text, "a catalog changes on its way");
}

void object_file(const Input& file) { const cpu::LinkedKernel linked(file->text()); }

void format_tag(const Input& file) { to_string(parse_format_tag(file->text())); }

void stored_kernel(const Input& file) { encode(decode_kernel(file->text())); }

void stored_program(const Input& file) { encode(decode_program(file->text())); }

void touch_weights(const llm::CheckpointFiles& checkpoint) {
  for (const auto& [name, weight] : checkpoint.weights) touch(weight.tensor.data.bytes());
}

/// The input stands for every part of a split file.
void gguf(const Input& file) {
  formats::read_gguf_metadata(*file).json();
  for (const auto& tensor : formats::read_gguf(file).tensors) touch(tensor.data.bytes());
  touch_weights(llm::read_gguf_files("m-00001-of-00002.gguf", [&](const auto&) { return file; }));
}

/// A zero byte ends each of the three JSON files, and the rest is the only shard.
void model_folder(const Input& file) {
  std::map<std::string, Input> files;
  auto rest = file->bytes();
  for (const char* name :
       {"config.json", "generation_config.json", "model.safetensors.index.json"}) {
    const std::size_t length = std::min(formats::as_text(rest).find('\0'), rest.size());
    files[name] = std::make_shared<const formats::File>(rest.first(length));
    rest = rest.subspan(std::min(length + 1, rest.size()));
  }
  files["shard"] = std::make_shared<const formats::File>(rest);
  touch_weights(llm::read_folder("it", [&](const std::string& name) { return files[name]; }));
}

constexpr std::array kParsers{npy,        safetensors,   archive,        catalog, object_file,
                              format_tag, stored_kernel, stored_program, gguf,    model_folder};

}  // namespace
}  // namespace treadle::fuzz

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace treadle::fuzz;
  if (size > 0) survive({data + 1, size - 1}, kParsers.at(data[0] % kParsers.size()));
  return 0;
}
