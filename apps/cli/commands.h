#pragma once

#include "compare.h"
#include "core/components.h"
#include "linocut/benchmark.h"
#include "linocut/verify.h"
#include "report.h"
#include "requests/fields.h"
#include "service/options.h"
#include "terminal.h"

namespace linocut::cli {

struct Arguments {
  PipelineOptions pipeline;
  Json fields = Json::object();  // of the request, as they were given
  Series series;
  std::string prompts;  // a file of them
  std::string output;
  std::string preview;
  bool force = false;
  bool for_comfy = false;
  std::string calibration_prompts;
  BenchmarkOptions benchmark;
  VerifyOptions verify;
  CompareArguments compare;
  service::Options service;
  std::string host = "127.0.0.1";
  int port = 8080;
};

Report run_generate(const Arguments& arguments, Terminal& terminal);
Report run_quantize(const Arguments& arguments, Terminal& terminal);
Report run_verify(const Arguments& arguments, Terminal& terminal);
Report run_inspect(const Arguments& arguments, Terminal& terminal);
Report run_serve(const Arguments& arguments, Terminal& terminal);
Report run_bench(const Arguments& arguments, Terminal& terminal);

}  // namespace linocut::cli
