// One call of a public op, and the means to define ops inside it.
//
// Composites call other public ops, so calls nest. The outermost one speaks for
// all: an error names it, its operands and its caller's line, and whatever it
// had added to the graph is taken back. After an error every op is inert.

#ifndef SLUICE_OPS_INTERNAL_OP_CALL_H_
#define SLUICE_OPS_INTERNAL_OP_CALL_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "sluice/ir/primitive.h"
#include "sluice/ops/internal/state.h"
#include "sluice/ops/tensor.h"

namespace sluice::internal {

using Result = absl::StatusOr<Tensor>;
using Ints = std::vector<int64_t>;

class OpCall {
 public:
  // Without `builder`, the operands tell which one is meant. They must belong
  // to its current graph, and outlive the call.
  OpCall(std::string_view name, absl::Span<const Operand> operands,
         Location where, std::shared_ptr<BuilderState> builder = nullptr);
  OpCall(const OpCall&) = delete;
  OpCall& operator=(const OpCall&) = delete;
  ~OpCall();

  // The outermost call on this thread. There must be one.
  static OpCall& Current();

  const absl::Status& status() const { return Current().status_; }
  bool ok() const { return status().ok(); }
  // Not null while ok().
  const std::shared_ptr<BuilderState>& builder() const {
    return Current().builder_;
  }

  Location where() const { return Current().where_; }

  // Records `status` if it is the first error. Returns status().
  const absl::Status& Check(const absl::Status& status);
  // The result of `body`, which runs only while there is no error.
  Tensor Run(absl::FunctionRef<Result()> body);

 private:
  struct Sizes {
    size_t values;
    size_t constants;
    size_t ops;
    size_t edges;
  };

  void Begin();
  void Admit(const Tensor& operand);
  void RollBack(const Sizes& sizes);

  std::string_view name_;
  absl::Span<const Operand> operands_;
  Location where_;
  std::shared_ptr<BuilderState> builder_;
  absl::Status status_;
  std::optional<Sizes> sizes_before_;
};

// Runs `body` as a call, made where the first operand was given.
Tensor Compose(std::string_view name, absl::Span<const Operand> operands,
               absl::FunctionRef<Result()> body);
// The same, handing `body` the first operand as a tensor.
Tensor Compose(std::string_view name, absl::Span<const Operand> operands,
               absl::FunctionRef<Result(const Tensor&)> body);

// The rest may be used only inside a call. Like public ops, they record their
// errors and return inert handles.

// The operand's tensor, or a new constant of `dtype` if it is a literal.
Tensor AsTensor(const Operand& operand, std::optional<DType> dtype = {});
// Literals take the dtype of the first tensor among the operands.
std::vector<Tensor> AsTensors(absl::Span<const Operand> operands);

// The tensor's current version.
ValueId ValueOf(const Tensor& tensor);

// Adds an op with one result, which sees only positional axes.
Tensor Emit(const Primitive& primitive, absl::Span<const Tensor> operands,
            bool in_place = false);
// Adds any op. The operands may have no named axes.
Operation EmitOperation(const Primitive& primitive,
                        absl::Span<const Tensor> operands,
                        bool in_place = false);

absl::Status CheckUnnamed(const Tensor& tensor);

}  // namespace sluice::internal

#endif  // SLUICE_OPS_INTERNAL_OP_CALL_H_
