#pragma once

/// Marks what the shared library exports. Everything else is hidden.
#define TREADLE_API __attribute__((visibility("default")))
