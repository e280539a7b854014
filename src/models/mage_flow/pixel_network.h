#pragma once

#include "ops/context.h"
#include "weights/weight_list.h"

namespace linocut::mage_flow {

// The decoder's last stage: a narrow network that runs once for each pixel of each cell.
class PixelNetwork {
 public:
  static constexpr int kCellSide = 16;
  static constexpr int kCellPixels = kCellSide * kCellSide;

  void declare(WeightList& list, int cell_width, int width, int blocks);
  // From two descriptions of each cell to FP32 RGB.
  Buffer run(Context& context, const Tensor& content, const Tensor& style, Grid grid) const;

 private:
  struct Block {
    Tensor gain, bias;
    Layer modulation, in, out;
  };

  Buffer spread_content(Context& context, const Tensor& content) const;
  Buffer embed(Context& context, const Tensor& content) const;
  void run(Context& context, const Block& block, const Tensor& style, const Tensor& x) const;

  int width_ = 0;
  Layer content_, style_, embedder_, input_;
  std::vector<Block> blocks_;
  Tensor final_gain_;
  Layer final_linear_;
};

}  // namespace linocut::mage_flow
