#include "catalog/companions.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <regex>
#include <set>
#include <vector>

#include "catalog/configs.h"
#include "core/fail.h"
#include "core/parallel.h"
#include "formats/containers/gguf.h"
#include "weights/likeness.h"

namespace linocut {
namespace {

using Shelf = ComfyFolder::Shelf;

struct Candidate {
  fs::path path;
  std::optional<Likeness> weights;  // if it fits
  std::string fault;                // if it cannot be read, or is of the right kind and does not
  bool has_tokenizer = false;
};

// Stable Diffusion 3's VAE has every shape of FLUX's, and another latent space.
bool is_lookalike(const fs::path& path) {
  static const std::regex name("(^|[^a-z])(sd|stable[-_ ]?diffusion)[-_ ]?3", std::regex::icase);
  return std::regex_search(path.filename().string(), name);
}

class Search {
 public:
  Search(const Family& family, const Variant* variant, ModelFiles& files)
      : family_(family),
        variant_(variant),
        files_(files),
        transformer_(read_config(family, variant, kTransformer, files)) {}

  void find_weights(const std::string& component, Shelf shelf);
  void find_tokenizer();
  void announce() const;
  std::string faults() const;

 private:
  std::unique_ptr<Model> model_with(const std::string& component, const Config& config) const;
  void examine(const std::string& component, Shelf shelf, Candidate& candidate) const;
  std::vector<Candidate> fitting(const std::string& component, Shelf shelf);
  void require_one_model(const std::string& component, const std::vector<Candidate>& fits) const;
  void choose(const std::string& component, const Location& location);

  const Family& family_;
  const Variant* variant_;
  ModelFiles& files_;
  Config transformer_;
  std::vector<std::string> chosen_;
  std::vector<std::string> faults_;
  std::optional<fs::path> spare_tokenizer_;  // in another precision of the encoder
};

// Fails unless the component suits the transformer.
std::unique_ptr<Model> Search::model_with(const std::string& component,
                                          const Config& config) const {
  const auto config_of = [&](const std::string& name) {
    if (name == component) return config;
    return name == kTransformer ? transformer_ : built_in(family_, variant_, name);
  };
  return family_.create(family_, {.config = config_of,
                                  .partial = component == kTransformer,
                                  .stand_in = component == kVae ? kTextEncoder : kVae});
}

// A file fits if it would open were it named, so each is tried in a copy of the model's files.
void Search::examine(const std::string& component, Shelf shelf, Candidate& candidate) const {
  ModelFiles trial = files_;
  const Location location = Location::resolve(candidate.path, trial.observer());
  trial.replace(component, location);
  if (shelf == Shelf::kCheckpoints) {
    trial.replace(kTransformer, location);
    if (!trial.is_bundled(component) ||
        !family_.part(kTransformer)->infer(Shapes(trial.tensors(kTransformer)), transformer_))
      return;
  }
  const TensorSet& set = trial.tensors(component);
  const bool of_its_kind =
      trial.own_config_path(component) ||
      family_.part(component)->infer(Shapes(set), built_in(family_, variant_, component));
  if (!of_its_kind || (component == kVae && is_lookalike(candidate.path))) return;
  const auto model = model_with(component, read_config(family_, variant_, component, trial));
  candidate.weights.emplace(
      set, linocut::bind(component, model->member(component).weights, set, Foreign::kDecode));
  candidate.has_tokenizer = set.metadata.contains(kGgufTokenizerKey);
}

// The most precise first.
std::vector<Candidate> Search::fitting(const std::string& component, Shelf shelf) {
  std::vector<Candidate> all;
  std::set<fs::path> seen;
  for (const ComfyFolder::Entry& entry : files_.comfy()->files(shelf)) {
    if (seen.insert(fs::weakly_canonical(entry.path)).second) all.push_back({entry.path});
  }
  const auto try_each = [&](const std::function<void(Candidate&)>& step) {
    parallel_for(std::ssize(all), worker_count(), [&](int64_t index, int /*worker*/) {
      files_.observer().throw_if_cancelled();
      try {
        step(all[index]);
      } catch (const Error& error) {
        all[index] = {.fault = error.what()};
      }
    });
  };
  const auto fits = [](const Candidate& candidate) { return candidate.weights.has_value(); };
  try_each([&](Candidate& candidate) { examine(component, shelf, candidate); });
  if (std::ranges::count_if(all, fits) > 1) {
    try_each([](Candidate& candidate) {
      if (candidate.weights) candidate.weights->read_rows();
    });
  }
  if (shelf != Shelf::kCheckpoints && std::ranges::none_of(all, fits)) {
    for (const Candidate& candidate : all) {
      if (!candidate.fault.empty()) faults_.push_back(candidate.fault);
    }
  }
  std::erase_if(all, std::not_fn(fits));
  std::ranges::stable_sort(all, std::greater(),
                           [](const Candidate& candidate) { return candidate.weights->bits(); });
  return all;
}

void Search::require_one_model(const std::string& component,
                               const std::vector<Candidate>& fits) const {
  std::vector<const Likeness*> models;
  std::vector<std::string> paths;
  for (const Candidate& candidate : fits) {
    const auto is_same = [&](const Likeness* model) {
      return model->is_same_model(*candidate.weights);
    };
    if (std::ranges::any_of(models, is_same)) continue;
    models.push_back(&*candidate.weights);
    paths.push_back(candidate.path);
  }
  if (paths.size() == 1) return;
  fail("{}: {} different {}s fit it: {}. Choose one with {}.", files_.named().path().string(),
       paths.size(), title_of(component), fmt::join(paths, ", "), flag_of(component));
}

void Search::choose(const std::string& component, const Location& location) {
  files_.replace(component, location);
  chosen_.push_back(fmt::format("the {} {}", title_of(component), location.path().string()));
}

void Search::find_weights(const std::string& component, Shelf shelf) {
  if (!files_.comfy() || files_.is_replaced(component)) return;
  // A fault of the transformer's own must not pass for every candidate's.
  model_with(kTransformer, transformer_);

  std::vector<Candidate> fits = fitting(component, shelf);
  if (fits.empty()) fits = fitting(component, Shelf::kCheckpoints);
  if (fits.empty()) return;
  require_one_model(component, fits);
  choose(component, Location::resolve(fits[0].path, files_.observer()));
  const auto spare = std::ranges::find(fits, true, &Candidate::has_tokenizer);
  if (spare != fits.end()) spare_tokenizer_ = spare->path;
}

void Search::find_tokenizer() {
  if (files_.is_replaced(kTokenizer)) return;
  for (const char* component : {kTextEncoder, kTransformer}) {
    if (const auto own = files_.tokenizer_with(component)) return choose(kTokenizer, *own);
  }
  std::optional<fs::path> path;
  if (files_.comfy()) path = files_.comfy()->tokenizer(family_.comfy_tokenizer);
  if (!path) path = spare_tokenizer_;
  if (path) choose(kTokenizer, Location::resolve(*path, files_.observer()));
}

void Search::announce() const {
  if (!chosen_.empty())
    files_.observer().notice(fmt::format("using {}.", fmt::join(chosen_, ", ")));
}

std::string Search::faults() const {
  constexpr size_t kShown = 5;
  std::string text;
  for (size_t i = 0; i < std::min(kShown, faults_.size()); ++i)
    text += " Passed over " + faults_[i];
  if (faults_.size() > kShown) text += fmt::format(" And {} more.", faults_.size() - kShown);
  return text;
}

}  // namespace

std::string find_companions(const Family& family, const Variant* variant, ModelFiles& files) {
  Search search(family, variant, files);
  search.find_weights(kTextEncoder, Shelf::kEncoders);
  search.find_weights(kVae, Shelf::kVaes);
  search.find_tokenizer();
  search.announce();
  return search.faults();
}

}  // namespace linocut
