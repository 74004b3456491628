#pragma once

#include "table.h"

/// Control flow, for the rows of the table and for other tests.
namespace treadle::test {

/// A `scan` that the compiler must replay.
Arrays replay(In operands, int constants, int carries, const Dim& length, const Body& body,
              bool reverse = false);
Arrays loop(In operands, int constants, const Body& condition, const Body& body);
Arrays cond(const Array& selector, Arrays operands, const std::vector<Body>& bodies);
/// Each i32 operand backwards, plus its number.
Arrays on_host(In operands);
/// `x` with `row` at the scalar `position` of its first axis.
Array set_row(const Array& x, const Array& position, const Array& row);
/// An i32 scalar in the graph of `like`.
Array zero(const Array& like);
Source integers(Shape shape);

}  // namespace treadle::test
