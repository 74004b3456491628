#pragma once

#include <vector>

#include "runtime/executable.h"

namespace treadle {

/// How the tensors of a host function travel. Where memory is shared, none does.
struct RoundTrip {
  struct Tensor {
    DType dtype = DType::f32;
    std::vector<std::int64_t> shape;
    std::int64_t bytes = 0;
    int buffer = 0;
    std::int64_t offset = 0;  ///< In its buffer.
    std::int64_t staged = 0;  ///< In the host's copy.
  };
  /// One copy, which starts at a tensor and may take its neighbours along.
  struct Transfer {
    int first = 0;
    std::int64_t bytes = 0;
  };

  std::vector<Tensor> tensors;  ///< The inputs, then the outputs.
  std::vector<Transfer> downloads;
  std::vector<Transfer> uploads;
  std::int64_t staging_bytes = 0;
};

RoundTrip plan_round_trip(const Executable& executable, int step, const ArenaPlan& plan,
                          const Bindings& sizes);

}  // namespace treadle
