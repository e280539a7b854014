#include "ops/context.h"

#include <algorithm>
#include <utility>

#include "core/convert.h"

namespace linocut {
namespace {

// Calls visit(offset, rows, bytes). A larger copy would need pinned memory of its own.
void for_each_band(const Tensor& whole,
                   const std::function<void(int64_t, const Tensor&, int64_t)>& visit) {
  constexpr int64_t kBandBytes = 3 << 20;
  const int64_t together = ceil_div(kBandBytes, whole.row_bytes);
  for (int64_t first = 0; first < whole.rows; first += together) {
    const Tensor band = whole.slice_rows(first, std::min(together, whole.rows - first));
    visit(first * whole.row_bytes, band,
          (band.rows - 1) * band.row_bytes + packed_bytes(band.type, band.cols));
  }
}

}  // namespace

Context::Kept Context::keep(int64_t bytes, std::string key) {
  kept_bytes_ = round_up(bytes, Tensor::kAlignment);
  kept_key_ = std::move(key);
  return is_rehearsal() ? Kept{}
                        : Kept{end_ - kept_bytes_, kept_key_ == std::exchange(left_key_, "")};
}

void Context::upload_bytes(const Tensor& to, std::span<const uint8_t> bytes) {
  if (is_rehearsal()) return;
  for_each_band(to, [&](int64_t offset, const Tensor& band, int64_t count) {
    backend_->upload(band, [&](const Tensor& host) {
      std::copy_n(&bytes[offset], count, host.row<uint8_t>(0));
    });
  });
}

std::vector<uint8_t> Context::download_bytes(const Tensor& from) {
  std::vector<uint8_t> bytes(is_rehearsal() ? 0 : from.rows * from.row_bytes);
  for_each_band(from, [&](int64_t offset, const Tensor& band, int64_t count) {
    download(band,
             [&](const Tensor& host) { std::copy_n(host.row<uint8_t>(0), count, &bytes[offset]); });
  });
  return bytes;
}

Buffer Context::upload(DType type, int64_t rows, int64_t cols,
                       const std::function<void(int64_t, std::span<float>)>& fill_row) {
  Buffer buffer = make(type, rows, cols);
  fill(buffer, fill_row);
  return buffer;
}

void Context::fill(const Tensor& to,
                   const std::function<void(int64_t, std::span<float>)>& fill_row) {
  if (is_rehearsal()) return;
  backend_->upload(to, [&](const Tensor& host) {
    std::vector<float> values(to.cols);
    for (int64_t row = 0; row < to.rows; ++row) {
      fill_row(row, values);
      store_row(values.data(), host, row);
    }
  });
}

void Context::download(const Tensor& from, const HostAccess& read) {
  if (!is_rehearsal()) backend_->download(from, read);
}

std::vector<float> Context::download_floats(const Tensor& from) {
  std::vector<float> values;
  download(from, [&](const Tensor& host) {
    values.resize(host.rows * host.cols);
    for (int64_t row = 0; row < host.rows; ++row)
      widen(host.type, host.row(row), host.cols, &values[row * host.cols]);
  });
  return values;
}

void Context::run(const Op& op) {
  if (is_rehearsal()) return;
  observer_->throw_if_cancelled();
  if (log_ == nullptr) return backend_->run(op);
  log_->push_back(op);
  backend_->stamp();
  backend_->run(op);
  backend_->stamp();
}

void Context::synchronize() {
  if (!is_rehearsal()) backend_->synchronize();
}

void Context::progress(std::string_view stage, int64_t done, int64_t total) {
  if (!is_rehearsal()) observer_->progress(stage, done, total);
}

Fault::Fault(Context& context)
    : context_(context),
      flag_(context.upload(DType::kF32, 1, 1, [](int64_t, std::span<float> row) { row[0] = 0; })) {}

bool Fault::raised() const {
  return !context_.is_rehearsal() && context_.download_floats(flag_)[0] != 0;
}

}  // namespace linocut
