#pragma once

#include "checkpoint/binding.h"
#include "linocut/observer.h"

// Weights move in pieces of a few megabytes, on several threads, so no path holds a dense model.
namespace linocut {

// Some rows of a stored tensor, taken as a matrix.
struct Piece {
  const Binding* binding;
  int64_t first;
  int64_t rows;
  int64_t cols;
};

// `type_of` gives the type that a binding's pieces will have, and so sets their size.
void for_each_piece(std::span<const Binding> bindings, DType (*type_of)(const Binding&),
                    std::string_view stage, Observer& observer,
                    const std::function<void(const Piece&)>& work);

// Fills a host tensor with the piece, converted or quantized to that tensor's type. Loading and
// writing both come through here, which is why they give the same bits.
void read_piece(const Piece& piece, const Tensor& to);

}  // namespace linocut
