#pragma once

#include <string_view>

#include "formats/stored.h"

// Other programs' quantized matrices: what their dialects build them with, and views of them. Each
// builder checks types and shapes, and fails with a message that names the weight.
namespace linocut {

// For a weight's data, scale or other `part` that is not as `expected`.
[[noreturn]] void refuse_part(const std::string& name, const StoredTensor& tensor,
                              std::string_view part, std::string_view expected);
// For scales that are used up in decoding, so that nothing later would see a NaN.
void read_finite(const std::string& name, const StoredTensor& scales, int64_t first,
                 std::span<float> to);

bool is_float(const StoredTensor& tensor);

// The same numbers in FP32, if they are F64 or wide integers. Any other tensor stays as it is.
StoredTensor narrowed(const StoredTensor& tensor);

// FP8 or INT8 codes. `scales` has one value or one for each row, in any shape and float type.
StoredTensor scaled_matrix(const std::string& name, StoredTensor codes,
                           const std::optional<StoredTensor>& scales);

struct BlockLayout {
  bool swizzled = false;   // block scales lie in the tensor cores' tiles of 128 rows by 4
  bool even_high = false;  // of two FP4 codes, the even column's is the high half of the byte
  int pad_to = 1;          // each row of block scales has a multiple of so many, before any swizzle
};

// Codes are bytes of [rows, columns / 2]. Block scales are bytes of any type and shape.
StoredTensor nvfp4_matrix(const std::string& name, const StoredTensor& codes,
                          const StoredTensor& block_scales,
                          const std::optional<StoredTensor>& global_scale, BlockLayout layout);
StoredTensor mxfp8_matrix(const std::string& name, const StoredTensor& codes,
                          const StoredTensor& block_scales, BlockLayout layout);

// These two need a matrix that has an encoding. With `divides`, the input is divided by the
// factors.
void set_smoothing(const std::string& name, StoredTensor& matrix, const StoredTensor& factors,
                   bool divides = false);
void set_rotation(const std::string& name, StoredTensor& matrix, int64_t group);

// The weight that a matrix stands for, in FP32. It reads by whole rows. A dense tensor stays as it
// is.
StoredTensor decoded(const StoredTensor& tensor);

// Along the first dimension.
StoredTensor slice_rows(const StoredTensor& tensor, int64_t first, int64_t count);

}  // namespace linocut
