#include "cuda/boxes.h"

#include <algorithm>
#include <array>

namespace treadle::cuda {

std::vector<BoxMap> box_maps_of(CUmodule module) {
  constexpr std::string_view kReading = "loading a kernel";
  CUdeviceptr address = 0;
  std::size_t bytes = 0;
  const CUresult result = driver().cuModuleGetGlobal(&address, &bytes, module, kBoxMaps);
  if (result == CUDA_ERROR_NOT_FOUND) return {};
  check(result, kReading);
  std::vector<BoxMap> maps(bytes / sizeof(BoxMap));
  check(driver().cuMemcpy(reinterpret_cast<CUdeviceptr>(maps.data()), address,
                          maps.size() * sizeof(BoxMap)),
        kReading);
  return maps;
}

CUtensorMap encode(const BoxMap& map, std::span<const std::int64_t> arguments) {
  constexpr cuuint64_t kElementBytes = 2;
  const auto argument = [&](std::size_t number) {
    ensure(number < arguments.size(), "a kernel's matrix names no argument");
    return static_cast<cuuint64_t>(arguments[number]);
  };
  const cuuint64_t pitch = argument(map.pitch) * kElementBytes;
  const auto width = static_cast<cuuint32_t>(map.width);
  const auto height = static_cast<cuuint32_t>(map.height);
  std::array<cuuint64_t, 5> sizes{argument(map.length), argument(map.lines)};
  std::array<cuuint64_t, 4> strides{pitch};
  std::array<cuuint32_t, 5> box{width, height};
  if (map.interleaved != 0) {
    // A line's number has four digits, of which the middle two change places.
    sizes = {sizes[0], 2, 4, 4, sizes[1] / 32};
    strides = {pitch, 8 * pitch, 2 * pitch, 32 * pitch};
    box = {width, 2, 4, 4, height / 32};
  }
  constexpr std::array<cuuint32_t, 5> kSteps{1, 1, 1, 1, 1};
  const CUtensorMapSwizzle swizzle = width == 64   ? CU_TENSOR_MAP_SWIZZLE_128B
                                     : width == 32 ? CU_TENSOR_MAP_SWIZZLE_64B
                                                   : CU_TENSOR_MAP_SWIZZLE_32B;
  const cuuint64_t address = argument(map.buffer) + argument(map.start) * kElementBytes;
  CUtensorMap encoded{};
  check(driver().cuTensorMapEncodeTiled(
            &encoded, CU_TENSOR_MAP_DATA_TYPE_UINT16, map.interleaved != 0 ? 5 : 2,
            reinterpret_cast<void*>(address),  // NOLINT(*-no-int-to-ptr)
            sizes.data(), strides.data(), box.data(), kSteps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
            swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
        "describing a matrix to the copy engine");
  return encoded;
}

}  // namespace treadle::cuda
