#pragma once

/// Array programs. docs/arrays.md is the manual.

#include "treadle/block_processor.h"
#include "treadle/control.h"
#include "treadle/debug.h"
#include "treadle/fft.h"
#include "treadle/lax.h"
#include "treadle/linalg.h"
#include "treadle/model_function.h"
#include "treadle/nn.h"
#include "treadle/numpy.h"
#include "treadle/random.h"
#include "treadle/signal.h"
#include "treadle/special.h"
#include "treadle/transforms.h"
