#include "models/products.h"

#include "ops/elementwise.h"

namespace linocut {
namespace {

// What an operation needs of a layer, for one input. A weight that is stored in another type is
// expanded for this one use.
class Ready {
 public:
  Ready(Context& context, const Layer& layer, const Tensor& bias, const Tensor& input)
      : adapter_(context.adapter_of(layer)), bias_(bias) {
    if (adapter_ != nullptr) {
      reduced_ = context.make(input.rows, adapter_->down.rows);
      context.run(op::Linear{input, {adapter_->down}, reduced_});
    }
    if (LayerHooks* hooks = context.hooks()) hooks->see_input(context, layer, input);
    const Tensor stored = context.fetch(layer.weight);
    if (stored.type == input.type) {
      weight_ = Buffer(stored);
    } else {
      weight_ = context.make(input.type, stored.rows, stored.cols);
      context.run(op::Expand{stored, weight_});
    }
  }

  // Calls visit(first output, layer) for runs of outputs that have few enough low-rank terms. Only
  // the modulations of many blocks have more than one run.
  void for_each_run(const std::function<void(int64_t, const Affine&)>& visit) const {
    Affine run{weight_, bias_};
    int64_t first = 0;
    for (size_t i = 0; adapter_ != nullptr && i < adapter_->parts.size(); ++i) {
      const auto& [up, first_output, first_rank] = adapter_->parts[i];
      if (run.term_count == LowRank::kMostTerms) {
        visit(first, run.outputs(first, first_output - first));
        first = first_output;
        run.term_count = 0;
      }
      run.terms[run.term_count++] = {reduced_.slice_cols(first_rank, up.cols), up, first_output};
    }
    visit(first, run.outputs(first, weight_.rows - first));
  }

 private:
  const Adapter* adapter_;
  Tensor bias_;
  Buffer reduced_;
  Buffer weight_;
};

// Calls visit(first output, input, layer) for each piece that the layer runs in.
void for_each_piece(Context& context, const Layer& layer, const Tensor& input,
                    const std::function<void(int64_t, const Tensor&, const Affine&)>& visit) {
  if (layer.segments.empty()) {
    Ready(context, layer, layer.bias, input).for_each_run([&](int64_t first, const Affine& run) {
      visit(first, input, run);
    });
  }
  int64_t first = 0;
  for (size_t i = 0; i < layer.segments.size(); ++i) {
    const Layer& segment = layer.segments[i];
    const Tensor bias = layer.bias.slice_cols(first, segment.weight.rows);
    const Buffer own = layer.input.copies() > 1
                           ? Buffer(input.slice_rows(i * input.rows, input.rows))
                           : input_for(context, segment, Buffer(input));
    Ready(context, segment, bias, own).for_each_run([&](int64_t, const Affine& run) {
      visit(first, own, run);
    });
    first += segment.weight.rows;
  }
}

}  // namespace

Buffer input_for(Context& context, const Layer& layer, op::RowPass pass) {
  Buffer input = context.make(layer.input.type, pass.x.rows * layer.input.copies(), pass.x.cols);
  pass.out = input;
  input.rows = pass.x.rows;
  pass.form = layer.input;
  context.run(pass);
  return input;
}

Buffer input_for(Context& context, const Layer& layer, Buffer x) {
  const auto& [type, smoothing, rotation] = layer.input;
  if (type != x.type || !smoothing.empty() || rotation > 1)
    x = input_for(context, layer, op::RowPass{.x = x});
  return x;
}

void run_product(Context& context, const Layer& layer, const Tensor& input, const op::Linear& op) {
  for_each_piece(context, layer, input, [&](int64_t first, const Tensor& x, const Affine& piece) {
    const int64_t count = piece.weight.rows;
    context.run(op::Linear{x, piece, op.out.slice_cols(first, count), op.accumulate,
                           op.gate.slice_cols(first, count), op.gelu});
  });
}

void run_product(Context& context, const Layer& layer, const Tensor& input,
                 const op::GatedLinear& op) {
  for_each_piece(context, layer, input, [&](int64_t first, const Tensor& x, const Affine& piece) {
    if (first == 0 && piece.weight.rows == op.out.cols)
      return context.run(op::Linear{x, piece, op.out});
    context.run(op::GatedLinear{x, piece, op.out, op.gating, /*only_b=*/first > 0});
  });
}

void run_product(Context& context, const Layer& layer, const Tensor& input, op::QkvLinear op) {
  for_each_piece(context, layer, input, [&](int64_t first, const Tensor& x, const Affine& piece) {
    op.x = x;
    op.layer = piece;
    if (layer.segments.empty()) return context.run(op);
    const Tensor out = op.out.slice_rows(0, x.rows).slice_cols(first, piece.weight.rows);
    if (first + out.cols == op.out.cols) {
      context.run(op::Linear{x, piece, out});
      return context.run(appending(op));
    }
    op::HeadRotation rotation = op.rotation;
    (first == 0 ? rotation.heads.keys : rotation.heads.queries) = 0;
    context.run(op::QkvLinear{x, piece, rotation, out});
  });
}

}  // namespace linocut
