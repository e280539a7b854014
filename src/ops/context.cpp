#include "ops/context.h"

#include "core/convert.h"

namespace linocut {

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
