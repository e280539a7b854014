#pragma once

#include "commands.h"

// Each adds a subcommand's options, all but --json.
namespace linocut::cli {

void add_generate(CLI::App& command, Arguments& arguments);
void add_quantize(CLI::App& command, Arguments& arguments);
void add_verify(CLI::App& command, Arguments& arguments);
void add_inspect(CLI::App& command, Arguments& arguments);
void add_serve(CLI::App& command, Arguments& arguments);
void add_bench(CLI::App& command, Arguments& arguments);

}  // namespace linocut::cli
