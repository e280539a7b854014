#include "service/openai.h"

#include <fmt/ranges.h>

#include <ctime>
#include <ranges>

#include "image/base64.h"
#include "sampling/sampler.h"
#include "sampling/schedulers.h"
#include "service/uploads.h"

namespace linocut::service {
namespace {

// Far past any use. Much more would overflow the activations.
constexpr float kMaxLoraWeight = 10;
constexpr size_t kMaxLoras = 8;
constexpr int kMaxPreviews = 100;

Json take(Json& fields, const char* name) {
  Json value = fields.value(name, Json());
  fields.erase(name);
  return value;
}

Json take_one_of(Json& fields, const char* name, const Json& choices) {
  Json value = take(fields, name);
  if (value.is_null() || std::find(choices.begin(), choices.end(), value) != choices.end())
    return value;
  throw FieldError(name, fmt::format("{} must be one of {}.", name, choices.dump()));
}

void require_at_most(const char* field, int64_t value, int64_t most, const char* unit) {
  if (value <= most) return;
  throw FieldError(
      field, fmt::format("{} has {} {}, and this server allows {}.", field, value, unit, most));
}

// A request gives only names, so it can reach no other file.
void find_lora_files(std::vector<Lora>& loras, const Options& options) {
  require_at_most("loras", loras.size(), kMaxLoras, "entries");
  for (Lora& lora : loras) {
    const auto known = options.loras.find(lora.file);
    if (known == options.loras.end()) {
      throw FieldError(
          "loras", fmt::format("There is no LoRA named {:.64?}. This server has [{}].", lora.file,
                               fmt::join(std::views::keys(options.loras), ", ")));
    }
    if (std::abs(lora.weight) > kMaxLoraWeight)
      throw FieldError("loras",
                       fmt::format("A LoRA's weight must be from -{0} to {0}.", kMaxLoraWeight));
    lora.file = known->second;
  }
}

Order read_own_fields(Json fields, Uploads uploads, const Options& options,
                      const Pipeline& pipeline) {
  // They steer OpenAI's own models and accounts.
  for (const char* name : {"quality", "style", "background", "moderation", "output_compression",
                           "input_fidelity", "user"})
    fields.erase(name);
  take_one_of(fields, "output_format", Json::array({"png"}));
  Order order{
      .as_url = take_one_of(fields, "response_format", Json::array({"b64_json", "url"})) == "url",
      .stream = take_one_of(fields, "stream", {true, false}) == true};
  const int previews = Config::view(fields, "", "").integer("partial_images", 0, kMaxPreviews, 0);
  fields.erase("partial_images");
  order.previews = order.stream ? previews : 0;
  Request defaults = options.defaults;
  if (!uploads.images.empty()) defaults.width = defaults.height = std::nullopt;
  order.series = read_series(fields, {defaults});
  Request& request = order.series.request;
  // They could name the server's own files.
  if (!inputs_of(request).empty())
    throw FieldError("image", "Pictures go to /v1/images/edits, as files in a form or as images.");
  request.mask = std::move(uploads.mask);
  request.mask_has_holes = true;
  pipeline.add_pictures(request, std::move(uploads.images));
  require_at_most("prompt", request.prompt.size(), options.max_prompt_bytes, "bytes");
  require_at_most("negative_prompt", request.negative_prompt.size(), options.max_prompt_bytes,
                  "bytes");
  require_at_most("n", order.series.count, options.max_count, "images");
  find_lora_files(request.loras, options);
  const Settings settings = pipeline.settle(request);
  const int64_t reference_side = request.reference_size.value_or(0);
  require_at_most("reference_size", reference_side * reference_side, options.max_pixels, "pixels");
  require_at_most("size", int64_t{settings.width} * settings.height, options.max_pixels, "pixels");
  require_at_most("steps", settings.steps, options.max_steps, "steps");
  return order;
}

// The picture is spliced in: a JSON library would look at each of its megabytes again.
std::string with_picture(const Json& fields, std::string_view key, std::string_view prefix,
                         const Image& image) {
  return fmt::format(R"({{"{}":"{}{}",{})", key, prefix, to_base64(encode_png(image)),
                     to_text(fields).substr(1));
}

}  // namespace

void require_model(const Json& name, const Options& options) {
  if (name.is_null() || name == options.name) return;
  throw Refusal(
      404, "model_not_found",
      fmt::format("This server has only the model {:?}. Name that one, or none.", options.name),
      "model");
}

Order read_order(const HttpRequest& request, bool edits, const Options& options,
                 const Pipeline& pipeline) {
  try {
    Uploads uploads;
    Json fields = edits ? read_edit(request, uploads)
                        : parse_json_object(request.body, "The body", "Send one JSON object.");
    require_model(take(fields, "model"), options);
    return read_own_fields(std::move(fields), std::move(uploads), options, pipeline);
  } catch (const Refusal&) {
    throw;
  } catch (const FieldError& error) {
    throw Refusal(400, "invalid_value", error.what(), error.field);
  } catch (const Error& error) {
    throw Refusal(400, "invalid_request", error.what());
  }
}

std::string image_entry(const Picture& picture, const Order& order) {
  const Json fields{{"seed", picture.seed},
                    {"seconds", picture.timings.image_s},
                    {"cut_tokens", picture.cut_tokens}};
  return order.as_url ? with_picture(fields, "url", "data:image/png;base64,", picture.image)
                      : with_picture(fields, "b64_json", "", picture.image);
}

std::string images_body(const std::vector<std::string>& entries,
                        const std::vector<std::string>& notes) {
  return fmt::format(R"({{"created":{},"output_format":"png","notes":{},"data":[{}]}})",
                     std::time(nullptr), to_text(Json(notes)), fmt::join(entries, ","));
}

std::string image_event(const Delivery& picture, const std::vector<std::string>& notes,
                        bool edits) {
  const std::string type = fmt::format("image_{}.{}", edits ? "edit" : "generation",
                                       picture.preview_index ? "partial_image" : "completed");
  Json fields{{"type", type},
              {"created_at", std::time(nullptr)},
              {"output_format", "png"},
              {"size", fmt::format("{}x{}", picture.image.width, picture.image.height)}};
  fields.update(picture.preview_index ? Json{{"partial_image_index", *picture.preview_index}}
                                      : Json{{"seed", picture.seed},
                                             {"seconds", picture.timings.image_s},
                                             {"cut_tokens", picture.cut_tokens},
                                             {"notes", notes}});
  return fmt::format("event: {}\ndata: {}\n\n", type,
                     with_picture(fields, "b64_json", "", picture.image));
}

std::string error_body(const Refusal& refusal) {
  const char* type = refusal.status >= 500   ? "server_error"
                     : refusal.status == 429 ? "rate_limit_error"
                                             : "invalid_request_error";
  return to_text(Json{{"error",
                       {{"message", refusal.what()},
                        {"type", type},
                        {"param", refusal.field.empty() ? Json() : Json(refusal.field)},
                        {"code", refusal.code}}}});
}

Json model_entry(const Options& options, const ModelInfo& model, const Settings& defaults) {
  const auto names = std::views::keys(options.loras);
  return {{"id", options.name},
          {"object", "model"},
          {"created", std::time(nullptr)},
          {"owned_by", "linocut"},
          {"family", model.family},
          {"description", model.description},
          {"defaults",
           {{"width", defaults.width},
            {"height", defaults.height},
            {"steps", defaults.steps},
            {"cfg", defaults.cfg}}},
          {"samplers", sampler_names()},
          {"schedulers", scheduler_names()},
          {"max_references", model.most_references},
          {"max_count", options.max_count},
          {"loras", std::vector(names.begin(), names.end())}};
}

}  // namespace linocut::service
