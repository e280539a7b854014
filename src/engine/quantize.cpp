#include "core/fail.h"
#include "engine/open_model.h"

namespace linocut {
namespace {

void check_target(const fs::path& target, bool replace) {
  if (!fs::exists(target) || (fs::is_directory(target) && fs::is_empty(target))) return;
  if (!fs::exists(target / kManifestName)) {
    fail(
        "{}: exists and is not a linocut checkpoint, so even --force leaves it alone. Name a new "
        "or empty folder.",
        target.string());
  }
  if (!replace) {
    fail("{}: is already a checkpoint. Name another folder, or add --force to replace it.",
         target.string());
  }
}

// Files of a folder that is not yet under its final name.
class StagedFolder {
 public:
  explicit StagedFolder(const fs::path& target) : target_(target), staged_(target) {}

  File create(const fs::path& name) const {
    std::error_code reported_on_create;
    fs::create_directories((staged_.path() / name).parent_path(), reported_on_create);
    return File::create(staged_.path() / name, target_ / name);
  }

  void write(const fs::path& name, std::string_view text) const {
    const File file = create(name);
    file.write(0, std::as_bytes(std::span(text)));
    file.sync();
  }

  void commit() { staged_.commit(); }

 private:
  fs::path target_;
  StagedPath staged_;
};

void copy_descriptions(const ModelFiles& files, const StagedFolder& folder) {
  folder.write("model_index.json", read_file(files.index_path()));
  folder.write("scheduler/scheduler_config.json", read_file(files.config_path("scheduler")));
  const std::vector<fs::path> tokenizer = files.tokenizer_files();
  for (const fs::path& file : tokenizer) {
    // A lone file may have any name.
    const fs::path name = tokenizer.size() == 1 ? "tokenizer.json" : file.filename();
    folder.write("tokenizer" / name, read_file(file));
  }
}

}  // namespace

ModelInfo quantize(const ModelSource& source, Scheme scheme, const fs::path& output, bool replace,
                   Observer& observer) {
  if (output.empty()) fail("the output folder has no name. Give one with -o.");
  // Without "..", a link or a trailing slash, so that it has a parent to be staged in.
  const fs::path target = (fs::weakly_canonical(fs::absolute(output)) / "").parent_path();
  check_target(target, replace);
  OpenModel open(source, observer);
  open.open_tokenizer();
  open.bind(scheme);
  const ModelInfo info = open.info();

  StagedFolder folder(target);
  copy_descriptions(open.files(), folder);
  for (size_t i = 0; i < info.components.size(); ++i) {
    const std::string& name = info.components[i].name;
    folder.write(fs::path(name) / "config.json", read_file(open.files().config_path(name)));
    write_weights(open.bindings(i), folder.create(fs::path(name) / kWeightsName), name, observer);
  }
  folder.write(kManifestName, to_json({.scheme = scheme == Scheme::kFp8 ? "fp8" : "none",
                                       .variant = info.variant}));
  observer.throw_if_cancelled();
  check_target(target, replace);
  folder.commit();
  return inspect(target);
}

}  // namespace linocut
