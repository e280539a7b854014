#pragma once

#include <fmt/format.h>

#include <utility>

#include "linocut/error.h"

namespace linocut {

template <typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw Error(fmt::format(message, std::forward<Args>(args)...));
}

}  // namespace linocut
