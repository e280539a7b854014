#include "backends/cuda/gemm/linear_epilogue.cuh"
#include "backends/cuda/kernels.h"

namespace linocut::cuda {
namespace gemm {
namespace {

void run_linear(const Device& device, const Problem& problem, const op::Linear& op) {
  if (op.x.type == DType::kF32) return run_in_f32(device, problem, op);
  run<LinearShapes>(device, problem, LinearEpilogue<false>{op});
}

}  // namespace
}  // namespace gemm

void run(const Device& device, const op::Linear& op) {
  gemm::run_linear(device, gemm::matrix_problem(op.x, op.layer.weight, op.out), op);
}

void run(const Device& device, const op::Convolution& op) {
  const gemm::Problem problem{op.x,        op.layer.weight,    static_cast<int>(op.out.cols),
                              op.places(), op.taps_per_side(), op.phases_per_side(),
                              op.stride()};
  gemm::run_linear(device, problem, {op.x, op.layer, op.out, op.accumulate});
}

}  // namespace linocut::cuda
