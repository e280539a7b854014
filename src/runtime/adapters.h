#pragma once

#include <string>
#include <vector>

#include "catalog/open_model.h"
#include "weights/lora.h"

namespace linocut {

// The file or folder that an adapter's name stands for. Nothing is fetched.
Location locate_adapter(const OpenModel& model, const std::string& name, Observer& observer);

// The adapters of a request: read, checked, and matched to a model's weights.
class Adapters {
 public:
  Adapters() = default;
  Adapters(const OpenModel& model, std::vector<Lora> loras, Observer& observer);

  // False too once one of their files has changed.
  bool are(const std::vector<Lora>& loras) const;
  void require_unchanged() const;
  // It would be left out, which changes nothing from text, and an edit silently.
  void require_none_for_the_tower() const;
  bool reach_the_encoder() const { return reach_the_encoder_; }

  const std::vector<Update>& low_rank() const { return low_rank_; }
  const std::vector<Update>& merged() const { return merged_; }
  // The same for adapters that merge the same. Empty if they merge nothing.
  const std::string& merge_stamp() const { return merge_stamp_; }

 private:
  struct Source {
    fs::path path;
    std::string stamp;

    bool has_changed() const;
  };

  std::vector<Lora> loras_;
  std::vector<Source> sources_;
  std::vector<Update> low_rank_;
  std::vector<Update> merged_;
  std::string merge_stamp_;
  fs::path for_the_tower_;
  bool reach_the_encoder_ = false;
};

}  // namespace linocut
