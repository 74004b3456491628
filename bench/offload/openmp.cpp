// Loops as one would write them for a CPU: each is threaded, and all but the histogram vectorised.

#include <algorithm>

#include "baseline.h"

namespace baseline {

const char* const kDevice = "cpu";
const char* const kName = "OpenMP";
const bool kQueues = false;

void saxpy(int length, float a, const float* x, float* y) {
#pragma omp parallel for simd
  for (int i = 0; i < length; ++i) y[i] = a * x[i] + y[i];
}

void stencil(int width, int height, const float* image, float* result) {
#pragma omp parallel for
  for (int y = 0; y < height; ++y) {
    const int first = y * width;
    const int last = first + width - 1;
    if (y == 0 || y == height - 1) {
      std::copy_n(image + first, width, result + first);
      continue;
    }
    result[first] = image[first];
#pragma omp simd
    for (int i = first + 1; i < last; ++i) {
      const float around = (image[i - 1] + image[i + 1]) + (image[i - width] + image[i + width]);
      result[i] = around * 0.125F + image[i] * 0.5F;
    }
    result[last] = image[last];
  }
}

void histogram(int length, const std::uint8_t* bytes, int* counts) {
#pragma omp parallel for reduction(+ : counts[ : 256])
  for (int i = 0; i < length; ++i) ++counts[bytes[i]];
}

void reduce(int length, const float* values, float* sums) {
#pragma omp parallel for
  for (int first = 0; first < length; first += kRun) {
    const int end = std::min(first + kRun, length);
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int i = first; i < end; ++i) sum += values[i];
    sums[first / kRun] = sum;
  }
}

void matmul(int rows, int depth, int columns, const float* a, const float* b, float* c) {
#pragma omp parallel for
  for (int i = 0; i < rows; ++i) {
    float* row = c + i * columns;
    std::fill_n(row, columns, 0.0F);
    for (int k = 0; k < depth; ++k) {
      const float left = a[i * depth + k];
#pragma omp simd
      for (int j = 0; j < columns; ++j) row[j] += left * b[k * columns + j];
    }
  }
}

}  // namespace baseline
