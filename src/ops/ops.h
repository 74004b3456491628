#pragma once

// The whole array API.

// IWYU pragma: begin_exports
#include "ops/array.h"
#include "ops/convolution.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/linalg.h"
#include "ops/nn.h"
#include "ops/reductions.h"
#include "ops/resize.h"
#include "ops/sorting.h"
#include "ops/views.h"
// IWYU pragma: end_exports
