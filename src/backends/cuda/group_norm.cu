// Three kernels: moments of each part of the image, a gain and bias for each channel, and the map.
// Nothing is added atomically, so results repeat bit for bit.
#include <algorithm>

#include "backends/cuda/kernels.h"
#include "backends/cuda/launch.cuh"
#include "backends/cuda/vectors.cuh"
#include "ops/elementwise.h"

namespace linocut::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kMaxParts = 528;
constexpr int kBytesInFlight = 64;  // for each thread
static_assert(kThreads * 8 >= op::kMaxGroupNormChannels, "a block must span a pixel");

struct Workspace {
  float gains[op::kMaxGroupNormChannels];
  float biases[op::kMaxGroupNormChannels];
  // Sums and sums of squares, [parts, channels]. They are taken about the first pixel, so that a
  // mean far from zero does not swamp the variance.
  float2 moments[kMaxParts * op::kMaxGroupNormChannels];
};
static_assert(sizeof(Workspace) <= Device::kWorkspaceBytes);

// Eight channels lie in memory as a uint4 of BF16, or as a Float8.
__device__ __forceinline__ Float8 unpack(const uint4& stored) { return Float8::from_bf16(stored); }
__device__ __forceinline__ Float8 unpack(const Float8& stored) { return stored; }
__device__ __forceinline__ void pack(const Float8& values, uint4& to) { to = values.to_bf16(); }
__device__ __forceinline__ void pack(const Float8& values, Float8& to) { to = values; }

// A thread keeps to the same eight channels, and steps through the pixels.
template <typename Stored>
struct Walk {
  static constexpr int kInFlight = kBytesInFlight / sizeof(Stored);

  int vector, lane, lanes;

  __device__ explicit Walk(const Tensor& x) {
    const int vectors = x.cols / 8;
    vector = threadIdx.x % vectors;
    lane = threadIdx.x / vectors;
    lanes = kThreads / vectors;
  }

  // Walking backwards meets first the pixels that the walk before left in the cache.
  template <typename Visit>
  __device__ void for_each_pixel(const Tensor& x, bool backwards, Visit visit) const {
    if (lane >= lanes) return;
    const int pixels = x.rows;
    const auto pixel = [&](int index) { return backwards ? pixels - 1 - index : index; };
    const int span = lanes * kInFlight;
    for (int first = blockIdx.x * span + lane; first < pixels; first += gridDim.x * span) {
      Stored packed[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const int index = first + i * lanes;
        if (index < pixels) packed[i] = x.row<Stored>(pixel(index))[vector];
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const int index = first + i * lanes;
        if (index < pixels) visit(pixel(index), unpack(packed[i]));
      }
    }
  }
};

template <typename Stored>
__global__ __launch_bounds__(kThreads, 4) void moments_kernel(const Tensor x, Workspace* work) {
  __shared__ float2 by_thread[kThreads * 8];
  follow_previous_kernel();
  const Walk<Stored> walk(x);
  const Float8 origin = unpack(x.row<Stored>(0)[walk.vector]);
  float2 moments[8] = {};
  walk.for_each_pixel(x, true, [&](int, const Float8& values) {
    for (int i = 0; i < 8; ++i) {
      const float value = values.at[i] - origin.at[i];
      moments[i].x += value;
      moments[i].y += value * value;
    }
  });
  for (int i = 0; i < 8; ++i) by_thread[threadIdx.x * 8 + i] = moments[i];
  __syncthreads();
  for (int channel = threadIdx.x; channel < x.cols; channel += kThreads) {
    float2 total = {};
    for (int lane = 0; lane < walk.lanes; ++lane) {
      total.x += by_thread[lane * x.cols + channel].x;
      total.y += by_thread[lane * x.cols + channel].y;
    }
    work->moments[blockIdx.x * x.cols + channel] = total;
  }
}

// A block for each group.
__global__ __launch_bounds__(1024) void affine_kernel(const op::GroupNorm op, int parts,
                                                      Workspace* work) {
  __shared__ double partials[2][32];
  follow_previous_kernel();
  const int width = op.x.cols / op.groups;
  const int first = blockIdx.x * width;
  double sum = 0;
  double squares = 0;
  for (int index = threadIdx.x; index < parts * width; index += blockDim.x) {
    const int channel = first + index % width;
    const float2 moments = work->moments[index / width * op.x.cols + channel];
    const double origin = op::load(op.x, 0, channel);
    const double pixels = index < width ? op.x.rows : 0;  // counted once for each channel
    sum += moments.x + pixels * origin;
    squares += moments.y + 2 * origin * moments.x + pixels * origin * origin;
  }
  const double count = static_cast<double>(op.x.rows) * width;
  const double mean = reduce_block(sum, Sum(), 0.0, partials[0]) / count;
  const double variance = reduce_block(squares, Sum(), 0.0, partials[1]) / count - mean * mean;
  for (int channel = first + threadIdx.x; channel < first + width; channel += blockDim.x) {
    const float gain = rsqrt(fmax(variance, 0.0) + op.eps) * op.gain.row<float>(0)[channel];
    work->gains[channel] = gain;
    work->biases[channel] = op.bias.row<float>(0)[channel] - mean * gain;
  }
}

template <typename Stored>
__global__ __launch_bounds__(kThreads, 4) void map_kernel(const op::GroupNorm op, Workspace* work) {
  follow_previous_kernel();
  const Walk<Stored> walk(op.x);
  const Float8 gain = Float8::load(work->gains + walk.vector * 8);
  const Float8 bias = Float8::load(work->biases + walk.vector * 8);
  walk.for_each_pixel(op.x, false, [&](int pixel, Float8 values) {
    for (int i = 0; i < 8; ++i) {
      const float value = values.at[i] * gain.at[i] + bias.at[i];
      values.at[i] = op.silu ? silu(value) : value;
    }
    pack(values, op.out.row<Stored>(pixel)[walk.vector]);
  });
}

template <typename Stored>
void normalize(const Device& device, const op::GroupNorm& op) {
  auto* work = static_cast<Workspace*>(device.workspace);
  const int64_t pixels_at_once = kThreads / (op.x.cols / 8) * Walk<Stored>::kInFlight;
  const int parts = std::min<int64_t>(kMaxParts, ceil_div(op.x.rows, pixels_at_once));
  launch(device, moments_kernel<Stored>, {parts, kThreads}, op.x, work);
  launch(device, affine_kernel, {op.groups, 1024}, op, parts, work);
  launch(device, map_kernel<Stored>, {parts, kThreads}, op, work);
}

}  // namespace

void run(const Device& device, const op::GroupNorm& op) {
  (op.x.type == DType::kF32 ? normalize<Float8> : normalize<uint4>)(device, op);
}

}  // namespace linocut::cuda
