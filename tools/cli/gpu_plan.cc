#include "sluice/tools/cli/gpu_plan.h"

#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "sluice/backends/cuda/chip_target.h"
#include "sluice/backends/cuda/commands/launch_counts.h"
#include "sluice/backends/cuda/driver/probe.h"
#include "sluice/backends/session/session_factory.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/tools/cli/text.h"

namespace sluice::cli {
namespace {

Json CountsJson(const cuda::LaunchCounts& counts) {
  return {{"kernels", counts.kernels},
          {"library_calls", counts.library_calls},
          {"conditional_nodes", counts.conditional_nodes}};
}

std::string CountsText(const cuda::LaunchCounts& counts) {
  return absl::StrCat(Counted(counts.kernels, "kernel"), ", ",
                      Counted(counts.library_calls, "library call"), ", ",
                      Counted(counts.conditional_nodes, "conditional node"));
}

}  // namespace

Json GpuPlan::ToJson() const {
  Json loops = Json::array();
  for (const cuda::LaunchCounts& loop : absl::MakeSpan(counts).subspan(1)) {
    loops.push_back(CountsJson(loop));
    loops.back()["name"] = loop.name;
  }
  Json launches = CountsJson(counts[0]);
  launches["loops"] = std::move(loops);
  return {{"gpu", gpu},
          {"gpu_described", is_described},
          {"launches", std::move(launches)}};
}

std::string GpuPlan::ToText() const {
  std::string text =
      Row("gpu", is_described ? absl::StrCat("a described ", gpu,
                                             ", since this machine has none")
                              : gpu);
  if (is_described && counts[0].library_calls > 0) {
    text += Row("", "the libraries' workspaces are unknown, and are left out");
  }
  text += Row("launches", CountsText(counts[0]));
  for (const cuda::LaunchCounts& loop : absl::MakeSpan(counts).subspan(1)) {
    text += Row("  a pass",
                absl::StrCat(CountsText(loop), " in ", Quoted(loop.name)));
  }
  return text;
}

absl::StatusOr<GpuPlan> PlanForGpu(const Program& program,
                                   const SessionOptions& options,
                                   const lowering::LowerOptions& how) {
  GpuPlan result = {.gpu = "NVIDIA H100"};
  lowering::Plan plan;
  cuda::ChipTarget target(cuda::Chip(), options.cuda.allow_tf32);
  if (const auto gpus = cuda::ProbeGpus(); gpus.ok()) {
    SLUICE_ASSIGN_OR_RETURN(plan, SessionFactory::Plan(program, options, how));
    const cuda::GpuInfo& gpu = (*gpus)[options.device.index()];
    result.gpu = gpu.name;
    target = {gpu.chip(), options.cuda.allow_tf32};
  } else {
    SLUICE_ASSIGN_OR_RETURN(
        plan, SessionFactory::Plan(program, options, how, &target));
    result.is_described = true;
  }
  SLUICE_ASSIGN_OR_RETURN(result.counts, CountLaunches(plan, target));
  result.memory = std::move(plan.memory);
  return result;
}

}  // namespace sluice::cli
