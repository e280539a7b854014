#include "linocut/pipeline.h"

#include <gtest/gtest.h>

#include <atomic>
#include <chrono>
#include <map>
#include <random>
#include <thread>
#include <utility>

#include "catalog/location.h"
#include "formats/containers/safetensors.h"
#include "hash/digest.h"
#include "linocut/error.h"
#include "linocut/verify.h"

namespace linocut {
namespace {

std::string write_adapter(const std::string& layer, const std::map<std::string, Shape>& shapes) {
  const fs::path path =
      fs::path(testing::TempDir()) / (layer + shapes.begin()->first + ".safetensors");
  std::vector<SafetensorsWriter::Entry> entries;
  entries.reserve(shapes.size());
  for (const auto& [suffix, shape] : shapes)
    entries.push_back({layer + suffix, DType::kF32, shape});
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

std::string write_lora(const std::string& layer, int64_t outputs, int64_t inputs) {
  return write_adapter(layer, {{".lora_A.weight", {4, inputs}}, {".lora_B.weight", {outputs, 4}}});
}

// Counts each stage's ends, and may cancel at the start of one.
class Stages final : public Observer {
 public:
  std::map<std::string, int, std::less<>> finished;
  std::string cancel_at;
  std::atomic<bool> cancelling = false;

  void progress(std::string_view stage, int64_t done, int64_t total) override {
    if (done == total) ++finished[std::string(stage)];
    if (!cancel_at.empty() && stage.starts_with(cancel_at)) cancelling = true;
  }
  bool cancelled() const override { return cancelling; }
  int loads() { return finished["load the rest"]; }
};

std::vector<uint8_t> draw(Pipeline& pipeline, const std::vector<Lora>& loras = {}) {
  return pipeline
      .generate({.prompt = "a red circle", .width = 32, .height = 32, .steps = 2, .loras = loras})
      .image.pixels;
}

PipelineOptions briefly_calibrated(Scheme scheme) {
  PipelineOptions options{{"demo"}, {scheme}};
  options.quantization.calibration = {{"a red circle", "a blue square"}, 32, 1};
  return options;
}

// These run on a card if there is one.
TEST(Pipeline, SwapsLorasBetweenRequestsAndForgetsThem) {
  Stages watcher;
  Pipeline pipeline({{"demo"}, {Scheme::kFp8}}, watcher);
  const Lora in_transformer{write_lora("transformer.layers.0.attention.to_v", 384, 384)};
  const Lora in_encoder{write_lora("text_encoder.layers.0.mlp.up_proj", 256, 128)};

  const auto plain = draw(pipeline);
  const auto first = draw(pipeline, {in_transformer});
  const auto second = draw(pipeline, {in_encoder});
  EXPECT_NE(first, plain);
  EXPECT_NE(second, plain);
  EXPECT_EQ(draw(pipeline), plain);
  EXPECT_EQ(draw(pipeline, {in_transformer}), first);
  EXPECT_THROW(draw(pipeline, {in_encoder, {write_lora("transformer.no_such_layer", 8, 8)}}),
               Error);
  EXPECT_EQ(draw(pipeline), plain);
  EXPECT_EQ(draw(pipeline, {in_encoder}), second);
  EXPECT_EQ(watcher.loads(), 1);
}

TEST(Pipeline, MergesAndUnmergesWithoutCalibratingAgain) {
  Stages watcher;
  Pipeline pipeline(briefly_calibrated(Scheme::kNvfp4), watcher);
  const Lora lokr{
      write_adapter("transformer.layers.0.attention.to_v",
                    {{".lokr_w1", {4, 4}}, {".lokr_w2", {96, 96}}, {".diff_b", {384}}})};
  const Lora table{write_lora("text_encoder.embed_tokens", 360, 128)};
  const Lora lora{write_lora("transformer.layers.1.attention.to_v", 384, 384)};

  const auto plain = draw(pipeline);
  const int calibrations = watcher.finished["calibrate"];
  const auto merged = draw(pipeline, {lokr});
  EXPECT_NE(merged, plain);
  EXPECT_NE(draw(pipeline, {lokr, lora}), merged);
  EXPECT_EQ(watcher.loads(), 2) << "a plain LoRA merges nothing";
  EXPECT_NE(draw(pipeline, {table}), plain);

  watcher.cancel_at = "load";
  EXPECT_THROW(draw(pipeline, {lokr}), Cancelled);
  watcher.cancel_at.clear();
  watcher.cancelling = false;
  EXPECT_EQ(draw(pipeline, {lokr}), merged);
  EXPECT_EQ(draw(pipeline), plain);
  EXPECT_GT(calibrations, 0);
  EXPECT_EQ(watcher.finished["calibrate"], calibrations);
}

TEST(Pipeline, GoesOnAfterACancelledStart) {
  Observer silent;
  PipelineOptions options = briefly_calibrated(Scheme::kFp8Calibrated);
  const fs::path file = Location::resolve("demo", silent).path() / "text_encoder/model.safetensors";
  options.source.sha256[file] = sha256_of(file, silent);
  Pipeline undisturbed(options, silent);

  Stages watcher;
  Pipeline pipeline(options, watcher);
  watcher.cancelling = true;
  for (const char* stage : {"", "calibrate", "load transformer", "load the rest"}) {
    watcher.cancel_at = stage;
    EXPECT_THROW(draw(pipeline), Cancelled) << stage;
    std::this_thread::sleep_for(std::chrono::milliseconds(50));  // so that the hashing sees it
    watcher.cancelling = false;
  }
  watcher.cancel_at.clear();
  EXPECT_EQ(draw(pipeline), draw(undisturbed));
}

TEST(Pipeline, GoesOnAfterCancelledHashing) {
  Stages watcher;
  PipelineOptions options{{"demo"}};
  const fs::path file =
      Location::resolve("demo", watcher).path() / "text_encoder/model.safetensors";
  for (const bool right : {true, false}) {
    options.source.sha256[file] = right ? sha256_of(file, watcher) : std::string(64, '0');
    Pipeline pipeline(options, watcher);
    watcher.cancelling = true;
    EXPECT_THROW(pipeline.load(), Cancelled);
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    watcher.cancelling = false;
    if (right) {
      EXPECT_NO_THROW(pipeline.load());
      continue;
    }
    for (int attempt = 0; attempt < 2; ++attempt) EXPECT_THROW(pipeline.load(), Error);
  }
}

TEST(Pipeline, LeavesItsProcessAbleToVerify) {
  Observer silent;
  Pipeline pipeline({{"demo"}}, silent);
  draw(pipeline);
  const fs::path checkpoint = fs::path(testing::TempDir()) / "verified";
  quantize({{"demo"}, {Scheme::kFp8}}, checkpoint, /*replace=*/true, silent);
  const Verification found = verify({.checkpoint = checkpoint,
                                     .against = ModelSource{"demo"},
                                     .prompts = {"a red circle"},
                                     .request = {.width = 32, .height = 32, .steps = 2}},
                                    silent);
  EXPECT_GT(found.velocity_error.value(), 0);
}

TEST(Pipeline, CountsCalibrationAsLoading) {
  struct : Observer {
    void progress(std::string_view stage, int64_t, int64_t) override {
      if (stage == "calibrate" && !std::exchange(slept, true))
        std::this_thread::sleep_for(std::chrono::seconds(1));
    }
    bool slept = false;
  } slow;
  Pipeline pipeline(briefly_calibrated(Scheme::kFp8Calibrated), slow);
  pipeline.load();
  EXPECT_GT(pipeline.usage().load_s, 1);
}

TEST(Pipeline, StopsStreamingAfterALargeRequestWithoutThrashing) {
  const Request small{.prompt = "a", .width = 32, .height = 32};
  const Request large{.prompt = "a", .width = 256, .height = 256};
  Stages watcher;
  // The largest limit, in whole steps, under which the large one streams.
  PipelineOptions options{.source = {"demo"}, .device = "cpu", .memory_limit = 320'000'000};
  const auto streams = [](Pipeline& pipeline, const Request& request) {
    pipeline.load(request);
    return !pipeline.usage().streamed_bytes.empty();
  };
  for (;; *options.memory_limit -= 4'000'000) {
    Pipeline trial(options, watcher);
    if (streams(trial, large)) break;
  }

  Pipeline pipeline(options, watcher);
  EXPECT_FALSE(streams(pipeline, small));
  EXPECT_TRUE(streams(pipeline, large));
  EXPECT_FALSE(streams(pipeline, small));
  const int loads = watcher.loads();
  for (int i = 0; i < 8; ++i) {
    pipeline.load(large);
    pipeline.load(small);
  }
  EXPECT_EQ(watcher.loads(), loads + 1);
  EXPECT_FALSE(streams(pipeline, small));
}

}  // namespace
}  // namespace linocut
