#pragma once

#include <algorithm>
#include <string>

// The parts of a model, by the names of their folders.
namespace linocut {

constexpr const char* kTextEncoder = "text_encoder";
constexpr const char* kTransformer = "transformer";
constexpr const char* kVae = "vae";
constexpr const char* kTokenizer = "tokenizer";
constexpr const char* kScheduler = "scheduler";
// Those that a file of the user's may replace.
constexpr const char* kReplaceable[] = {kTransformer, kTextEncoder, kVae, kTokenizer};

// As messages and the command line spell one.
inline std::string title_of(std::string component) {
  std::ranges::replace(component, '_', ' ');
  return component == kVae ? "VAE" : component;
}

inline std::string flag_of(std::string name) {
  std::ranges::replace(name, '_', '-');
  return "--" + name;
}

}  // namespace linocut
