#pragma once

#include "catalog/open_model.h"

namespace linocut {

// The sizes that a request's pictures pass through.
struct Framing {
  Grid drawn;
  Grid content;  // the part of that, from its corner, which is the picture
  Grid output;
  std::vector<Grid> references;  // for the VAE
};

// From the pictures' headers. Refuses pictures that the model, or each other, rule out.
Framing frame(const OpenModel& model, const Request& request);

// Within what rounding a side could change.
bool is_same_shape(Grid a, Grid b);

}  // namespace linocut
