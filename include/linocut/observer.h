#pragma once

#include <cstdint>
#include <string_view>

#include "linocut/error.h"

namespace linocut {

// Follows a long call. `progress` and `notice` run on the calling thread, `cancelled` on any.
class Observer {
 public:
  virtual ~Observer() = default;

  virtual void progress(std::string_view /*stage*/, int64_t /*done*/, int64_t /*total*/) {}
  // Something that the user should know, and that is no error.
  virtual void notice(std::string_view /*message*/) {}
  virtual bool cancelled() const { return false; }

  void throw_if_cancelled() const {
    if (cancelled()) throw Cancelled();
  }
};

}  // namespace linocut
