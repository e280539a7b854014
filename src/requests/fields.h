#pragma once

#include <functional>

#include "core/config.h"
#include "core/json.h"
#include "linocut/pipeline.h"

// The one table of a request's fields, which every interface follows.
namespace linocut {

// Images that differ only in their consecutive seeds.
struct Series {
  Request request;
  std::optional<uint64_t> seed;  // of the first, in place of the request's; random if empty
  int count = 1;

  uint64_t first_seed() const;
};

struct Field {
  // Between a member of a series, and JSON or the command line's text.
  struct Codec {
    std::string type;  // as help shows it, or empty for a switch
    std::string hint;  // as Python does
    std::function<void(const Config& fields, const std::string& key, Series& to)> read;
    std::function<Json(const Series&)> write;
    std::function<void(Series&)> clear;
    void (*parse)(const std::string& text, Json& to);

    bool takes_files() const { return type.starts_with("FILE"); }
    bool repeats() const { return takes_files() && hint.starts_with("Sequence"); }
  };

  const char* name;
  Codec codec;
  const char* help;
  const char* flags = nullptr;      // if not --name
  const char* alias = nullptr;      // diffusers' name for it
  const char* label = nullptr;      // in the PNG's text, after the usual ones
  std::vector<const char*> rivals;  // fields that set the same thing
};

std::span<const Field> fields();
// By its name or alias. Where there is none, the first gives null and the second an error.
const Field* find_field(const std::string& name);
const Field& field_named(const std::string& name);

// A field that is missing or null keeps its value in `series`.
Series read_fields(const Json& given, Series series = {});
// The same, where the prompt is required, and its LoRAs' tags are taken out of it.
Series read_series(const Json& given, Series series = {});
// Reads back as the same series.
Json to_fields(const Series& series);

// All its pictures.
std::vector<Input*> inputs_of(Request& request);

// With the settings in place of what it left to the model.
Request settled(Request request, const Settings& settings);

}  // namespace linocut
