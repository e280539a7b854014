#include "sampling/loop.h"

#include "core/fail.h"

namespace linocut {
namespace {

// Under Euler this is the same as putting the noised source back after each step. It also holds
// between the stages of other samplers, and shows in previews.
void steer(Context& context, const Surroundings& around, const Tensor& x, float sigma,
           const Tensor& velocity) {
  const Buffer change = context.make(DType::kF32, x.rows, x.cols);
  context.run(
      op::WeightedSum{change, {}, 3, {x, around.source, velocity}, {1 / sigma, -1 / sigma, -1}});
  context.run(op::Map{.x = change, .gain = around.kept, .out = velocity, .bias = velocity});
}

}  // namespace

void Predictor::predict(Context& context, Pass pass, const Tensor& latent,
                        const Tensor& velocity) const {
  denoiser->embed(context, latent, pass);
  for (int block = 0; block < depth; ++block) {
    if (pass.prompt == 0 || !std::ranges::contains(negative_skips, block))
      denoiser->block(context, block, pass);
  }
  denoiser->head(context, pass, velocity);
}

Buffer follow(Context& context, const Plan& plan, const Predictor& predictor, Buffer noise,
              const Surroundings& around) {
  std::vector<Buffer> slots;
  slots.push_back(std::move(noise));
  while (std::ssize(slots) < plan.slots)
    slots.push_back(context.make(DType::kF32, slots[0].rows, slots[0].cols));
  const Fault fault(context);
  int done = around.steps_before;
  if (done == 0) context.progress("denoise", done, around.steps);
  for (const auto& [kind, to, terms, sigma, prompt] : plan.moves) {
    op::WeightedSum sum{slots[to], fault.flag()};
    if (terms.size() > op::WeightedSum::kMostTerms)
      throw std::logic_error("a sampler's sum is too long");
    for (const auto& [slot, weight] : terms) {
      sum.terms[sum.count] = slots[slot];
      sum.weights[sum.count++] = weight;
    }
    if (kind == Plan::Move::kPredict) {
      predictor.predict(context, {{}, sigma, prompt}, sum.terms[0], sum.out);
      if (!around.kept.empty()) steer(context, around, sum.terms[0], plan.sigmas[sigma], sum.out);
    }
    if (kind == Plan::Move::kAdd) context.run(sum);
    if (kind == Plan::Move::kDraw && !context.is_rehearsal()) around.draw_noise(sum.out);
    if (kind == Plan::Move::kShow && around.show) {
      const Buffer clean = context.make(sum.out.rows, sum.out.cols);
      sum.out = clean;
      context.run(sum);
      around.show(done + 1, clean, fault);
    }
    if (kind != Plan::Move::kEndStep) continue;
    if (fault.raised()) {
      fail(
          "the latent is not finite after step {} of {}, so there is no picture. The weights may "
          "be damaged: download or quantize them again, or lower --cfg.",
          done + 1, around.steps);
    }
    context.progress("denoise", ++done, around.steps);
    // The slots are there from the start, and no later step takes more.
    if (context.is_rehearsal()) break;
  }
  return std::move(slots[plan.result]);
}

}  // namespace linocut
