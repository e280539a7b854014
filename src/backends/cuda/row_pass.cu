// A block takes one row, and holds it in registers from its load to its store.
#include "backends/cuda/kernels.h"
#include "backends/cuda/launch.cuh"
#include "backends/cuda/vectors.cuh"
#include "core/elements.h"

namespace linocut::cuda {
namespace {

constexpr int kVectors = 4;  // of eight elements, for each thread
static_assert(kVectors * 8 * 1024 >= op::kMaxRowWidth, "a block must be able to hold a row");

// Calls visit(slot, vector) for each of this thread's vectors that lies inside the row.
template <typename Visit>
__device__ __forceinline__ void for_each_vector(int width, Visit visit) {
#pragma unroll
  for (int slot = 0; slot < kVectors; ++slot) {
    const int vector = slot * blockDim.x + threadIdx.x;
    if (vector * 8 < width) visit(slot, vector);
  }
}

// Calls visit(element) for all of a thread's elements. Those outside the row are zero.
template <typename Visit>
__device__ __forceinline__ void for_each_element(Float8 (&row)[kVectors], Visit visit) {
#pragma unroll
  for (int i = 0; i < kVectors * 8; ++i) visit(row[i / 8].at[i % 8]);
}

__device__ __forceinline__ void add_branch(const op::RowPass& op, const uint4 (&branch)[kVectors],
                                           Float8 (&x)[kVectors]) {
  __shared__ float partials[32];
  const int width = op.x.cols;
  float squares = 0;
  for_each_vector(width, [&](int slot, int) {
    for (const float value : Float8::from_bf16(branch[slot]).at) squares += value * value;
  });
  const float inverse_rms =
      rsqrtf(reduce_block(squares, Sum(), 0.0F, partials) / width + op.branch.norm.eps);
  for_each_vector(width, [&](int slot, int vector) {
    const Float8 values = Float8::from_bf16(branch[slot]);
    const Float8 gain = Float8::load(op.branch.norm.gain.row<float>(0) + vector * 8);
    for (int i = 0; i < 8; ++i) x[slot].at[i] += values.at[i] * inverse_rms * gain.at[i];
    op.x.row<uint4>(blockIdx.x)[vector] = x[slot].to_bf16();
  });
}

// Applies the gain, and returns the factor that completes the norm.
__device__ __forceinline__ float normalize(const op::Norm& norm, int width, Float8 (&x)[kVectors]) {
  __shared__ float partials[2][32];
  if (norm.centred) {
    float total = 0;
    for_each_element(x, [&](float value) { total += value; });
    const float mean = reduce_block(total, Sum(), 0.0F, partials[0]) / width;
    for_each_vector(width, [&](int slot, int) {
      for (float& value : x[slot].at) value -= mean;
    });
  }
  float squares = 0;
  for_each_element(x, [&](float value) { squares += value * value; });
  for_each_vector(width, [&](int slot, int vector) {
    const Float8 gain = Float8::load(norm.gain.row<float>(0) + vector * 8);
    for (int i = 0; i < 8; ++i) x[slot].at[i] *= gain.at[i];
  });
  return rsqrtf(reduce_block(squares, Sum(), 0.0F, partials[1]) / width + norm.eps);
}

__device__ __forceinline__ void store(Float8 (&x)[kVectors], float factor, const Tensor& out) {
  __shared__ float partials[32];
  if (out.type == DType::kBf16) {
    for_each_vector(out.cols, [&](int slot, int vector) {
      out.row<uint4>(blockIdx.x)[vector] = x[slot].to_bf16(factor);
    });
    return;
  }
  float largest = 0;
  for_each_element(x, [&](float value) { largest = fmaxf(largest, fabsf(value)); });
  const float scale = fp8_scale(reduce_block(largest, Max(), 0.0F, partials) * factor);
  if (threadIdx.x == 0) out.scales[blockIdx.x] = scale;
  const float to_code = factor / scale;
  for_each_vector(out.cols, [&](int slot, int vector) {
    out.row<uint2>(blockIdx.x)[vector] = x[slot].to_fp8(to_code);
  });
}

template <bool kBranch, bool kNorm>
__global__ __launch_bounds__(1024) void row_pass_kernel(const __grid_constant__ op::RowPass op) {
  follow_previous_kernel();
  const int width = op.x.cols;
  // All loads are issued before the first use of any.
  uint4 packed[kVectors] = {};
  uint4 branch[kVectors] = {};
  for_each_vector(width, [&](int slot, int vector) {
    packed[slot] = op.x.row<uint4>(blockIdx.x)[vector];
    if constexpr (kBranch) branch[slot] = op.branch.values.row<uint4>(blockIdx.x)[vector];
  });
  Float8 x[kVectors];
#pragma unroll
  for (int slot = 0; slot < kVectors; ++slot) x[slot] = Float8::from_bf16(packed[slot]);

  if constexpr (kBranch) add_branch(op, branch, x);
  const float factor = kNorm ? normalize(op.norm, width, x) : 1.0F;
  if (!op.out.empty()) store(x, factor, op.out);
}

}  // namespace

void run(const Device& device, const op::RowPass& op) {
  const bool norm = !op.norm.gain.empty();
  const auto kernel = op.branch.values.empty()
                          ? (norm ? row_pass_kernel<false, true> : row_pass_kernel<false, false>)
                          : (norm ? row_pass_kernel<true, true> : row_pass_kernel<true, false>);
  const int threads = round_up(ceil_div(op.x.cols, kVectors * 8), 32);
  launch(device, kernel, {op.x.rows, threads}, op);
}

}  // namespace linocut::cuda
