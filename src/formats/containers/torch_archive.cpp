#include "formats/containers/torch_archive.h"

#include <algorithm>

#include "core/fail.h"
#include "formats/containers/pickle.h"
#include "formats/containers/strided.h"
#include "formats/containers/torch_names.h"
#include "formats/containers/zip.h"
#include "formats/dialects/torchao.h"
#include "formats/dialects/unsloth.h"

namespace linocut {
namespace {

using Value = Pickle::Value;
using enum Pickle::Kind;

constexpr size_t kMaxRank = 8;
constexpr size_t kMaxNameBytes = 1024;
constexpr size_t kMaxClasses = 3;
constexpr int kMaxDepth = 16;
// A pickle can name one value any number of times, so each copy that we make of it is counted.
constexpr int64_t kMaxCopiedBytes = 64 << 20;

bool is_dense(const Value& value) {
  return value.is_call("torch._utils._rebuild_tensor_v2") ||
         value.is_call("torch._utils._rebuild_tensor_v3");
}

bool is_subclass(const Value& value) {
  return value.is_call("torch._tensor._rebuild_from_type_v2");
}

void without_parameter(Value&&) = delete;
const Value& without_parameter(const Value& value) {
  const bool wrapped = value.text.starts_with("torch._utils._rebuild_parameter");
  return wrapped && !value.items.empty() ? *value.items[0] : value;
}

class Archive {
 public:
  explicit Archive(const fs::path& path)
      : origin_(path), file_(std::make_shared<TensorFile>(path)), entries_(list_zip(file_->raw())) {
    // The top folder's name varies.
    if (!entries_.empty()) folder_ = entries_.begin()->first;
    folder_.resize(folder_.find('/') + 1);
  }

  TensorSet read() {
    if (entries_.contains(folder_ + "byteorder") && content("byteorder") != "little") {
      fail("{}: is big-endian. Load and save it on a little-endian machine.", origin_);
    }
    const std::string bytes = content("data.pkl");
    const Pickle pickle(bytes, torch_globals(), origin_);
    const Value& root = pickle.root();
    const Value* wrapped = root.find("state_dict");
    TensorSet set = tensors(wrapped ? *wrapped : root);
    if (const Value* format = root.find("format"); wrapped && format) {
      name_ = "metadata";
      const Value* metadata = root.find(name_);
      apply_unsloth(set, std::string(format->text), metadata ? to_json(*metadata) : Json());
    }
    return set;
  }

 private:
  void require(bool holds, std::string_view cause) const {
    if (!holds) fail("{}: {:?} is damaged: {}. Download the file again.", origin_, name_, cause);
  }

  void count_copy(int64_t bytes) {
    copied_ += bytes;
    if (copied_ <= kMaxCopiedBytes) return;
    fail("{}: its pickle describes more than any model has. Check that it is the right file.",
         origin_);
  }

  const ZipEntry& entry(const std::string& name) const {
    const auto found = entries_.find(folder_ + name);
    if (found != entries_.end()) return found->second;
    fail("{}: has no entry {:?}. Check that torch.save wrote it.", origin_, name);
  }

  std::string content(const std::string& name) const {
    const ZipEntry& found = entry(name);
    if (found.size > Pickle::kMaxBytes) {
      fail("{}: its entry {} has more than {} bytes. Check that it is a state dict.", origin_, name,
           Pickle::kMaxBytes);
    }
    return file_->raw().read(found.offset, found.size);
  }

  std::string text(const Value& value) {
    require(value.kind == kText && value.text.size() <= kMaxNameBytes, "a key is not a short text");
    count_copy(2 * value.text.size() + folder_.size() + 64);
    return std::string(value.text);
  }

  // An object stands for itself by its name alone.
  Json to_json(const Value& value, int depth = 0) {
    require(depth < kMaxDepth, "it is nested too deeply");
    count_copy(value.text.size() + 64);
    if (value.kind == kNone) return {};
    if (value.kind == kBool) return value.integer != 0;
    if (value.kind == kInteger) return value.integer;
    if (value.kind == kFloat) return value.real;
    if (value.is_call("torch.Size") && value.items.size() == 1) {
      return to_json(*value.items[0], depth + 1);
    }
    if (value.kind != kDict && !value.is_sequence()) return value.text;
    Json json = value.kind == kDict ? Json::object() : Json::array();
    for (size_t i = 0; i < value.items.size(); ++i) {
      if (value.kind != kDict) json.push_back(to_json(*value.items[i], depth + 1));
      if (value.kind != kDict || i % 2 == 0) continue;
      const Value& key = *value.items[i - 1];
      json[key.kind == kText ? text(key) : std::to_string(key.integer)] =
          to_json(*value.items[i], depth + 1);
    }
    return json;
  }

  int64_t size(const Value& value) const {
    require(value.kind == kInteger && value.integer >= 0, "a size is not a count");
    return value.integer;
  }

  Shape sizes(const Value& value) const {
    const Value& list =
        value.is_call("torch.Size") && !value.items.empty() ? *value.items[0] : value;
    require(list.is_sequence() && list.items.size() <= kMaxRank, "its shape is not valid");
    Shape shape;
    for (const Value* item : list.items) shape.push_back(size(*item));
    return shape;
  }

  // Strides of zero can repeat an element without end, so the file's size bounds the tensor's.
  void check_extent(const StridedView& view, int64_t first, int64_t stored) const {
    require(view.shape.size() == view.strides.size(), "its shape and strides differ in rank");
    int64_t bytes = view.element_bytes;
    int64_t last = first;
    bool overflow = false;
    for (size_t axis = 0; axis < view.shape.size(); ++axis) {
      const int64_t size = std::max<int64_t>(view.shape[axis], 1);
      int64_t reach = 0;
      overflow |= __builtin_mul_overflow(bytes, size, &bytes);
      overflow |= __builtin_mul_overflow(size - 1, view.strides[axis], &reach);
      overflow |= __builtin_add_overflow(last, reach, &last);
    }
    require(!overflow && first <= stored &&
                (element_count(view.shape) == 0 || (last < stored && bytes <= file_->raw().size())),
            "it does not fit in its storage");
  }

  // The arguments are storage, offset, shape, strides, requires_grad, hooks, and in v3 the dtype.
  // A storage is "storage", class, key, device and length.
  StoredTensor dense(const Value& call) {
    count_copy(origin_.size() + 512);
    const auto& arguments = call.items;
    const size_t count = call.text.ends_with("v3") ? 7 : 6;
    require(arguments.size() >= count && arguments[0]->kind == kPersistentId &&
                arguments[0]->items.size() == 5,
            "it has no storage");
    // A further argument holds flags that negate or conjugate the values.
    require(arguments.size() == count || arguments[count]->items.empty(), "it is a negated view");
    const auto& storage = arguments[0]->items;
    const TorchType* unit = find_torch_type(storage[1]->text);
    const TorchType* type = count == 7 ? find_torch_type(arguments[6]->text) : unit;
    require(unit && type, "it has no type");
    const ZipEntry& data = entry("data/" + text(*storage[2]));
    require(size(*storage[4]) == data.size / unit->bytes, "its storage has the wrong size");

    const int64_t first = size(*arguments[1]);
    StridedView view{file_, data.offset, type->bytes, sizes(*arguments[2]), sizes(*arguments[3])};
    check_extent(view, first, data.size / type->bytes);
    view.start += first * type->bytes;
    if (view.is_contiguous())
      file_->add_tensor(view.start, element_count(view.shape) * type->bytes, view.shape);
    return {origin_, std::string(type->name), type->type, view.shape, view};
  }

  // The arguments are a function, the class, the function's arguments, and the attributes.
  void collect(const Value& call, TorchaoTensor& tensor) {
    const auto& arguments = call.items;
    require(arguments.size() == 4 && arguments[1]->kind == kGlobal &&
                arguments[2]->items.size() > 2 && arguments[3]->kind == kDict,
            "it is not a tensor with attributes");
    require(tensor.classes.size() < kMaxClasses, "it is nested too deeply");
    const std::string_view type = arguments[1]->text;
    if (tensor.classes.empty()) tensor.shape = sizes(*arguments[2]->items[2]);
    tensor.classes.emplace_back(type.substr(type.rfind('.') + 1));
    const auto& attributes = arguments[3]->items;
    for (size_t i = 0; i < attributes.size(); i += 2) {
      const std::string key = text(*attributes[i]);
      const Value& value = without_parameter(*attributes[i + 1]);
      if (is_subclass(value)) {
        collect(value, tensor);
      } else if (is_dense(value)) {
        tensor.parts[key] = dense(value);
      } else {
        tensor.settings[key] = to_json(value);
      }
    }
  }

  StoredTensor tensor(const Value& value) {
    if (is_dense(value)) return dense(value);
    if (!is_subclass(value)) {
      fail("{}: {:?} is not a tensor. Save the model's state_dict() alone.", origin_, name_);
    }
    // A plain tensor that someone gave an attribute.
    if (value.items.size() == 4 && value.items[1]->text == "torch.Tensor") {
      count_copy(value.items[2]->items.size() * sizeof(void*));
      return dense({.text = value.items[0]->text, .items = value.items[2]->items});
    }
    TorchaoTensor quantized{origin_};
    collect(value, quantized);
    return torchao_matrix(name_, std::move(quantized));
  }

  TensorSet tensors(const Value& dict) {
    if (dict.kind != kDict) {
      fail("{}: holds no state dict. Save the model's state_dict().", origin_);
    }
    TensorSet set{origin_};
    for (size_t i = 0; i < dict.items.size(); i += 2) {
      name_ = text(*dict.items[i]);
      const StoredTensor& added = set.tensors[name_] =
          tensor(without_parameter(*dict.items[i + 1]));
      if (added.encoding) {
        set.dialect = "torchao";
        // Its zero points were read, and its smoothing is held.
        count_copy(added.shape[0] + added.encoding->smoothing.size() * sizeof(float));
      }
    }
    return set;
  }

  std::string origin_;
  std::shared_ptr<TensorFile> file_;
  std::map<std::string, ZipEntry> entries_;
  std::string folder_;
  std::string name_ = "the state dict";  // what is being read, for messages
  int64_t copied_ = 0;
};

}  // namespace

TensorSet read_torch_archive(const fs::path& path) { return Archive(path).read(); }

}  // namespace linocut
