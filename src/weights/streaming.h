#pragma once

#include "linocut/observer.h"
#include "weights/binding.h"

// Weights move in pieces of a few megabytes, on several threads, so no path holds a dense model.
namespace linocut {

// Some rows of a stored tensor, taken as a matrix.
struct Piece {
  const Binding* binding;
  int64_t first;
  int64_t rows;
  int64_t cols;
};

// The cuts depend on the bindings alone, so sums over pieces repeat on any machine.
std::vector<Piece> cut_into_pieces(std::span<const Binding> bindings);

// Calls work(index) for each of `count` pieces. An empty stage shows no progress.
void stream(int64_t count, std::string_view stage, Observer& observer,
            const std::function<void(int64_t)>& work);

// Calls visit(row in the piece, values) for a dense piece, smoothed and rotated.
void for_each_row(const Piece& piece, const std::function<void(int64_t, const float*)>& visit);

// NVFP4's global scale takes a pass of its own over each tensor that is to become FP4.
void find_fp4_scales(std::span<Binding> bindings, std::string_view stage, Observer& observer);

void require_finite(const Binding& binding, std::span<const float> values);
// Reads every value and scale, to the same end.
void require_finite(std::span<const Binding> bindings, Observer& observer);

// Fills a host tensor with the piece, converted or quantized to that tensor's type. Loading and
// writing both come through here, which is why they give the same bits.
void read_piece(const Piece& piece, const Tensor& to);

// A piece in host memory that lasts until this thread's next call. Its rows have no padding, and
// its values are finite.
Tensor read_packed(const Piece& piece, DType type);

}  // namespace linocut
