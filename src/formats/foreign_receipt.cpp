#include "formats/foreign_receipt.h"

#include "core/config.h"
#include "core/fail.h"
#include "core/json.h"
#include "formats/weight_files.h"
#include "hash/digest.h"

namespace linocut {
namespace {

constexpr const char* kRemedy = "Download the whole of one finished release.";

}  // namespace

ForeignReceipt read_foreign_receipt(const fs::path& folder) {
  ForeignReceipt result{folder / ForeignReceipt::kName};
  const Config receipt(result.path, kRemedy);
  const Config completion(folder / ForeignReceipt::kCompletionName, kRemedy);
  if (completion.text("variant", std::nullopt) != receipt.text("variant"))
    completion.refuse("variant", fmt::format("that of {}", ForeignReceipt::kName));
  for (const char* key : {"adapter", "lora", "student"}) {
    if (!receipt.at("").contains(key) || receipt.has(key)) receipt.refuse(key, "null");
  }
  const char* verified = "verified_all_disk_weights";
  completion.demand(completion.has(verified) ? verified : "reload_verified", "true");
  const char* count = "selected_quantized_linears";
  const char* older = "conversion.selected_linear_count";
  result.quantized_layers =
      receipt.integer(!receipt.has(count) && receipt.has(older) ? older : count, 0, INT32_MAX);

  result.source_revision = receipt.text("source_revision");
  if (!is_plain_file_name(result.source_revision)) receipt.refuse("source_revision", "a commit");
  const char* hashes = "checkpoint_sha256";
  if (!completion.at(hashes).is_object()) completion.refuse(hashes, "an object");
  for (const auto& [name, hash] : completion.at(hashes).items()) {
    if (!is_plain_file_name(name) || !hash.is_string() || !is_sha256(hash.get<std::string>()))
      completion.refuse(hashes, "a SHA-256 for each name in transformer/");
    result.sha256[name] = hash;
  }
  return result;
}

std::string revision_of_folder(const fs::path& model) {
  if (!fs::exists(model / ForeignReceipt::kBaseName)) {
    const fs::path real = fs::weakly_canonical(model);
    return real.parent_path().filename() == "snapshots" ? real.filename() : "";
  }
  const Config receipt(model / ForeignReceipt::kBaseName, kRemedy);
  receipt.demand("complete", "true");
  return receipt.text("revision", std::nullopt);
}

}  // namespace linocut
