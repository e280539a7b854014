#include "checkpoint/foreign_receipt.h"

#include "checkpoint/weight_files.h"
#include "core/fail.h"
#include "core/json.h"
#include "hub/names.h"

namespace linocut {
namespace {

class Fields {
 public:
  explicit Fields(fs::path path) : path_(std::move(path)), values_(read_json_object(path_)) {}

  Json operator[](const char* key) const { return values_.value(key, Json()); }
  bool has(const char* key) const { return values_.contains(key); }

  void require(bool holds, const char* key, std::string_view expected) const {
    if (holds) return;
    fail("{}: \"{}\" is {:.100}, and must be {}. Download the whole of one finished release.",
         path_.string(), key, has(key) ? values_[key].dump() : "not set", expected);
  }

 private:
  fs::path path_;
  Json values_;
};

int64_t read_layer_count(const Fields& receipt) {
  constexpr const char* kKey = "selected_quantized_linears";
  const Json conversion = receipt["conversion"];
  const Json count = !receipt.has(kKey) && conversion.contains("selected_linear_count")
                         ? conversion["selected_linear_count"]
                         : receipt[kKey];
  receipt.require(count.is_number_unsigned(), kKey, "a number of layers");
  return count;
}

}  // namespace

ForeignReceipt read_foreign_receipt(const fs::path& folder) {
  ForeignReceipt result{folder / ForeignReceipt::kName};
  const Fields receipt(result.path);
  const Fields completion(folder / ForeignReceipt::kCompletionName);
  completion.require(
      completion["variant"].is_string() && completion["variant"] == receipt["variant"], "variant",
      fmt::format("that of {}", ForeignReceipt::kName));
  for (const char* key : {"adapter", "lora", "student"}) {
    receipt.require(receipt.has(key) && receipt[key].is_null(), key, "null");
  }
  const char* verified =
      completion.has("verified_all_disk_weights") ? "verified_all_disk_weights" : "reload_verified";
  completion.require(completion[verified] == true, verified, "true");
  result.quantized_layers = read_layer_count(receipt);

  const Json revision = receipt["source_revision"];
  receipt.require(revision.is_string() && is_plain_file_name(revision.get<std::string>()),
                  "source_revision", "a commit");
  result.source_revision = revision;
  const Json hashes = completion["checkpoint_sha256"];
  completion.require(hashes.is_object(), "checkpoint_sha256", "an object");
  for (const auto& [name, hash] : hashes.items()) {
    completion.require(
        is_plain_file_name(name) && hash.is_string() && hub::is_sha256(hash.get<std::string>()),
        "checkpoint_sha256", "a SHA-256 for each name in transformer/");
    result.sha256[name] = hash;
  }
  return result;
}

std::string revision_of_folder(const fs::path& model) {
  if (!fs::exists(model / ForeignReceipt::kBaseName)) {
    const fs::path real = fs::weakly_canonical(model);
    return real.parent_path().filename() == "snapshots" ? real.filename() : "";
  }
  const Fields receipt(model / ForeignReceipt::kBaseName);
  receipt.require(receipt["complete"] == true, "complete", "true");
  receipt.require(receipt["revision"].is_string(), "revision", "a commit");
  return receipt["revision"];
}

}  // namespace linocut
