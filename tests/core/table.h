#pragma once

#include "base/text.h"
#include "harness.h"

namespace treadle::test {

using In = const Arrays&;

/// One output or several.
struct Outputs : Arrays {
  using Arrays::Arrays;
  Outputs(const Array& one) : Arrays{one} {}         // NOLINT(*-explicit-*)
  Outputs(Arrays many) : Arrays(std::move(many)) {}  // NOLINT(*-explicit-*)
};

using Body = std::function<Outputs(In)>;

/// The operands are the constants, the carries and the sequences.
Arrays scan(In operands, int constants, int carries, const Dim& length, const Body& body,
            bool reverse = false);

struct Table {
  /// Adds a row: what to compute, and from what.
  Case& operator()(std::string name, std::function<Outputs(In)> compute,
                   std::vector<Source> sources);

  std::vector<Case> rows;
};

/// Matrix products, convolutions and attention.
void add_products(Table& row);
/// Attention under masks, in decoding, and its gradients.
void add_masked_attention(Table& row);
/// Products of integers, and by weights of few bits.
void add_quantized(Table& row);
/// Products of few rows, with the work around them.
void add_thin(Table& row);
/// Scans that become one kernel, or run parallel in time.
void add_loops(Table& row);
/// Sorts, Fourier transforms, linear algebra and long sweeps.
void add_numerics(Table& row);
/// Loops, branches, host functions and updates in place.
void add_control(Table& row);

}  // namespace treadle::test
