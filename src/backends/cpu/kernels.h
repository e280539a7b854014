#pragma once

#include "ops/elementwise.h"

namespace linocut::cpu {

void run(const op::Linear& op);
void run(const op::GatedLinear& op);
void run(const op::QkvLinear& op);
void run(const op::Convolution& op);
void run(const op::PackPrefix& op);
void run(const op::Attention& op);
void run(const op::DeltaRule& op);
void run(const op::Softmax& op);
void run(const op::RowPass& op);
void run(const op::Expand& op);
void run(const op::GroupNorm& op);
void run(const op::MeanRow& op);

template <typename Elementwise>
void run(const Elementwise& op) {
  const Tensor& shape = extent(op);
#pragma omp parallel for
  for (int row = 0; row < shape.rows; ++row) {
    for (int col = 0; col < shape.cols; ++col) apply(op, row, col);
  }
}

void rotate_heads(const op::HeadRotation& rotation, const Tensor& qkv);

}  // namespace linocut::cpu
