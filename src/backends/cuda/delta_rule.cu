// The state's columns never meet, so eight threads carry one through all the tokens, in registers.
// A block takes 32 columns of one head, and prepares their inputs a batch of tokens at a time.
#include "backends/cuda/kernels.h"
#include "backends/cuda/launch.cuh"
#include "backends/cuda/vectors.cuh"
#include "ops/elementwise.h"

namespace linocut::cuda {
namespace {

constexpr int kLanes = 8;
constexpr int kColumns = 32;
constexpr int kTokens = kColumns;  // so that the same eight threads prepare one token
constexpr int kShare = op::DeltaRule::kMaxDim / kLanes;

// A vector over the key's channels, as the threads of a column share it out.
using Direction = float4[kShare / 4][kLanes];

struct Batch {
  Direction queries[kTokens];
  Direction keys[kTokens];
  float values[kTokens][kColumns];
  op::DeltaRates rates[kTokens];
};

__device__ __forceinline__ void read_direction(const op::DeltaRule& op, int token, int slot,
                                               float length, Direction& to) {
  Float8 parts[kShare / 8] = {};
  float squares = 0;
  for (int part = 0; part < kShare / 8; ++part) {
    const int channel = (part * kLanes + threadIdx.x) * 8;
    if (channel < op.key_dim) {
      parts[part] = Float8::from_bf16(op.qkv.row<uint4>(token)[(slot * op.key_dim + channel) / 8]);
    }
    for (const float value : parts[part].at) squares += value * value;
  }
  const float factor = length * rsqrtf(reduce_lanes<kLanes>(squares, Sum()) + op::DeltaRule::kEps);
  for (int i = 0; i < kShare / 4; ++i) {
    const float* four = &parts[i / 2].at[i % 2 * 4];
    to[i][threadIdx.x] = {four[0] * factor, four[1] * factor, four[2] * factor, four[3] * factor};
  }
}

__device__ __forceinline__ float dot(const Direction& direction,
                                     const float4 (&state)[kShare / 4]) {
  float sums[kShare / 4];
  for (int i = 0; i < kShare / 4; ++i) {
    const float4 along = direction[i][threadIdx.x];
    sums[i] =
        along.x * state[i].x + along.y * state[i].y + along.z * state[i].z + along.w * state[i].w;
  }
  return reduce_lanes<kLanes>(sums[0] + sums[1] + (sums[2] + sums[3]), Sum());
}

__device__ __forceinline__ float advance(const Batch& batch, int token,
                                         float4 (&state)[kShare / 4]) {
  const auto [kept, strength] = batch.rates[token];
  const float error =
      strength * (batch.values[token][threadIdx.y] - kept * dot(batch.keys[token], state));
  for (int i = 0; i < kShare / 4; ++i) {
    const float4 key = batch.keys[token][i][threadIdx.x];
    state[i] = {kept * state[i].x + key.x * error, kept * state[i].y + key.y * error,
                kept * state[i].z + key.z * error, kept * state[i].w + key.w * error};
  }
  return dot(batch.queries[token], state);
}

__global__ __launch_bounds__(kLanes* kColumns) void delta_rule_kernel(
    const __grid_constant__ op::DeltaRule op) {
  __shared__ Batch batch;
  follow_previous_kernel();
  const int head = blockIdx.x % op.value_heads();
  const int key_head = head / (op.value_heads() / op.key_heads);
  const int skipped = blockIdx.x / op.value_heads() * kColumns;
  const int columns = min(kColumns, op.value_dim() - skipped);
  const int first_column = head * op.value_dim() + skipped;
  const int tokens = op.out.rows;
  float4 state[kShare / 4] = {};
  for (int first = 0; first < tokens; first += kTokens) {
    const int own = min(first + static_cast<int>(threadIdx.y), tokens - 1);
    read_direction(op, own, key_head, rsqrtf(op.key_dim), batch.queries[threadIdx.y]);
    read_direction(op, own, op.key_heads + key_head, 1, batch.keys[threadIdx.y]);
    for (int column = threadIdx.x; column < kColumns; column += kLanes) {
      const int from = 2 * op.key_heads * op.key_dim + first_column + min(column, columns - 1);
      batch.values[threadIdx.y][column] = op::load(op.qkv, own, from);
    }
    if (threadIdx.x == 0) batch.rates[threadIdx.y] = rates_of(op, own, head);
    __syncthreads();
    for (int token = 0; token < min(kTokens, tokens - first); ++token) {
      const float result = advance(batch, token, state);
      if (threadIdx.x == 0 && threadIdx.y < columns) {
        op::store(op.out, first + token, first_column + threadIdx.y, result);
      }
    }
    __syncthreads();
  }
}

}  // namespace

void run(const Device& device, const op::DeltaRule& op) {
  launch(device, delta_rule_kernel,
         {op.value_heads() * ceil_div(op.value_dim(), kColumns), dim3(kLanes, kColumns)}, op);
}

}  // namespace linocut::cuda
