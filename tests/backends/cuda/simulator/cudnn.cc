// The simulated cuDNN: a convolution and the pointwise operations after it, or
// attention. Each function is the library's of the same name with "cudnn"
// before it.

#include "sluice/backends/cuda/libraries/cudnn.h"

#include <cudnn_graph.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "sluice/ir/dtype.h"
#include "sluice/ir/tensor_type.h"
#include "sluice/tests/backends/cuda/simulator/cudnn_attention.h"
#include "sluice/tests/backends/cuda/simulator/cudnn_descriptions.h"
#include "sluice/tests/backends/cuda/simulator/world.h"

namespace sluice::cuda::simulation {
namespace dnn {
namespace {

struct DnnHandle : Object {
  DnnHandle() { may_stay = true; }

  CUstream stream = nullptr;
};

// What the heuristic offers, in this order. The last two suit every dtype.
struct Engine {
  std::optional<cudnnBackendNumericalNote_t> note;
  int64_t workspace_bytes;
  bool plans = true;
  bool is_sound = false;
  int rank = 0;
};
constexpr std::array<Engine, 7> kEngines = {{
    {CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC, 0},
    {CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION, 0},
    {std::nullopt, 0, false},
    {std::nullopt, int64_t{1} << 40},
    {CUDNN_NUMERICAL_NOTE_TENSOR_CORE, 0, true, true},
    {CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP, 700, true, true},
    {std::nullopt, 900, true, true, 1},
}};

// An operation graph, decoded.
struct Problem {
  explicit Problem(const Description& graph)
      : first(graph.link(CUDNN_ATTR_OPERATIONGRAPH_OPS)),
        window(first.link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC)),
        x(first.link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X)),
        w(first.link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W)),
        y(first.link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y)) {
    is_chain =
        first.scales.at(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA) == 1 &&
        first.scales.at(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA) == 0;
    const auto& operations = graph.links.at(CUDNN_ATTR_OPERATIONGRAPH_OPS);
    for (int i = 1; i < operations.size(); ++i) {
      const Description& next = *operations[i];
      is_chain =
          is_chain && y.is_virtual && y.dtype >= kF32 && !relu &&
          Tensor(next.link(CUDNN_ATTR_OPERATION_POINTWISE_XDESC)).id == y.id &&
          next.scales.at(CUDNN_ATTR_OPERATION_POINTWISE_ALPHA1) == 1 &&
          next.scales.at(CUDNN_ATTR_OPERATION_POINTWISE_ALPHA2) == 1;
      y = Tensor(next.link(CUDNN_ATTR_OPERATION_POINTWISE_YDESC));
      relu = next.link(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR)
                 .value(CUDNN_ATTR_POINTWISE_MODE) == CUDNN_POINTWISE_RELU_FWD;
      keeps_nan =
          relu && next.link(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR)
                          .value(CUDNN_ATTR_POINTWISE_NAN_PROPAGATION) ==
                      CUDNN_PROPAGATE_NAN;
      if (!relu) {
        addends.emplace_back(next.link(CUDNN_ATTR_OPERATION_POINTWISE_BDESC));
      }
    }
  }

  // The input coordinate that a tap of an output coordinate reads.
  int64_t Tap(int axis, int64_t output, int64_t tap) const {
    return output * Along(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, axis) +
           tap * Along(CUDNN_ATTR_CONVOLUTION_DILATIONS, axis) -
           Along(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, axis);
  }
  int64_t Along(Name name, int axis) const {
    return window.values.at(name).at(axis - 2);
  }

  Description first;
  Description window;
  Tensor x, w, y;
  std::vector<Tensor> addends;
  bool relu = false;
  bool keeps_nan = false;
  bool is_chain =
      true;  // Each operation takes the last one's result, as it is.
};

cudnnStatus_t Check(const Problem& problem) {
  const Tensor& x = problem.x;
  const Tensor& w = problem.w;
  const Tensor& y = problem.y;
  const size_t rank = x.shape.size();
  SLUICE_RULE(problem.is_chain && !y.is_virtual);
  SLUICE_RULE((rank == 4 || rank == 5) && w.shape.size() == rank &&
              y.shape.size() == rank);
  SLUICE_RULE(problem.window.value(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS) ==
              rank - 2);
  SLUICE_RULE(problem.window.value(CUDNN_ATTR_CONVOLUTION_CONV_MODE) ==
              CUDNN_CROSS_CORRELATION);
  SLUICE_RULE(problem.window.value(CUDNN_ATTR_CONVOLUTION_COMP_TYPE) ==
              (x.dtype == kF64 ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT));
  SLUICE_RULE(x.shape[0] == y.shape[0] && w.shape[0] == y.shape[1]);
  SLUICE_RULE(x.shape[1] % w.shape[1] == 0 &&
              y.shape[1] % (x.shape[1] / w.shape[1]) == 0);
  for (int axis = 2; axis < rank; ++axis) {
    const int64_t end =
        x.shape[axis] +
        problem.Along(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, axis);
    SLUICE_RULE(problem.Tap(axis, y.shape[axis] - 1, w.shape[axis] - 1) < end);
    SLUICE_RULE(problem.Tap(axis, y.shape[axis], w.shape[axis] - 1) >= end);
  }
  return kSuccess;
}

bool Compute(const Problem& problem, bool tf32) {
  const Tensor& x = problem.x;
  const Tensor& w = problem.w;
  const Tensor& y = problem.y;
  const int64_t outputs_per_group = y.shape[1] / (x.shape[1] / w.shape[1]);
  bool in_bounds = true;
  const auto read = [&](const Tensor& tensor, const Values& at) {
    double value = 0;
    in_bounds =
        in_bounds && Read(tensor.data, tensor.dtype, tensor.Index(at), value);
    return value;
  };
  Values out(y.shape.size());
  do {
    double sum = 0;
    Values tap(out.size());
    Values in = out;
    tap[0] = out[1];
    do {
      in[1] = out[1] / outputs_per_group * w.shape[1] + tap[1];
      bool inside = true;
      for (int axis = 2; axis < in.size(); ++axis) {
        in[axis] = problem.Tap(axis, out[axis], tap[axis]);
        inside = inside && in[axis] >= 0 && in[axis] < x.shape[axis];
      }
      const double a = inside ? read(x, in) : 0;
      const double b = read(w, tap);
      sum += tf32 ? RoundToTf32(a) * RoundToTf32(b) : a * b;
    } while (Advance(tap, w.shape, 1));
    for (const Tensor& addend : problem.addends) sum += read(addend, out);
    if (problem.relu && (problem.keeps_nan ? sum <= 0 : !(sum > 0))) sum = 0;
    if (!in_bounds || !Write(y.data, y.dtype, y.Index(out), sum)) return false;
  } while (Advance(out, y.shape, 0));
  return true;
}

bool HasEngines(const Description& graph) {
  if (AttentionProblem::Describes(graph)) {
    return AttentionProblem(graph).HasEngines();
  }
  // Like the real library, it fuses nothing without a bias.
  const Problem problem(graph);
  return problem.addends.empty()
             ? !problem.relu
             : ElementCount(problem.addends.back().shape) == problem.y.shape[1];
}

// Gives each tensor its address from the variant pack.
cudnnStatus_t Bind(const Description& pack,
                   const std::vector<Tensor*>& tensors) {
  const Values& ids = pack.values.at(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  const Values& pointers =
      pack.values.at(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
  SLUICE_RULE(ids.size() == tensors.size() && pointers.size() == ids.size());
  for (Tensor* tensor : tensors) {
    const auto found = std::ranges::find(ids, tensor->id);
    SLUICE_RULE(found != ids.end());
    tensor->data = std::bit_cast<void*>(pointers[found - ids.begin()]);
    SLUICE_RULE(tensor->is_by_value ||
                IsAligned(tensor->data, tensor->alignment));
  }
  return kSuccess;
}

cudnnStatus_t Create(cudnnHandle_t* handle) {
  SLUICE_RULE(!Contexts().empty());
  *handle = TheWorld().Add<cudnnHandle_t>(std::make_shared<DnnHandle>());
  return kSuccess;
}

cudnnStatus_t SetStream(cudnnHandle_t handle, cudaStream_t stream) {
  SLUICE_RULE(TheWorld().Find<DnnHandle>(handle) != nullptr);
  TheWorld().Find<DnnHandle>(handle)->stream = stream;
  return kSuccess;
}

cudnnStatus_t BackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                      void** handle) {
  auto description = std::make_shared<Description>();
  description->type = type;
  *handle = TheWorld().Add<void*>(description);
  return kSuccess;
}

cudnnStatus_t BackendDestroyDescriptor(void* handle) {
  SLUICE_RULE(TheWorld().Destroy<Description>(handle));
  return kSuccess;
}

cudnnStatus_t BackendSetAttribute(void* handle, Name name,
                                  cudnnBackendAttributeType_t type,
                                  int64_t count, const void* elements) {
  const auto description = TheWorld().Find<Description>(handle);
  SLUICE_RULE(description != nullptr && !description->finalized && count >= 1);
  for (int64_t i = 0; i < count; ++i) {
    const auto element = [&]<typename T>(T) {
      return static_cast<const T*>(elements)[i];
    };
    if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
      const auto other = TheWorld().Find<Description>(element(handle));
      SLUICE_RULE(other != nullptr && other->finalized);
      description->links[name].push_back(other);
    } else if (type == CUDNN_TYPE_FLOAT || type == CUDNN_TYPE_DOUBLE) {
      description->scales[name] =
          type == CUDNN_TYPE_FLOAT ? element(0.0F) : element(0.0);
    } else if (type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_VOID_PTR ||
               type == CUDNN_TYPE_HANDLE) {
      description->values[name].push_back(element(int64_t{0}));
    } else {
      description->values[name].push_back(
          type == CUDNN_TYPE_BOOLEAN ? int{element(false)} : element(0));
    }
  }
  return kSuccess;
}

cudnnStatus_t BackendFinalize(void* handle) {
  const auto description = TheWorld().Find<Description>(handle);
  SLUICE_RULE(description != nullptr && !description->finalized);
  if (description->type == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR &&
      (AttentionProblem::Describes(*description)
           ? AttentionProblem(*description).Check()
           : Check(Problem(*description))) != kSuccess) {
    return kRejected;
  }
  if (description->type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
    SLUICE_RULE(!Contexts().empty());
    description->engine =
        description->link(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).engine;
    if (!kEngines[description->engine].plans) return CUDNN_STATUS_NOT_SUPPORTED;
  }
  description->finalized = true;
  return kSuccess;
}

cudnnStatus_t BackendGetAttribute(void* handle, Name name,
                                  cudnnBackendAttributeType_t type,
                                  int64_t capacity, int64_t* count,
                                  void* elements) {
  const auto from = TheWorld().Find<Description>(handle);
  SLUICE_RULE(from != nullptr && from->finalized);
  const Engine& engine = kEngines[from->engine];
  *count = 1;
  if (name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE) {
    SLUICE_RULE(type == CUDNN_TYPE_INT64 && capacity >= 1);
    *static_cast<int64_t*>(elements) = engine.workspace_bytes;
    return kSuccess;
  }
  if (name == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE) {
    SLUICE_RULE(type == CUDNN_TYPE_NUMERICAL_NOTE && capacity >= 1);
    *count = engine.note.has_value() ? 1 : 0;
    if (engine.note.has_value()) {
      *static_cast<cudnnBackendNumericalNote_t*>(elements) = *engine.note;
    }
    return kSuccess;
  }
  SLUICE_RULE(type == CUDNN_TYPE_BACKEND_DESCRIPTOR);
  const bool offers = name == CUDNN_ATTR_ENGINEHEUR_RESULTS;
  SLUICE_RULE(offers || name == CUDNN_ATTR_ENGINECFG_ENGINE);
  if (offers) {
    const Description& graph =
        from->link(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
    *count = HasEngines(graph) ? kEngines.size() : 0;
  }
  for (int i = 0; i < std::min(capacity, *count); ++i) {
    const auto into =
        TheWorld().Find<Description>(static_cast<void**>(elements)[i]);
    SLUICE_RULE(into != nullptr &&
                into->type == (offers ? CUDNN_BACKEND_ENGINECFG_DESCRIPTOR
                                      : CUDNN_BACKEND_ENGINE_DESCRIPTOR));
    into->links = from->links;
    into->engine = offers ? i : from->engine;
    into->finalized = true;
  }
  return kSuccess;
}

cudnnStatus_t BackendExecute(cudnnHandle_t handle, void* plan_handle,
                             void* pack_handle) {
  const auto library = TheWorld().Find<DnnHandle>(handle);
  const auto plan = TheWorld().Find<Description>(plan_handle);
  const auto pack = TheWorld().Find<Description>(pack_handle);
  SLUICE_RULE(library != nullptr && plan != nullptr && pack != nullptr);
  SLUICE_RULE(plan->finalized && pack->finalized);
  const Engine& engine = kEngines[plan->engine];
  SLUICE_RULE(engine.is_sound);
  if (engine.rank < TheWorld().machine.refused_ranks) {
    return CUDNN_STATUS_NOT_SUPPORTED;
  }

  const Description& graph = plan->link(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG)
                                 .link(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
  std::function<bool()> compute;
  if (AttentionProblem::Describes(graph)) {
    AttentionProblem problem(graph);
    if (Bind(*pack, problem.Arguments()) != kSuccess) return kRejected;
    problem.ReadScalars();
    compute = [problem] { return problem.Compute(); };
  } else {
    Problem problem(graph);
    std::vector<Tensor*> tensors = {&problem.x, &problem.w, &problem.y};
    for (Tensor& addend : problem.addends) tensors.push_back(&addend);
    if (Bind(*pack, tensors) != kSuccess) return kRejected;
    const bool tf32 = problem.x.dtype == kF32 &&
                      engine.note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE;
    compute = [problem, tf32] { return Compute(problem, tf32); };
  }
  auto* workspace =
      std::bit_cast<void*>(pack->value(CUDNN_ATTR_VARIANT_PACK_WORKSPACE));
  const auto run = [=] {
    return Scribble(workspace, engine.workspace_bytes) && compute();
  };
  return Submit(library->stream, run) ? kSuccess : kRejected;
}

}  // namespace
}  // namespace dnn

Cudnn::Table SimulatedCudnn() {
  Cudnn::Table table;
#define SLUICE_OFFER(name) \
  table.name =             \
      SLUICE_SIMULATED("cudnn" #name, dnn::name, CUDNN_STATUS_INTERNAL_ERROR);
  SLUICE_CUDNN_FUNCTIONS(SLUICE_OFFER)
#undef SLUICE_OFFER
  table.GetErrorString = [](cudnnStatus_t) { return "CUDNN_STATUS_SIMULATED"; };
  table.GetLastErrorString = [](char* reason, size_t) { reason[0] = 0; };
  return table;
}

}  // namespace sluice::cuda::simulation
