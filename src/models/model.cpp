#include "models/model.h"

#include "core/fail.h"

namespace linocut {

Model::Model(const Family& family, const Blueprint& blueprint, FlowShift shift) : shift(shift) {
  for (const Part& part : family.parts) {
    Member& member = members_.emplace_back(
        part.role, WeightList(part.role == kVae ? blueprint.vae_type : DType::kBf16));
    if (part.role == kTransformer)
      member.weights.allow_prefixes({"model.diffusion_model.", "diffusion_model.", "transformer."});
    member.component = part.create(blueprint.config(part.role), member.weights);
  }
  side_multiple = cell_side();
  if (blueprint.partial) return;
  const auto check = [&](const char* role, const char* key, int found, int wanted) {
    if (blueprint.stand_in == role || found == wanted) return;
    fail("{}: its {} comes to {}, and the transformer needs {}. Use the model's own {}.",
         blueprint.config(role).origin(), key, found, wanted, title_of(role));
  };
  const auto& transformer = the<Transformer>();
  check(kTextEncoder, "hidden_size", the<TextEncoder>().width(), transformer.text_width);
  check(kVae, "latent_channels", the<Autoencoder>().latent_channels(), transformer.latent_channels);
  if (blueprint.vae_type == DType::kF32 && !the<Autoencoder>().offers_f32()) {
    fail("{}: this decoder runs in BF16 only, as its reference does. Leave out --vae-dtype.",
         blueprint.config(kVae).origin());
  }
}

const Model::Member& Model::member(std::string_view role) const {
  const auto found = std::ranges::find(members_, role, &Member::name);
  return found != members_.end() ? *found : **std::ranges::find(readers_, role, &Member::name);
}

LatentLayout Model::latent_layout(Grid image) const {
  const int factor = the<Autoencoder>().enlargement();
  const auto& transformer = the<Transformer>();
  return {transformer.latent_channels,
          {image.width / factor, image.height / factor},
          transformer.patch};
}

}  // namespace linocut
