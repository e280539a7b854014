#include <algorithm>
#include <vector>

#include "backends/cpu/kernels.h"
#include "backends/cpu/vector_math.h"
#include "core/convert.h"

namespace linocut::cpu {
namespace {

// Returns what the row's scale is multiplied by.
LINOCUT_VECTORIZED float expand_fp4(const uint8_t* __restrict codes, int64_t cols, bool to_fp8,
                                    uint8_t* to) {
  const uint8_t* block_scales = codes + cols / 2;
  const Fp4Expansion expansion(*std::max_element(block_scales, block_scales + cols / kFp4Block),
                               to_fp8);
  for (int64_t block = 0; block < cols / kFp4Block; ++block) {
    uint8_t table[16];
    for (int code = 0; code < 16; ++code) {
      table[code] = expansion.expand(code, from_fp8(block_scales[block]));
    }
    for (int64_t i = block * kFp4Block / 2; i < (block + 1) * kFp4Block / 2; ++i) {
      to[2 * i] = table[codes[i] & 15];
      to[2 * i + 1] = table[codes[i] >> 4];
    }
  }
  return expansion.step();
}

}  // namespace

void run(const op::Expand& op) {
  const Tensor& weight = op.weight;
#pragma omp parallel for
  for (int64_t row = 0; row < weight.rows; ++row) {
    if (is_quantized(op.out.type)) {
      op.out.scales[row] =
          weight.scales[row] * expand_fp4(weight.row<uint8_t>(row), weight.cols,
                                          op.out.type == DType::kFp8, op.out.row<uint8_t>(row));
      continue;
    }
    thread_local std::vector<float> values;
    values.resize(weight.cols);
    widen(weight.type, weight.row(row), weight.cols, values.data());
    scale_and_shift(values.data(), weight.cols, weight.scales[row], nullptr, nullptr);
    store_row(values.data(), op.out, row);
  }
}

}  // namespace linocut::cpu
