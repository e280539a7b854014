#include "backends/cuda/kernels.h"
#include "backends/cuda/launch.cuh"
#include "backends/cuda/vectors.cuh"
#include "ops/elementwise.h"

namespace linocut::cuda {
namespace {

constexpr int kThreads = 256;

template <typename Elementwise>
__global__ void apply_kernel(const Elementwise op, int64_t rows, int64_t cols) {
  follow_previous_kernel();
  const int64_t index = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (index < rows * cols) apply(op, index / cols, index % cols);
}

template <typename Elementwise>
void apply_everywhere(const Device& device, const Elementwise& op) {
  const Tensor& shape = extent(op);
  if (shape.empty()) return;
  launch(device, apply_kernel<Elementwise>, {ceil_div(shape.rows * shape.cols, kThreads), kThreads},
         op, shape.rows, shape.cols);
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
      const float value = op::load(qkv, blockIdx.x, head * dim + channel);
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
void run(const Device& device, const op::EulerStep& op) { apply_everywhere(device, op); }
void run(const Device& device, const op::ToPixels& op) { apply_everywhere(device, op); }

void rotate_heads(const Device& device, const op::HeadRotation& rotation, const Tensor& qkv) {
  launch(device, rotate_heads_kernel, {qkv.rows, kThreads}, rotation, qkv);
}

}  // namespace linocut::cuda
