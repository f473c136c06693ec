#include "sluice/transforms/debug/checks.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "sluice/ir/control_flow.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/streams.h"
#include "sluice/ops/ops.h"
#include "sluice/ops/primitives/primitives.h"
#include "sluice/transforms/debug/probes.h"
#include "sluice/transforms/debug/reporter.h"
#include "sluice/transforms/rewriter.h"

namespace sluice::transforms {
namespace {

// Whether each element of its results is one of its operands', or as harmless.
bool OnlyMovesElements(const Primitive& primitive) {
  constexpr std::array<std::string_view, 23> kLabels = {
      "Abs",          "Assign",        "Broadcast", "Ceil",    "Concat",
      "DynamicSlice", "DynamicUpdate", "Floor",     "Gather",  "Max",
      "Min",          "Neg",           "Pad",       "Receive", "Relu",
      "Reshape",      "Round",         "Select",    "Send",    "Sign",
      "Slice",        "Transpose",     "ArgSort"};
  // A reduction's NaN may be another replica's, and is named there.
  return primitive.As<prim::Collective>() != nullptr ||
         std::ranges::count(kLabels, primitive.label()) > 0;
}

// Either may be inert, for no condition.
Tensor Both(const Tensor& a, const Tensor& b) {
  return !a.ok() ? b : !b.ok() ? a : a & b;
}

class GraphChecker {
 public:
  GraphChecker(Rewriter& rewriter, const std::vector<bool>& silent)
      : r_(rewriter),
        graph_(rewriter.graph()),
        silent_(silent),
        reporter_(rewriter),
        escapes_(graph_.values.size()) {
    if (&graph_ != &r_.program().main()) return;
    for (const Graph::Output& output : graph_.outputs)
      escapes_[output.value.index()] = true;
    for (const Graph::Data& variable : graph_.variables)
      variables_.insert(variable.value);
  }

  void Run() && {
    const std::vector<OpId> readers = r_.LastReaders();
    for (const Op& op : graph_.ops) {
      const bool runs = !op.updates.empty() || op.results.empty() ||
                        std::ranges::any_of(op.results, [&](ValueId result) {
                          return readers[result.index()].valid();
                        });
      if (!runs || !Reporter::CanReport(op)) continue;
      Report(op, FindingOf(op));
      ReportEscapes(op);
    }
  }

 private:
  bool HasFloats(ValueId value) const {
    return IsFloat(graph_.type(value).dtype) &&
           graph_.type(value).element_count() > 0;
  }

  // `finding`, if any of `flags` is set.
  static Tensor FindingIf(const Tensor& flags, Finding finding) {
    return Cast(Max(flags), kU8) * static_cast<int>(finding);
  }
  static Tensor Worse(const Tensor& a, const Tensor& b) {
    return !a.ok() ? b : !b.ok() ? a : Maximum(a, b);
  }

  Tensor FindingOutside(ValueId indices, int64_t low, int64_t high) {
    Tensor index = r_.Read(indices);
    if (index.type().element_count() == 0) return {};
    if (index.dtype() == kU64) index = Minimum(index, high + 1);
    index = Cast(index, kI64);
    const Tensor is_below = index < low;
    return FindingIf(is_below | (index > high), Finding::kIndexOutOfRange);
  }

  Tensor FindingOfIndices(const Op& op) {
    const Primitive& primitive = op.primitive;
    const auto extent = [&](int slot, int64_t axis) {
      return graph_.type(op.operands[slot]).shape[axis];
    };
    const auto along = [&](int64_t axis) {
      return FindingOutside(op.operands[1], -extent(0, axis),
                            extent(0, axis) - 1);
    };
    if (const auto* gather = primitive.As<prim::Gather>())
      return along(gather->axis);
    if (const auto* scatter = primitive.As<prim::Scatter>())
      return along(scatter->axis);
    if (const auto* choice = primitive.As<prim::Switch>())
      return FindingOutside(op.operands[0], 0,
                            std::ssize(choice->branches) - 1);
    Tensor found;
    if (const auto* slice = primitive.As<prim::DynamicSlice>()) {
      for (int i = 0; i < slice->axes.size(); ++i) {
        const int64_t last = extent(0, slice->axes[i]) - slice->sizes[i];
        found = Worse(found, FindingOutside(op.operands[1 + i], 0, last));
      }
    } else if (const auto* update = primitive.As<prim::DynamicUpdate>()) {
      for (int i = 0; i < update->axes.size(); ++i) {
        const int64_t last =
            extent(0, update->axes[i]) - extent(1, update->axes[i]);
        found = Worse(found, FindingOutside(op.operands[2 + i], 0, last));
      }
    }
    return found;
  }

  // A site is checked as one op only if its ops are not checked inside.
  bool CanMakeFaults(const Op& op) const {
    const std::vector<GraphId> callees = op.primitive.callees();
    if (callees.empty()) return !OnlyMovesElements(op.primitive);
    return std::ranges::any_of(callees, [&](GraphId callee) {
      return silent_[callee.index()] || r_.program().graph(callee).composite;
    });
  }

  // Where x is too high to be a mask, which may overflow to minus infinity as
  // it is added, scaled or narrowed. Inert if the op does nothing of the kind.
  static Tensor IsNoMask(const Op& op, const Tensor& x) {
    const std::string_view label = op.primitive.label();
    if (label == "Add" || label == "Sub" || label == "Mul" || label == "Div")
      return x > (x.dtype() == kF16 ? -6e4 : -1e38);
    if (label != "Cast" || x.dtype() == kF16) return {};
    // The usual -1e9 or less, or the lowest f16 with a score added to it.
    const Tensor is_above = x > -1e9;
    return is_above & (x < -6.6e4);
  }

  // Places the ops that compute it. Inert if the op cannot go wrong.
  Tensor FindingOf(const Op& op) {
    Tensor found = FindingOfIndices(op);
    std::vector<ValueId> results = op.results;
    std::erase_if(results, [&](ValueId value) {
      return !HasFloats(value) || !CanMakeFaults(op);
    });
    // Of the operands: element by element where the op works so, or else whole.
    const bool is_map =
        op.primitive.As<prim::Elementwise>() || op.primitive.As<prim::Cast>();
    const auto all = [&](const Tensor& flags) {
      return is_map ? flags : Min(flags);
    };
    Tensor are_finite, are_numbers, are_unmasked;
    for (const ValueId operand : op.operands) {
      if (results.empty() || !HasFloats(operand)) continue;
      const Tensor x = r_.Read(operand);
      are_finite = Both(are_finite, all(IsFinite(x)));
      are_numbers = Both(are_numbers, all(~IsNan(x)));
      are_unmasked = Both(are_unmasked, IsNoMask(op, x));
    }
    if (!found.ok() && results.empty()) return found;
    r_.InsertBefore(op);
    for (const ValueId result : results) {
      const Tensor y = r_.Read(result);
      const Tensor is_nan = IsNan(y);
      Tensor is_infinite = IsInf(y);
      if (are_unmasked.ok())
        is_infinite = is_infinite & (are_unmasked | (y > 0));
      found = Worse(found, FindingIf(Both(is_nan, are_finite), Finding::kNan));
      found = Worse(
          found, FindingIf(Both(is_infinite, are_finite), Finding::kInfinity));
      found = Worse(found, FindingIf(Both(is_nan, are_numbers),
                                     Finding::kNanFromInfinity));
    }
    r_.InsertAfter(op);
    return found;
  }

  void Report(const Op& op, const Tensor& finding) {
    if (!finding.ok()) return;
    const Composite* composite = r_.CompositeOf(op);
    reporter_.Send(
        op,
        absl::StrCat(
            kCheckStream, "graph ", Quoted(graph_.name), ", ",
            graph_.OpName(r_.IdOf(op)),
            composite != nullptr ? " of " + Quoted(composite->name) : ""),
        finding);
  }

  void ReportEscapes(const Op& op) {
    for (int i = 0; i < op.updates.size(); ++i) {
      if (!variables_.contains(op.operands[op.updates[i]])) continue;
      variables_.insert(op.updated(i));
      escapes_[op.updated(i).index()] = true;
    }
    const bool sends = op.primitive.As<prim::Send>() != nullptr;
    Tensor found;
    for (const ValueId value : sends ? op.operands : op.results) {
      if ((sends || escapes_[value.index()]) && HasFloats(value))
        found = Worse(found,
                      FindingIf(IsNan(r_.Read(value)), Finding::kNanEscapes));
    }
    if (!found.ok()) return;
    r_.InsertAfter(op);
    Report(op, found);
  }

  Rewriter& r_;
  const Graph& graph_;
  const std::vector<bool>& silent_;
  Reporter reporter_;
  std::vector<bool> escapes_;  // By value: whether the host can come to see it.
  absl::flat_hash_set<ValueId> variables_;  // Their versions so far.
};

}  // namespace

void AddChecks(Rewriter& rewriter, const std::vector<bool>& silent) {
  GraphChecker(rewriter, silent).Run();
}

}  // namespace sluice::transforms
