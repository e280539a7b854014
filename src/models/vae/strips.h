#pragma once

#include "ops/context.h"

// Works through an image in horizontal strips, which takes less memory. Strips overlap by all that
// their convolutions see, and group norms use the whole image's statistics, so only rounding
// differs.
namespace linocut::vae {

class Strip {
 public:
  struct Statistics;

  Strip(Statistics& statistics, Grid whole, int own_first, int own_end, int reach);

  // Overlap included.
  Grid grid() const { return grid_; }
  int first_row() const { return first_; }
  // Its part of a tensor that has a row for each cell of the whole.
  Tensor of(const Tensor& cells) const;
  void normalize(Context& context, const op::GroupNorm& norm);
  // The part of one of its own tensors, of any enlargement, that no other strip answers for.
  Tensor own_part(const Tensor& pixels) const;

 private:
  Statistics& statistics_;
  int first_;
  Grid grid_;
  int own_first_, own_rows_;
  size_t norms_passed_ = 0;
};

// `compute` takes a strip to pixels, each of which depends on `reach` rows of the grid above
// and below it. Each group norm in it costs one more pass over the strips, as far as that norm.
Buffer in_strips(Context& context, Grid grid, int strips, int reach,
                 const std::function<Buffer(Strip&)>& compute);

}  // namespace linocut::vae
