#include "formats/containers/gguf.h"

#include <algorithm>
#include <bit>
#include <type_traits>

#include "core/fail.h"
#include "formats/containers/tensor_file.h"

namespace linocut {
namespace {

// A text encoder's vocabulary takes about 6 MB.
constexpr int64_t kMaxGgufHeaderBytes = 100'000'000;
constexpr uint64_t kMaxEntries = 1 << 16;
constexpr uint64_t kMaxGgufNameBytes = 1024;
constexpr uint64_t kMaxTextBytes = 1 << 20;
constexpr uint64_t kMaxTokens = 1 << 20;
constexpr uint64_t kMaxGgufRank = 8;
constexpr int kMaxGgufDepth = 4;
constexpr std::string_view kShapePrefix = "comfy.gguf.orig_shape.";

enum ValueType : uint8_t { kU32 = 4, kI32 = 5, kGgufText = 8, kArray = 9 };
constexpr int kValueBytes[] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

struct GgmlType {
  uint32_t id;
  const char* name;
  std::optional<DType> type;
};

constexpr GgmlType kGgufTypes[] = {{0, "F32", DType::kF32},
                                   {1, "F16", DType::kF16},
                                   {30, "BF16", DType::kBf16},
                                   {2, "Q4_0", DType::kQ4Zero},
                                   {8, "Q8_0", DType::kQ8Zero},
                                   {12, "Q4_K", DType::kQ4K},
                                   {13, "Q5_K", DType::kQ5K},
                                   {14, "Q6_K", DType::kQ6K},
                                   {3, "Q4_1", DType::kQ4One},
                                   {6, "Q5_0", DType::kQ5Zero},
                                   {7, "Q5_1", DType::kQ5One},
                                   {10, "Q2_K", DType::kQ2K},
                                   {11, "Q3_K", DType::kQ3K},
                                   {20, "IQ4_NL", DType::kIq4Nl},
                                   {23, "IQ4_XS", DType::kIq4Xs},
                                   {9, "Q8_1"},
                                   {15, "Q8_K"},
                                   {16, "IQ2_XXS"},
                                   {17, "IQ2_XS"},
                                   {18, "IQ3_XXS"},
                                   {19, "IQ1_S"},
                                   {21, "IQ3_S"},
                                   {22, "IQ2_S"},
                                   {24, "I8"},
                                   {25, "I16"},
                                   {26, "I32"},
                                   {27, "I64"},
                                   {28, "F64"},
                                   {29, "IQ1_M"},
                                   {34, "TQ1_0"},
                                   {35, "TQ2_0"},
                                   {39, "MXFP4"},
                                   {40, "NVFP4"},
                                   {41, "Q1_0"}};

// Reads the header in order, through a buffer.
class Cursor {
 public:
  explicit Cursor(const File& file)
      : file_(file), end_(std::min(file.size(), kMaxGgufHeaderBytes)) {}

  int64_t position() const { return position_; }

  void require(bool holds, std::string_view cause) const {
    if (!holds) fail("{}: {}. Download or copy the file again.", file_.path().string(), cause);
  }

  void skip(uint64_t count, int bytes_each = 1) {
    require(count <= static_cast<uint64_t>(end_ - position_) / bytes_each,
            "its header is truncated or too large");
    position_ += count * bytes_each;
  }

  std::string_view take(uint64_t bytes) {
    const int64_t first = position_;
    skip(bytes);
    if (position_ > buffered_from_ + std::ssize(buffer_)) {
      buffered_from_ = first;
      buffer_.resize(std::min(std::max<int64_t>(bytes, 1 << 16), end_ - first));
      file_.read(first, std::as_writable_bytes(std::span(buffer_)));
    }
    return std::string_view(buffer_).substr(first - buffered_from_, bytes);
  }

  uint64_t number(int bytes) {
    uint64_t value = 0;
    take(bytes).copy(reinterpret_cast<char*>(&value), bytes);
    return value;
  }

  uint64_t at_most(uint64_t limit, int bytes, std::string_view what) {
    const uint64_t value = number(bytes);
    if (value > limit) require(false, fmt::format("{} is {}, over {}", what, value, limit));
    return value;
  }

  std::string name() { return std::string(take(at_most(kMaxGgufNameBytes, 8, "a name's length"))); }
  std::string text() { return std::string(take(at_most(kMaxTextBytes, 8, "a text's length"))); }
  uint64_t value_type() { return at_most(std::size(kValueBytes) - 1, 4, "a value's type"); }

 private:
  const File& file_;
  int64_t end_;
  int64_t position_ = 0;
  int64_t buffered_from_ = 0;
  std::string buffer_;
};

void skip_values(Cursor& in, uint64_t type, uint64_t count, int depth = 0) {
  if (kValueBytes[type] > 0) return in.skip(count, kValueBytes[type]);
  in.require(depth < kMaxGgufDepth, "its arrays are nested too deeply");
  for (uint64_t i = 0; i < count; ++i) {
    const uint64_t inner = type == kArray ? in.value_type() : 0;
    skip_values(in, inner, in.number(8), depth + 1);
  }
}

Shape read_shape(Cursor& in, int rank_bytes, int size_bytes) {
  Shape shape(in.at_most(kMaxGgufRank, rank_bytes, "a tensor's rank"));
  // Small enough to leave room for any type's bytes.
  uint64_t room = uint64_t{1} << 56;
  for (int64_t& size : shape) {
    size = in.at_most(room, size_bytes, "a tensor's size");
    room /= std::max<int64_t>(size, 1);
  }
  return shape;
}

struct Settings {
  int64_t alignment = 32;
  std::map<std::string, Shape> shapes;
};

void read_setting(Cursor& in, Settings& settings, Metadata& metadata) {
  const std::string key = in.name();
  const uint64_t type = in.value_type();
  if (key == "general.alignment") {
    const uint64_t alignment = type == kU32 ? in.number(4) : 0;
    in.require(std::has_single_bit(alignment), "its alignment is not a power of two");
    settings.alignment = alignment;
  } else if (key.starts_with(kShapePrefix)) {
    in.require(type == kArray && in.value_type() == kI32, fmt::format("{:?} is not a shape", key));
    settings.shapes[key.substr(kShapePrefix.size())] = read_shape(in, 8, 4);
  } else if (type == kGgufText) {
    const uint64_t length = in.number(8);
    if (length > kMaxTextBytes) return in.skip(length);
    metadata[key] = in.take(length);
  } else {
    skip_values(in, type, 1);
  }
}

struct Counts {
  uint64_t tensors, keys;
};

Counts read_start(Cursor& in, const fs::path& path) {
  in.require(in.take(4) == "GGUF", "is not a GGUF file");
  if (const uint64_t version = in.number(4); version != 2 && version != 3) {
    fail("{}: has GGUF version {}. linocut reads 2 and 3, little-endian. Use another file.",
         path.string(), version);
  }
  return {in.at_most(kMaxEntries, 8, "its count of tensors"),
          in.at_most(kMaxEntries, 8, "its count of keys")};
}

template <typename Item>
std::vector<Item> read_list(Cursor& in, const std::string& key, uint64_t type) {
  constexpr bool kTexts = std::is_same_v<Item, std::string>;
  in.require(type == kArray && in.value_type() == (kTexts ? kGgufText : kI32),
             fmt::format("{:?} is not a list of {}", key, kTexts ? "texts" : "integers"));
  std::vector<Item> items;
  for (uint64_t left = in.at_most(kMaxTokens, 8, "a list's length"); left > 0; --left) {
    if constexpr (kTexts) {
      items.push_back(in.text());
    } else {
      items.push_back(in.number(4));
    }
  }
  return items;
}

struct Record {
  std::string name;
  StoredTensor tensor;
  int64_t offset = 0;
};

Record read_record(Cursor& in, const std::string& origin) {
  Record record{in.name(), {origin}};
  StoredTensor& tensor = record.tensor;
  tensor.shape = read_shape(in, 4, 8);
  std::ranges::reverse(tensor.shape);
  const uint32_t id = in.number(4);
  const GgmlType* known = std::ranges::find(kGgufTypes, id, &GgmlType::id);
  tensor.type_name = known == std::end(kGgufTypes) ? fmt::format("ggml type {}", id) : known->name;
  if (known != std::end(kGgufTypes)) tensor.type = known->type;
  record.offset = in.at_most(uint64_t{1} << 60, 8, "a tensor's offset");
  return record;
}

bool has_whole_blocks(const StoredTensor& tensor) {
  if (!tensor.type || !has_blocks(*tensor.type)) return true;
  return !tensor.shape.empty() && tensor.elements() > 0 &&
         tensor.shape.back() % block_of(*tensor.type).columns == 0;
}

// For a tensor that was reshaped to fit blocks, which now run across its rows.
StoredTensor dense_view(const StoredTensor& tensor) {
  const int64_t block = block_of(tensor.type.value()).columns;
  StoredTensor blocks = tensor;
  blocks.shape = {tensor.elements() / block, block};
  const auto read = [blocks, block](int64_t offset, std::span<std::byte> to) {
    const int64_t first = offset / sizeof(float) / block * block;
    std::vector<float> values(round_up((offset + to.size()) / sizeof(float), block) - first);
    blocks.read_floats(first, values);
    std::ranges::copy(
        std::as_bytes(std::span(values)).subspan(offset - first * sizeof(float), to.size()),
        to.begin());
  };
  return {tensor.origin, tensor.type_name, DType::kF32, tensor.shape, read};
}

void restore_shape(const Cursor& in, const Settings& settings, Record& record) {
  StoredTensor& tensor = record.tensor;
  const auto original = settings.shapes.find(record.name);
  in.require(has_whole_blocks(tensor) && (original == settings.shapes.end() ||
                                          element_count(original->second) == tensor.elements()),
             fmt::format("the shape of tensor {:?} does not match its data", record.name));
  if (original != settings.shapes.end()) tensor.shape = original->second;
  if (!has_whole_blocks(tensor)) tensor = dense_view(tensor);
  if (tensor.type && has_blocks(*tensor.type)) tensor.encoding = {.weight_only = true};
}

}  // namespace

TensorSet read_gguf(const fs::path& path) {
  const auto file = std::make_shared<TensorFile>(path);
  Cursor in(file->raw());
  const auto [tensors, keys] = read_start(in, path);
  TensorSet set{.origin = path.string(), .dialect = "gguf"};
  Settings settings;
  for (uint64_t i = 0; i < keys; ++i) read_setting(in, settings, set.metadata);
  std::vector<Record> records;
  for (uint64_t i = 0; i < tensors; ++i) records.push_back(read_record(in, set.origin));

  std::ranges::stable_sort(records, {}, &Record::offset);
  const int64_t data_start = round_up(in.position(), settings.alignment);
  int64_t end = data_start;
  for (Record& record : records) {
    auto& [name, tensor, offset] = record;
    const int64_t start = data_start + offset;
    in.require(offset % settings.alignment == 0 && start >= end,
               fmt::format("tensor {:?} is misaligned or overlaps another", name));
    end = start + (tensor.type ? packed_bytes(*tensor.type, tensor.elements()) : 0);
    in.require(end <= file->raw().size(),
               fmt::format("the file is truncated in tensor {:?}", name));
    file->add_tensor(start, end - start, tensor.shape);
    tensor.read = [file, start](int64_t at, std::span<std::byte> to) {
      file->read(start + at, to);
    };
    restore_shape(in, settings, record);
    in.require(set.tensors.emplace(name, std::move(tensor)).second,
               fmt::format("two tensors are named {:?}", name));
  }
  file->check_tail();
  return set;
}

GgufTokenizer read_gguf_tokenizer(const fs::path& path) {
  const File file = File::open(path);
  Cursor in(file);
  GgufTokenizer tokenizer;
  for (uint64_t left = read_start(in, path).keys; left > 0; --left) {
    const std::string key = in.name();
    const uint64_t type = in.value_type();
    if (key == kGgufTokenizerKey && type == kGgufText) {
      tokenizer.model = in.text();
    } else if (key == "tokenizer.ggml.pre" && type == kGgufText) {
      tokenizer.pre = in.text();
    } else if (key == "tokenizer.ggml.tokens") {
      tokenizer.tokens = read_list<std::string>(in, key, type);
    } else if (key == "tokenizer.ggml.merges") {
      tokenizer.merges = read_list<std::string>(in, key, type);
    } else if (key == "tokenizer.ggml.token_type") {
      tokenizer.token_types = read_list<int32_t>(in, key, type);
    } else {
      skip_values(in, type, 1);
    }
  }
  in.require(
      tokenizer.token_types.empty() || tokenizer.token_types.size() == tokenizer.tokens.size(),
      "its tokenizer does not give each token a type");
  tokenizer.token_types.resize(tokenizer.tokens.size(), GgufTokenizer::kNormal);
  return tokenizer;
}

}  // namespace linocut
