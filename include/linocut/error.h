#pragma once

#include <stdexcept>

namespace linocut {

// Bad input or a failed check. The message names the file, the cause and the remedy.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A request that does not fit in memory. A smaller one may.
class TooLarge : public Error {
 public:
  using Error::Error;
};

// One of a request's pictures is at fault. The message names it as the request does.
class BadPicture : public Error {
 public:
  using Error::Error;
};

// The model's files lack a part that only pictures need, so it can still draw from text.
class LacksPart : public Error {
 public:
  using Error::Error;
};

// Every later request to this pipeline will fail too.
class Unrecoverable : public Error {
 public:
  using Error::Error;
};

// The card has failed, and nothing more will run on it in this process.
class DeviceLost : public Unrecoverable {
 public:
  using Unrecoverable::Unrecoverable;
};

// One of the model's files was overwritten or replaced after the pipeline had opened it.
class ModelChanged : public Unrecoverable {
 public:
  using Unrecoverable::Unrecoverable;
};

// The observer asked to stop. Nothing partial is left behind.
class Cancelled : public std::runtime_error {
 public:
  Cancelled() : std::runtime_error("cancelled") {}
};

}  // namespace linocut
