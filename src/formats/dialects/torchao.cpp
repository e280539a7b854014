#include "formats/dialects/torchao.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/fail.h"
#include "formats/dialects/dialects.h"
#include "formats/dialects/unsloth.h"
#include "formats/encoded.h"

namespace linocut {
namespace {

// Takes a tensor's parts one by one, so that any left over is noticed.
class Mapping {
 public:
  Mapping(std::string name, TorchaoTensor tensor)
      : name_(std::move(name)),
        tensor_(std::move(tensor)),
        class_(fmt::format("{}", fmt::join(tensor_.classes, " of "))) {}

  StoredTensor matrix() {
    StoredTensor matrix = by_class();
    if (const auto factors = take("act_pre_scale")) set_smoothing(name_, matrix, *factors);
    // linocut measures each token's own scale, so it needs no calibrated one.
    for (const char* unused : {"act_quant_scale", "act_quant_zero_point", "act_per_tensor_scale"})
      take(unused);
    if (!tensor_.parts.empty()) {
      refuse(fmt::format("has the unknown part {:?}", tensor_.parts.begin()->first));
    }
    if (setting("transposed") == true || (!tensor_.shape.empty() && tensor_.shape != matrix.shape))
      refuse("is transposed, or not of the shape of its data");
    matrix.encoding.value().weight_only =
        setting("act_quant_kwargs").is_null() && setting("input_quant_func").is_null();
    return matrix;
  }

 private:
  [[noreturn]] void refuse(std::string_view cause) const {
    fail(
        "{}: {:?}, of torchao's class {:?}, {}. Use symmetric FP8 or INT8 with a scale for each "
        "row or tensor, NVFP4 or MXFP8.",
        tensor_.origin, name_, class_, cause);
  }

  // Up to torchao 0.15, many names began with an underscore.
  Json setting(const std::string& key) const {
    return tensor_.settings.value(key, tensor_.settings.value("_" + key, Json()));
  }

  std::optional<StoredTensor> take(const std::string& key) {
    auto part = tensor_.parts.extract(tensor_.parts.contains(key) ? key : "_" + key);
    return part ? std::optional(std::move(part.mapped())) : std::nullopt;
  }

  StoredTensor need(const std::string& key, const std::string& older_key = "") {
    std::optional<StoredTensor> part = take(key);
    if (!part && !older_key.empty()) part = take(older_key);
    if (!part) {
      fail("{}: {:?} lacks its part {:?}. Download every file of the model again.", tensor_.origin,
           name_, key);
    }
    return std::move(*part);
  }

  void check_zero_point(int64_t rows) {
    const std::optional<StoredTensor> zero = take("zero_point");
    if (!zero) return;
    int bytes = zero->type ? size_of(*zero->type) : 0;
    if (zero->type_name == "I32") bytes = 4;
    if (zero->type_name == "I64") bytes = 8;
    if (bytes == 0 || zero->elements() > rows) refuse("has zero points of an unknown form");
    std::vector<std::byte> stored(zero->elements() * bytes);
    zero->read(0, stored);
    if (std::ranges::count(stored, std::byte{}) != std::ssize(stored)) {
      refuse("has a zero point that is not zero");
    }
  }

  StoredTensor by_row(const std::string& data) {
    const StoredTensor codes = need(data);
    if (codes.shape.size() != 2) refuse("is not a matrix");
    const Json block = setting("block_size");
    const Json by_row = {1, codes.shape[1]};
    if (!block.is_null() && block != by_row && block != Json(codes.shape)) {
      refuse(fmt::format("has group-wise scales, for blocks of {:.40}",
                         block.dump(-1, ' ', true, Json::error_handler_t::replace)));
    }
    StoredTensor matrix = scaled_matrix(name_, codes, need("scale"));
    check_zero_point(codes.shape[0]);
    return matrix;
  }

  BlockLayout layout(int block) const {
    if (setting("block_size") != block) refuse(fmt::format("has blocks other than {}", block));
    return {.swizzled = setting("is_swizzled_scales") == true};
  }

  StoredTensor by_class() {
    if (class_ == "Float8Tensor" || class_ == "Int8Tensor") return by_row("qdata");
    if (class_ == "NVFP4Tensor") {
      const StoredTensor codes = need("qdata");
      BlockLayout blocks = layout(16);
      // torchao 0.15 swapped the halves of each byte, and only this name tells the versions apart.
      blocks.even_high = tensor_.parts.contains("_scale_e4m3");
      const StoredTensor scales = need("scale", "scale_e4m3");
      return nvfp4_matrix(name_, codes, scales, take("per_tensor_scale"), blocks);
    }
    if (class_ == "MXTensor") {
      const StoredTensor codes = need("qdata");
      if (codes.type != DType::kFp8) refuse("has elements other than E4M3");
      return mxfp8_matrix(name_, codes, need("scale", "scale_e8m0"), layout(32));
    }
    constexpr std::string_view kDynamic = "LinearActivationQuantizedTensor of ";
    const std::string weight = class_.substr(class_.starts_with(kDynamic) ? kDynamic.size() : 0);
    if (weight == "AffineQuantizedTensor of PlainAQTTensorImpl") return by_row("int_data");
    if (weight == "AffineQuantizedTensor of Float8AQTTensorImpl") return by_row("float8_data");
    refuse("is of a kind that linocut does not read");
  }

  std::string name_;
  TorchaoTensor tensor_;
  std::string class_;
};

// The parts of `layer.weight` are named `layer._weight_qdata`, or in torchao 0.14
// `layer.weight:qdata`.
std::map<std::string, StoredTensor> take_parts(TensorSet& set, const std::string& name) {
  const size_t leaf = name.rfind('.') + 1;
  std::map<std::string, StoredTensor> parts;
  for (const std::string& prefix :
       {name.substr(0, leaf) + "_" + name.substr(leaf) + "_", name + ":"}) {
    auto next = set.tensors.lower_bound(prefix);
    for (; next != set.tensors.end() && next->first.starts_with(prefix);
         next = set.tensors.erase(next)) {
      parts[next->first.substr(prefix.size())] = std::move(next->second);
    }
  }
  return parts;
}

// Each shard may list only its own `tensor_names`, so the descriptions themselves are the list.
void join_parts(TensorSet& set) {
  for (const auto& [name, text] : set.metadata) {
    if (!text.starts_with('{') || text.find("\"_type\"") == std::string::npos) continue;
    const Json description = parse_json_object(text, fmt::format("{}: {:?}", set.origin, name));
    const Json type = description.value("_type", Json());
    if (!type.is_string() || type == "Tensor") continue;
    const Json settings = description.value("_data", Json());
    const Json listed = description.value("_tensor_data_names", Json::array());
    TorchaoTensor tensor{
        set.origin, {type.get<std::string>()}, {}, take_parts(set, name), settings};
    // Without this, a lost optional part would pass for one that was never there.
    const bool whole = std::all_of(listed.begin(), listed.end(), [&](const Json& part) {
      return part.is_string() && tensor.parts.contains(part.get<std::string>());
    });
    if (!whole || !settings.is_object() || set.tensors.contains(name)) {
      fail("{}: the parts of {:?} are not those that its header lists. Download the model again.",
           set.origin, name);
    }
    set.tensors[name] = torchao_matrix(name, std::move(tensor));
    set.dialect = "torchao";
  }
}

}  // namespace

StoredTensor torchao_matrix(const std::string& name, TorchaoTensor tensor) {
  return Mapping(name, std::move(tensor)).matrix();
}

void read_flattened_torchao(TensorSet& set) {
  if (set.metadata.contains("tensor_names")) join_parts(set);
  read_unsloth_header(set);
}

}  // namespace linocut
