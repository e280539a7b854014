// The input is the start of a file. Bytes are added, so that most headers find their data.

#include "formats/containers/gguf.h"
#include "harness.h"

namespace linocut::fuzz {

void run(std::string_view input) {
  const fs::path path = put("model.gguf", std::string(input).append(4096, '\1'));
  read_everything(read_gguf(path));
  read_gguf_tokenizer(path);
}

}  // namespace linocut::fuzz
