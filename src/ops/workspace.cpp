#include "ops/workspace.h"

#include <utility>

namespace linocut {

int64_t working_bytes(const Work& work, LayerHooks* hooks) {
  Context rehearsal(hooks);
  work(rehearsal);
  return rehearsal.peak_bytes();
}

void Workspace::release() {
  memory_.reset();
  bytes_ = 0;
  forget();
}

void Workspace::run(const Work& work, int64_t bytes, WeightSource* weights, LayerHooks* hooks) {
  if (bytes > bytes_) {
    release();
    memory_ = backend_.allocate(bytes);
    bytes_ = bytes;
  }
  Context context(backend_, memory_.get(), bytes_, observer_, hooks, std::exchange(kept_key_, ""));
  if (weights != nullptr) context.fetch_from(*weights);
  work(context);
  kept_key_ = context.kept_key();
}

}  // namespace linocut
