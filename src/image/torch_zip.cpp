#include "image/torch_zip.h"

#include <fmt/ranges.h>
#include <zip.h>

#include <cstring>

#include "core/fail.h"

namespace linocut {
namespace {

constexpr int64_t kMaxPickleBytes = 1 << 20;
constexpr size_t kNowhere = std::string_view::npos;

// Values in the encoding of pickle protocol 2, to search for.
std::string with_number(char opcode, int64_t number, int bytes) {
  std::string encoded(1, opcode);
  for (int i = 0; i < bytes; ++i) encoded += static_cast<char>(number >> (8 * i));
  return encoded;
}

std::string pickled(const std::string& text) { return with_number('X', text.size(), 4) + text; }

std::string pickled(const Shape& numbers) {
  std::string items;
  for (const int64_t n : numbers) {
    items += n < 1 << 8 ? with_number('K', n, 1)
                        : (n < 1 << 16 ? with_number('M', n, 2) : with_number('J', n, 4));
  }
  constexpr int kBeforeTuple1 = 0x84;
  return numbers.size() > 3 ? "(" + items + "t"
                            : items + static_cast<char>(kBeforeTuple1 + numbers.size());
}

Shape contiguous_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t i = shape.size() - 1; i > 0; --i) strides[i - 1] = strides[i] * shape[i];
  return strides;
}

// After its name, a tensor has its storage's key, its offset, its shape and its strides. The key is
// the first string of digits: a count, or in older files an address. Empty if any of it is wrong.
std::string storage_key(std::string_view pickle, const std::string& name, const Shape& shape) {
  size_t at = pickle.find(pickled(name));
  for (; at != kNowhere; at = pickle.find('X', at + 1)) {
    const std::string_view text = pickle.substr(std::min(at + 5, pickle.size()));
    std::string key(text.substr(0, text.find_first_not_of("0123456789")));
    if (key.empty() || !pickle.substr(at).starts_with(pickled(key))) continue;
    // The strides end within this many bytes. "Q" closes the storage, and "K\0" is the offset.
    const std::string_view record = text.substr(key.size(), 72);
    const size_t layout = record.find("QK" + std::string(1, '\0') + pickled(shape));
    return record.find(pickled(contiguous_strides(shape)), layout) == kNowhere ? "" : key;
  }
  return "";
}

}  // namespace

TorchZip::TorchZip(std::string bytes, std::string origin)
    : bytes_(std::move(bytes)), origin_(std::move(origin)), archive_(nullptr, zip_discard) {
  zip_source_t* source = zip_source_buffer_create(bytes_.data(), bytes_.size(), 0, nullptr);
  archive_.reset(zip_open_from_source(source, ZIP_RDONLY, nullptr));
  if (!archive_) {
    zip_source_free(source);
    fail("{}: is not a whole torch.save archive. Download it again.", origin_);
  }
  pickle_ = entry("data.pkl", kMaxPickleBytes);
}

// The top folder's name varies, and no two entries share their last part.
std::string TorchZip::entry(const std::string& name, int64_t max_bytes) const {
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(
      zip_fopen(archive_.get(), name.c_str(), ZIP_FL_NODIR), zip_fclose);
  // libzip checks the CRC when it is asked for more than there is.
  std::string content(max_bytes + 1, '\0');
  const int64_t size = file ? zip_fread(file.get(), content.data(), content.size()) : -1;
  if (size < 0 || size > max_bytes || zip_fread(file.get(), &content[size], 1) != 0) {
    fail("{}: its entry {} is missing, damaged or too large. Download it again.", origin_, name);
  }
  content.resize(size);
  return content;
}

std::vector<float> TorchZip::read(const std::string& name, const Shape& shape) const {
  std::vector<float> values(element_count(shape));
  const size_t size = values.size() * sizeof(float);
  const std::string key = storage_key(pickle_, name, shape);
  const std::string content = key.empty() ? "" : entry(key, size);
  if (content.size() != size) {
    fail("{}: has no contiguous float32 tensor {} of shape {}. Check that it is the right file.",
         origin_, name, shape);
  }
  std::memcpy(values.data(), content.data(), size);
  return values;
}

}  // namespace linocut
