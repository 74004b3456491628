#pragma once

#include <cstdint>

/// The work of examples/offload/kernels.h without Treadle, on memory of the device.
namespace baseline {

extern const char* const kDevice;
extern const char* const kName;
/// Whether the calls only queue their work.
extern const bool kQueues;

inline constexpr int kRun = 256 * 32;  ///< The elements that `reduce` makes into one.

void saxpy(int length, float a, const float* x, float* y);
void stencil(int width, int height, const float* image, float* result);
void histogram(int length, const std::uint8_t* bytes, int* counts);
void reduce(int length, const float* values, float* sums);
void matmul(int rows, int depth, int columns, const float* a, const float* b, float* c);

}  // namespace baseline
