// A warp takes one row of the weight.
#include "backends/cuda/kernels.h"
#include "backends/cuda/launch.cuh"
#include "backends/cuda/vectors.cuh"
#include "core/blocks.h"

namespace linocut::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = 32 * kWarps;
constexpr int kInFlight = 8;  // loads for each thread

// Calls visit(index, eight bytes) for this thread's share of a row.
template <typename Visit>
__device__ __forceinline__ void for_each_load(const uint2* row, int count, Visit visit) {
  for (int first = threadIdx.x % 32; first < count; first += 32 * kInFlight) {
    uint2 loaded[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + 32 * i < count) loaded[i] = row[first + 32 * i];
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + 32 * i < count) visit(first + 32 * i, loaded[i]);
    }
  }
}

__device__ __forceinline__ void expand_fp8(const op::Expand& op, int row) {
  const float scale = op.weight.scales[row];
  for_each_load(op.weight.row<uint2>(row), (op.weight.cols + 7) / 8, [&](int index, uint2 codes) {
    const float2 a = unpack_fp8(codes.x), b = unpack_fp8(codes.x >> 16);
    const float2 c = unpack_fp8(codes.y), d = unpack_fp8(codes.y >> 16);
    op.out.row<uint4>(row)[index] = Float8{{a.x, a.y, b.x, b.y, c.x, c.y, d.x, d.y}}.to_bf16(scale);
  });
}

// Four FP4 codes select from a table of eight magnitudes. Where a code's sign bit is set, prmt
// gives the selected byte's own sign instead, which is zero.
__device__ __forceinline__ uint32_t look_up(uint2 table, uint32_t codes) {
  uint32_t positive, negative;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(positive) : "r"(table.x), "r"(table.y), "r"(codes));
  asm("prmt.b32 %0, %1, %2, %3;"
      : "=r"(negative)
      : "r"(table.x), "r"(table.y), "r"(codes ^ 0x8888));
  return ((positive | 0x80808080) - negative) ^ 0x80808080;
}

// The same in FP8, where the sign is a bit of its own. The second prmt gives 0xFF where it is set,
// and 0x80 elsewhere.
__device__ __forceinline__ uint32_t look_up_fp8(uint2 table, uint32_t codes) {
  uint32_t signs;
  asm("prmt.b32 %0, %1, %1, %2;" : "=r"(signs) : "r"(0x80808080), "r"(codes));
  return __byte_perm(table.x, table.y, codes & 0x7777) | (signs << 7 & 0x80808080);
}

template <bool kToFp8>
__device__ __forceinline__ void expand_fp4(const op::Expand& op, int row) {
  const int blocks = op.weight.cols / kFp4Block;
  const uint8_t* block_scales = op.weight.row<uint8_t>(row) + op.weight.cols / 2;
  unsigned largest = 0;
#pragma unroll 8
  for (int i = threadIdx.x % 32; i < blocks; i += 32)
    largest = max(largest, unsigned{block_scales[i]});
  const Fp4Expansion expansion(__reduce_max_sync(kWholeWarp, largest), kToFp8);
  if (threadIdx.x % 32 == 0) op.out.scales[row] = op.weight.scales[row] * expansion.step();

  for_each_load(op.weight.row<uint2>(row), blocks, [&](int block, uint2 codes) {
    const float scale = unpack_fp8(block_scales[block]).x;
    const auto four = [&](int first) {
      const auto value = [&](int i) {
        return first + i == 0 ? 0 : expansion.scaled(first + i, scale);
      };
      return kToFp8 ? pack_fp8(value(0), value(1), value(2), value(3))
                    : pack_bytes(to_int8(value(0)), to_int8(value(1)), to_int8(value(2)),
                                 to_int8(value(3)));
    };
    const uint2 table{four(0), four(4)};
    const auto select = [&](uint32_t some) {
      return (kToFp8 ? look_up_fp8 : look_up)(table, some);
    };
    op.out.row<uint4>(row)[block] = {select(codes.x), select(codes.x >> 16), select(codes.y),
                                     select(codes.y >> 16)};
  });
}

template <DType kType>
__device__ __forceinline__ void expand_blocks(const op::Expand& op, int row) {
  constexpr int kAtOnce = 4;
  const float scale = op.weight.scales[row];
  const int cols = op.weight.cols;
  for (int first = threadIdx.x % 32 * 8; first < cols; first += 256 * kAtOnce) {
    uint4 expanded[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      Float8 values;
      blocks::read_eight<kType>(op.weight.row<uint8_t>(row), cols, min(first + 256 * i, cols - 8),
                                values.at);
      expanded[i] = values.to_bf16(scale);
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (first + 256 * i < cols) op.out.row<uint4>(row)[first / 8 + 32 * i] = expanded[i];
    }
  }
}

template <DType kFrom, DType kTo>
__global__ __launch_bounds__(kThreads) void expand_kernel(const __grid_constant__ op::Expand op) {
  follow_previous_kernel();
  // From the end, so that the rows which the product reads first are the last to enter the cache.
  const int row = op.weight.rows - 1 - (blockIdx.x * kWarps + threadIdx.x / 32);
  if (row < 0) return;
  if constexpr (kTo != DType::kBf16) {
    expand_fp4<kTo == DType::kFp8>(op, row);
  } else if constexpr (kFrom == DType::kFp8) {
    expand_fp8(op, row);
  } else {
    expand_blocks<kFrom>(op, row);
  }
}

}  // namespace

void run(const Device& device, const op::Expand& op) {
  using enum DType;
  auto kernel = op.out.type == kFp8 ? expand_kernel<kFp4, kFp8> : expand_kernel<kFp4, kInt8>;
  if (op.out.type == kBf16) {
    blocks::with_type(op.weight.type, [&]<DType kType>() { kernel = expand_kernel<kType, kBf16>; });
  }
  launch(device, kernel, {ceil_div(op.weight.rows, kWarps), kThreads}, op);
}

}  // namespace linocut::cuda
