#include "formats/containers/safetensors.h"

#include <gtest/gtest.h>

#include <fstream>
#include <random>

#include "linocut/error.h"

namespace linocut {
namespace {

constexpr std::string_view kHeader =
    R"({"__metadata__":{"k":"v"},"a":{"dtype":"F32","shape":[2,3],"data_offsets":[0,24]},)"
    R"("b":{"dtype":"BF16","shape":[],"data_offsets":[24,26]},)"
    R"("c":{"dtype":"I64","shape":[0,4],"data_offsets":[26,26]}})";

std::string file_with(std::string_view header, size_t data_bytes = 26) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), 8)
      .append(header)
      .append(data_bytes, '?');
}

class Safetensors : public testing::Test {
 protected:
  TensorSet read(const std::string& bytes) const {
    fs::remove(scratch_.path());
    std::ofstream(scratch_.path(), std::ios::binary) << bytes;
    return read_safetensors(scratch_.path());
  }

 private:
  StagedPath scratch_{fs::temp_directory_path() / "test"};
};

TEST_F(Safetensors, ReadsScalarsEmptyTensorsAndMetadata) {
  const TensorSet set = read(file_with(kHeader));
  EXPECT_EQ(set.metadata.at("k"), "v");
  EXPECT_EQ(set.tensors.at("a").shape, (Shape{2, 3}));
  EXPECT_EQ(set.tensors.at("c").elements(), 0);
  float value = 0;
  set.tensors.at("b").read_floats(0, {&value, 1});
  EXPECT_EQ(value, 0.74609375F);  // 0x3F3F
}

TEST_F(Safetensors, RefusesEveryOtherLength) {
  const std::string whole = file_with(kHeader);
  for (size_t length = 0; length < whole.size(); ++length) {
    EXPECT_THROW(read(whole.substr(0, length)), Error) << length;
  }
  EXPECT_THROW(read(whole + "x"), Error);
}

TEST_F(Safetensors, RefusesHostileHeaders) {
  for (const char* entry :
       {R"({"dtype":"U8","shape":[4294967296,4294967296],"data_offsets":[0,0]})",
        R"({"dtype":"U8","shape":[-1],"data_offsets":[1,0]})",
        R"({"dtype":"U8","shape":[0],"data_offsets":[0]})",
        R"({"dtype":"U8","shape":[0],"data_offsets":[9,9]})",
        R"({"dtype":7,"shape":[0],"data_offsets":[0,0]})", "null", "[]"}) {
    EXPECT_THROW(read(file_with(std::string(R"({"a":)") + entry + "}", 0)), Error) << entry;
  }
  EXPECT_THROW(
      read(file_with(R"({"a":)" + std::string(100000, '[') + std::string(100000, ']') + "}")),
      Error);
}

TEST_F(Safetensors, AMutatedFileIsRefusedOrFullyReadable) {
  constexpr std::string_view kAlphabet = "0123456789-.e[]{},:\" \xff";
  std::mt19937 random(1);
  int accepted = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    std::string bytes = file_with(kHeader);
    for (int edits = 1 + trial % 2; edits > 0; --edits) {
      bytes[random() % (8 + kHeader.size())] = kAlphabet[random() % kAlphabet.size()];
    }
    TensorSet set;
    try {
      set = read(bytes);
    } catch (const Error&) {
      continue;
    }
    ++accepted;
    int64_t total = 0;
    for (const auto& [name, tensor] : set.tensors) {
      if (!tensor.type) continue;
      std::vector<float> values(tensor.elements());
      if (!values.empty()) tensor.read_floats(0, values);
      total += tensor.elements() * size_of(*tensor.type);
    }
    ASSERT_EQ(total, 26) << bytes;
  }
  EXPECT_GT(accepted, 20);
}

}  // namespace
}  // namespace linocut
