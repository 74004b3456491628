#pragma once

#include "treadle/offload/traced.h"

/// A subgroup is a run of a workgroup's threads that exchange values without memory. Its size is a
/// power of two, at most 32, that differs between devices. All of its threads must reach each
/// operation.
namespace treadle::offload {

inline Index subgroup_size() { return Index(trace::builtins() + trace::kSubgroupSize); }
/// This thread's place in its subgroup.
inline Index subgroup_lane() { return Index(trace::builtins() + trace::kSubgroupLane); }

/// The types that subgroups and atomics work on.
template <class T>
concept Word = std::is_arithmetic_v<T> && (sizeof(T) == 4 || sizeof(T) == 8);

namespace trace {

template <class Result, class X>
Traced<Result> across(Code code, Where where, const X& value, Node lane = {}) {
  return Traced<Result>(
      act(code, dtype_of<Result>(), where, Traced<ValueOf<X>>(value).node(), lane));
}

}  // namespace trace

template <class X, Word T = ValueOf<X>>
Traced<T> subgroup_sum(const X& value, trace::Where where = trace::Where::current()) {
  return trace::across<T>(trace::Code::subgroup_sum, where, value);
}
template <class X, Word T = ValueOf<X>>
Traced<T> subgroup_min(const X& value, trace::Where where = trace::Where::current()) {
  return trace::across<T>(trace::Code::subgroup_min, where, value);
}
template <class X, Word T = ValueOf<X>>
Traced<T> subgroup_max(const X& value, trace::Where where = trace::Where::current()) {
  return trace::across<T>(trace::Code::subgroup_max, where, value);
}
inline Bool subgroup_any(Bool value, trace::Where where = trace::Where::current()) {
  return trace::across<bool>(trace::Code::subgroup_any, where, value);
}
inline Bool subgroup_all(Bool value, trace::Where where = trace::Where::current()) {
  return trace::across<bool>(trace::Code::subgroup_all, where, value);
}
/// Bit `i` is the value of lane `i`.
inline UInt subgroup_ballot(Bool value, trace::Where where = trace::Where::current()) {
  return trace::across<std::uint32_t>(trace::Code::subgroup_ballot, where, value);
}
/// The value of the thread whose `subgroup_lane()` is `lane`, modulo the subgroup's size. It is
/// unspecified if the workgroup ends before that lane.
template <class X, Word T = ValueOf<X>>
Traced<T> subgroup_shuffle(const X& value, Index lane,
                           trace::Where where = trace::Where::current()) {
  return trace::across<T>(trace::Code::subgroup_shuffle, where, value, lane.node());
}

}  // namespace treadle::offload
