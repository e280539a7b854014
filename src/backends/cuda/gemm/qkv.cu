#include "backends/cuda/gemm/kernel.cuh"
#include "backends/cuda/gemm/qkv_epilogue.cuh"
#include "backends/cuda/kernels.h"

namespace linocut::cuda {
namespace gemm {
namespace {

template <op::Pairing kPairing>
void run_qkv(const Device& device, const op::QkvLinear& op) {
  run<Shape<192, 128>, Shape<128, 128>, Shape<64, 128>>(
      device, matrix_problem(op.x, op.weight, op.out), QkvEpilogue<kPairing>{op});
}

}  // namespace
}  // namespace gemm

void run(const Device& device, const op::QkvLinear& op) {
  if (op.packed) {
    run_packed(device, op);
  } else if (op.rotation.heads.dim != gemm::kHeadDim) {
    run(device, op::Linear{.x = op.x, .layer = {op.weight}, .out = op.out});
    rotate_heads(device, op.rotation, op.out);
  } else if (op.rotation.rotary.pairing == op::Pairing::kAdjacent) {
    gemm::run_qkv<op::Pairing::kAdjacent>(device, op);
  } else {
    gemm::run_qkv<op::Pairing::kHalves>(device, op);
  }
}

}  // namespace linocut::cuda
