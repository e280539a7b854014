// A row stays in registers from its load to its store. A block takes one row, or several that each
// need no more than a warp.
#include <bit>

#include "backends/cuda/kernels.h"
#include "backends/cuda/launch.cuh"
#include "backends/cuda/vectors.cuh"
#include "core/elements.h"

namespace linocut::cuda {
namespace {

constexpr int kVectors = 4;  // of eight elements, for each thread
static_assert(kVectors * 8 * 1024 >= op::kMaxRowWidth, "a block must be able to hold a row");

struct WholeBlock {
  static constexpr int kMostThreads = 1024;
  static __device__ int row() { return blockIdx.x; }
  static __device__ int width(const Tensor& x) { return x.cols; }
  static __device__ float reduce(float value, auto combine, float (&partials)[32]) {
    return reduce_block(value, combine, 0.0F, partials);
  }
};

struct PartOfWarp {
  static constexpr int kMostThreads = 128;
  static __device__ int row() { return blockIdx.x * blockDim.y + threadIdx.y; }
  // Threads past the last row still take part in the shuffles.
  static __device__ int width(const Tensor& x) { return row() < x.rows ? x.cols : 0; }
  static __device__ float reduce(float value, auto combine, float (& /*partials*/)[32]) {
    for (int distance = blockDim.x / 2; distance > 0; distance /= 2) {
      value = combine(value, __shfl_xor_sync(kWholeWarp, value, distance));
    }
    return value;
  }
};

// Calls visit(slot, vector) for each of this thread's vectors that lies inside the row.
// Eight neighbouring threads hold a run of 256 elements, the largest group that is rotated. From
// the lowest, the bits of a vector's place in it come from the thread, thread, slot, thread and
// slot.
template <typename Visit>
__device__ __forceinline__ void for_each_vector(int width, Visit visit) {
#pragma unroll
  for (int slot = 0; slot < kVectors; ++slot) {
    const int vector =
        threadIdx.x / 4 * 8 + threadIdx.x / 8 * 16 + threadIdx.x % 4 + slot % 2 * 4 + slot / 2 * 16;
    if (vector * 8 < width) visit(slot, vector);
  }
}

// Calls visit(element) for all of a thread's elements. Those outside the row are zero.
template <typename Visit>
__device__ __forceinline__ void for_each_element(Float8 (&row)[kVectors], Visit visit) {
#pragma unroll
  for (int i = 0; i < kVectors * 8; ++i) visit(row[i / 8].at[i % 8]);
}

__device__ __forceinline__ void multiply(Float8 (&x)[kVectors], const Tensor& factors,
                                         int row = 0) {
  for_each_vector(factors.cols, [&](int slot, int vector) {
    const Float8 by = Float8::load(factors.row<float>(row) + vector * 8);
    for (int i = 0; i < 8; ++i) x[slot].at[i] *= by.at[i];
  });
}

// hadamard_step() on four values, of which this thread holds two and the one `distance` away two.
__device__ __forceinline__ void step_across(float& low, float& high, int distance) {
  const float sum = low + high;
  const float difference = __shfl_xor_sync(kWholeWarp, low - high, distance);
  low = sum + difference;
  high = sum - difference;
}

// One step for each base-4 digit of an element's place in its group. No digit lies wholly across
// threads, which would take four times the shuffles.
__device__ __forceinline__ void rotate(Float8 (&x)[kVectors], int group) {
#pragma unroll
  for (int i = 0; i < kVectors * 8; i += 4) {
    float* at = &x[i / 8].at[i % 8];
    hadamard_step(at[0], at[1], at[2], at[3]);
  }
  if (group == 4) return;
#pragma unroll
  for (int i = 0; i < 16; ++i) step_across(x[i / 4].at[i % 4], x[i / 4].at[i % 4 + 4], 1);
  if (group == 16) return;
#pragma unroll
  for (int i = 0; i < 16; ++i) step_across(x[i / 8 * 2].at[i % 8], x[i / 8 * 2 + 1].at[i % 8], 2);
  if (group == 64) return;
#pragma unroll
  for (int i = 0; i < 16; ++i) step_across(x[i / 8].at[i % 8], x[i / 8 + 2].at[i % 8], 4);
}

template <typename Team>
__device__ __forceinline__ void add_branch(const op::RowPass& op, int width,
                                           const uint4 (&branch)[kVectors], Float8 (&x)[kVectors]) {
  __shared__ float partials[32];
  float squares = 0;
  for_each_vector(width, [&](int slot, int) {
    for (const float value : Float8::from_bf16(branch[slot]).at) squares += value * value;
  });
  const float inverse_rms =
      rsqrtf(Team::reduce(squares, Sum(), partials) / width + op.branch.norm.eps);
  for_each_vector(width, [&](int slot, int vector) {
    const Float8 values = Float8::from_bf16(branch[slot]);
    const Float8 gain = Float8::load(op.branch.norm.gain.row<float>(0) + vector * 8);
    for (int i = 0; i < 8; ++i) x[slot].at[i] += values.at[i] * inverse_rms * gain.at[i];
    op.x.row<uint4>(Team::row())[vector] = x[slot].to_bf16();
  });
}

// Returns the factor that is still to be applied.
template <typename Team>
__device__ __forceinline__ float normalize(const op::Norm& norm, int width, Float8 (&x)[kVectors]) {
  __shared__ float partials[2][32];
  if (norm.centred) {
    float total = 0;
    for_each_element(x, [&](float value) { total += value; });
    const float mean = Team::reduce(total, Sum(), partials[0]) / width;
    for_each_vector(width, [&](int slot, int) {
      for (float& value : x[slot].at) value -= mean;
    });
  }
  float squares = 0;
  for_each_element(x, [&](float value) { squares += value * value; });
  multiply(x, norm.gain);
  const float factor = rsqrtf(Team::reduce(squares, Sum(), partials[1]) / width + norm.eps);
  if (norm.bias.empty() && !norm.silu) return factor;
  for_each_vector(width, [&](int slot, int vector) {
    const Float8 bias =
        norm.bias.empty() ? Float8() : Float8::load(norm.bias.row<float>(0) + vector * 8);
    for (int i = 0; i < 8; ++i) x[slot].at[i] = x[slot].at[i] * factor + bias.at[i];
  });
  if (norm.silu) for_each_element(x, [](float& value) { value = silu(value); });
  return 1;
}

// The row is x times `factor`.
template <typename Team>
__device__ __forceinline__ void quantize(Float8 (&x)[kVectors], float factor, int width,
                                         const Tensor& out, int row, float (&partials)[32]) {
  float largest = 0;
  for_each_element(x, [&](float value) { largest = Max()(largest, fabsf(value)); });
  largest = Team::reduce(largest, Max(), partials) * factor;
  const bool fp8 = out.type == DType::kFp8;
  const float scale = fp8 ? scale_for(largest, kFp8Max) : scale_for(largest, kInt8Max);
  if (threadIdx.x == 0 && width > 0) out.scales[row] = scale;
  const float to_code = factor / scale;
  for_each_vector(width, [&](int slot, int vector) {
    out.row<uint2>(row)[vector] = fp8 ? x[slot].to_fp8(to_code) : x[slot].to_int8(to_code);
  });
}

template <typename Team>
__device__ __forceinline__ void store(Float8 (&x)[kVectors], float factor, int width,
                                      const Tensor& out) {
  __shared__ float partials[32];
  if (out.type != DType::kBf16) return quantize<Team>(x, factor, width, out, Team::row(), partials);
  for_each_vector(width, [&](int slot, int vector) {
    out.row<uint4>(Team::row())[vector] = x[slot].to_bf16(factor);
  });
}

template <typename Team>
__device__ __forceinline__ void store_copies(Float8 (&x)[kVectors], float factor, int width,
                                             const op::RowPass& op) {
  __shared__ float partials[InputForm::kMostCopies][32];
#pragma unroll
  for (int copy = 0; copy < InputForm::kMostCopies; ++copy) {
    if (copy == op.form.smoothing.rows) return;
    multiply(x, op.form.smoothing, copy);
    quantize<Team>(x, factor, width, op.out, copy * op.x.rows + Team::row(), partials[copy]);
  }
}

enum class Ending : uint8_t { kPlain, kRotated, kCopies };

template <typename Team, bool kBranch, bool kNorm, Ending kEnding>
__global__ __launch_bounds__(Team::kMostThreads) void row_pass_kernel(
    const __grid_constant__ op::RowPass op) {
  follow_previous_kernel();
  const int width = Team::width(op.x);
  // All loads are issued before the first use of any.
  uint4 packed[kVectors] = {};
  uint4 branch[kVectors] = {};
  for_each_vector(width, [&](int slot, int vector) {
    packed[slot] = op.x.row<uint4>(Team::row())[vector];
    if constexpr (kBranch) branch[slot] = op.branch.values.row<uint4>(Team::row())[vector];
  });
  Float8 x[kVectors];
#pragma unroll
  for (int slot = 0; slot < kVectors; ++slot) x[slot] = Float8::from_bf16(packed[slot]);

  if constexpr (kBranch) add_branch<Team>(op, width, branch, x);
  if (op.out.empty()) return;
  float factor = kNorm ? normalize<Team>(op.norm, width, x) : 1.0F;
  if (kEnding == Ending::kCopies) return store_copies<Team>(x, factor, width, op);
  if (!op.form.smoothing.empty()) multiply(x, op.form.smoothing);
  if constexpr (kEnding == Ending::kRotated) {
    rotate(x, op.form.rotation);
    factor *= rsqrtf(op.form.rotation);
  }
  store<Team>(x, factor, width, op.out);
}

// Settles the kernel's flags one after another.
template <typename Team, bool... kFlags>
auto kernel_for(const op::RowPass& op) {
  if constexpr (sizeof...(kFlags) == 2) {
    if (op.form.copies() > 1) return row_pass_kernel<Team, kFlags..., Ending::kCopies>;
    return op.form.rotation > 1 ? row_pass_kernel<Team, kFlags..., Ending::kRotated>
                                : row_pass_kernel<Team, kFlags..., Ending::kPlain>;
  } else {
    const bool flags[] = {!op.branch.values.empty(), !op.norm.gain.empty()};
    return flags[sizeof...(kFlags)] ? kernel_for<Team, kFlags..., true>(op)
                                    : kernel_for<Team, kFlags..., false>(op);
  }
}

}  // namespace

void run(const Device& device, const op::RowPass& op) {
  const unsigned lanes = 8 * ceil_div(op.x.cols, 256);
  if (lanes > 32) {
    return launch(device, kernel_for<WholeBlock>(op), {op.x.rows, round_up(lanes, 32)}, op);
  }
  const dim3 threads(std::bit_ceil(lanes), PartOfWarp::kMostThreads / std::bit_ceil(lanes));
  launch(device, kernel_for<PartOfWarp>(op), {ceil_div(op.x.rows, threads.y), threads}, op);
}

}  // namespace linocut::cuda
