// The same kernels line for line, with the same launches, and with no bounds checks on reads.

#include "baseline.h"

namespace baseline {
namespace {

constexpr int kThreads = 256;
constexpr int kEach = kRun / kThreads;
constexpr int kTile = 32;
constexpr int kRows = 8;

int groups(int count, int size) { return (count + size - 1) / size; }

__global__ void saxpy_kernel(int length, float a, const float* __restrict__ x,
                             float* __restrict__ y) {
  const int i = blockIdx.x * kThreads + threadIdx.x;
  if (i < length) y[i] = fmaf(a, x[i], y[i]);
}

__global__ void stencil_kernel(int width, int height, const float* __restrict__ image,
                               float* __restrict__ result) {
  const int x = blockIdx.x * blockDim.x + threadIdx.x;
  const int y = blockIdx.y * blockDim.y + threadIdx.y;
  if (x >= width || y >= height) return;
  const int i = y * width + x;
  float value = image[i];
  if (x > 0 && x < width - 1 && y > 0 && y < height - 1) {
    const float around = (image[i - 1] + image[i + 1]) + (image[i - width] + image[i + width]);
    value = fmaf(around, 0.125F, value * 0.5F);
  }
  result[i] = value;
}

__global__ void histogram_kernel(int length, const std::uint8_t* __restrict__ bytes,
                                 int* __restrict__ counts) {
  __shared__ int own[256];
  own[threadIdx.x] = 0;
  __syncthreads();
  const int first = blockIdx.x * kRun + threadIdx.x;
#pragma unroll
  for (int turn = 0; turn < kEach; ++turn) {
    const int i = first + turn * kThreads;
    if (i < length) atomicAdd(&own[bytes[i]], 1);
  }
  __syncthreads();
  atomicAdd(&counts[threadIdx.x], own[threadIdx.x]);
}

__global__ void reduce_kernel(int length, const float* __restrict__ values,
                              float* __restrict__ sums) {
  __shared__ float partial[kThreads];
  const int thread = threadIdx.x;
  const int first = blockIdx.x * kRun + thread;
  float sum = 0;
#pragma unroll
  for (int turn = 0; turn < kEach; ++turn) {
    const int i = first + turn * kThreads;
    if (i < length) sum += values[i];
  }
  partial[thread] = sum;
  __syncthreads();
#pragma unroll
  for (int half = kThreads / 2; half > 0; half /= 2) {
    if (thread < half) partial[thread] += partial[thread + half];
    __syncthreads();
  }
  if (thread == 0) sums[blockIdx.x] = partial[0];
}

__device__ float element(const float* matrix, int i, int height, int j, int width) {
  return i < height && j < width ? matrix[i * width + j] : 0;
}

__global__ void matmul_kernel(int rows, int depth, int columns, const float* __restrict__ a,
                              const float* __restrict__ b, float* __restrict__ c) {
  __shared__ float a_tile[kTile * kTile];
  __shared__ float b_tile[kTile * kTile];
  const int x = threadIdx.x;
  const int top = threadIdx.y * kRows;
  const int column = blockIdx.x * kTile + x;
  float sums[kRows] = {};
  for (int start = 0; start < depth; start += kTile) {
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const int y = top + row;
      a_tile[y * kTile + x] = element(a, blockIdx.y * kTile + y, rows, start + x, depth);
      b_tile[y * kTile + x] = element(b, start + y, depth, column, columns);
    }
    __syncthreads();
#pragma unroll
    for (int k = 0; k < kTile; ++k) {
      const float right = b_tile[k * kTile + x];
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        sums[row] = fmaf(a_tile[(top + row) * kTile + k], right, sums[row]);
      }
    }
    __syncthreads();
  }
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    const int y = blockIdx.y * kTile + top + row;
    if (column < columns && y < rows) c[y * columns + column] = sums[row];
  }
}

}  // namespace

const char* const kDevice = "cuda:0";
const char* const kName = "CUDA C++";
const bool kQueues = true;

void saxpy(int length, float a, const float* x, float* y) {
  saxpy_kernel<<<groups(length, kThreads), kThreads>>>(length, a, x, y);
}

void stencil(int width, int height, const float* image, float* result) {
  const dim3 grid(groups(width, 128), groups(height, 2));
  stencil_kernel<<<grid, dim3(128, 2)>>>(width, height, image, result);
}

void histogram(int length, const std::uint8_t* bytes, int* counts) {
  histogram_kernel<<<groups(length, kRun), kThreads>>>(length, bytes, counts);
}

void reduce(int length, const float* values, float* sums) {
  reduce_kernel<<<groups(length, kRun), kThreads>>>(length, values, sums);
}

void matmul(int rows, int depth, int columns, const float* a, const float* b, float* c) {
  const dim3 grid(groups(columns, kTile), groups(rows, kTile));
  matmul_kernel<<<grid, dim3(kTile, kTile / kRows)>>>(rows, depth, columns, a, b, c);
}

}  // namespace baseline
