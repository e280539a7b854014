#pragma once

#include "generate/framing.h"
#include "generate/recent.h"
#include "image/mask.h"

// A request's pictures, read and brought to size.
namespace linocut {

// What an image starts from.
struct Canvas {
  Framing framing;
  Image image;         // of the size that is drawn
  std::string digest;  // of that
  // The rest are empty without a mask.
  std::vector<float> kept;  // 1 or 0, for each cell of the latent
  Image source;             // of the output's size, as is the mask
  Mask mask;
  int fade = 0;

  // From what was drawn to the output.
  Image finish(const Image& drawing) const;
};

struct ReferenceViews : Editor::Views {
  std::string digest;      // of both
  std::string parameters;  // that linocut drew it with, if it did
};

// Keeps those of the latest request.
class PictureCache {
 public:
  std::shared_ptr<const Canvas> canvas_for(const Model& model, const Request& request,
                                           const Framing& framing, Observer& observer);
  std::shared_ptr<const ReferenceViews> views_of(const Model& model, const Input& input, Grid size);

 private:
  Recent<Canvas> canvases_{1};
  Recent<ReferenceViews> views_{10};
};

}  // namespace linocut
