#pragma once

#include <optional>
#include <string>

#include "report.h"
#include "terminal.h"

namespace CLI {
class App;
}

namespace linocut::cli {

struct CompareArguments {
  std::string first;
  std::string second;
  std::string lpips_weights;
  bool no_lpips = false;
  std::optional<double> min_psnr;
  std::optional<double> min_ssim;
  std::optional<double> max_lpips;
};

// Adds to the subcommand all its options but --json.
void add_compare(CLI::App& command, CompareArguments& arguments);
Report run_compare(const CompareArguments& arguments, Terminal& terminal);

}  // namespace linocut::cli
