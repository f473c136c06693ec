#include "sluice/transforms/caches/cache_variables.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ops/primitives/primitives.h"
#include "sluice/transforms/caches/any_length.h"
#include "sluice/transforms/caches/samples.h"
#include "sluice/transforms/rewritten.h"

namespace sluice::transforms {
namespace {

using internal::Caches;
using internal::FamilyRequest;
using internal::FamilyStage;

absl::Status CheckGrowth(const Graph& main, const Caches& caches,
                         const Sizes& sizes, int64_t length) {
  for (const Caches::Cache& cache : caches.all) {
    const TensorType& type = main.type(
        std::ranges::find(main.outputs, cache.present, &Graph::Output::name)
            ->value);
    const TensorType grown =
        Caches::TypeOf(cache, sizes, length + caches.Added(sizes));
    if (type == grown) continue;
    return absl::UnimplementedError(absl::StrCat(
        "output ", Quoted(cache.present), " is ", type,
        ", but a cache that grows by the new positions would be ", grown));
  }
  return absl::OkStatus();
}

// For one length, the model reads the front of each cache, and writes it anew.
Program ForOneLength(Program program, const Caches& caches, int64_t capacity) {
  Graph& main = program.graphs.front();
  const auto define = [&](TensorType type) {
    main.values.push_back(std::move(type));
    return ValueId(std::ssize(main.values) - 1);
  };
  std::vector<Op> fronts;
  const auto widen = [&](Graph::Input& input, int axis) {
    TensorType type = main.type(input.value);
    const prim::Slice front = {Shape(type.rank()), type.shape,
                               Shape(type.rank(), 1)};
    type.shape[axis] = capacity;
    const ValueId whole = define(type);
    fronts.push_back({front, {whole}, {std::exchange(input.value, whole)}});
  };
  for (const Caches::Mask& mask : caches.masks)
    widen(*std::ranges::find(main.inputs, mask.name, &Graph::Input::name),
          mask.axis);

  const ValueId zero = define({kI64, {}});
  main.constants.push_back({"", zero, Array::Scalar(int64_t{0})});
  for (const Caches::Cache& cache : caches.all) {
    const auto past =
        std::ranges::find(main.inputs, cache.past, &Graph::Input::name);
    const auto present =
        std::ranges::find(main.outputs, cache.present, &Graph::Output::name);
    widen(*past, cache.axis);
    const TensorType type = main.type(past->value);
    main.variables.push_back({cache.past, past->value, EmptyCache(type)});
    main.ops.push_back({prim::DynamicUpdate{{cache.axis}},
                        {past->value, present->value, zero},
                        {define(type)},
                        {0}});
    main.inputs.erase(past);
    main.outputs.erase(present);
  }
  main.ops.insert(main.ops.begin(), fronts.begin(), fronts.end());
  for (OrderingEdge& edge : main.edges) {
    edge = {OpId(edge.before.index() + std::ssize(fronts)),
            OpId(edge.after.index() + std::ssize(fronts))};
  }
  return program;
}

// Looks for the widest span of lengths over which the programs are alike.
class SpanSearch {
 public:
  SpanSearch(const Caches& caches, const Sizes& sizes,
             ProgramAtLength at_length)
      : caches_(caches), sizes_(sizes), at_length_(at_length) {}

  // A model may stop short of `longest`, as where its table of positions ends.
  std::optional<Samples> From(int64_t shortest, int64_t longest) {
    int64_t alike = shortest + 2;
    if (longest <= alike) return std::nullopt;
    if (std::optional<Samples> all = Spanning(shortest, longest)) return all;
    std::optional<Samples> widest;
    while (longest - alike > 1) {
      const int64_t middle = widest ? std::midpoint(alike, longest) : alike + 1;
      std::optional<Samples> samples = Spanning(shortest, middle);
      if (!samples && !widest) break;
      (samples ? alike : longest) = middle;
      if (samples) widest = std::move(samples);
    }
    return widest;
  }

 private:
  // Neighbours show what repeats, and one in the middle shows a bend.
  std::optional<Samples> Spanning(int64_t shortest, int64_t longest) {
    Samples samples;
    for (const int64_t length :
         {shortest, shortest + 1, std::midpoint(shortest + 2, longest),
          longest}) {
      absl::StatusOr<Program> program = at_length_(length);
      if (!program.ok() ||
          !CheckGrowth(program->main(), caches_, sizes_, length).ok())
        return std::nullopt;
      // Most of the model's shape arithmetic has left ops that nothing reads.
      samples.Add(length,
                  Rewritten(*program, [](Rewriter& /*rewriter*/) {}).Take());
    }
    return samples.AreAlike() ? std::optional(std::move(samples))
                              : std::nullopt;
  }

  const Caches& caches_;
  const Sizes& sizes_;
  ProgramAtLength at_length_;
};

}  // namespace

absl::StatusOr<FamilyStage> WithCacheVariables(const Caches& caches,
                                               const FamilyRequest& request,
                                               ProgramAtLength at_length) {
  if (const auto one = request.sizes.find(caches.length);
      one != request.sizes.end()) {
    const int64_t length = one->second;
    SLUICE_ASSIGN_OR_RETURN(Program program, at_length(length));
    SLUICE_RETURN_IF_ERROR(
        CheckGrowth(program.main(), caches, request.sizes, length));
    return FamilyStage{
        .program = ForOneLength(std::move(program), caches, request.capacity),
        .lengths = {length, length}};
  }
  SpanSearch search(caches, request.sizes, at_length);
  // A short length may equal another extent by chance, and so change the ops.
  constexpr int64_t kUnusualLength = 17;
  for (const int64_t shortest :
       {Caches::kShortestGeneralLength, kUnusualLength}) {
    const std::optional<Samples> samples =
        search.From(shortest, request.capacity - caches.Added(request.sizes));
    if (!samples) continue;
    SLUICE_ASSIGN_OR_RETURN(Program program,
                            ForAnyLength(*samples, caches, request.capacity));
    return FamilyStage{.program = std::move(program),
                       .lengths = {shortest, samples->lengths().back()}};
  }
  return absl::UnimplementedError(
      "the model's ops differ from one length of its caches to the next");
}

}  // namespace sluice::transforms
