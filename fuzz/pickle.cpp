// One part is a whole torch.save archive. More are its pickle and then its storages, which are put
// in a sound ZIP, so that the pickle may change its length.

#include "formats/containers/torch_archive.h"
#include "harness.h"

namespace linocut::fuzz {
namespace {

std::string zipped(const std::vector<std::string_view>& parts) {
  std::string file;
  std::string directory;
  for (size_t i = 0; i < parts.size(); ++i) {
    const std::string name = i == 0 ? "a/data.pkl" : "a/data/" + std::to_string(i - 1);
    std::string sizes = little_endian(parts[i].size(), 4);
    sizes += sizes + little_endian(name.size(), 4);
    directory.append("PK\1\2").append(16, '\0').append(sizes).append(10, '\0');
    directory.append(little_endian(file.size(), 4)).append(name);
    file.append("PK\3\4").append(14, '\0').append(sizes).append(name).append(parts[i]);
  }
  const std::string where = little_endian(directory.size(), 4) + little_endian(file.size(), 6);
  return file.append(directory).append("PK\5\6").append(8, '\0').append(where);
}

}  // namespace

void run(std::string_view input) {
  const auto parts = split(input);
  read_everything(read_torch_archive(put("model.pt", parts.size() > 1 ? zipped(parts) : input)));
}

}  // namespace linocut::fuzz
