#pragma once

// NumPy's functions on `treadle::Array`, with JAX's type promotion. Each works at once or traced.
// Shapes broadcast, and a negative axis counts from the end.

// IWYU pragma: begin_exports
#include "treadle/numpy/creation.h"
#include "treadle/numpy/elementwise.h"
#include "treadle/numpy/indexing.h"
#include "treadle/numpy/products.h"
#include "treadle/numpy/reductions.h"
#include "treadle/numpy/shapes.h"
#include "treadle/numpy/sorting.h"
#include "treadle/numpy/statistics.h"
#include "treadle/numpy/types.h"
// IWYU pragma: end_exports
