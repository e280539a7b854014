#pragma once

#include <memory>
#include <optional>

#include "linocut/image.h"
#include "linocut/model.h"

namespace linocut {

// kMeasured takes 8 bits in the blocks where Scheme::kAuto found them to be within its budget,
// for images large enough to gain by it.
enum class AttentionBits : uint8_t { kMeasured, kEight, kSixteen };

struct PipelineOptions {
  ModelSource source;
  Quantization quantization;    // while loading
  std::string device = "auto";  // or "cpu", "cuda", "cuda:N" or "cuda-portable"
  AttentionBits attention = AttentionBits::kMeasured;
  // Of the process's device memory, the CUDA context included. What does not fit in this, or in
  // what is free, is streamed.
  std::optional<int64_t> memory_limit;
};

// By the name and in the words of the command line: "vram_limit" and "8G", "quantize" and "fp8".
void set_option(PipelineOptions& options, const std::string& name, const std::string& value);

// Which of PyTorch's generators the seed is for.
enum class Rng : uint8_t { kCpu, kCuda };

struct Lora {
  std::string file;  // a path, PEFT's folder, a name in ComfyUI's loras, or a hub id
  float weight = 1;

  bool operator==(const Lora&) const = default;
};

// What is left empty comes from the model's variant.
struct Request {
  std::string prompt;
  std::string negative_prompt;
  std::optional<int> width;
  std::optional<int> height;
  std::optional<int> steps;
  std::optional<float> cfg;  // the usual guidance scale: 1 is off
  uint64_t seed = 0;
  Rng rng = Rng::kCpu;
  // Blocks that the negative pass leaves out, counted from 0, in a family that does so.
  std::optional<std::vector<int>> uncond_skip_layers;
  // They stay loaded for as long as requests ask for the same ones, and their files stay the same.
  std::vector<Lora> loras;
  // In place of `cfg`, as the model's reference pipeline counts it: for some, 0 is off.
  std::optional<float> guidance_scale;
  // By ComfyUI's names, which docs/sampling.md lists.
  std::string sampler;
  std::string scheduler;
  std::optional<float> shift;
  // The noise levels themselves, in place of `steps`, `scheduler` and `shift`.
  std::vector<float> sigmas;

  // The picture to start from, and the share of the steps that are taken: 0.6, or 1 with a mask.
  Input image;
  std::optional<double> strength;
  Input mask;                         // white repaints
  bool mask_has_holes = false;        // if it has transparency, that repaints, whatever its colours
  std::vector<Input> references;      // that the prompt is an instruction about
  std::optional<int> reference_size;  // the side of a square with the area that they are read at
  // Computes less, and so draws another picture: docs/sampling.md says how.
  bool fast = false;
  std::optional<int> fast_stride;

  double settled_strength() const { return strength.value_or(mask.empty() ? 0.6 : 1); }
};

struct Settings {
  int width = 0;
  int height = 0;
  int steps = 0;
  float cfg = 1;
  std::vector<int> uncond_skip_layers;
  // The result's, which with a source may differ from the size that is drawn.
  int output_width = width;
  int output_height = height;

  bool guided() const { return cfg > 1; }
};

// An encoded prompt of [tokens, width], or a latent of [channels, height, width].
struct Array {
  std::vector<int64_t> shape;
  std::vector<float> values;
};

struct Timings {
  double encode_s = 0;
  double step_s = 0;  // one forward pass, with its share of the work done once an image
  double decode_s = 0;
  double image_s = 0;     // from token ids to pixels on the host
  double pictures_s = 0;  // of encode_s, in the VAE's encoder
};

struct Result {
  Image image;
  Timings timings;
  int strips = 1;      // that the picture was decoded in, for lack of memory
  int cut_tokens = 0;  // that the prompts had beyond what the model reads
};

// On a card, peaks are of the whole card, other programs included. On the CPU they are the
// process's resident memory.
struct Usage {
  std::string device;
  std::string device_name;
  double load_s = 0;                   // so far, with calibration and the merging of adapters
  int64_t idle_bytes = 0;              // before any weights
  int64_t transformer_peak_bytes = 0;  // it loads first
  int64_t load_peak_bytes = 0;
  int64_t peak_bytes = 0;
  std::map<std::string, int64_t> streamed_bytes;  // by component
};

class Engine;

// Turns prompts into images, for one thread at a time. Construction reads the configs. The weights
// load in the first generate(), once that request is known to be valid and to fit.
class Pipeline {
 public:
  // The observer must outlive the pipeline.
  Pipeline(const PipelineOptions& options, Observer& observer);
  ~Pipeline();

  // Fills in the defaults, or refuses the request. Any thread may call it at any time.
  Settings settle(const Request& request) const;
  // The same adapter by its absolute path, unless it is on the hub. An unknown name is an error.
  Lora find(const Lora& lora) const;
  // Puts pictures where diffusers' `image` would be. For a model that edits they are references,
  // unless the request has some or a strength. Otherwise the first is the source, as it is with a
  // mask.
  void add_pictures(Request& request, std::vector<Input> pictures) const;
  // Differs once a file that the model uses has changed.
  std::string stamp() const;
  // Loads the weights now, with room for a request like this one, or for the model's usual one.
  void load();
  void load(const Request& request);
  Result generate(const Request& request);

  // The stages of generate(), which give its pixels. Each loads only the component that it needs.
  Array encode(const std::string& prompt, const std::vector<Lora>& loras = {});
  // The mean latent of a picture whose size the model can draw.
  Array encode_image(const Input& image);
  // An array that is not empty takes the place of the request's prompt, or of its negative one.
  Array sample(const Request& request, const Array& prompt = {}, const Array& negative = {});
  Image decode(const Array& latent);
  // d latent / d sigma, without guidance, for a sampler of one's own. Sigma is 1 for pure noise.
  Array velocity(const Array& latent, float sigma, const Array& prompt,
                 const std::vector<Lora>& loras = {});
  // Gives the device's memory back. The next call loads again, and calibrates nothing.
  void unload();

  // Components and usage are known once the weights are loaded.
  ModelInfo info() const;
  Usage usage() const;

 private:
  std::unique_ptr<Engine> engine_;
};

}  // namespace linocut
