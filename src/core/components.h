#pragma once

#include <algorithm>
#include <string>

// The parts of a model, by the names of their folders.
namespace linocut {

constexpr const char* kTextEncoder = "text_encoder";
constexpr const char* kTransformer = "transformer";
constexpr const char* kVae = "vae";
// These two read pictures. Each lies among another's tensors, unless linocut wrote them.
constexpr const char* kVaeEncoder = "vae_encoder";
constexpr const char* kVisionTower = "vision_tower";
constexpr const char* kTokenizer = "tokenizer";
constexpr const char* kScheduler = "scheduler";
// Those that a file of the user's may replace.
constexpr const char* kReplaceable[] = {kTransformer, kTextEncoder, kVae, kTokenizer};

inline std::string host_of(const std::string& component) {
  return component == kVaeEncoder ? kVae : component == kVisionTower ? kTextEncoder : component;
}

// As messages and the command line spell one.
inline std::string title_of(std::string component) {
  std::ranges::replace(component, '_', ' ');
  return component.starts_with(kVae) ? "VAE" + component.substr(3) : component;
}

inline std::string flag_of(std::string name) {
  std::ranges::replace(name, '_', '-');
  return "--" + name;
}

}  // namespace linocut
