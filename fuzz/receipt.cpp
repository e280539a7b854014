// One part is linocut's own receipt, whose checksum is made right. More are the three files that
// describe another program's quantized variant.

#include "checkpoint/receipt.h"

#include "formats/foreign_receipt.h"
#include "harness.h"
#include "hash/digest.h"

namespace linocut::fuzz {
namespace {

std::string with_checksum(std::string text) {
  constexpr std::string_view kField = R"("receipt_checksum": ")";
  const size_t field = text.rfind(kField);
  if (field == std::string::npos) return text;
  text.replace(field + kField.size(), 16, 16, '0');
  return text.replace(field + kField.size(), 16, xxh3_of(text));
}

}  // namespace

void run(std::string_view input) {
  const auto parts = split(input, 3);
  if (parts[0].size() == input.size()) {
    to_json(read_receipt(put(kReceiptName, with_checksum(std::string(input)))));
    return;
  }
  put(ForeignReceipt::kName, parts[0]);
  put(ForeignReceipt::kCompletionName, parts[1]);
  const fs::path folder = put(ForeignReceipt::kBaseName, parts[2]).parent_path();
  read_foreign_receipt(folder);
  revision_of_folder(folder);
}

}  // namespace linocut::fuzz
