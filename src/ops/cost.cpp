#include "ops/cost.h"

#include <fmt/format.h>

#include <utility>

#include "ops/elementwise.h"

namespace linocut {
namespace {

template <typename... Tensors>
double bytes(const Tensors&... tensors) {
  return (static_cast<double>(tensors.rows * packed_bytes(tensors.type, tensors.cols)) + ...);
}

Cost product(std::string_view name, const Tensor& x, const Tensor& weight, const Tensor& out) {
  return {fmt::format("{} {} {}x{}x{}", name, name_of(x.type), x.rows, weight.rows, weight.cols),
          2.0 * x.rows * weight.rows * weight.cols, bytes(x, weight, out)};
}

Cost pass(std::string_view name, const Tensor& x, double moved) {
  return {fmt::format("{} {}x{}", name, x.rows, x.cols), 0, moved};
}

Cost cost(const op::Linear& op) { return product("linear", op.x, op.layer.weight, op.out); }
Cost cost(const op::GatedLinear& op) {
  return product("gated linear", op.x, op.layer.weight, op.out);
}
Cost cost(const op::QkvLinear& op) {
  return product(op.packed ? "packing qkv linear" : "qkv linear", op.x, op.layer.weight, op.out);
}
Cost cost(const op::Convolution& op) {
  constexpr const char* kNames[] = {"convolution", "upsample", "downsample"};
  return product(kNames[std::to_underlying(op.resampling)], op.x.slice_rows(0, op.places().cells()),
                 op.layer.weight, op.out);
}
Cost cost(const op::Attention& op) {
  return {
      fmt::format("{}attention {}x{}x{}", op.packed ? "8-bit " : "", op.out.rows, op.heads.queries,
                  op.heads.dim),
      (op.causal ? 2.0 : 4.0) * op.out.rows * (op.qkv.rows + op.prefix.heads.rows) * op.out.cols,
      bytes(op.qkv) / (op.packed ? 2 : 1) + bytes(op.out)};
}
Cost cost(const op::RowPass& op) {
  const Tensor& branch = op.branch.values;
  const char* name = op.norm.gain.empty() ? "quantize" : "norm";
  return pass(branch.empty() ? name : "add and norm", op.x, bytes(op.x, branch, branch, op.out));
}
Cost cost(const op::PackPrefix& op) {
  return pass("pack prefix", op.heads, bytes(op.heads, op.out.heads));
}
Cost cost(const op::Expand& op) { return pass("expand", op.out, bytes(op.weight, op.out)); }
Cost cost(const op::Softmax& op) { return pass("softmax", op.out, bytes(op.scores, op.out)); }
Cost cost(const op::GroupNorm& op) { return pass("group norm", op.x, bytes(op.x, op.out)); }
Cost cost(const op::DeltaRule& op) { return pass("delta rule", op.out, bytes(op.qkv, op.out)); }
Cost cost(const op::MeanRow& op) { return pass("mean row", op.x, bytes(op.x)); }
Cost cost(const auto& op) { return {"element-wise", 0, 2 * bytes(extent(op))}; }

}  // namespace

Cost cost_of(const Op& op) {
  return std::visit([](const auto& chosen) { return cost(chosen); }, op);
}

}  // namespace linocut
