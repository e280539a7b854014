#include "generate/framing.h"

#include <algorithm>
#include <cmath>

#include "core/fail.h"
#include "image/input.h"

namespace linocut {
namespace {

constexpr int kMostAspect = 32;
constexpr int kLeastReferenceSize = 32;
constexpr int kMostReferenceSize = 4096;
constexpr int kLongestSide = 1 << 16;

Grid checked_size_of(const Input& input) {
  const Grid size = size_of(input);
  if (std::max(size.width, size.height) > kMostAspect * int64_t{std::min(size.width, size.height)})
    fail_for(input,
             fmt::format("is {}x{}, and one side may be at most {} times the other. Crop it.",
                         size.width, size.height, kMostAspect));
  return size;
}

void check_references(const OpenModel& model, const Request& request) {
  const int most = model.nearest_variant().most_references;
  if (most == 0 && !request.references.empty()) {
    fail(
        "{} does not edit by instruction. Start from the picture with -i and a strength, or choose "
        "a model or --variant that edits.",
        model.nearest_variant().name);
  }
  if (std::ssize(request.references) > most)
    fail("{} references are not possible. Give up to {}.", request.references.size(), most);
  if (!request.reference_size) return;
  if (request.references.empty()) fail("a reference size needs a reference. Give one with -r.");
  if (*request.reference_size < kLeastReferenceSize || *request.reference_size > kMostReferenceSize)
    fail("a reference size of {} is not possible. Choose from {} to {}.", *request.reference_size,
         kLeastReferenceSize, kMostReferenceSize);
}

void check_source(const Request& request) {
  if (request.image.empty() && (request.strength || !request.mask.empty()))
    fail("a {} needs a picture to start from. Give one with -i.",
         request.strength ? "strength" : "mask");
  if (request.strength && !(*request.strength >= 0.001 && *request.strength <= 1))
    fail("a strength of {} is not possible. Choose from 0.001 to 1.", *request.strength);
  for (const auto& side : {request.width, request.height}) {
    if (!request.image.empty() && side && (*side < 1 || *side > kLongestSide))
      fail("a side of {} is not possible.", *side);
  }
}

// A side that is not given follows from the other, by the usual size's shape.
Grid given_or(const Request& request, Grid usual, int multiple) {
  const auto scaled = [&](int side, int given, int of) {
    return multiple * static_cast<int>(std::clamp<double>(
                          std::round(1.0 * side * given / of / multiple), 1, kLongestSide));
  };
  return {request.width    ? *request.width
          : request.height ? scaled(usual.width, *request.height, usual.height)
                           : usual.width,
          request.height  ? *request.height
          : request.width ? scaled(usual.height, *request.width, usual.width)
                          : usual.height};
}

// A model draws nonsense far beyond the sizes that it knows, and slowly.
Grid within(const TrainedSizes& trained, Grid size, int multiple) {
  const auto side_of = [&](double width, double height) {
    return trained.by_area ? std::sqrt(width * height) : std::max(width, height);
  };
  if (side_of(round_up(size.width, multiple), round_up(size.height, multiple)) <= trained.most_side)
    return size;
  const double factor = std::min(trained.most_side / side_of(size.width, size.height), 1.0);
  const auto reduced = [&](int side) {
    return multiple * std::max<int>(side * factor / multiple + 1e-6, 1);
  };
  return {reduced(size.width), reduced(size.height)};
}

}  // namespace

bool is_same_shape(Grid a, Grid b) {
  return std::abs(std::log(1.0 * a.width * b.height / a.height / b.width)) < 0.03;
}

Framing frame(const OpenModel& model, const Request& request) {
  check_references(model, request);
  check_source(request);
  const int multiple = model.model().side_multiple;
  const Editor* editor = request.references.empty() ? nullptr : model.model().editor();
  std::vector<Grid> references;
  for (const Input& reference : request.references)
    references.push_back(checked_size_of(reference));

  Framing framing;
  if (request.image.empty()) {
    framing.drawn =
        editor != nullptr
            ? given_or(request, editor->usual_size(references, request.reference_size), multiple)
            : Grid{request.width.value_or(model.side()), request.height.value_or(model.side())};
    framing.content = framing.output = framing.drawn;
  } else {
    const Grid source = checked_size_of(request.image);
    if (const Grid mask = request.mask.empty() ? source : size_of(request.mask);
        !is_same_shape(mask, source)) {
      fail_for(
          request.mask,
          fmt::format("is {}x{}, and the picture is {}x{}. Give a mask of the picture's shape.",
                      mask.width, mask.height, source.width, source.height));
    }
    framing.output = given_or(request, source, 1);
    const auto padded = [&](Grid size) {
      return Grid{static_cast<int>(round_up(size.width, multiple)),
                  static_cast<int>(round_up(size.height, multiple))};
    };
    const bool is_given = request.width || request.height;
    // An edit fills all that is drawn with its reference, so there the source must too.
    framing.content = editor != nullptr
                          ? (is_given ? padded(framing.output)
                                      : editor->usual_size({&source, 1}, request.reference_size))
                      : is_given ? framing.output
                                 : within(model.nearest_variant().trained, source, multiple);
    framing.drawn = padded(framing.content);
  }
  for (const Grid reference : references)
    framing.references.push_back(
        editor->size_for_vae(reference, framing.drawn, request.reference_size));
  return framing;
}

}  // namespace linocut
