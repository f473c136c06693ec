#include "sluice/backends/session/family/family_runner.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "absl/strings/str_cat.h"
#include "sluice/ir/deferred.h"
#include "sluice/ir/entry_points.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"

namespace sluice {
namespace {

using internal::FamilyRequest;
using internal::FamilyStage;

// So that no two lists of pieces give one key.
void AddToKey(std::string_view piece, std::string& key) {
  absl::StrAppend(&key, piece.size(), ":", piece);
}

std::string KeyOf(const FamilyRequest& request, std::string_view entry_point) {
  std::string key = absl::StrCat(request.capacity, " ");
  AddToKey(entry_point, key);
  for (const auto& [name, size] : request.sizes) {
    AddToKey(name, key);
    absl::StrAppend(&key, size, " ");
  }
  return key;
}

void AddToTrace(Trace part, int64_t start_ns, Trace& trace) {
  for (std::vector<Trace::Event> Trace::* list :
       {&Trace::events, &Trace::parts, &Trace::collectives}) {
    for (Trace::Event& event : part.*list) {
      event.start_ns += start_ns;
      event.end_ns += start_ns;
      (trace.*list).push_back(std::move(event));
    }
  }
  trace.dropped_events += part.dropped_events;
}

}  // namespace

FamilyRunner::FamilyRunner(const SharedSession& shared, const SizeSpace& space,
                           Instance& instance)
    : shared_(shared), space_(space), instance_(instance) {
  if (const auto& caches = space.family().caches)
    caches_.emplace(*caches, space, shared.summary, instance);
}

absl::StatusOr<FamilyRunner::Stage> FamilyRunner::Find(
    const FamilyRequest& request, std::string_view entry_point) {
  const auto make = [&]() -> absl::StatusOr<FamilyStage> {
    SLUICE_ASSIGN_OR_RETURN(FamilyStage stage, space_.family().build(request));
    if (entry_point.empty()) {
      stage.program.entry_points.clear();
      return stage;
    }
    SLUICE_ASSIGN_OR_RETURN(
        const Program* entry,
        internal::FindEntryPoint(stage.program, entry_point));
    return FamilyStage{*entry};
  };
  Stage stage = {KeyOf(request, entry_point)};
  absl::StatusOr<ReadyPlanPtr> plan = shared_.cache->Get(
      stage.key, make, shared_.communicating.contains(entry_point), instance_);
  if (!plan.ok())
    return request.sizes.empty()
               ? plan.status()
               : Annotate(plan.status(), "at ", SizesText(request.sizes));
  stage.plan = *std::move(plan);
  return stage;
}

absl::StatusOr<ReadyPlanPtr> FamilyRunner::FindCached(const Sizes& sizes) {
  if (!caches_) return nullptr;
  const int64_t length = sizes.at(caches_->definition().length);
  for (const bool is_general : {true, false}) {
    if (is_general && length < internal::Caches::kShortestGeneralLength)
      continue;
    SLUICE_ASSIGN_OR_RETURN(
        const Stage stage,
        Find(space_.RequestFor(sizes, caches_->CapacityFor(sizes), is_general),
             ""));
    if (stage.plan->lengths.Contains(length)) return stage.plan;
  }
  return nullptr;
}

absl::Status FamilyRunner::CheckInputs(absl::Span<const NamedView> inputs,
                                       std::string_view entry_point) const {
  SLUICE_ASSIGN_OR_RETURN(const absl::Span<const NamedType> ports,
                          shared_.InputsOf(entry_point));
  SLUICE_ASSIGN_OR_RETURN(
      const std::vector<const BufferView*> views,
      arguments::ViewsByName(
          ports, inputs,
          caches_ ? caches_->OptionalInputs() : std::vector<std::string>()));
  for (int i = 0; i < ports.size(); ++i) {
    if (views[i] == nullptr) continue;
    const NamedType port = {ports[i].name,
                            {ports[i].type.dtype, views[i]->type().shape}};
    SLUICE_RETURN_IF_ERROR(
        Annotate(port.type.Validate(), "input ", Quoted(port.name)));
    SLUICE_RETURN_IF_ERROR(arguments::CheckBuffers(
        "input", {&port, 1}, {views[i], 1}, shared_.device));
  }
  return absl::OkStatus();
}

absl::Status FamilyRunner::Run(absl::Span<const NamedView> inputs,
                               PlaceOutputs place, const RunOptions& options) {
  SLUICE_RETURN_IF_ERROR(CheckInputs(inputs, options.entry_point));
  SLUICE_ASSIGN_OR_RETURN(
      const Sizes sizes,
      space_.Read(inputs, caches_ ? caches_->WithLength(options.sizes)
                                  : options.sizes));
  NamedTensors tensors(inputs);
  if (caches_) {
    SLUICE_ASSIGN_OR_RETURN(const bool suits, caches_->Suits(sizes, tensors));
    SLUICE_ASSIGN_OR_RETURN(const ReadyPlanPtr plan,
                            suits ? FindCached(sizes) : nullptr);
    if (plan != nullptr)
      return caches_->Run(plan, sizes, tensors, place, options);
  }
  SLUICE_ASSIGN_OR_RETURN(Stage first, Find({sizes}, options.entry_point));
  return RunStages(std::move(first), tensors, place, options);
}

absl::Status FamilyRunner::RunStages(Stage stage, NamedTensors& tensors,
                                     PlaceOutputs place,
                                     const RunOptions& options) {
  const auto start = std::chrono::steady_clock::now();
  Trace trace;
  const auto run = [&](PlaceOutputs place_these) -> absl::Status {
    SLUICE_ASSIGN_OR_RETURN(const std::vector<BufferView> inputs,
                            tensors.For(stage.plan->summary.inputs));
    SLUICE_ASSIGN_OR_RETURN(const std::vector<BufferView> outputs,
                            place_these(stage.plan->summary.outputs));
    const std::chrono::nanoseconds elapsed =
        std::chrono::steady_clock::now() - start;
    SLUICE_RETURN_IF_ERROR(instance_.Run(stage.plan, inputs, outputs, options));
    if (options.trace != nullptr)
      AddToTrace(std::move(*options.trace), elapsed.count(), trace);
    return absl::OkStatus();
  };
  while (stage.plan->sequel) {
    // Making the next plan may push this one out of the cache.
    const internal::FamilyStage::Sequel sequel =
        stage.plan->sequel
            .value();  // NOLINT(bugprone-unchecked-optional-access)
    std::vector<NamedArray> results;
    SLUICE_RETURN_IF_ERROR(run([&](absl::Span<const NamedType> ports) {
      return AllocateOutputs(ports, results);
    }));
    for (const auto& [name, array] : std::exchange(results, {}))
      tensors.Set(name, array);
    std::vector<Array> values;
    stage.key += "then ";
    for (const std::string& name : sequel.deciding) {
      SLUICE_ASSIGN_OR_RETURN(values.emplace_back(), tensors.AsArray(name));
      const absl::Span<const std::byte> bytes = values.back().bytes();
      AddToKey({reinterpret_cast<const char*>(bytes.data()), bytes.size()},
               stage.key);
    }
    tensors.KeepOnly(sequel.live);
    stage.plan = nullptr;
    SLUICE_ASSIGN_OR_RETURN(stage.plan,
                            shared_.cache->Get(
                                stage.key, [&] { return sequel.make(values); },
                                /*is_joint=*/false, instance_));
  }
  SLUICE_RETURN_IF_ERROR(run(place));
  if (options.trace != nullptr) *options.trace = std::move(trace);
  return absl::OkStatus();
}

absl::StatusOr<PlanSummary> FamilyRunner::Prepare(
    const Sizes& given, std::string_view entry_point) {
  SLUICE_RETURN_IF_ERROR(shared_.InputsOf(entry_point).status());
  SLUICE_ASSIGN_OR_RETURN(const Sizes sizes, space_.Read({}, given));
  SLUICE_ASSIGN_OR_RETURN(ReadyPlanPtr plan, FindCached(sizes));
  const bool is_cached = plan != nullptr;
  if (!is_cached) {
    SLUICE_ASSIGN_OR_RETURN(const Stage stage, Find({sizes}, entry_point));
    plan = stage.plan;
  }
  PlanSummary summary = plan->summary;
  if (!is_cached && !plan->sequel) return summary;

  // The plan's own inputs and outputs are not those that the caller sees.
  summary.inputs = shared_.summary.inputs;
  for (NamedType& port : summary.inputs) {
    const auto input = std::ranges::find(space_.family().inputs, port.name,
                                         &SymbolicInput::name);
    if (input != space_.family().inputs.end())
      port.type.shape = internal::ShapeAt(*input, sizes);
  }
  summary.outputs =
      is_cached ? caches()->OutputsOf(*plan, sizes) : shared_.summary.outputs;
  summary.memory.may_grow = !is_cached;
  return summary;
}

}  // namespace sluice
