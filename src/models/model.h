#pragma once

#include <list>

#include "models/components.h"
#include "models/editor.h"
#include "models/family.h"
#include "models/schedule.h"

namespace linocut {

// A latent of [channels, height, width], which the denoiser sees as a row for each square patch.
struct LatentLayout {
  int channels = 0;
  Grid grid;
  int patch = 1;

  int64_t size() const { return channels * grid.cells(); }
  Grid patches() const { return {grid.width / patch, grid.height / patch}; }
  int features() const { return channels * patch * patch; }

  // Calls visit(feature, index in the latent) over one patch. Channels vary fastest.
  void for_each_feature(int64_t token, auto visit) const {
    const int64_t corner = (token / patches().width * grid.width + token % patches().width) * patch;
    for (int cell = 0; cell < patch * patch; ++cell) {
      const int64_t pixel = corner + cell / patch * grid.width + cell % patch;
      for (int channel = 0; channel < channels; ++channel) {
        visit(cell * channels + channel, channel * grid.cells() + pixel);
      }
    }
  }
};

// A family's components, checked against each other, and how its reference uses them.
class Model {
 public:
  struct Member {
    std::string name;  // its role
    WeightList weights;
    std::unique_ptr<Component> component;
  };

  Model(const Family& family, const Blueprint& blueprint, FlowShift shift);
  virtual ~Model() = default;

  const std::list<Member>& members() const { return members_; }
  // For one of the family's readers, which from then on is a member too.
  void add(std::unique_ptr<Member> reader) { readers_.push_back(std::move(reader)); }
  const Member& member(std::string_view role) const;
  template <typename Role>
  const Role& the() const {
    return static_cast<const Role&>(*member(Role::kRole).component);
  }

  // Of a patch, in pixels.
  int cell_side() const { return the<Autoencoder>().enlargement() * the<Transformer>().patch; }
  int most_tokens() const { return dropped_tokens + the<Transformer>().longest_text; }
  LatentLayout latent_layout(Grid image) const;
  Buffer encode(Context& context, std::span<const int32_t> tokens,
                std::span<const Inset> insets = {}) const {
    return the<TextEncoder>().encode(
        context, tokens, dropped_of(tokens, insets.empty() ? 0 : insets[0].token), insets);
  }
  // `first_picture` is a token's place, or 0 with no pictures.
  virtual int dropped_of(std::span<const int32_t> /*tokens*/, int /*first_picture*/) const {
    return dropped_tokens;
  }

  virtual const Editor* editor() const { return nullptr; }
  virtual std::string apply_template(const std::string& prompt) const = 0;
  // Its own noise levels under this shift, and a zero. Steps that would coincide may be merged.
  virtual std::vector<double> sigmas(int steps, double factor) const {
    return shift.apply(even_levels(steps), factor);
  }

  FlowShift shift;
  std::string likely_variant;  // that the configs point to, if they do
  DType noise = DType::kF32;   // PyTorch draws other values in BF16
  bool truncates_pixels = false;
  bool masks_by_corner = false;  // a cell is repainted if its first pixel is, and not if any is
  int side_multiple;
  int dropped_tokens = 0;  // of the template, which never reach the transformer
  int fixed_steps = 0;     // if the model comes with one schedule
  // The blocks that the negative pass leaves out, if its reference can.
  std::optional<std::vector<int>> usual_skips;

 private:
  std::list<Member> members_;
  std::vector<std::unique_ptr<Member>>
      readers_;  // apart, since other threads may be reading the rest
};

template <typename Kind>
std::unique_ptr<Model> create(const Family& family, const Blueprint& blueprint) {
  return std::make_unique<Kind>(family, blueprint);
}

}  // namespace linocut
