#pragma once

#include <cstdint>
#include <string_view>

#include "linocut/error.h"

namespace linocut {

struct Image;

// Follows a long call. `cancelled` runs on any thread, and the rest on the calling one.
class Observer {
 public:
  virtual ~Observer() = default;

  virtual void progress(std::string_view /*stage*/, int64_t /*done*/, int64_t /*total*/) {}
  // Something that the user should know, and that is no error.
  virtual void notice(std::string_view /*message*/) {}
  virtual bool cancelled() const { return false; }

  // Asked before each image. Then each step, counted from 1, gives a rough picture of where it is
  // heading, at an eighth of the side.
  virtual bool wants_previews() const { return false; }
  virtual void preview(const Image& /*image*/, int /*step*/, int /*steps*/) {}

  void throw_if_cancelled() const {
    if (cancelled()) throw Cancelled();
  }
};

}  // namespace linocut
