#pragma once

#include "catalog/open_model.h"
#include "generate/pictures.h"
#include "linocut/pipeline.h"
#include "sampling/shortcut.h"

namespace linocut {

struct Prompt {
  std::vector<int32_t> tokens;
  const Array* encoded = nullptr;  // in their place
  std::vector<int> pictures;       // the tokens that stand for the references
};

// A request that has been checked and tokenized.
struct Job {
  Request request;
  Settings settings;
  std::vector<Prompt> prompts;           // the negative one second, if guided
  int cut_tokens = 0;                    // that the prompts lost to the model's limit
  std::shared_ptr<const Canvas> canvas;  // if it starts from a picture
  std::vector<std::shared_ptr<const ReferenceViews>> references;
  Shortcut shortcut;
};

// Fills in the variant's defaults, or refuses the request.
Settings settle(const OpenModel& model, const Request& request);

// The noise levels of a settled request, from where its strength starts them down to 0.
std::vector<double> levels_of(const Model& model, const Request& request, const Settings& settings);

// The parts that its pictures need.
std::vector<std::string> readers_for(const Job& job);

// Adds the prompt's tokens to the job.
void add_prompt(Job& job, OpenModel& model, const std::string& prompt, Observer& observer);
// An array that is not empty takes the place of its prompt, and must outlive the job.
Job make_job(OpenModel& model, const Request& request, Observer& observer, const Array& prompt = {},
             const Array& negative = {}, PictureCache* cache = nullptr);
// With token ids drawn from the request's seed, in place of its prompts.
Job make_random_job(OpenModel& model, const Request& request, int tokens,
                    PictureCache* cache = nullptr);

void check_size(const Model& model, Grid image);
// Both refuse an array that the model cannot take. The second gives its image's size.
void check_encoded(const Model& model, const Array& prompt);
Grid check_latent(const Model& model, const Array& latent);

}  // namespace linocut
