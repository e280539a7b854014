#include <algorithm>
#include <cmath>
#include <functional>
#include <numbers>
#include <span>
#include <vector>

#include "backends/cpu/kernels.h"
#include "backends/cpu/vector_math.h"
#include "core/convert.h"

namespace linocut::cpu {
namespace {

constexpr int64_t kQueriesPerTask = 192;

void widen_all(const Tensor& from, std::vector<float>& to) {
  to.resize(from.rows * from.cols);
  for (int64_t row = 0; row < from.rows; ++row)
    widen(from.type, from.row(row), from.cols, &to[row * from.cols]);
}

// Calls take(first value, codes) for each run of values, which has a scale of its own.
void quantize_runs(std::span<const float> values, int64_t run, DType type,
                   const std::function<void(int64_t, const Tensor&)>& take) {
  thread_local std::vector<std::byte> codes;
  codes.resize(run);
  for (size_t first = 0; first < values.size(); first += run) {
    const int64_t count = std::min<int64_t>(run, values.size() - first);
    float scale = 0;
    const Tensor coded{type, 1, count, count, codes.data(), &scale};
    store_row(&values[first], coded, 0);
    take(first, coded);
  }
}

void round_in_runs(std::span<float> values, int64_t run, DType type) {
  quantize_runs(values, run, type, [&](int64_t first, const Tensor& coded) {
    widen(type, coded.data, coded.cols, &values[first]);
    scale_and_shift(&values[first], coded.cols, *coded.scales, nullptr, nullptr);
  });
}

// One token's head in a packed prefix.
struct PackedHead {
  std::byte codes[op::kHeadDim];
  float scale;

  static PackedHead& at(const op::Prefix& prefix, int64_t token, int slot) {
    return *reinterpret_cast<PackedHead*>(prefix.heads.row(token) +
                                          slot * op::Prefix::kPackedHeadBytes);
  }
};

// Puts one of the prefix's heads before the rows.
void prepend(const op::Prefix& prefix, int slot, int dim, DType packed_type,
             std::vector<float>& rows) {
  rows.insert(rows.begin(), prefix.heads.rows * dim, 0);
  for (int64_t token = 0; token < prefix.heads.rows; ++token) {
    float* to = &rows[token * dim];
    if (!prefix.is_packed()) {
      widen(DType::kBf16, prefix.heads.row<uint16_t>(token) + slot * dim, dim, to);
      continue;
    }
    const PackedHead& head = PackedHead::at(prefix, token, slot);
    widen(packed_type, head.codes, dim, to);
    scale_and_shift(to, dim, head.scale, nullptr, nullptr);
  }
}

// softmax(), with weights that are FP8 codes.
LINOCUT_VECTORIZED void coded_softmax(float* x, int64_t count, float scale) {
  const float largest = *std::max_element(x, x + count);
  const float to_code = scale * op::kCodesPerOctave * std::numbers::log2e_v<float>;
  for (int64_t i = 0; i < count; ++i) {
    const float code = (x[i] - largest) * to_code + op::kLargestWeightCode + 0.5F;
    x[i] = std::isnan(code) ? code : from_fp8(code > 0 ? static_cast<uint8_t>(code) : 0);
  }
  scale_and_shift(x, count, 1 / sum(x, count), nullptr, nullptr);
}

// By the given head's centre, or else by their own mean.
void centre(std::vector<float>& keys, const Tensor& centres, int head) {
  constexpr int kDim = op::kHeadDim;
  float shift[kDim] = {};
  if (centres.empty()) {
    for (size_t at = 0; at < keys.size(); at += kDim)
      scale_and_shift(shift, kDim, 1, nullptr, &keys[at]);
    scale_and_shift(shift, kDim, -1.0F * kDim / keys.size(), nullptr, nullptr);
  } else {
    std::ranges::transform(std::span(centres.row<float>(0) + head * kDim, kDim), shift,
                           std::negate());
  }
  for (size_t at = 0; at < keys.size(); at += kDim)
    scale_and_shift(&keys[at], kDim, 1, nullptr, shift);
}

void attend(const op::Attention& op, int head, int64_t first, int64_t count) {
  thread_local std::vector<float> queries, keys_or_values, scores;
  const op::Heads& heads = op.heads;
  const int64_t dim = heads.dim;
  const int key_head = heads.key_slot(head) - heads.first_key();
  const Tensor own = op.qkv.slice_rows(0, op.causal ? first + count : op.qkv.rows);
  const int64_t length = op.prefix.heads.rows + own.rows;
  const auto read_context = [&](int slot) {
    widen_all(own.slice_cols((heads.first_key() + slot) * dim, dim), keys_or_values);
  };
  const auto own_rows = [&](int slot) {
    return op.qkv.slice_rows(first, count).slice_cols(slot * dim, dim);
  };

  widen_all(own_rows(heads.query_slot(head)), queries);
  read_context(key_head);
  if (op.packed) {
    round_in_runs(queries, dim, DType::kInt8);
    centre(keys_or_values, op.prefix.key_centre, key_head);
    round_in_runs(keys_or_values, op::kPackedGroup * dim, DType::kInt8);
  }
  prepend(op.prefix, key_head, dim, DType::kInt8, keys_or_values);
  scores.resize(count * length);
  multiply({count, length, dim}, queries.data(), keys_or_values.data(), scores.data());
  for (int64_t r = 0; r < count; ++r) {
    float* row = &scores[r * length];
    const int64_t visible = op.causal ? op.prefix.heads.rows + first + r + 1 : length;
    (op.packed ? coded_softmax : softmax)(row, visible, 1 / std::sqrt(static_cast<float>(dim)));
    std::fill(row + visible, row + length, 0.0F);
  }
  std::vector<float>& mixed = queries;
  read_context(key_head + heads.keys);
  if (op.packed) round_in_runs(keys_or_values, own.rows * dim, DType::kFp8);
  prepend(op.prefix, key_head + heads.keys, dim, DType::kFp8, keys_or_values);
  multiply({count, dim, length, false}, scores.data(), keys_or_values.data(), mixed.data());
  if (heads.gated) {
    std::vector<float>& gates = scores;
    widen_all(own_rows(heads.query_slot(head) + 1), gates);
    for (size_t i = 0; i < gates.size(); ++i) mixed[i] *= op::sigmoid(gates[i]);
  }
  for (int64_t r = 0; r < count; ++r) {
    store_row(&mixed[r * dim], op.out.slice_cols(head * dim, dim), first + r);
  }
}

}  // namespace

void run(const op::PackPrefix& op) {
  constexpr int kDim = op::kHeadDim;
  const int keys = op.out.key_centre.cols / kDim;
  run(op::MeanRow{op.heads.slice_cols(0, keys * kDim), op.out.key_centre});
#pragma omp parallel for
  for (int slot = 0; slot < 2 * keys; ++slot) {
    const bool is_key = slot < keys;
    std::vector<float> values;
    widen_all(op.heads.slice_cols(slot * kDim, kDim), values);
    if (is_key) centre(values, op.out.key_centre, slot);
    quantize_runs(values, is_key ? op::kPackedGroup * kDim : values.size(),
                  is_key ? DType::kInt8 : DType::kFp8, [&](int64_t first, const Tensor& coded) {
                    for (int64_t at = 0; at < coded.cols; at += kDim) {
                      PackedHead& head = PackedHead::at(op.out, (first + at) / kDim, slot);
                      std::copy_n(coded.data + at, kDim, head.codes);
                      head.scale = *coded.scales;
                    }
                  });
  }
}

void run(const op::Attention& op) {
  const int64_t tokens = op.out.rows;
#pragma omp parallel for collapse(2) schedule(dynamic)
  for (int head = 0; head < op.heads.queries; ++head) {
    for (int64_t first = 0; first < tokens; first += kQueriesPerTask) {
      attend(op, head, first, std::min(kQueriesPerTask, tokens - first));
    }
  }
}

void run(const op::Softmax& op) {
#pragma omp parallel for
  for (int64_t row = 0; row < op.out.rows; ++row) {
    thread_local std::vector<float> values;
    widen_all(op.scores.slice_rows(row, 1), values);
    softmax(values.data(), op.out.cols, op.scale);
    store_row(values.data(), op.out, row);
  }
}

}  // namespace linocut::cpu
