#include "checkpoint/location.h"

#include "core/fail.h"

namespace linocut {

Location Location::resolve(const std::string& text, Observer& observer) {
  Location location;
  location.path_ = text;
  if (text == "demo" && !fs::exists("demo/model_index.json")) {
    location.path_ = installed(LINOCUT_DEMO_DIR);
    return location;
  }
  if (fs::exists(location.path_)) {
    if (!location.path_.has_filename()) location.path_ = location.path_.parent_path();
    return location;
  }

  const std::optional<HubId> id = parse_hub_id(text);
  if (!id) fail("{}: no such file or folder. Give a path, or a hub id such as org/name.", text);
  try {
    location.snapshot_ = std::make_shared<HubSnapshot>(*id, observer);
  } catch (const Error& error) {
    fail("{} is not a path on this machine, so it was taken as a hub id. {}", text, error.what());
  }
  location.repository_ = id->repository;
  location.path_ = location.snapshot_->folder();
  return id->path.empty() ? location : location / id->path;
}

Location Location::operator/(const std::string& name) const {
  Location child = *this;
  child.path_ /= name;
  return child;
}

std::string Location::public_name() const {
  if (!repository_.empty()) return repository_;
  return (fs::absolute(path_) / "").lexically_normal().parent_path().filename().string();
}

Location Location::parent() const {
  Location parent = *this;
  parent.path_ = (snapshot_ ? path_ : fs::absolute(path_)).parent_path();
  // Above a repository's root there is nothing of it.
  if (snapshot_ && path_ == snapshot_->folder()) return *this;
  return parent;
}

std::string Location::in_repository() const {
  return path_.lexically_relative(snapshot_->folder()).string();
}

bool Location::is_file() const {
  if (snapshot_) return snapshot_->has(in_repository());
  // A broken link counts, so that opening it names it.
  return fs::exists(fs::symlink_status(path_)) && !fs::is_directory(path_);
}

std::vector<std::string> Location::list() const {
  return snapshot_ ? snapshot_->list(in_repository()) : names_in(path_);
}

const fs::path& Location::fetch() const {
  if (snapshot_) snapshot_->fetch({in_repository()});
  return path_;
}

void Location::fetch(const std::vector<std::string>& names) const {
  if (!snapshot_) return;
  std::vector<std::string> paths;
  paths.reserve(names.size());
  for (const std::string& name : names) paths.push_back((*this / name).in_repository());
  snapshot_->fetch(paths);
}

}  // namespace linocut
