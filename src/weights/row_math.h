#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "formats/stored.h"

// FP32 arithmetic on the host, for matrices that exist only a few rows at a time. No result depends
// on how the rows are cut.
namespace linocut {

// Takes the number of the first row, and whole rows.
using RowWriter = std::function<void(int64_t, std::span<float>)>;

// A matrix whose rows are written as they are read.
StoredTensor computed(std::string origin, Shape shape, RowWriter write);

// Working memory that its thread uses again, since fresh pages cost more than the arithmetic.
class Scratch : public std::span<float> {
 public:
  explicit Scratch(size_t count);
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  Scratch& zeroed();

 private:
  std::vector<float> memory_;
};

// to += factor * from
void add_scaled(float* to, const float* from, int64_t count, float factor);
// to += a * b, element by element
void add_products(float* to, const float* a, const float* b, int64_t count);
float sum_of_squares(const float* values, int64_t count);

// Adds rows of factor * left * right. It keeps `right` in memory, and reads `left` as it goes.
RowWriter product_adder(const StoredTensor& left, const StoredTensor& right, float factor);

}  // namespace linocut
