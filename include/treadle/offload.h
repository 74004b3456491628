#pragma once

/// Kernels written as C++ lambdas, and checked launches of them. docs/kernels.md is the manual.

#include "treadle/devices.h"
#include "treadle/offload/control.h"
#include "treadle/offload/launch.h"
#include "treadle/offload/operator_call.h"
#include "treadle/offload/subgroup.h"
#include "treadle/session.h"
