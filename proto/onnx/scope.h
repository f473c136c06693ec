// One IR graph while it is being imported: the main graph, a branch or a body.
//
// A subgraph sees outer tensors only as inputs or constants. Its scope keeps
// the arguments that it must be called with.

#ifndef SLUICE_PROTO_ONNX_SCOPE_H_
#define SLUICE_PROTO_ONNX_SCOPE_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "sluice/ir/array.h"
#include "sluice/ir/program.h"
#include "sluice/ops/builder.h"
#include "sluice/ops/control_flow.h"
#include "sluice/ops/tensor.h"
#include "sluice/proto/onnx/fold.h"

namespace sluice::onnx {

using Tensors = std::vector<Tensor>;

class Scope {
 public:
  // The main graph of a new program. `examples` must outlive the scope.
  explicit Scope(const std::map<std::string, Array>& examples);

  Builder& builder() { return builder_; }

  // The tensor's value, if it is the same in every run.
  std::optional<Array> Known(const Tensor& tensor);
  // The same, fixing the inputs behind it to their examples if need be.
  absl::StatusOr<Array> Demand(const Tensor& tensor);

  struct Nested {
    Invocation invocation;
    Tensors buffers;  // Of this scope: one for each call of Buffer.
  };
  // Builds a subgraph whose outputs `body` returns.
  Nested Nest(std::string name, absl::FunctionRef<Tensors(Scope&)> body);

  // These three are for a nested scope. Each may add an input.

  // Starts as `outer`, and changes from pass to pass. These must come first.
  Tensor Carry(const Tensor& outer);
  // Is `outer` throughout.
  Tensor Capture(const Tensor& outer);
  // Zeros of the outer scope, to be updated in place.
  Tensor Buffer(const TensorType& type);

  // The folded program. For the main scope.
  absl::StatusOr<Program> Finish() &&;

 private:
  struct Argument {
    enum class Kind : uint8_t { kCarried, kCaptured, kBuffer };
    Kind kind;
    Tensor tensor;  // The outer one; for a buffer, the inner one.
  };

  explicit Scope(Scope* parent);

  const Graph& graph() const;
  absl::StatusOr<Array> DemandInput(int place);

  Builder builder_;
  const std::map<std::string, Array>& examples_;
  Scope* parent_ = nullptr;
  const Graph* subgraph_ = nullptr;
  std::vector<Argument> arguments_;  // By input of the subgraph.
  KnownValues known_;
};

}  // namespace sluice::onnx

#endif  // SLUICE_PROTO_ONNX_SCOPE_H_
