#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "treadle/flat/transforms.h"

/// Loops and branches on flat lists of arrays. Each function is traced, and may use any array from
/// outside. A carry keeps its type, except that a weak first value takes the type of the next.
namespace treadle {

struct ScanOptions {
  /// It is needed only if there is no sequence.
  std::optional<Size> length = {};
  /// The steps run from the last position to the first. Outputs stay at their steps' positions.
  bool reverse = false;
  /// The gradient keeps about twice the square root of the length in carries, and runs each step a
  /// second time.
  bool checkpoint = false;
};

namespace flat {

/// What errors call the array at a position of a list.
using Names = std::function<std::string(int)>;

struct Step {
  Arrays carries;
  Arrays outputs;
};
using StepFunction = std::function<Step(const Arrays& carries, const Arrays& elements)>;

/// Steps along the first axis of `sequences`. Gives the last carries and the stacked outputs.
TREADLE_API Step scan(const StepFunction& step, const Arrays& carries, const Arrays& sequences,
                      const ScanOptions& options = {}, const Names& names = {});

TREADLE_API Arrays while_loop(const std::function<Array(const Arrays&)>& condition,
                              const Function& body, const Arrays& carries, const Names& names = {});

using CountedBody = std::function<Arrays(const Array& i, const Arrays& carries)>;
/// It is a scan, and so has a gradient, unless a bound is traced.
TREADLE_API Arrays fori_loop(const Array& lower, const Array& upper, const CountedBody& body,
                             const Arrays& carries, const Names& names = {});
TREADLE_API Arrays fori_loop(const Size& lower, const Size& upper, const CountedBody& body,
                             const Arrays& carries, const Names& names = {});

/// Runs only the branch numbered `index`, or else the nearest.
TREADLE_API Arrays select_branch(const Array& index, const std::vector<Function>& branches,
                                 const Arrays& operands, const Names& names = {});
/// A number counts as true unless it is zero.
TREADLE_API Arrays cond(const Array& predicate, const Function& if_true, const Function& if_false,
                        const Arrays& operands, const Names& names = {});

/// The running results of an associative operator along `axis`. It gets the earlier elements and
/// the later ones, and must work on any number of them along that axis.
using Operator = std::function<Arrays(const Arrays& earlier, const Arrays& later)>;
TREADLE_API Arrays associative_scan(const Operator& combine, const Arrays& elements,
                                    bool reverse = false, int axis = 0);

}  // namespace flat
}  // namespace treadle
