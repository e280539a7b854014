#include "ops/workspace.h"

namespace linocut {

int64_t working_bytes(const Work& work, LayerHooks* hooks) {
  Context rehearsal(hooks);
  work(rehearsal);
  return rehearsal.peak_bytes();
}

void Workspace::run(const Work& work, int64_t bytes, LayerHooks* hooks) {
  if (bytes > bytes_) {
    memory_.reset();
    bytes_ = 0;
    memory_ = backend_.allocate(bytes);
    bytes_ = bytes;
  }
  Context context(backend_, memory_.get(), bytes_, observer_, hooks);
  work(context);
}

}  // namespace linocut
