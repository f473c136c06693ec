// Builds a Program out of ordinary C++ expressions.
//
//   Builder b;
//   Tensor x = b.Input("x", {kF32, {8, 64}});
//   b.Output("y", Gelu(MatMul(x, b.Variable("w", weights))));
//   absl::StatusOr<Program> program = std::move(b).Build();
//
// The builder keeps its first error and hands out inert handles afterwards, so
// only Build needs a check. A refused call adds nothing to the graph. A builder
// and its handles are for one thread at a time.

#ifndef SLUICE_OPS_BUILDER_H_
#define SLUICE_OPS_BUILDER_H_

#include <concepts>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sluice/ir/array.h"
#include "sluice/ir/collectives.h"
#include "sluice/ir/primitive.h"
#include "sluice/ir/program.h"
#include "sluice/ir/tensor_type.h"
#include "sluice/ops/control_flow.h"
#include "sluice/ops/tensor.h"

namespace sluice {

// An input that is yet to be declared.
struct Parameter {
  TensorType type;
  // Updates reach the caller's tensor.
  bool by_ref = false;
  // An error if it was modelled on a tensor that cannot be passed.
  absl::Status status;
};

// These have the tensor's positional axes.
Parameter ByValue(const Tensor& like);
Parameter ByRef(const Tensor& like);
Parameter ByRef(TensorType type);
std::vector<Parameter> ByRef(const std::vector<Tensor>& like);

namespace internal {

// Carries the caller's line into a function with a parameter pack.
struct LocatedName {
  template <std::convertible_to<std::string_view> Text>
  // NOLINTNEXTLINE(google-explicit-constructor)
  LocatedName(const Text& text, Location where = Location::current())
      : text(text), where(where) {}

  std::string text;
  Location where;
};

// Whether an argument of Builder::Subgraph stands for inputs.
template <typename T>
inline constexpr bool kDeclaresInputs =
    std::is_same_v<T, Tensor> || std::is_same_v<T, TensorType> ||
    std::is_same_v<T, Parameter>;
template <typename T>
inline constexpr bool kDeclaresInputs<std::vector<T>> = kDeclaresInputs<T>;

}  // namespace internal

// A shared handle: copies build the same program. Everything goes into the
// current graph, which is the main graph except in the body of a subgraph.
class Builder {
 public:
  Builder();
  // A move copies, so that no handle is ever empty.
  Builder(const Builder&) = default;
  Builder& operator=(const Builder&) = default;

  // The main graph's inputs and variables need distinct names, as do its
  // outputs.
  Tensor Input(std::string name, TensorType type,
               Location where = Location::current());
  // For a subgraph: b.Input("total", ByRef(type)).
  Tensor Input(std::string name, const std::same_as<Parameter> auto& parameter,
               Location where = Location::current()) {
    return AddInput(std::move(name), parameter, where);
  }
  // State that lasts from run to run. The main graph only.
  Tensor Variable(std::string name, absl::StatusOr<Array> initial,
                  Location where = Location::current());
  Tensor Constant(absl::StatusOr<Array> array, std::string name = "",
                  Location where = Location::current());
  // The tensor as it is now: later updates do not reach the output.
  void Output(std::string name, const Operand& tensor);

  // The next item of an input stream, and one for an output stream, which the
  // host serves during the run. Any graph may have these. They happen in the
  // order in which they are written, and a stream has one type and direction.
  Tensor Receive(std::string stream, const TensorType& type,
                 Location where = Location::current());
  Operation Send(std::string stream, const Operand& tensor);

  // The number of this replica within its group, as an i64 of rank 0.
  Tensor ReplicaIndex(ReplicaGroups groups = {},
                      Location where = Location::current());

  // These are ops, so they hold no memory in the program and can be updated.
  Tensor Full(const TensorType& type, const Operand& value);
  Tensor Zeros(const TensorType& type, Location where = Location::current());
  // Each element is its own coordinate along `axis`.
  Tensor Iota(const TensorType& type, int64_t axis = 0,
              Location where = Location::current());

  // Builds a subgraph by running `body` once. Each Tensor, TensorType or
  // Parameter among the arguments becomes an input, and so does each element of
  // a vector of them; other arguments reach `body` unchanged. Inputs that the
  // body declares come after those. It returns nothing, a Tensor, or a vector
  // or array of them.
  template <typename Body, typename... Arguments>
  sluice::Subgraph Subgraph(const internal::LocatedName& name, Body&& body,
                            Arguments&&... arguments);
  // The same for a body that declares all of its inputs itself.
  sluice::Subgraph DynamicSubgraph(
      std::string name, absl::FunctionRef<std::vector<Tensor>()> body,
      Location where = Location::current());

  // `before` finishes before `after` starts. Both are ops of the current graph,
  // in one execution context.
  void AddEdge(const Operation& before, const Operation& after,
               Location where = Location::current());

  // Adds any primitive, with no conversion of axes or shapes. With `in_place`
  // the result overwrites the first operand.
  Operation Apply(const Primitive& primitive, const Operands& operands,
                  bool in_place = false, Location where = Location::current());

  // The first error so far.
  const absl::Status& status() const;
  // What is legal but most likely a mistake, each with its caller's line: an
  // update that nothing can read. Build also logs them.
  std::vector<std::string> warnings() const;
  // The main graph so far and the finished subgraphs, unverified.
  const Program& program() const;
  // The current graph so far, unverified.
  const Graph& current_graph() const;

  // The verified program. The first form copies it, and building can go on.
  absl::StatusOr<Program> Build() const&;
  absl::StatusOr<Program> Build() &&;

 private:
  friend struct internal::Access;

  Tensor AddInput(std::string name, const Parameter& parameter, Location where);

  // What a body receives for one argument.
  template <typename Argument>
  decltype(auto) Declare(Argument&& argument, Location where);

  std::shared_ptr<internal::BuilderState> state_;
};

template <typename Argument>
decltype(auto) Builder::Declare(Argument&& argument, Location where) {
  using T = std::remove_cvref_t<Argument>;
  if constexpr (!internal::kDeclaresInputs<T>) {
    return std::forward<Argument>(argument);
  } else if constexpr (std::is_same_v<T, Tensor>) {
    return Input("", ByValue(argument), where);
  } else if constexpr (requires { argument.front(); }) {
    std::vector<decltype(Declare(argument.front(), where))> list;
    list.reserve(argument.size());
    for (const auto& each : argument) list.push_back(Declare(each, where));
    return list;
  } else {
    return Input("", argument, where);
  }
}

template <typename Body, typename... Arguments>
Subgraph Builder::Subgraph(const internal::LocatedName& name, Body&& body,
                           Arguments&&... arguments) {
  auto run = [&]() -> std::vector<Tensor> {
    // Braces declare the inputs from left to right.
    std::tuple<decltype(Declare(std::forward<Arguments>(arguments), {}))...>
        declared{Declare(std::forward<Arguments>(arguments), name.where)...};
    auto call = [&] { return std::apply(body, declared); };
    if constexpr (std::is_void_v<decltype(call())>) {
      call();
      return {};
    } else if constexpr (std::is_same_v<decltype(call()), Tensor>) {
      return {call()};
    } else {
      const auto outputs = call();
      return std::vector<Tensor>(outputs.begin(), outputs.end());
    }
  };
  return DynamicSubgraph(name.text, run, name.where);
}

}  // namespace sluice

#endif  // SLUICE_OPS_BUILDER_H_
