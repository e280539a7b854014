#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "core/file.h"
#include "formats/stored.h"

namespace linocut::fuzz {

// Each target defines this. Any exception but Error is a finding.
void run(std::string_view input);

// An input that stands for several files has a line "--8<--" between them. There are at least
// `count` parts, of which the last may be empty.
std::vector<std::string_view> split(std::string_view input, size_t count = 1);

// Writes a file in the process's own folder, or removes it if there are no bytes.
fs::path put(const std::string& name, std::string_view bytes);

std::string little_endian(uint64_t value, int bytes);

// Decodes every tensor, so that a header that was wrongly accepted shows.
void read_everything(const TensorSet& set);

}  // namespace linocut::fuzz
