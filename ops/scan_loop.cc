// ScanLoop, as a Repeat that reads a slice and writes one in each pass.

#include <algorithm>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sluice/ir/control_flow.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ops/control_flow.h"
#include "sluice/ops/elementwise.h"
#include "sluice/ops/indexing.h"
#include "sluice/ops/internal/axes.h"
#include "sluice/ops/internal/batched_sites.h"
#include "sluice/ops/internal/gradients/derivative.h"
#include "sluice/ops/internal/gradients/saving.h"
#include "sluice/ops/internal/op_call.h"
#include "sluice/ops/movement.h"

namespace sluice {
namespace internal {
namespace {

class ScanWriter {
 public:
  // `arguments` are the carried values, the sequences, and the rest.
  ScanWriter(const Subgraph& body, Tensors arguments, int64_t carried,
             int64_t sequences, ScanLoopOptions options)
      : body_(body),
        arguments_(std::move(arguments)),
        carried_(carried),
        first_fixed_(carried + sequences),
        options_(options) {}

  // The carried values, and then the stacks.
  absl::StatusOr<Tensors> Write() && {
    SLUICE_RETURN_IF_ERROR(Check());
    SLUICE_ASSIGN_OR_RETURN(const Tensors stacks, EmptyStacks());
    const Tensors changing = Chained({Part(arguments_, 0, carried_), stacks});
    if (length_ == 0) {
      Tensors copies;
      for (const Tensor& tensor : changing) copies.push_back(Copy(tensor));
      return copies;
    }
    const Tensors operands =
        Chained({changing,
                 {AsTensor(options_.reverse ? length_ - 1 : 0, kI64)},
                 Part(arguments_, carried_, std::ssize(arguments_))});
    Parameters parameters = ParametersLike(operands);
    const Parameters own = ParametersOf(Callee(body_.id()));
    std::copy(own.begin() + first_fixed_, own.end(),
              parameters.end() - (std::ssize(own) - first_fixed_));
    const GraphId pass = Define(body_.name() + "/pass", parameters,
                                [&](const Tensors& in) { return Pass(in); });
    Tensors results = EmitSite(prim::Repeat{pass, length_}, operands).outputs();
    results.resize(changing.size());
    return results;
  }

 private:
  absl::Status Check() {
    if (first_fixed_ == carried_) return InvalidArgument("it needs a sequence");
    if (arguments_.size() != body_.inputs().size() ||
        body_.outputs().size() < carried_) {
      return InvalidArgument("graph ", Quoted(body_.name()), " must have ",
                             arguments_.size(), " inputs and at least ",
                             carried_, " outputs");
    }
    for (int64_t i = 0; i < first_fixed_; ++i) {
      if (Callee(body_.id()).inputs[i].by_ref) {
        return InvalidArgument("input ", i, " is carried or sliced, so it ",
                               "cannot be by-ref");
      }
      if (i < carried_) continue;
      const Tensor& sequence = arguments_[i];
      SLUICE_ASSIGN_OR_RETURN(const int64_t axis,
                              WrapAxis(options_.axis, sequence.rank()));
      if (i > carried_ && sequence.shape()[axis] != length_) {
        return InvalidArgument("the sequences differ in length: ", length_,
                               " and ", sequence.shape()[axis]);
      }
      length_ = sequence.shape()[axis];
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Tensors> EmptyStacks() const {
    Tensors stacks;
    for (int64_t i = carried_; i < body_.outputs().size(); ++i) {
      TensorType type = body_.outputs()[i].type();
      SLUICE_ASSIGN_OR_RETURN(const int64_t axis,
                              WrapAxis(options_.axis, type.rank() + 1));
      type.shape.insert(type.shape.begin() + axis, length_);
      stacks.push_back(Filled(type, 0));
    }
    return stacks;
  }

  Tensors Pass(const Tensors& in) const {
    const int64_t count = std::ssize(body_.outputs());
    const int64_t axis = options_.axis;
    const Tensor& position = in[count];
    Tensors arguments =
        Chained({Part(in, 0, carried_), Part(in, count + 1, std::ssize(in))});
    for (int64_t i = carried_; i < first_fixed_; ++i) {
      arguments[i] =
          Squeeze(DynamicSlice(arguments[i], axis, position, {1}), axis);
    }
    Tensors next = OutputsOf(prim::Call{body_.id()}, arguments, count);
    for (int64_t i = carried_; i < count; ++i)
      next[i] = DynamicUpdate(in[i], ExpandDims(next[i], axis), axis, position);
    next.push_back(position + (options_.reverse ? -1 : 1));
    return next;
  }

  const Subgraph& body_;
  const Tensors arguments_;
  const int64_t carried_;
  const int64_t first_fixed_;
  const ScanLoopOptions options_;
  int64_t length_ = 0;
};

}  // namespace
}  // namespace internal

Scanned ScanLoop(const Subgraph& body, const Operands& initial,
                 const Operands& sequences, const Operands& others,
                 ScanLoopOptions options, Location where) {
  const Operands all = {initial, sequences, others};
  const int64_t carried = std::ssize(initial.flat());
  internal::OpCall call("ScanLoop", all.flat(), where,
                        internal::Access::BuilderOf(body));
  call.Check(body.status());
  std::vector<Tensor> results;
  for (const Operand& operand : all.flat()) {
    const int input = static_cast<int>(results.size());
    results.push_back(internal::AsTensor(operand, body.input(input).dtype()));
  }
  if (call.ok()) {
    absl::StatusOr<std::vector<Tensor>> written =
        internal::ScanWriter(body, results, carried,
                             std::ssize(sequences.flat()), options)
            .Write();
    if (call.Check(written.status()).ok()) results = *std::move(written);
  }
  if (!call.ok()) {
    results.assign(std::max(carried, std::ssize(body.outputs())),
                   internal::Inert(call.status()));
  }
  return {internal::Part(results, 0, carried),
          internal::Part(results, carried, std::ssize(results))};
}

}  // namespace sluice
