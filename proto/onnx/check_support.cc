#include "sluice/proto/onnx/check_support.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/limits.h"
#include "sluice/ir/status_macros.h"
#include "sluice/proto/onnx/context.h"
#include "sluice/proto/onnx/op_table.h"

namespace sluice::onnx {
namespace {

// A node becomes a few ops for each input, so the importer cannot be made to
// work long on a program that the verifier would then refuse.
constexpr int64_t kMaxInlinedParts = kMaxInlinedOps / 8;

struct Size {
  int64_t parts = 0;  // Nodes and their inputs, with functions inlined.
  int depth = 0;
};

absl::Status CheckDepth(int depth) {
  if (depth <= kMaxNestingDepth) return absl::OkStatus();
  return InvalidArgument("functions are recursive, or they and the subgraphs ",
                         "nest deeper than the limit of ", kMaxNestingDepth);
}

class SupportChecker {
 public:
  explicit SupportChecker(const Model& model) : model_(model) {}

  absl::StatusOr<Size> Visit(const NodeGraph& graph, int64_t opset, int depth) {
    SLUICE_RETURN_IF_ERROR(CheckDepth(depth));
    newest_ = std::max(newest_, opset);
    Size size;
    auto add = [&](const absl::StatusOr<Size>& inner) -> absl::Status {
      SLUICE_RETURN_IF_ERROR(inner.status());
      size = {size.parts + inner->parts,
              std::max(size.depth, inner->depth + 1)};
      // What the file spells out costs no more than its size suggests.
      if (size.parts - written_ <= kMaxInlinedParts) {
        return CheckDepth(size.depth);
      }
      return InvalidArgument("inlining its functions would add more than the ",
                             "limit of ", kMaxInlinedParts,
                             " nodes and inputs to the model");
    };
    for (const Node& node : graph.nodes) {
      size.parts += 1 + std::ssize(node.inputs);
      written_ += 1 + std::ssize(node.inputs);
      if (model_.functions.contains(node.op)) {
        SLUICE_RETURN_IF_ERROR(add(VisitFunction(node.op, depth + 1)));
      } else if (FindOp(node.op, opset) == nullptr &&
                 !model_.user_ops.contains(node.op)) {
        const bool too_old = FindOp(node.op, kNewestOpset) != nullptr;
        has_old_ops_ |= too_old;
        lacking_.insert(absl::StrCat(
            node.op.empty() ? "\"\"" : absl::CHexEscape(node.op),
            too_old ? absl::StrCat(" (in opset ", opset, ")") : ""));
      }
      for (const auto& [name, value] : node.attributes) {
        if (const Body* body = std::get_if<Body>(&value)) {
          SLUICE_RETURN_IF_ERROR(add(Visit(**body, opset, depth + 1)));
        }
      }
    }
    return size;
  }

  const std::set<std::string>& lacking() const { return lacking_; }
  bool has_old_ops() const { return has_old_ops_; }
  int64_t newest() const { return newest_; }

 private:
  absl::StatusOr<Size> VisitFunction(const std::string& name, int depth) {
    if (!sizes_.contains(name)) {
      const Function& function = model_.functions.at(name);
      SLUICE_ASSIGN_OR_RETURN(sizes_[name],
                              Visit(function.body, function.opset, depth));
    }
    return sizes_.at(name);
  }

  const Model& model_;
  std::map<std::string, Size> sizes_;
  int64_t written_ = 0;  // The parts seen so far, each counted once.
  std::set<std::string> lacking_;
  bool has_old_ops_ = false;
  int64_t newest_ = 0;  // Of the opsets.
};

}  // namespace

absl::Status CheckSupport(const Model& model, Blockers& blockers) {
  SupportChecker checker(model);
  SLUICE_RETURN_IF_ERROR(checker.Visit(model.graph, model.opset, 0).status());
  if (checker.newest() > kNewestOpset) {
    blockers.Add("",
                 Unsupported("opset ", checker.newest(),
                             " is not supported; the newest is ", kNewestOpset),
                 "export the model for an older opset");
  }
  const std::set<std::string>& lacking = checker.lacking();
  if (lacking.empty()) return absl::OkStatus();
  blockers.Add("", Unsupported("the model uses ops that are not supported: ",
                               absl::StrJoin(lacking, ", ")));
  if (checker.has_old_ops()) {
    blockers.AdviseFirst("raise the model's opset with onnx.version_converter");
  }
  if (std::ranges::any_of(lacking, [](const std::string& op) {
        return op.starts_with("com.microsoft.");
      })) {
    blockers.AdviseFirst(
        "use the model as it was before ONNX Runtime's tools fused or "
        "quantised it");
  }
  return absl::OkStatus();
}

void CheckAttributes(const Model& model, Blockers& blockers) {
  const OnnxOptions options;
  ControlForms forms;
  Scope scope(options, forms);
  std::vector<std::pair<const NodeGraph*, int64_t>> pending = {
      {&model.graph, model.opset}};
  std::set<std::string> called;
  while (!pending.empty()) {
    const auto [graph, opset] = pending.back();
    pending.pop_back();
    Frame frame(model, scope, opset);
    for (const Node& node : graph->nodes) {
      const size_t before = pending.size();
      for (const auto& [name, value] : node.attributes) {
        if (const Body* body = std::get_if<Body>(&value))
          pending.emplace_back(body->get(), opset);
      }
      const auto function = model.functions.find(node.op);
      if (function != model.functions.end()) {
        if (called.insert(node.op).second) {
          pending.emplace_back(&function->second.body, function->second.opset);
        }
      } else if (const OpRow* row = FindOp(node.op, opset);
                 row != nullptr && pending.size() == before &&
                 !model.user_ops.contains(node.op)) {
        const absl::Status status = Context(frame, node, {}, node.attributes)
                                        .CheckAttributes(row->import);
        if (!blockers.Has(status)) blockers.Add(node.Title(), status);
      }
    }
  }
}

}  // namespace sluice::onnx
