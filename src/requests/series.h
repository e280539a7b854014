#pragma once

#include <functional>

#include "core/json.h"
#include "linocut/pipeline.h"

// A request as JSON, which is how batches, HTTP and Python all give one.
namespace linocut {

struct Picture : Result {
  uint64_t seed = 0;
};

// Images that differ only in their consecutive seeds.
struct Series {
  static constexpr int kMostImages = 100000;

  Request request;
  std::optional<uint64_t> seed;  // of the first, in place of the request's; random if empty
  int count = 1;

  uint64_t first_seed() const;
  // Hands over each image as it is finished.
  void draw(Pipeline& pipeline, const std::function<void(Picture)>& take) const;
};

class FieldError : public Error {
 public:
  FieldError(std::string field, const std::string& message)
      : Error(message), field_(std::move(field)) {}

  const std::string& field() const { return field_; }

 private:
  std::string field_;
};

// A field that is missing or null keeps its value in `series`. Only the prompt is required,
// and its LoRAs' tags are taken out of it.
Series read_series(const Json& fields, Series series = {});
// Reads back as the same series.
Json to_fields(const Series& series);

}  // namespace linocut
