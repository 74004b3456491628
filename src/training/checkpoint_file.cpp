#include "treadle/checkpoint_file.h"

#include <algorithm>

#include "array/functions.h"
#include "array/state.h"
#include "base/error.h"
#include "formats/checkpoint.h"
#include "treadle/numpy.h"

namespace treadle {
namespace {

/// Runs `work`, and names the file in its errors.
auto with_checkpoint(std::string_view verb, const std::string& path, const auto& work) {
  try {
    return work();
  } catch (const Error& error) {
    fail(error.kind() == ErrorKind::model ? ErrorKind::argument : error.kind(), "cannot ", verb,
         " the checkpoint \"", path, "\": ", error.what());
  }
}

/// A copy that nothing else can see, so that a step may update it in place.
Array restored(const formats::SavedArray& saved) {
  const Literal& value = saved.value;
  if (is_narrow(value.dtype()))
    fail(ErrorKind::unsupported, '"', saved.name, "\" holds ", value.dtype(),
         ", which arrays lack");
  const Tensor elements = Tensor::copy({value.dtype(), value.sizes(), value.bytes().data()});
  if (value.dtype() == DType::boolean) {  // Kernels rely on 0 or 1, which a file does not promise.
    for (std::uint8_t& x : std::span(static_cast<std::uint8_t*>(elements.data()), elements.count()))
      x = x != 0 ? 1 : 0;
  }
  ArrayType type = Array(elements, saved.complex).type();
  type.weak = saved.weak;
  return array::make_array(std::move(type), array::Buffer{elements.memory(), &host_place()});
}

flat::NamedArrays read_arrays(const std::string& path) {
  const auto file = std::make_shared<const formats::File>(path);
  flat::NamedArrays arrays;
  for (const formats::SavedArray& saved : formats::read_checkpoint(file)) {
    arrays.emplace_back(saved.name, restored(saved));
    file->release(saved.value.bytes());
  }
  return arrays;
}

}  // namespace

void flat::save_checkpoint(const std::string& path, const NamedArrays& arrays, const Notes& notes) {
  with_checkpoint("save", path, [&] {
    std::vector<formats::SavedArray> saved;
    for (const auto& [name, x] : arrays)
      saved.push_back({name, array::literal_of(x), x.dtype().complex, x.is_weak()});
    array::run_unlocked([&] { formats::write_checkpoint(path, std::move(saved), notes); });
  });
}

flat::NamedArrays flat::load_checkpoint(const std::string& path) {
  return with_checkpoint("load", path, [&] { return read_arrays(path); });
}

Arrays flat::load_checkpoint(const std::string& path, const NamedArrays& like) {
  constexpr const char* kRemedy = ". Give a tree like the one that was saved";
  return with_checkpoint("load", path, [&] {
    std::map<std::string, Array> saved;
    for (auto& entry : read_arrays(path)) saved.insert(std::move(entry));
    Arrays arrays;
    for (const auto& [name, model] : like) {
      const auto entry = saved.extract(name);
      if (entry.empty()) fail(ErrorKind::argument, "it has no array \"", name, '"', kRemedy);
      Array& x = entry.mapped();
      if (x.dtype() == DType::f16 && model.dtype() == DType::f32) x = numpy::astype(x, DType::f32);
      if (!array::same_type(x.type(), model.type()) && !array::can_adopt(model.type(), x.type())) {
        fail(ErrorKind::argument, '"', name, "\" is ", x.type(), ", not ", model.type(), kRemedy);
      }
      const auto* buffer = array::content_if<array::Buffer>(model);
      arrays.push_back(buffer != nullptr && buffer->committed ? device_put(x, model.device()) : x);
    }
    if (!saved.empty())
      fail(ErrorKind::argument, "it also has \"", saved.begin()->first, '"', kRemedy);
    return arrays;
  });
}

Notes checkpoint_notes(const std::string& path) {
  return with_checkpoint("load", path,
                         [&] { return formats::read_checkpoint_notes(formats::File(path)); });
}

}  // namespace treadle
