#include "generate/pictures.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "image/input.h"

namespace linocut {
namespace {

std::string name_of(Grid size) { return fmt::format(" {}x{} ", size.width, size.height); }

// Its middle, with the shape of `size`.
Image cropped_like(Image image, Grid size) {
  if (is_same_shape(size_of(image), size)) return image;
  const double factor = std::min(1.0 * image.width / size.width, 1.0 * image.height / size.height);
  const auto scaled = [&](int side) { return std::max<int>(std::lround(side * factor), 1); };
  const Grid part{scaled(size.width), scaled(size.height)};
  return window_of(image, part, {(image.width - part.width) / 2, (image.height - part.height) / 2});
}

Image at_size(Image image, Grid size) {
  return size_of(image) == size ? std::move(image) : resized(image, size);
}

Image as_drawn(const Image& image, const Framing& framing) {
  return window_of(resized(image, framing.content), framing.drawn);
}

std::vector<float> kept_cells(const Model& model, const Mask& mask) {
  const Grid cells = model.latent_layout(mask.size).grid;
  const int side = mask.size.width / cells.width;
  const int step = model.masks_by_corner ? side : 1;
  std::vector<float> kept(cells.cells(), 1);
  for (int y = 0; y < mask.size.height; y += step) {
    for (int x = 0; x < mask.size.width; x += step) {
      if (mask.at(x, y)) kept[y / side * cells.width + x / side] = 0;
    }
  }
  return kept;
}

Canvas make_canvas(const Model& model, const Request& request, const Framing& framing) {
  Image source = cropped_like(read_image(request.image), framing.output);
  Canvas canvas{framing, as_drawn(source, framing)};
  if (!model.the<Autoencoder>().has_alpha()) canvas.image = over_white(std::move(canvas.image));
  canvas.digest = digest_of(canvas.image);
  if (request.mask.empty()) return canvas;

  Image mask =
      cropped_like(plain_mask(read_image(request.mask), request.mask_has_holes), framing.output);
  canvas.kept = kept_cells(model, threshold(as_drawn(mask, framing)));
  if (!std::ranges::contains(canvas.kept, 0))
    fail_for(request.mask, "marks nothing to repaint, or too little. Paint that part white.");
  canvas.source = at_size(std::move(source), framing.output);
  canvas.mask = threshold(at_size(std::move(mask), framing.output));
  canvas.fade = ceil_div(model.the<Autoencoder>().enlargement() * int64_t{framing.output.width},
                         framing.content.width);
  return canvas;
}

}  // namespace

Image Canvas::finish(const Image& drawing) const {
  Image image = at_size(window_of(drawing, framing.content), framing.output);
  if (!kept.empty()) restore(image, source, mask, fade);
  return image;
}

std::shared_ptr<const Canvas> PictureCache::canvas_for(const Model& model, const Request& request,
                                                       const Framing& framing, Observer& observer) {
  const Grid source = size_of(request.image);
  if (!is_same_shape(source, framing.output))
    observer.notice(fmt::format("the picture is{}and is cropped to the shape of {}x{}.",
                                name_of(source), framing.output.width, framing.output.height));
  if (framing.content.cells() < framing.output.cells()) {
    observer.notice(
        fmt::format("the picture is drawn at{}and enlarged to {}x{}. Give a size to choose.",
                    name_of(framing.content), framing.output.width, framing.output.height));
  }
  const std::string key =
      fmt::format("{}{}{}{} {}", digest_of(request.image), name_of(framing.content),
                  name_of(framing.output), digest_of(request.mask), request.mask_has_holes);
  return canvases_.use(key, [&] { return make_canvas(model, request, framing); });
}

std::shared_ptr<const ReferenceViews> PictureCache::views_of(const Model& model, const Input& input,
                                                             Grid size) {
  return views_.use(digest_of(input) + name_of(size), [&] {
    const Image image = read_image(input);
    ReferenceViews views{model.editor()->views_of(image, size), "", image.parameters};
    views.digest = digest_of(views.for_vae) + digest_of(views.for_tower);
    return views;
  });
}

}  // namespace linocut
