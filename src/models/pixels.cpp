#include "models/pixels.h"

#include "core/parallel.h"
#include "image/checks.h"

namespace linocut {
namespace {

void upload_levels(Context& context, std::span<const uint8_t> levels, const Tensor& to) {
  const Buffer bytes = context.make(DType::kU8, 1, to.rows * to.cols);
  context.upload_bytes(bytes.with_cols(to.cols), levels);
  context.run(op::FromPixels{bytes.with_cols(to.cols), to});
}

}  // namespace

void upload_pixels(Context& context, const Image& image, int64_t first, const Tensor& to) {
  upload_levels(context, std::span(image.pixels).subspan(first * kRgb), to.slice_cols(0, kRgb));
  if (to.cols == kRgb) return;
  const std::vector<uint8_t> opaque(image.alpha.empty() ? to.rows : 0, UINT8_MAX);
  upload_levels(context, image.alpha.empty() ? opaque : std::span(image.alpha).subspan(first),
                to.slice_cols(kRgb, 1));
}

Buffer upload_squares(Context& context, const Image& image, int side, int copies, int group_side) {
  const Grid squares{image.width / side, image.height / side};
  Buffer rows = context.make(squares.cells(), kRgb * copies * side * side);
  std::vector<uint8_t> levels(context.is_rehearsal() ? 0 : rows.rows * rows.cols);
  parallel_for(levels.size() / rows.cols, worker_count(), [&](int64_t index, int /*worker*/) {
    const auto [across, down] = place_of_square(index, squares, group_side);
    uint8_t* to = &levels[index * rows.cols];
    for (size_t line = 0; line < kRgb * copies * side; ++line) {
      const size_t pixel = (down * side + line % side) * image.width + across * side;
      const uint8_t* from = &image.pixels[pixel * kRgb + line / side / copies];
      for (int x = 0; x < side; ++x) *to++ = from[x * kRgb];
    }
  });
  upload_levels(context, levels, rows);
  return rows;
}

}  // namespace linocut
