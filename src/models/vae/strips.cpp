#include "models/vae/strips.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "models/layers.h"

namespace linocut::vae {
namespace {

// Ends a strip's pass at the first norm whose statistics are not known yet.
struct Measured {};

std::vector<float> mean_row(Context& context, const Tensor& x) {
  const Buffer mean = context.make(DType::kF32, 1, x.cols);
  context.run(op::MeanRow{x, mean});
  return context.download_floats(mean);
}

Buffer upload_row(Context& context, int64_t width, const std::function<float(int)>& value) {
  return context.upload(DType::kF32, 1, width, [&](int64_t, std::span<float> row) {
    for (int i = 0; i < width; ++i) row[i] = value(i);
  });
}

}  // namespace

// Of each channel.
struct Moments {
  std::vector<double> sums, squares;
  int64_t pixels = 0;

  // Squares are taken about the mean, since BF16 could not hold both.
  void add(Context& context, const Tensor& x) {
    const Buffer scratch = map(context, x, op::Function::kIdentity);
    const std::vector<float> means = mean_row(context, scratch);
    const Buffer centring = upload_row(context, x.cols, [&](int i) { return -means[i]; });
    context.run(op::Map{.x = x, .out = scratch, .bias = centring});
    context.run(op::Map{.x = scratch, .gain = scratch, .out = scratch});
    const std::vector<float> variances = mean_row(context, scratch);
    sums.resize(x.cols);
    squares.resize(x.cols);
    for (size_t i = 0; i < means.size(); ++i) {
      sums[i] += double{means[i]} * x.rows;
      squares[i] += (variances[i] + double{means[i]} * means[i]) * x.rows;
    }
    pixels += x.rows;
  }

  double of_group(const std::vector<double>& totals, int channel, int groups) const {
    const int width = totals.size() / groups;
    const auto first = totals.begin() + channel / width * width;
    return std::reduce(first, first + width) / (pixels * width);
  }
};

struct Strip::Statistics {
  struct Affine {
    std::vector<float> gains, biases;
  };

  std::vector<Affine> known;  // in the order of the norms
  Moments next;
  op::GroupNorm next_norm;

  void settle_next(Context& context) {
    Affine affine{context.download_floats(next_norm.gain), context.download_floats(next_norm.bias)};
    for (size_t i = 0; i < affine.gains.size(); ++i) {
      const double mean = next.of_group(next.sums, i, next_norm.groups);
      const double variance = next.of_group(next.squares, i, next_norm.groups) - mean * mean;
      affine.gains[i] /= std::sqrt(std::max(variance, 0.0) + next_norm.eps);
      affine.biases[i] -= mean * affine.gains[i];
    }
    known.push_back(std::move(affine));
    next = {};
  }
};

Strip::Strip(Statistics& statistics, Grid whole, int own_first, int own_end, int reach)
    : statistics_(statistics),
      first_(std::max(own_first - reach, 0)),
      grid_{whole.width, std::min(own_end + reach, whole.height) - first_},
      own_first_(own_first),
      own_rows_(own_end - own_first) {}

Tensor Strip::of(const Tensor& cells) const {
  return cells.slice_rows(int64_t{first_} * grid_.width, grid_.cells());
}

Tensor Strip::own_part(const Tensor& pixels) const {
  const int64_t per_row = pixels.rows / grid_.height;
  return pixels.slice_rows((own_first_ - first_) * per_row, own_rows_ * per_row);
}

void Strip::normalize(Context& context, const op::GroupNorm& norm) {
  if (norms_passed_ == statistics_.known.size()) {
    statistics_.next.add(context, own_part(norm.x));
    statistics_.next_norm = norm;
    throw Measured();
  }
  const Statistics::Affine& affine = statistics_.known[norms_passed_++];
  const Buffer gains = upload_row(context, norm.x.cols, [&](int i) { return affine.gains[i]; });
  const Buffer biases = upload_row(context, norm.x.cols, [&](int i) { return affine.biases[i]; });
  context.run(op::Map{.x = norm.x, .gain = gains, .out = norm.out, .bias = biases});
  if (norm.silu)
    context.run(op::Map{.x = norm.out, .function = op::Function::kSilu, .out = norm.out});
}

Buffer in_strips(Context& context, Grid grid, int strips, int reach,
                 const std::function<Buffer(Strip&)>& compute) {
  const int rows = ceil_div(grid.height, strips);
  Strip::Statistics statistics;
  Buffer image;
  while (true) {
    for (int first = 0; first < grid.height; first += rows) {
      Strip strip(statistics, grid, first, std::min(first + rows, grid.height), reach);
      try {
        const Buffer pixels = compute(strip);
        const int64_t per_row = pixels.rows / strip.grid().height;
        if (first == 0) image = context.make(pixels.type, grid.height * per_row, pixels.cols);
        const Tensor own = strip.own_part(pixels);
        context.run(op::Map{.x = own, .out = image.slice_rows(first * per_row, own.rows)});
      } catch (const Measured&) {
        continue;
      }
    }
    if (!image.empty()) return image;
    statistics.settle_next(context);
  }
}

}  // namespace linocut::vae
