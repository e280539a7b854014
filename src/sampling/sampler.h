#pragma once

#include <cmath>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

// Samplers are written as arithmetic on latents. Nothing is computed: they run once, to make a
// plan.
namespace linocut {

// A weighted sum of latents. Each keeps its slot of memory for as long as a sum holds it.
struct Sum {
  std::vector<std::pair<std::shared_ptr<const int>, double>> terms;
};

Sum operator+(Sum a, const Sum& b);
Sum operator*(double factor, Sum sum);
inline Sum operator-(const Sum& a, const Sum& b) { return a + -1 * b; }

// From one noise level to a lower one, which is never 0.
struct Step {
  double from, to;
  Sum x;
  Sum velocity;  // d x / d sigma, guided
  // The step before, if there was one and the sampler remembers.
  const Step* earlier;
  std::function<Sum(const Sum& x, double sigma)> velocity_at;
  std::function<Sum()> noise;  // fresh each time

  Sum clean() const { return x - from * velocity; }
  double log_length() const { return std::log(from / to); }
};

struct Sampler {
  const char* name;
  const char* title;  // in a PNG's text
  Sum (*step)(const Step&);
  bool remembers = false;
  bool adds_noise = false;
};

std::vector<std::string> sampler_names();
// Euler for "".
const Sampler& sampler_named(const std::string& name);

}  // namespace linocut
