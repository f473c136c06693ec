// What the function for one ONNX op sees of its node.
//
// Like the builder, a context keeps its first error and then hands out harmless
// values, so an op's function reads like its formula. An attribute or input
// that the function never looked at refuses the node: nothing is ignored by
// accident.

#ifndef SLUICE_PROTO_ONNX_CONTEXT_H_
#define SLUICE_PROTO_ONNX_CONTEXT_H_

#include <cstdint>
#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "sluice/ir/array.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/primitive.h"
#include "sluice/ops/builder.h"
#include "sluice/ops/tensor.h"
#include "sluice/proto/onnx/frame.h"
#include "sluice/proto/onnx/model.h"
#include "sluice/proto/onnx/op_table.h"

namespace sluice::onnx {

// NOLINTBEGIN(google-explicit-constructor): an op returns one tensor or many.
struct Results {
  Results(Tensor tensor) : tensors{std::move(tensor)} {}
  Results(Tensors tensors) : tensors(std::move(tensors)) {}
  Results(std::initializer_list<Tensor> tensors) : tensors(tensors) {}

  Tensors tensors;
};
// NOLINTEND(google-explicit-constructor)

class Context {
 public:
  // The largest magnitude of an integer attribute. Products of two cannot
  // overflow.
  static constexpr int64_t kMaxAttribute = int64_t{1} << 30;

  // An input that was left out is inert.
  Context(Frame& frame, const Node& node, Tensors inputs,
          NodeAttributes attributes);

  absl::StatusOr<Tensors> Run(Results (*import)(Context&)) &&;
  // Runs `import` on a copy. After an error, this context and the builder can
  // go on, but the graph may hold leftovers.
  absl::StatusOr<Tensors> Attempt(Results (*import)(Context&));
  // For a node without inputs: the first mode or dtype that `import` refuses.
  absl::Status CheckAttributes(Results (*import)(Context&)) &&;

  // While it lives, scope() is one that the node has nested in its own.
  class Within {
   public:
    Within(Context& n, Scope& inner)
        : n_(n), outer_(std::exchange(n.scope_, &inner)) {}
    Within(const Within&) = delete;
    Within& operator=(const Within&) = delete;
    ~Within() { n_.scope_ = outer_; }

   private:
    Context& n_;
    Scope* outer_;
  };

  const Node& node() const { return node_; }
  Frame& frame() const { return frame_; }
  Scope& scope() const { return *scope_; }
  Builder& builder() const { return scope().builder(); }
  int64_t opset() const { return node_.opset.value_or(frame_.opset()); }

  // Errors. Each function that returns a tensor returns an inert one.

  bool ok() const { return status_.ok() && builder().status().ok(); }
  Tensor Fail(const absl::Status& status);
  // The model breaks ONNX's rules.
  Tensor Invalid(const auto&... pieces) {
    return Fail(InvalidArgument(pieces...));
  }
  // The model is valid, but beyond Sluice.
  Tensor Refuse(const auto&... pieces) { return Fail(Unsupported(pieces...)); }
  // The same, whatever the node's inputs are.
  void RefuseAttribute(const absl::Status& status) {
    attribute_refusal_.Update(status);
    Fail(status);
  }
  void Check(const absl::Status& status) {
    if (!status.ok()) Fail(status);
  }
  template <typename T>
  T Unwrap(absl::StatusOr<T> result) {
    if (result.ok()) return *std::move(result);
    Fail(result.status());
    return T();
  }

  // Inputs and outputs.

  bool Has(int input);
  // A tensor, or what stands for a sequence.
  Tensor Any(int input);
  // Refuses a sequence.
  Tensor Plain(const Tensor& value);
  Tensor Input(int input) { return Plain(Any(input)); }
  // Inert if it was left out.
  Tensor OptionalInput(int input) {
    return Has(input) ? Input(input) : Tensor();
  }
  // Also checks the rank.
  Tensor Input(int input, int lowest_rank, int highest_rank);
  // All from `first` on.
  Tensors Inputs(int first = 0);
  int input_count() const { return static_cast<int>(inputs_.size()); }
  int output_count() const { return static_cast<int>(node_.outputs.size()); }
  bool Wants(int output) const;

  // What an input is, if its tensor holds the bytes of 4-bit elements. A node
  // is refused unless it asks this of each such input, before it can fail.
  std::optional<Nibbles> AcceptNibbles(int input);

  // The values of an input that must be known at import.
  Array Known(int input);
  Ints KnownInts(int input);
  int64_t KnownInt(int input);
  std::vector<double> KnownFloats(int input);
  // A list that was an attribute until opset `since` made it an input.
  std::optional<Ints> MovedInts(std::string_view name, int since, int input);

  // Attributes. One with no fallback is required.

  template <typename T>
  std::optional<T> Find(std::string_view name) {
    std::optional<NodeAttribute> value = Remove(name);
    if (!value) return std::nullopt;
    if (T* typed = std::get_if<T>(&*value)) return std::move(*typed);
    Invalid("attribute ", Quoted(name), " has the wrong type");
    return std::nullopt;
  }
  template <typename T>
  T Get(std::string_view name, std::optional<T> fallback = std::nullopt) {
    if (std::optional<T> value = Find<T>(name)) return *std::move(value);
    if (!fallback) Invalid("attribute ", Quoted(name), " is missing");
    return std::move(fallback).value_or(T());
  }
  int64_t Int(std::string_view name, std::optional<int64_t> fallback = {});
  // Is at least 1, also after an error.
  int64_t Count(std::string_view name, std::optional<int64_t> fallback = {});
  bool Flag(std::string_view name, bool fallback = false);
  float Float(std::string_view name, float fallback);
  // `count` integers of at least `lowest`, which is also their default. An
  // empty list counts as none.
  Ints IntsOf(std::string_view name, int64_t count, int64_t lowest);
  // One of `choices`. The first is the default, also for an empty string.
  std::string_view Choice(std::string_view name,
                          std::initializer_list<std::string_view> choices);
  DType DTypeOf(std::string_view name, std::optional<DType> fallback = {});
  // For attributes that cannot change the result here.
  void Ignore(std::initializer_list<std::string_view> names);
  // Those that have not been read, to hand on to Delegate.
  NodeAttributes TakeAttributes() { return std::exchange(unread_, {}); }

  // Counts from 0. It is 0 after an error.
  int64_t Axis(int64_t axis, int rank);
  // Refuses duplicates. The list is empty after an error.
  Ints Axes(const Ints& axes, int rank);

  // Building.

  Tensor Apply(const Primitive& primitive, const Operands& operands);
  // The first result of a standard op, for an op that is defined by others.
  Tensor Delegate(std::string_view op, Tensors inputs,
                  NodeAttributes attributes = {}, int64_t opset = kNewestOpset);
  template <Element T>
  Tensor Constant(const std::vector<T>& values) {
    return builder().Constant(
        Array::FromValues<T>({std::ssize(values)}, values));
  }
  Tensor Scalar(double value, DType dtype);
  // Whether a table with one entry for each of `count` positions may be built
  // at import. Refuses the node if not.
  bool AllowTable(int64_t count);

 private:
  std::optional<NodeAttribute> Remove(std::string_view name);
  int64_t Bounded(std::string_view name, int64_t value, int64_t lowest);

  Frame& frame_;
  Scope* scope_;
  const Node& node_;
  Tensors inputs_;
  std::vector<bool> seen_inputs_;
  std::map<int, Nibbles> unaccepted_;
  NodeAttributes unread_;
  absl::Status status_;
  absl::Status attribute_refusal_;
};

}  // namespace sluice::onnx

#endif  // SLUICE_PROTO_ONNX_CONTEXT_H_
