#pragma once

#include <string_view>
#include <vector>

#include "array/trace.h"
#include "treadle/flat/transforms.h"

/// What the transforms and loops share: tracing users' functions, and moving lists of arrays in and
/// out of graphs.
namespace treadle::array {

using ArrayTypes = std::vector<ArrayType>;

/// Real and complex numbers enter a function with 64 bits if any other argument has, so that they
/// lose nothing when they meet it. Gives nothing if that changes no argument.
std::optional<Arrays> widen_numbers(const Arrays& arguments);
/// The same for a function that closes over such an array.
std::optional<Arrays> widen_numbers_anyway(const Arrays& arguments);
inline Arrays as_arguments(const Arrays& arguments) {
  return widen_numbers(arguments).value_or(arguments);
}
/// The types of `as_arguments`.
ArrayTypes argument_types(const Arrays& arguments);

/// Traces `f` for arguments whose values are not known.
Traced trace_types(std::string_view name, const flat::Function& f, const ArrayTypes& types);
/// Traces `f` for these very arguments, so that it may branch on their values if they have any.
Traced trace_values(std::string_view name, const flat::Function& f, const Arrays& arguments);

/// Applies a traced function, as one operation.
Arrays call_traced(std::string_view name, const Traced& traced, const Arrays& arguments);

/// In the current graph.
ops::Arrays data_of(const Arrays& arrays);
Arrays arrays_of(const ops::Arrays& data, const ArrayTypes& types);
/// Of `like`, only whether it is complex and weak counts.
Array array_like(const ops::Array& data, const ArrayType& like);

/// The function's graph, with what it captured before its arguments.
Subgraph captured_first(const Traced& traced);

bool is_inexact(const ArrayType& type);
/// Weakness aside.
bool same_type(const ArrayType& a, const ArrayType& b);
/// Whether a weak array of type `from` can become one of `to` without losing its kind.
bool can_adopt(const ArrayType& from, const ArrayType& to);
/// `x` with the element type and weakness of `type`.
Array adopt(const Array& x, const ArrayType& type);

/// Turns a complex cotangent into the pair of its parts' cotangents, or back.
ops::Array conjugate_if(bool complex, const ops::Array& data);

}  // namespace treadle::array
