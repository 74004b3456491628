#pragma once

// Exchange with oneDNN 3.x on the CPU, with no copy. Only programs that include this need oneDNN.

#include <oneapi/dnnl/dnnl.hpp>

#include <algorithm>
#include <array>
#include <string>
#include <utility>
#include <vector>

#include "treadle/memory.h"

namespace treadle {

/// The element types that both libraries have.
inline constexpr std::array<std::pair<DType, dnnl::memory::data_type>, 7> kDnnlTypes{{
    {DType::i8, dnnl::memory::data_type::s8},
    {DType::u8, dnnl::memory::data_type::u8},
    {DType::i32, dnnl::memory::data_type::s32},
    {DType::f16, dnnl::memory::data_type::f16},
    {DType::bf16, dnnl::memory::data_type::bf16},
    {DType::f32, dnnl::memory::data_type::f32},
    {DType::f64, dnnl::memory::data_type::f64},
}};

/// The offset of a submemory is not part of the result.
inline Descriptor from_dnnl(const dnnl::memory::desc& desc) {
  const auto* type = std::ranges::find(kDnnlTypes, desc.get_data_type(),
                                       &decltype(kDnnlTypes)::value_type::second);
  if (type == kDnnlTypes.end()) {
    throw Error(ErrorKind::unsupported, "Treadle has no element type for oneDNN's number " +
                                            std::to_string(static_cast<int>(desc.get_data_type())));
  }
  const Descriptor::Dims dims = desc.get_dims();
  if (desc.get_format_kind() == dnnl::memory::format_kind::any) return {dims, type->first, "any"};
  if (desc.get_format_kind() != dnnl::memory::format_kind::blocked) {
    throw Error(ErrorKind::unsupported, "oneDNN's layout is opaque or sparse. Reorder it there");
  }
  std::vector<Descriptor::Block> blocks;
  for (const auto axis : desc.get_inner_idxs()) {
    blocks.push_back({static_cast<int>(axis), desc.get_inner_blks()[blocks.size()]});
  }
  Descriptor result = Descriptor::strided(dims, type->first, desc.get_strides(), blocks);
  if (result.count() > 0 && result.padded_dims() != desc.get_padded_dims()) {
    throw Error(ErrorKind::unsupported,
                "oneDNN pads " + to_string(result) + " past its blocks. Reorder it there");
  }
  return result;
}

inline dnnl::memory::desc to_dnnl(const Descriptor& descriptor) {
  using Tag = dnnl::memory::format_tag;
  const auto* type =
      std::ranges::find(kDnnlTypes, descriptor.dtype(), &decltype(kDnnlTypes)::value_type::first);
  const auto attempt = [&](const auto& layout) {
    return dnnl::memory::desc(descriptor.dims(), type->second, layout, /*allow_empty=*/true);
  };
  if (type != kDnnlTypes.end() && descriptor.rank() > 0) {
    if (descriptor.is_any()) return attempt(Tag::any);
    if (descriptor.blocks().empty()) {
      if (auto desc = attempt(descriptor.strides()); desc && !desc.is_zero()) return desc;
    } else {
      // oneDNN makes blocked layouts only from its own list of tags.
      for (int tag = dnnl_a; tag < dnnl_format_tag_last; ++tag) {
        auto desc = attempt(static_cast<Tag>(tag));
        if (desc && !desc.is_zero() && from_dnnl(desc) == descriptor) return desc;
      }
    }
  }
  throw Error(ErrorKind::unsupported,
              "oneDNN cannot describe " + to_string(descriptor) + ". Reorder it first");
}

/// Shares the buffer and keeps `memory` alive. Work of oneDNN's on it must have ended.
inline Memory from_dnnl(const dnnl::memory& memory) {
  if (memory.get_engine().get_kind() != dnnl::engine::kind::cpu) {
    throw Error(ErrorKind::unsupported, "only oneDNN's memory on the CPU can be shared");
  }
  const dnnl::memory::desc desc = memory.get_desc();
  const Descriptor descriptor = from_dnnl(desc);
  auto* data = static_cast<char*>(memory.get_data_handle());
  if (data == nullptr && descriptor.bytes() > 0) return Memory::unbound(descriptor, "cpu");
  if (data != nullptr) data += desc.get_submemory_offset() * descriptor.element_bytes();
  return {descriptor, "cpu", {data, descriptor.bytes(), nullptr, [memory](void*) {}}};
}

/// oneDNN only borrows buffers, so `memory` must outlive the result and keep its buffer.
inline dnnl::memory to_dnnl(const Memory& memory, const dnnl::engine& engine) {
  if (memory.device() != "cpu" || engine.get_kind() != dnnl::engine::kind::cpu) {
    throw Error(ErrorKind::unsupported,
                "oneDNN can share only memory on the CPU, with an engine for the CPU");
  }
  return {to_dnnl(memory.descriptor()), engine, memory.has_buffer() ? memory.data() : nullptr};
}

}  // namespace treadle
