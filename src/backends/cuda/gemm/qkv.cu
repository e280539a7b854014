#include "backends/cuda/gemm/kernel.cuh"
#include "backends/cuda/gemm/qkv_epilogue.cuh"
#include "backends/cuda/kernels.h"
#include "ops/elementwise.h"

namespace linocut::cuda {
namespace gemm {
namespace {

template <op::Pairing kPairing>
void run_qkv(const Device& device, const op::QkvLinear& op) {
  run<HeadShapes>(device, matrix_problem(op.x, op.layer.weight, op.out), QkvEpilogue<kPairing>{op});
}

}  // namespace
}  // namespace gemm

void run(const Device& device, const op::QkvLinear& op) {
  if (op.packed) return run_packed(device, op);
  op::QkvLinear own = op;
  own.out.rows = op.x.rows;
  const op::HeadRotation& rotation = op.rotation;
  if (rotation.heads.dim != op::kHeadDim || rotation.heads.gated || rotation.key_gain.empty() ||
      rotation.rotary.interleaved || rotation.rotary.frequencies.cols != op::kHeadDim / 2) {
    run(device, op::Linear{op.x, op.layer, own.out});
    rotate_heads(device, rotation, own.out);
  } else if (rotation.rotary.pairing == op::Pairing::kAdjacent) {
    gemm::run_qkv<op::Pairing::kAdjacent>(device, own);
  } else {
    gemm::run_qkv<op::Pairing::kHalves>(device, own);
  }
  run(device, appending(op));
}

}  // namespace linocut::cuda
