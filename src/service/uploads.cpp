#include "service/uploads.h"

#include <fmt/format.h>

#include "core/text.h"
#include "image/base64.h"
#include "requests/fields.h"

namespace linocut::service {
namespace {

void add(Uploads& uploads, bool is_mask, std::string bytes) {
  Input input{is_mask ? "mask" : fmt::format("image {}", uploads.images.size() + 1),
              std::make_shared<std::string>(std::move(bytes))};
  (is_mask ? uploads.mask : uploads.images.emplace_back()) = std::move(input);
}

// A form has only text, and a list's name once for each item.
Json read_form(const HttpRequest& request, Uploads& uploads) {
  if (request.form.empty())
    throw Error("The form is empty or malformed. Send multipart/form-data.");
  Json fields = Json::object();
  for (const auto& [label, text] : request.form) {
    const std::string name = label.substr(0, label.find('['));
    if (name == "image" || name == "mask") {
      add(uploads, name == "mask", text);
    } else if (const Field* field = find_field(name); field != nullptr) {
      Json value;
      field->codec.parse(text, value);
      for (const Json& item : value)
        (value.is_array() ? fields[name].emplace_back() : fields[name]) = item;
    } else if (name == "stream" || name == "partial_images") {
      fields[name] = Json::parse(lowered(text.substr(0, 16)), nullptr, /*allow_exceptions=*/false);
    } else {
      fields[name] = text;
    }
  }
  return fields;
}

void add_url(Uploads& uploads, const char* field, const Json& entry) {
  const Json url = entry.is_object() ? entry.value("image_url", Json()) : Json();
  std::optional<std::string> bytes =
      from_data_url(url.is_string() ? url.get_ref<const std::string&>() : std::string_view());
  if (!bytes)
    throw FieldError(
        field,
        R"(A picture must be {"image_url": "data:image/png;base64,..."}. This server fetches nothing.)");
  add(uploads, field == std::string_view("mask"), std::move(*bytes));
}

}  // namespace

Json read_edit(const HttpRequest& request, Uploads& uploads) {
  Json fields;
  if (lowered(request.header("content-type")).starts_with("multipart/form-data")) {
    fields = read_form(request, uploads);
  } else {
    fields = parse_json_object(request.body, "The body",
                               "Send multipart/form-data, or one JSON object.");
    for (const Json& entry : fields["images"]) add_url(uploads, "images", entry);
    if (!fields["mask"].is_null()) add_url(uploads, "mask", fields["mask"]);
    fields.erase("images");
    fields.erase("mask");
  }
  if (uploads.images.empty())
    throw FieldError("image", "image is missing. Send a picture to edit.");
  return fields;
}

}  // namespace linocut::service
