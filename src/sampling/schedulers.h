#pragma once

#include <string>
#include <vector>

// ComfyUI's schedules for a flow model, whose levels are i / 1000 under a shift.
namespace linocut {

// The first stands for the model's own, which is not among them.
constexpr const char* kOwnSchedule = "model";
std::vector<std::string> scheduler_names();

// With a zero after them. Steps that would coincide are merged.
std::vector<double> scheduled(const std::string& name, int steps, double shift);

}  // namespace linocut
