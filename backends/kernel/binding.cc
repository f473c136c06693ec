#include "sluice/backends/kernel/binding.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/str_join.h"
#include "sluice/backends/kernel/code.h"
#include "sluice/ir/call_sites.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"

namespace sluice::internal {

absl::Status CheckSignature(const Kernel& kernel, const prim::Launch& launch,
                            TypeSpan operands) {
  const KernelCode& code = kernel.code();
  const auto refuse = [&](const auto&... pieces) {
    return InvalidArgument("kernel ", Quoted(code.name), " ", pieces...);
  };
  if (launch.extents.size() != code.rank) {
    return refuse("takes ", code.rank,
                  " coordinates, but the launch has the extents ",
                  ShapeToString(launch.extents));
  }
  if (operands.size() != code.parameters.size()) {
    return refuse("takes ", code.parameters.size(), " operands, not ",
                  operands.size());
  }
  for (int slot = 0; slot < operands.size(); ++slot) {
    const auto& [dtype, rank, writes] = code.parameters[slot];
    if (operands[slot].dtype != dtype || operands[slot].rank() != rank) {
      return refuse("takes ", dtype, " of rank ", rank, " as operand ", slot,
                    ", not ", operands[slot]);
    }
    if (writes != std::ranges::binary_search(launch.writes, slot)) {
      return refuse(writes ? "writes" : "only reads", " operand ", slot,
                    ", but the launch says that it ",
                    writes ? "only reads" : "writes", " it");
    }
  }
  return absl::OkStatus();
}

namespace {

absl::Status CheckLaunch(const Kernel& kernel, const prim::Launch& launch,
                         const Graph& graph, OpId id) {
  std::vector<TensorType> operands;
  for (ValueId operand : graph.op(id).operands)
    operands.push_back(graph.type(operand));
  return Annotate(CheckSignature(kernel, launch, operands), "graph ",
                  Quoted(graph.name), ", ", graph.OpName(id));
}

}  // namespace

absl::Status ChooseKernels(Program& program, absl::Span<const Kernel> kernels,
                           bool for_cuda) {
  std::vector<bool> has_code(program.graphs.size(), true);
  std::vector<GraphId> chosen(program.graphs.size(), kMainGraph);
  // Callees come first, and the main graph last.
  for (size_t place = 1; place <= chosen.size(); ++place) {
    const size_t id = place % chosen.size();
    Graph& graph = program.graphs[id];
    const GraphId own = graph.composite ? graph.composite->kernel : GraphId();
    chosen[id] = own.valid() && has_code[own.index()] ? chosen[own.index()]
                                                      : GraphId(id);
    for (int i = 0; i < graph.ops.size(); ++i) {
      Primitive& primitive = graph.ops[i].primitive;
      if (!primitive.callees().empty())
        primitive = Renumbered(primitive, chosen);
      for (const GraphId callee : primitive.callees())
        has_code[id] = has_code[id] && has_code[callee.index()];
      const auto* launch = primitive.As<prim::Launch>();
      if (launch == nullptr) continue;
      const Kernel* kernel =
          std::ranges::find(kernels, launch->kernel, &Kernel::name);
      if (kernel == kernels.end() ||
          (for_cuda && kernel->code().cuda_image == nullptr)) {
        has_code[id] = false;
      } else {
        SLUICE_RETURN_IF_ERROR(CheckLaunch(*kernel, *launch, graph, OpId(i)));
      }
    }
  }
  return absl::OkStatus();
}

absl::Status CheckKernels(const Program& program,
                          absl::Span<const Kernel> kernels) {
  const auto find = [&](std::string_view name) {
    return std::ranges::find(kernels, name, &Kernel::name);
  };
  for (const Kernel& kernel : kernels) {
    if (*find(kernel.name()) == kernel) continue;
    return InvalidArgument("two different kernels are named ",
                           Quoted(kernel.name()));
  }
  std::set<std::string> missing;
  const std::vector<bool> runs = ReachedGraphs(program, Reach::kRun);
  for (size_t id = 0; id < runs.size(); ++id) {
    if (!runs[id]) continue;
    const Graph& graph = program.graphs[id];
    for (int i = 0; i < graph.ops.size(); ++i) {
      const auto* launch = graph.ops[i].primitive.As<prim::Launch>();
      if (launch == nullptr) continue;
      const Kernel* kernel = find(launch->kernel);
      if (kernel == kernels.end()) {
        missing.insert(Quoted(launch->kernel));
        continue;
      }
      SLUICE_RETURN_IF_ERROR(CheckLaunch(*kernel, *launch, graph, OpId(i)));
    }
  }
  if (missing.empty()) return absl::OkStatus();
  return InvalidArgument(
      "the program launches kernels that are not in SessionOptions::kernels: ",
      absl::StrJoin(missing, ", "));
}

const KernelCode& FindKernel(absl::Span<const Kernel> kernels,
                             std::string_view name) {
  const Kernel* kernel = std::ranges::find(kernels, name, &Kernel::name);
  CHECK(kernel != kernels.end());
  return kernel->code();
}

std::vector<LaunchWord> LaunchWords(const lowering::LaunchStep& step) {
  std::vector<LaunchWord> words;
  const auto add = [&](const Shape& shape) {
    for (int64_t extent : shape)
      words.emplace_back(static_cast<uint64_t>(extent));
  };
  add(step.launch.extents);
  for (const lowering::View& operand : step.operands) {
    // An empty tensor need not lie anywhere.
    words.push_back(ElementCount(operand.shape) == 0 ? LaunchWord(uint64_t{0})
                                                     : operand.address);
    add(operand.shape);
  }
  return words;
}

uint32_t BlockCount(const prim::Launch& launch) {
  const int64_t items = ElementCount(launch.extents);
  int64_t blocks = items / launch.block_size + (items % launch.block_size != 0);
  if (launch.max_blocks > 0) blocks = std::min(blocks, launch.max_blocks);
  return std::min<int64_t>(blocks, INT32_MAX);
}

}  // namespace sluice::internal
