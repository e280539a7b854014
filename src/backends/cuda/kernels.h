#pragma once

#include "backends/cuda/device.h"
#include "ops/ops.h"

namespace linocut::cuda {

void run(const Device& device, const op::Linear& op);
void run(const Device& device, const op::GatedLinear& op);
void run(const Device& device, const op::QkvLinear& op);
void run(const Device& device, const op::Convolution& op);
void run(const Device& device, const op::PackPrefix& op);
void run(const Device& device, const op::Attention& op);
void run(const Device& device, const op::DeltaRule& op);
void run(const Device& device, const op::Softmax& op);
void run(const Device& device, const op::RowPass& op);
void run(const Device& device, const op::Expand& op);
void run(const Device& device, const op::GroupNorm& op);
void run(const Device& device, const op::MeanRow& op);
void run(const Device& device, const op::Map& op);
void run(const Device& device, const op::DepthwiseConvolution& op);
void run(const Device& device, const op::Windows& op);
void run(const Device& device, const op::Spread& op);
void run(const Device& device, const op::WeightedSum& op);
void run(const Device& device, const op::Condense& op);
void run(const Device& device, const op::FromPixels& op);
void run(const Device& device, const op::ToPixels& op);

void run_packed(const Device& device, const op::QkvLinear& op);
void rotate_heads(const Device& device, const op::HeadRotation& rotation, const Tensor& qkv);

}  // namespace linocut::cuda
