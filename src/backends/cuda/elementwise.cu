#include <algorithm>
#include <bit>

#include "backends/cuda/kernels.h"
#include "backends/cuda/launch.cuh"
#include "backends/cuda/vectors.cuh"
#include "ops/elementwise.h"

namespace linocut::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kPerThread = 4;

// A thread keeps to one row, so whatever depends on the row alone is worked out once.
template <typename Elementwise>
__global__ void apply_kernel(const __grid_constant__ Elementwise op, int rows, int cols,
                             int blocks_across) {
  follow_previous_kernel();
  const int row = blockIdx.x / blocks_across * blockDim.y + threadIdx.y;
  const int first = blockIdx.x % blocks_across * blockDim.x * kPerThread + threadIdx.x;
  if (row >= rows) return;
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) {
    const int col = first + i * blockDim.x;
    if (col < cols) apply(op, row, col);
  }
}

template <typename Elementwise>
void apply_everywhere(const Device& device, const Elementwise& op) {
  const Tensor& shape = extent(op);
  if (shape.empty()) return;
  const unsigned lanes = std::min(32U, std::bit_ceil<unsigned>(ceil_div(shape.cols, 2)));
  const int across = ceil_div(shape.cols, lanes * kPerThread);
  const dim3 threads(lanes, kThreads / lanes);
  launch(device, apply_kernel<Elementwise>, {across * ceil_div(shape.rows, threads.y), threads}, op,
         static_cast<int>(shape.rows), static_cast<int>(shape.cols), across);
}

// A block for each token, a warp for each head.
__global__ void rotate_heads_kernel(const op::HeadRotation rotation, const Tensor qkv) {
  follow_previous_kernel();
  const int dim = rotation.heads.dim;
  const int lane = threadIdx.x % 32;
  for (int head = threadIdx.x / 32; head < rotation.heads.queries + rotation.heads.keys;
       head += kThreads / 32) {
    float squares = 0;
    for (int channel = lane; channel < dim; channel += 32) {
      const float value = op::load(qkv, blockIdx.x, first_column(rotation.heads, head) + channel);
      squares += value * value;
    }
    const float inverse_rms = rsqrtf(reduce_lanes<32>(squares, Sum()) / dim + rotation.eps);
    for (int pair = lane; pair < dim / 2; pair += 32) {
      const float angle = angle_of(rotation.rotary, blockIdx.x, pair);
      rotate_pair(rotation, qkv, blockIdx.x, head, pair, inverse_rms, __cosf(angle), __sinf(angle));
    }
  }
}

}  // namespace

void run(const Device& device, const op::Map& op) { apply_everywhere(device, op); }
void run(const Device& device, const op::DepthwiseConvolution& op) { apply_everywhere(device, op); }
void run(const Device& device, const op::Windows& op) { apply_everywhere(device, op); }
void run(const Device& device, const op::Spread& op) { apply_everywhere(device, op); }
void run(const Device& device, const op::WeightedSum& op) { apply_everywhere(device, op); }
void run(const Device& device, const op::Condense& op) { apply_everywhere(device, op); }
void run(const Device& device, const op::FromPixels& op) { apply_everywhere(device, op); }
void run(const Device& device, const op::ToPixels& op) { apply_everywhere(device, op); }

void rotate_heads(const Device& device, const op::HeadRotation& rotation, const Tensor& qkv) {
  launch(device, rotate_heads_kernel, {qkv.rows, kThreads}, rotation, qkv);
}

}  // namespace linocut::cuda
