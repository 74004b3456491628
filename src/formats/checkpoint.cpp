#include "formats/checkpoint.h"

#include <algorithm>

#include "formats/checksum.h"
#include "formats/refuse.h"

namespace treadle::formats {
namespace {

constexpr std::string_view kOwnPrefix = "treadle.";
constexpr const char* kVersionKey = "treadle.checkpoint";
constexpr const char* kNotesKey = "treadle.notes";
constexpr const char* kCheckpointVersion = "1";

std::string key_of(const SavedArray& array) { return "treadle.array." + array.name; }

std::string entry_of(const SavedArray& array) {
  return cat(checksum(as_text(array.value.bytes())), array.complex ? " complex" : "",
             array.weak ? " weak" : "");
}

bool is_own(const Texts::value_type& entry) { return entry.first.starts_with(kOwnPrefix); }

std::string checksum_of_notes(const Texts& metadata) {
  std::string text;
  for (const auto& entry : metadata) {
    if (!is_own(entry)) text += entry.first + '\0' + entry.second + '\0';
  }
  return cat(checksum(text));
}

/// The metadata, if this version can read the file.
Texts checked_metadata(const File& file) {
  Texts metadata = read_safetensors_metadata(file);
  const auto version = metadata.find(kVersionKey);
  if (version != metadata.end() && version->second != kCheckpointVersion) {
    refuse("it is a checkpoint of version ", version->second.substr(0, 16),
           ", but this Treadle reads only version ", kCheckpointVersion, ". Use a newer one");
  }
  if (version == metadata.end() && std::ranges::any_of(metadata, is_own))
    refuse("it has a checkpoint's entries but no \"", kVersionKey, "\", so the file is damaged");
  return metadata;
}

}  // namespace

void write_checkpoint(const std::string& path, std::vector<SavedArray> arrays, Texts notes) {
  for (const auto& [key, text] : notes) {
    if (key.starts_with(kOwnPrefix))
      refuse("the note \"", key, "\" starts with \"", kOwnPrefix,
             "\", which the format keeps for itself");
  }
  notes[kNotesKey] = checksum_of_notes(notes);
  notes[kVersionKey] = kCheckpointVersion;
  // With the widest elements first, all of them are aligned.
  std::ranges::stable_sort(arrays, std::greater(),
                           [](const SavedArray& array) { return byte_width(array.value.dtype()); });
  std::vector<StoredTensor> tensors;
  std::vector<std::string_view> parts(1);
  for (const SavedArray& array : arrays) {
    notes[key_of(array)] = entry_of(array);
    tensors.push_back({array.name, array.value});
    parts.push_back(as_text(array.value.bytes()));
  }
  const std::string header = safetensors_header(tensors, notes);
  parts[0] = header;
  write_atomically(path, parts);
}

std::vector<SavedArray> read_checkpoint(const std::shared_ptr<const File>& file) {
  Texts metadata = checked_metadata(*file);
  std::vector<SavedArray> arrays;
  for (const StoredTensor& tensor : read_safetensors(file)) {
    SavedArray& array = arrays.emplace_back(tensor.name, tensor.value);
    if (!metadata.contains(kVersionKey)) continue;
    const std::string& entry = metadata[key_of(array)];
    array.complex = entry.find(" complex") != std::string::npos;
    array.weak = entry.ends_with(" weak");
    if (entry != entry_of(array))
      refuse("\"", array.name, "\" does not match its checksum, so the file is damaged");
  }
  return arrays;
}

Texts read_checkpoint_notes(const File& file) {
  Texts notes = checked_metadata(file);
  if (notes.contains(kNotesKey) && notes[kNotesKey] != checksum_of_notes(notes))
    refuse("its notes do not match their checksum, so the file is damaged");
  std::erase_if(notes, is_own);
  return notes;
}

}  // namespace treadle::formats
