#include "formats/mmproj.h"

#include <fmt/format.h>

#include <regex>
#include <set>

#include "core/text.h"
#include "formats/encoded.h"

namespace linocut {
namespace {

// Without what tells a model's files apart.
std::string model_in(const std::string& name) {
  static const std::regex marks(
      R"(mmproj|model|\.gguf$|[-_.](ud[-_.]|i1[-_.])?(i?q\d(_[a-z0-9]{1,3})*|b?fp?(16|32))(?=[-_.])|[-_. ])");
  return std::regex_replace(lowered(name), marks, "");
}

// From two of [outputs, 3, side, side] to [outputs, 3, 2, side, side].
StoredTensor stacked_frames(const StoredTensor& first, const StoredTensor& second) {
  if (first.shape.size() != 4 || second.shape != first.shape) return first;
  const std::vector<float> frames[] = {decoded(first).read_all(), decoded(second).read_all()};
  const int64_t patch = first.shape[2] * first.shape[3];
  std::vector<float> values;
  for (size_t at = 0; at < frames[0].size(); at += patch) {
    for (const auto& frame : frames) values.insert(values.end(), &frame[at], &frame[at] + patch);
  }
  return in_memory(first.origin,
                   {first.shape[0], first.shape[1], 2, first.shape[2], first.shape[3]},
                   std::move(values));
}

}  // namespace

// Wider types come first in the alphabet.
std::optional<std::string> find_mmproj(const std::string& model_name,
                                       std::span<const std::string> names) {
  for (const std::string& wanted : {model_in(model_name), std::string()}) {
    for (const std::string& name : std::set(names.begin(), names.end())) {
      if (lowered(name).contains("mmproj") && lowered(name).ends_with(".gguf") &&
          model_in(name) == wanted)
        return name;
    }
  }
  return {};
}

TensorSet from_mmproj(TensorSet file) {
  std::vector<std::pair<std::string, std::string>> renamings{{"v.patch_embd.", "patch_embed.proj."},
                                                             {"v.position_embd.", "pos_embed."},
                                                             {"v.post_ln.", "merger.norm."},
                                                             {"mm.0.", "merger.fc1."},
                                                             {"mm.2.", "merger.fc2."},
                                                             {"v.blk.", "blocks."},
                                                             {".ln", ".norm"},
                                                             {"attn_qkv", "attn.qkv"},
                                                             {"attn_out", "attn.proj"},
                                                             {"ffn_up", "mlp.fc1"},
                                                             {"ffn_down", "mlp.fc2"},
                                                             {".fc", ".linear_fc"}};
  // The file numbers these mergers by their blocks.
  for (size_t block = 0, count = 0; block < file.tensors.size(); ++block) {
    const std::string name = fmt::format("v.deepstack.{}.", block);
    if (file.tensors.contains(name + "norm.weight"))
      renamings.emplace_back(name, fmt::format("deepstack_merger_list.{}.", count++));
  }
  const StoredTensor second = file.require("v.patch_embd.weight.1");
  file.tensors["v.patch_embd.weight"] = stacked_frames(file.require("v.patch_embd.weight"), second);
  for (auto& [stored, tensor] : std::exchange(file.tensors, {})) {
    std::string name = stored;
    for (const auto& [theirs, own] : renamings) {
      if (const size_t at = name.find(theirs); at != name.npos)
        name.replace(at, theirs.size(), own);
    }
    file.tensors.emplace("visual." + name, std::move(tensor));
  }
  return file;
}

}  // namespace linocut
