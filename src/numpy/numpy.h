#pragma once

#include "array/operation.h"
