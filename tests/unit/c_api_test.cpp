#include <gtest/gtest.h>

#include <numeric>

#include "linocut/linocut.h"
#include "linocut/pipeline.h"

namespace {

struct Watcher {
  int steps = 0;
  int stop_after = -1;
  std::string notice;
};

TEST(CInterface, TakesPixelsAsThePipelineDoes) {
  linocut::Image source{32, 48, std::vector<uint8_t>(32 * 48 * 3)};
  linocut::Image mask = source;
  std::iota(source.pixels.begin(), source.pixels.end(), 0);
  std::fill_n(mask.pixels.begin(), 32 * 16 * 3, 255);
  const linocut_image given[] = {{32, 48, source.pixels.data()}, {32, 48, mask.pixels.data()}};
  const linocut_option strength{"strength", "0.5"};
  linocut_request request{.prompt = "a red circle",
                          .seed = 9,
                          .settings = &strength,
                          .setting_count = 1,
                          .image = &given[0],
                          .mask = &given[1]};
  linocut_pipeline* pipeline = nullptr;
  linocut_image* image = nullptr;
  linocut_array* latent = nullptr;
  ASSERT_EQ(linocut_open("demo", nullptr, 0, nullptr, &pipeline), LINOCUT_OK);
  ASSERT_EQ(linocut_generate(pipeline, &request, &image), LINOCUT_OK);
  ASSERT_EQ(linocut_encode_image(pipeline, &given[0], &latent), LINOCUT_OK);
  linocut_image* refused = nullptr;
  request.references = given;
  request.reference_count = 1;
  EXPECT_EQ(linocut_generate(pipeline, &request, &refused), LINOCUT_FAILED);
  EXPECT_TRUE(std::string(linocut_error()).contains("does not edit"));
  linocut_close(pipeline);

  linocut::Observer silent;
  linocut::Pipeline own({{"demo"}}, silent);
  const linocut::Input pixels{.pixels = std::make_shared<linocut::Image>(source)};
  const linocut::Image expected =
      own.generate({.prompt = "a red circle",
                    .seed = 9,
                    .image = pixels,
                    .strength = 0.5,
                    .mask = {.pixels = std::make_shared<linocut::Image>(mask)}})
          .image;
  EXPECT_TRUE(std::equal(expected.pixels.begin(), expected.pixels.end(), image->rgb));
  EXPECT_EQ(expected.pixels.back(), source.pixels.back());
  const linocut::Array mean = own.encode_image(pixels);
  EXPECT_TRUE(std::equal(mean.values.begin(), mean.values.end(), latent->values));
  linocut_free_image(image);
  linocut_free_array(latent);
}

// On a card if there is one.
TEST(CInterface, CancelsReportsAndGivesThePipelinesPixels) {
  Watcher watcher;
  const linocut_observer observer{
      [](void* user, const char* stage, int64_t done, int64_t) -> int {
        auto& own = *static_cast<Watcher*>(user);
        return std::string(stage) == "denoise" && done > 0 && ++own.steps == own.stop_after;
      },
      [](void* user, const char* message) { static_cast<Watcher*>(user)->notice = message; },
      &watcher};
  linocut_pipeline* pipeline = nullptr;
  const linocut_option unknown{"speed", "high"};
  ASSERT_EQ(linocut_open("demo", &unknown, 1, nullptr, &pipeline), LINOCUT_FAILED);
  EXPECT_TRUE(std::string(linocut_error()).starts_with("\"speed\" is not an option"));
  ASSERT_EQ(linocut_open("demo", nullptr, 0, &observer, &pipeline), LINOCUT_OK);

  linocut_image* image = nullptr;
  linocut_request request{nullptr, "blur", 32, 48, 3, 2, 9, 1};
  EXPECT_EQ(linocut_generate(pipeline, &request, &image), LINOCUT_FAILED);
  request.prompt = "a red circle";
  watcher.stop_after = 1;
  EXPECT_EQ(linocut_generate(pipeline, &request, &image), LINOCUT_CANCELLED);
  EXPECT_EQ(image, nullptr);
  ASSERT_EQ(linocut_generate(pipeline, &request, &image), LINOCUT_OK);
  linocut_close(pipeline);
  EXPECT_EQ(watcher.steps, 4);
  EXPECT_TRUE(watcher.notice.starts_with("32x48 is outside"));

  linocut::Observer silent;
  const linocut::Image expected =
      linocut::Pipeline({{"demo"}}, silent)
          .generate({"a red circle", "blur", 32, 48, 3, 2, 9, linocut::Rng::kCuda})
          .image;
  EXPECT_EQ(std::vector(image->rgb, image->rgb + 3 * image->width * image->height),
            expected.pixels);
  EXPECT_EQ(image->parameters, expected.parameters);
  EXPECT_EQ(image->alpha, nullptr);
  linocut_free_image(image);
}

TEST(CInterface, TakesSettingsShowsPreviewsAndRunsEachStage) {
  int previews = 0;
  const linocut_observer observer{
      .user = &previews, .preview = [](void* user, const linocut_image* image, int step, int) {
        EXPECT_EQ(image->width, step == 1 ? 2 : 4);
        EXPECT_EQ(step, ++*static_cast<int*>(user));
      }};
  linocut_pipeline* pipeline = nullptr;
  ASSERT_EQ(linocut_open("demo", nullptr, 0, &observer, &pipeline), LINOCUT_OK);
  const linocut_option settings[] = {
      {"sampler", "heun"}, {"sigmas", "1,0.7,0.2"}, {"fast", "true"}, {"pace", "1"}};
  linocut_request request{.prompt = "a red circle",
                          .width = 32,
                          .height = 48,
                          .seed = 9,
                          .settings = settings,
                          .setting_count = 4};
  linocut_array *text = nullptr, *latent = nullptr, *velocity = nullptr;
  EXPECT_EQ(linocut_sample(pipeline, &request, nullptr, nullptr, &latent), LINOCUT_FAILED);
  request.setting_count = 3;
  linocut_image* image = nullptr;
  ASSERT_EQ(linocut_encode(pipeline, &request, &text), LINOCUT_OK);
  ASSERT_EQ(linocut_sample(pipeline, &request, text, nullptr, &latent), LINOCUT_OK);
  ASSERT_EQ(linocut_unload(pipeline), LINOCUT_OK);
  ASSERT_EQ(linocut_decode(pipeline, latent, &image), LINOCUT_OK);
  ASSERT_EQ(linocut_velocity(pipeline, latent, 0.5, text, nullptr, 0, &velocity), LINOCUT_OK);
  linocut_close(pipeline);
  EXPECT_EQ(previews, 3);

  linocut::Observer silent;
  linocut::Pipeline other({{"demo"}}, silent);
  const linocut::Request same{.prompt = "a red circle",
                              .width = 32,
                              .height = 48,
                              .seed = 9,
                              .sampler = "heun",
                              .sigmas = {1, 0.7, 0.2},
                              .fast = true};
  EXPECT_EQ(std::vector(image->rgb, image->rgb + 3 * 32 * 48), other.generate(same).image.pixels);
  const auto slope = other.velocity(other.sample(same), 0.5, other.encode(same.prompt)).values;
  EXPECT_EQ(std::vector(velocity->values, velocity->values + slope.size()), slope);
  for (linocut_array* array : {text, latent, velocity}) linocut_free_array(array);
  linocut_free_image(image);
}

}  // namespace
