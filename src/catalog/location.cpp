#include "catalog/location.h"

#include <algorithm>

#include "catalog/comfy_folder.h"
#include "catalog/nearest.h"
#include "core/fail.h"

namespace linocut {
namespace {

// Such a text may name private work, so the hub must not hear of it.
bool is_meant_as_path(const std::string& text, const HubId& id) {
  if (text.contains('@')) return false;
  const std::string first = text.substr(0, text.find('/'));
  const auto is_near = [&](const std::string& name) {
    std::error_code ignored;
    // One slip apart, which says little of a short name.
    return (name == first || (first.size() > 4 && typing_distance(name, first) == 1)) &&
           fs::is_directory(name, ignored);
  };
  return has_weights_extension(id.repository) || std::ranges::any_of(names_in("."), is_near);
}

// With each part that does not exist replaced by the nearest that does. Empty if none is near.
fs::path nearest_path(const fs::path& missing) {
  fs::path found;
  for (const fs::path& part : missing) {
    if (std::error_code ignored; fs::exists(found / part, ignored)) {
      found /= part;
      continue;
    }
    const auto nearest = nearest_names(part.native(), names_in(found.empty() ? "." : found), 1);
    if (nearest.empty()) return {};
    // In a folder that the user named, any name is a help. Elsewhere it must be a likely slip.
    if (found.empty() && 2 * typing_distance(part.native(), nearest[0]) > nearest[0].size())
      return {};
    found /= nearest[0];
  }
  return found;
}

[[noreturn]] void fail_as_missing(const std::string& text, bool could_be_id) {
  if (std::error_code ignored; fs::is_symlink(text, ignored)) {
    fail("{}: is a link to {}, which is missing. Repair the link.", text,
         fs::read_symlink(text).string());
  }
  const fs::path nearest = nearest_path(text);
  fail("{}: no such file or folder. {}{}", text,
       nearest.empty() ? "" : fmt::format("The nearest is {}. ", nearest.string()),
       could_be_id ? fmt::format("Correct the path, or write {}@main for the hub.", text)
                   : "Give a path, or a hub id such as org/name.");
}

}  // namespace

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
  if (!id || is_meant_as_path(text, *id)) fail_as_missing(text, id.has_value());
  try {
    location.snapshot_ = std::make_shared<HubSnapshot>(*id, observer);
  } catch (const Error& error) {
    if (text.contains('@')) throw;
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
