#include "weights/delta.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

namespace linocut {
namespace {

using enum Role;

float gain(float magnitude, float squared_norm) {
  return magnitude / (std::sqrt(squared_norm) + std::numeric_limits<float>::epsilon());
}

StoredTensor transposed(const StoredTensor& matrix) {
  const std::vector<float> values = matrix.read_all();
  const auto [rows, cols] = std::pair(matrix.shape[0], matrix.shape[1]);
  std::vector<float> turned(values.size());
  for (int64_t i = 0; i < rows * cols; ++i) turned[i % cols * rows + i / cols] = values[i];
  return in_memory(matrix.origin, {cols, rows}, std::move(turned));
}

StoredTensor product(const Change& change, Role left, Role right, float factor = 1) {
  return computed(change.origin, {change[left].shape[0], change[right].shape[1]},
                  [add = product_adder(change[left], change[right], factor)](int64_t first,
                                                                             std::span<float> to) {
                    std::ranges::fill(to, 0.0F);
                    add(first, to);
                  });
}

RowWriter matrix_adder(const StoredTensor& matrix, float factor) {
  return [=](int64_t first, std::span<float> to) {
    const Scratch rows(to.size());
    matrix.read_floats(first * matrix.shape[1], rows);
    add_scaled(to.data(), rows.data(), to.size(), factor);
  };
}

RowWriter hadamard_adder(const StoredTensor& a, const StoredTensor& b) {
  return [=](int64_t first, std::span<float> to) {
    const Scratch of_a(to.size());
    const Scratch of_b(to.size());
    a.read_floats(first * a.shape[1], of_a);
    b.read_floats(first * b.shape[1], of_b);
    add_products(to.data(), of_a.data(), of_b.data(), to.size());
  };
}

RowWriter kronecker_adder(const StoredTensor& outer, const StoredTensor& inner, float factor) {
  return [=](int64_t first, std::span<float> to) {
    const int64_t blocks = outer.shape[1];
    const auto [height, width] = std::pair(inner.shape[0], inner.shape[1]);
    const Scratch factors(blocks);
    float* next = to.data();
    for (const int64_t end = first + to.size() / (blocks * width); first < end;) {
      const int64_t count = std::min(end - first, height - first % height);
      const Scratch rows(count * width);
      outer.read_floats(first / height * blocks, factors);
      inner.read_floats(first % height * width, rows);
      for (int64_t row = 0; row < count; ++row) {
        for (int64_t block = 0; block < blocks; ++block, next += width)
          add_scaled(next, &rows[row * width], width, factor * factors[block]);
      }
      first += count;
    }
  };
}

std::vector<RowWriter> terms_of(const Change& change, float strength) {
  const float scale = strength * change.scale;
  const auto matrix = [&](Role whole, Role left, Role right) {
    return change.has(whole) ? change[whole] : product(change, left, right);
  };
  std::vector<RowWriter> terms;
  if (change.has(kUp)) terms.push_back(product_adder(change[kUp], change[kDown], scale));
  if (change.has(kEmbeddingA)) {
    terms.push_back(
        product_adder(transposed(change[kEmbeddingA]), transposed(change[kEmbeddingB]), scale));
  }
  if (change.has(kOuter) || change.has(kOuterLeft)) {
    terms.push_back(kronecker_adder(matrix(kOuter, kOuterLeft, kOuterRight),
                                    matrix(kInner, kInnerLeft, kInnerRight), scale));
  }
  if (change.has(kFirstLeft)) {
    terms.push_back(hadamard_adder(product(change, kFirstLeft, kFirstRight, scale),
                                   product(change, kSecondLeft, kSecondRight)));
  }
  for (const Role role : {kDifference, kReplacement, kScaledDifference}) {
    if (change.has(role))
      terms.push_back(matrix_adder(change[role], role == kScaledDifference ? scale : strength));
  }
  return terms;
}

}  // namespace

Delta::Delta(const Change& change, float strength, std::span<const StoredTensor> weight)
    : cols_(change.shape[1]), strength_(strength) {
  // A magnitude belongs to the terms at full strength.
  const float of_terms = change.has(kMagnitude) ? 1 : strength;
  terms_ = terms_of(change, of_terms);
  if (change.has(kReplacement)) replaced_ = of_terms;
  if (!change.has(kMagnitude)) return;
  magnitudes_ = change[kMagnitude].read_all();
  by_column_ = change[kMagnitude].shape != Shape{change.shape[0], 1};
  if (by_column_) divide_by_column_norms(weight);
}

void Delta::divide_by_column_norms(std::span<const StoredTensor> weight) {
  constexpr int64_t kRows = 16;
  std::vector<float> squares(cols_);
  int64_t above = 0;
  for (const StoredTensor& part : weight) {
    for (int64_t first = 0; first < part.shape[0]; first += kRows) {
      const Scratch rows(std::min(kRows, part.shape[0] - first) * cols_);
      const Scratch changed(rows.size());
      part.read_floats(first * cols_, rows);
      std::copy_n(rows.data(), rows.size(), changed.data());
      add_terms(above + first, rows, changed);
      for (size_t at = 0; at < rows.size(); at += cols_)
        add_products(squares.data(), &changed[at], &changed[at], cols_);
    }
    above += part.shape[0];
  }
  for (int64_t col = 0; col < cols_; ++col)
    magnitudes_[col] = strength_ * gain(magnitudes_[col], squares[col]);
}

void Delta::add_terms(int64_t first, std::span<const float> weight, std::span<float> to) const {
  if (replaced_ != 0) add_scaled(to.data(), weight.data(), to.size(), -replaced_);
  for (const RowWriter& add_term : terms_) add_term(first, to);
}

void Delta::add(int64_t first, std::span<const float> weight, std::span<float> to) const {
  if (magnitudes_.empty()) return add_terms(first, weight, to);
  const Scratch changed(to.size());
  std::ranges::copy(weight, changed.data());
  add_terms(first, weight, changed);
  add_scaled(to.data(), weight.data(), to.size(), -strength_);
  for (size_t at = 0; at < to.size(); at += cols_, ++first) {
    if (by_column_) {
      add_products(&to[at], &changed[at], magnitudes_.data(), cols_);
    } else {
      add_scaled(&to[at], &changed[at], cols_,
                 strength_ * gain(magnitudes_[first], sum_of_squares(&changed[at], cols_)));
    }
  }
}

}  // namespace linocut
