#include "linocut/pipeline.h"

#include <gtest/gtest.h>

#include <random>

#include "checkpoint/safetensors.h"
#include "linocut/error.h"

namespace linocut {
namespace {

std::string write_lora(const std::string& layer, int64_t outputs, int64_t inputs) {
  constexpr int64_t kRank = 4;
  const fs::path path = fs::path(testing::TempDir()) / (layer + ".safetensors");
  const std::vector<SafetensorsWriter::Entry> entries{
      {layer + ".lora_A.weight", DType::kF32, {kRank, inputs}},
      {layer + ".lora_B.weight", DType::kF32, {outputs, kRank}}};
  fs::remove(path);
  const SafetensorsWriter file(File::create(path, path), entries, {});
  std::mt19937 random(1);
  std::normal_distribution<float> normal(0, 0.2F);
  for (const auto& entry : entries) {
    std::vector<float> values(element_count(entry.shape));
    for (float& value : values) value = normal(random);
    file.write(entry.name, 0, std::as_bytes(std::span(values)));
  }
  return path;
}

// On a card if there is one.
TEST(Pipeline, SwapsLorasBetweenRequestsAndForgetsThem) {
  Observer silent;
  Pipeline pipeline({{"demo"}, {Scheme::kInt8}}, silent);
  const auto draw = [&](const std::vector<Lora>& loras) {
    return pipeline.generate({.prompt = "a red circle", .steps = 2, .loras = loras}).image.pixels;
  };
  const Lora in_transformer{write_lora("transformer.layers.0.attention.to_v", 384, 384)};
  const Lora in_encoder{write_lora("text_encoder.layers.0.mlp.up_proj", 256, 128)};

  const auto plain = draw({});
  const auto first = draw({in_transformer});
  const auto second = draw({in_encoder});
  EXPECT_NE(first, plain);
  EXPECT_NE(second, plain);
  EXPECT_EQ(draw({}), plain);
  EXPECT_EQ(draw({in_transformer}), first);
  EXPECT_THROW(draw({in_encoder, {write_lora("transformer.no_such_layer", 8, 8)}}), Error);
  EXPECT_EQ(draw({}), plain);
  EXPECT_EQ(draw({in_encoder}), second);
}

}  // namespace
}  // namespace linocut
