// One IR graph while it is being imported: the main graph, a branch or a body.
//
// A subgraph sees outer tensors only as inputs or constants. Its scope keeps
// the arguments that it must be called with.

#ifndef SLUICE_PROTO_ONNX_SCOPE_H_
#define SLUICE_PROTO_ONNX_SCOPE_H_

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "sluice/ir/array.h"
#include "sluice/ir/program.h"
#include "sluice/ops/builder.h"
#include "sluice/ops/control_flow.h"
#include "sluice/ops/tensor.h"
#include "sluice/proto/onnx/control_forms.h"
#include "sluice/proto/onnx/half_chains.h"
#include "sluice/proto/onnx/import.h"
#include "sluice/proto/onnx/quantized.h"
#include "sluice/transforms/fold.h"

namespace sluice::onnx {

using Tensors = std::vector<Tensor>;

class Scope {
 public:
  // The main graph of a new program. The arguments must outlive the scope.
  Scope(const OnnxOptions& options, ControlForms& control_forms);

  Builder& builder() { return builder_; }
  ControlForms& control_forms() { return control_forms_; }
  const OnnxOptions& options() const { return options_; }
  HalfChains& half_chains() { return half_chains_; }

  Tensor Initializer(const std::string& name, const Array& array);

  // The tensor's value, if it is the same in every run.
  std::optional<Array> Known(const Tensor& tensor);
  // The same, fixing the inputs behind it to their examples if need be.
  absl::StatusOr<Array> Demand(const Tensor& tensor);

  // Tensors of a bounded size, to be cut down to a count that is not yet known.
  struct Padded {
    Tensors tensors;
    // Along which each is cut, if it is.
    std::vector<std::optional<int64_t>> axes;
    Tensor count;
  };

  // What a node would need to be told by a run.
  struct Demands {
    Tensors values;
    std::optional<Padded> padded;
  };

  // From now on, Demand fixes no input, and notes what it is asked for. For the
  // main scope.
  void EndStagesAtDemands() { demands_.emplace(); }
  bool ends_stages() const { return demands_.has_value(); }
  Demands TakeDemands() {
    return std::exchange(demands_, Demands()).value_or(Demands());
  }
  void NotePadded(Padded padded);

  // Whether any demand failed for want of a run.
  bool depends_on_data() const { return depends_on_data_; }

  // A key that differs from call to call, and from run to run.
  Tensor RandomKey(uint64_t stream);
  // The variable that counts the keys.
  static Graph::Data RandomState() {
    return {"sluice.random_state", {}, Array::Scalar(uint64_t{0})};
  }

  // The inputs that Demand lacked examples of. For the main scope.
  const std::set<std::string>& missing_examples() const {
    return missing_examples_;
  }
  // Stands for the result of a refused node, so that later ones can be checked.
  // For the main scope.
  Tensor Placeholder(const std::string& name, const TensorType& type);

  // Lets the builder go on after an error. The program is then fit only to
  // learn from, as it keeps all that came before the error.
  void ForgetError();

  // Lets the readers of `value` work on the integers behind it.
  void NoteQuantized(const Tensor& value, Quantized form) {
    if (value.ok()) quantized_[value.value()] = std::move(form);
  }
  std::optional<Quantized> FindQuantized(const Tensor& value) const;

  // Likewise for a sum of two such values.
  void NoteQuantizedTerms(const Tensor& sum, std::array<Quantized, 2> terms) {
    if (sum.ok()) quantized_terms_[sum.value()] = std::move(terms);
  }
  // Null for any other value.
  const std::array<Quantized, 2>* QuantizedTermsOf(const Tensor& value) const;

  // A tensor of no use but to stand for a sequence.
  absl::StatusOr<Tensor> Sequence(Tensors elements);
  // Null, unless `value` stands for one.
  const Tensors* ElementsOf(const Tensor& value) const;
  absl::Status ExpectTensor(const Tensor& value) const;

  // Counts entries of tables that are built at import, and returns the model's
  // total so far.
  int64_t AddTableEntries(int64_t count) {
    return parent_ != nullptr ? parent_->AddTableEntries(count)
                              : table_entries_ += count;
  }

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

  // What has been built so far.
  const Graph& graph() const;

  // The folded program. For the main scope.
  absl::StatusOr<Program> Finish() &&;
  // The program as it stands, which is not verified.
  Program TakeUnfolded() &&;

 private:
  struct Argument {
    enum class Kind : uint8_t { kCarried, kCaptured, kBuffer, kByRef };
    Kind kind;
    Tensor tensor;  // The outer one; for a buffer, the inner one.
  };

  explicit Scope(Scope* parent);

  Tensor StandIn(Tensors elements);
  absl::StatusOr<Array> DemandInput(int place);
  absl::Status NeedsRun();
  Tensor KeyCounter();

  std::shared_ptr<internal::BuilderState> builder_state_;
  Builder builder_;
  const OnnxOptions& options_;
  ControlForms& control_forms_;
  Scope* parent_ = nullptr;
  int depth_ = 0;
  const Graph* subgraph_ = nullptr;
  std::vector<Argument> arguments_;  // By input of the subgraph.
  transforms::KnownValues known_;
  // For training: what is known without the float initializers.
  transforms::KnownValues frozen_;
  absl::flat_hash_map<ValueId, std::string> initializer_names_;
  absl::flat_hash_map<ValueId, Tensors> sequences_;
  absl::flat_hash_map<ValueId, Quantized> quantized_;
  absl::flat_hash_map<ValueId, std::array<Quantized, 2>> quantized_terms_;
  int64_t table_entries_ = 0;
  HalfChains half_chains_{options_.allow_f16_products};
  std::set<std::string> missing_examples_;
  std::optional<Demands> demands_;
  bool depends_on_data_ = false;
  Tensor key_counter_;
  absl::flat_hash_set<ValueId> placeholders_;
};

}  // namespace sluice::onnx

#endif  // SLUICE_PROTO_ONNX_SCOPE_H_
