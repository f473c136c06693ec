// The builder, its scopes, and programs as subgraphs.

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "python/bindings/module.h"

namespace sluice::python {
namespace {

using TypeLike = std::variant<TensorType, DType>;

TensorType TypeOf(const TypeLike& type) {
  const auto* dtype = std::get_if<DType>(&type);
  return dtype != nullptr ? TensorType{*dtype, {}} : std::get<TensorType>(type);
}

// Applies `change` to each leaf of nested lists and tuples.
nb::object MapLeaves(nb::handle tree, const auto& change) {
  if (!PyList_CheckExact(tree.ptr()) && !PyTuple_CheckExact(tree.ptr()))
    return change(tree);
  if (Py_EnterRecursiveCall(" in the arguments of a subgraph") != 0)
    throw nb::python_error();
  const std::shared_ptr<void> leave(nullptr,
                                    [](void*) { Py_LeaveRecursiveCall(); });
  nb::list items;
  for (const nb::handle item : tree) items.append(MapLeaves(item, change));
  return tree.type()(items);
}

// What the body of a subgraph receives for one argument.
nb::object Declare(Builder& b, nb::handle argument) {
  if (nb::isinstance<Parameter>(argument))
    return nb::cast(b.Input("", nb::cast<Parameter>(argument), Here()));
  if (nb::isinstance<Tensor>(argument))
    return nb::cast(b.Input("", ByValue(nb::cast<Tensor>(argument)), Here()));
  if (nb::isinstance<TensorType>(argument))
    return nb::cast(b.Input("", nb::cast<TensorType>(argument), Here()));
  return nb::borrow(argument);
}

Subgraph BuildSubgraph(Builder& b, const nb::callable& body,
                       const nb::args& arguments,
                       const std::optional<std::string>& name) {
  const std::string own = nb::cast<std::string>(
      nb::str(nb::getattr(body, "__name__", nb::str("subgraph"))));
  absl::Status status;
  Subgraph graph = b.DynamicSubgraph(
      name.value_or(own),
      [&] {
        Tensors outputs;
        status = CallBack([&] {
          outputs = ReturnedTensors(body(*MapLeaves(
              arguments, [&](nb::handle leaf) { return Declare(b, leaf); })));
        });
        return outputs;
      },
      Here());
  Check(status);
  return graph;
}

// An open scope. sluice/_scopes.py closes them in order.
struct OpenScope {
  std::shared_ptr<void> guard;
};

void DefineScopes(nb::module_& m) {
  nb::class_<OpenScope>(m, "_Scope")
      .def_static("sequence",
                  [](uint8_t mode) {
                    return OpenScope{std::make_shared<InSequence>(
                        static_cast<SequenceMode>(mode))};
                  })
      .def_static("context",
                  [](const std::string& name) {
                    using enum ExecutionContext;
                    for (const ExecutionContext context :
                         {kLoadWeights, kNormal, kStoreWeights}) {
                      if (NameOf(context) == name)
                        return OpenScope{std::make_shared<InContext>(context)};
                    }
                    throw nb::value_error(
                        "the context must be \"load-weights\", \"normal\" or "
                        "\"store-weights\"");
                  })
      .def_static("name",
                  [](const std::string& name) {
                    return OpenScope{std::make_shared<NameScope>(name)};
                  })
      .def("close", [](OpenScope& scope) { scope.guard.reset(); });
}

using Trainable = std::variant<bool, nb::typed<nb::callable, bool(nb::str)>,
                               nb::typed<nb::iterable, nb::str>>;

Embedded EmbedProgram(Builder& b, const Program& program,
                      const Trainable& trainable, const std::string& name,
                      const std::string& prefix) {
  std::set<std::string> chosen;
  if (const auto* names = std::get_if<2>(&trainable)) {
    if (nb::isinstance<nb::str>(*names))
      throw nb::type_error("`trainable` takes a list of names, and not one");
    for (const nb::handle each : *names)
      chosen.insert(nb::cast<std::string>(nb::str(each)));
  } else {
    const auto* ask = std::get_if<1>(&trainable);
    for (const auto& [weight, array] : Check(WeightsOf(program))) {
      if (ask != nullptr ? static_cast<bool>(nb::bool_((*ask)(weight)))
                         : std::get<bool>(trainable))
        chosen.insert(weight);
    }
  }
  const auto is_chosen = [&](const std::string& weight, const Array&) {
    return chosen.contains(weight);
  };
  Embedded embedded = Embed(b, program, {name, is_chosen, prefix}, Here());
  Check(embedded.graph.status());
  // Some may be missing, as an exporter drops the parameters that nothing
  // reads.
  if (!chosen.empty() && embedded.weights.empty())
    throw nb::value_error(
        ("no weight has a name of `trainable`, such as " + *chosen.begin())
            .c_str());
  return embedded;
}

}  // namespace

Tensors ReturnedTensors(nb::handle result) {
  if (result.is_none()) return {};
  if (nb::isinstance<Tensor>(result)) return {nb::cast<Tensor>(result)};
  std::vector<std::optional<Tensor>> items;
  if (!nb::try_cast(result, items)) {
    PyErr_SetString(
        PyExc_TypeError,
        "the function must return None, a tensor or a sequence of tensors");
    throw nb::python_error();
  }
  Tensors tensors;
  for (const std::optional<Tensor>& item : items)
    tensors.push_back(item.value_or(Tensor()));
  return tensors;
}

void DefineBuilder(nb::module_& m) {
  DefineScopes(m);
  const nb::class_<Parameter> parameter(
      m, "Parameter", "An input of a subgraph that is yet to be declared.");
  m.def(
      "by_ref",
      [](nb::handle like) {
        return nb::borrow<nb::any>(MapLeaves(like, [](nb::handle leaf) {
          if (nb::isinstance<Tensor>(leaf))
            return nb::cast(ByRef(nb::cast<Tensor>(leaf)));
          if (TypeLike type; nb::try_cast(leaf, type, /*convert=*/false))
            return nb::cast(ByRef(TypeOf(type)));
          throw nb::type_error(
              "by_ref takes a tensor, a type, or a list of them");
        }));
      },
      "like"_a,
      "Declares inputs whose updates reach the caller, like a tensor, a type "
      "or a list of them.");

  nb::class_<Embedded>(m, "Embedded", "A program as a subgraph.")
      .def_prop_ro(
          "graph", [](const Embedded& model) { return model.graph; },
          "Takes the program's inputs and then `state`.")
      .def_prop_ro("state", [](const Embedded& model) { return model.state; })
      .def_prop_ro(
          "weights", [](const Embedded& model) { return model.weights; },
          "The trainable part of `state`.")
      .def_ro("weight_names", &Embedded::weight_names);

  nb::class_<Builder>(m, "Builder",
                      "Builds a Program. After an error it raises that one "
                      "again, so start a new builder.")
      .def(nb::init<>())
      .def(
          "input",
          [](Builder& b, const std::string& name, const TypeLike& type) {
            return b.Input(name, TypeOf(type), Here());
          },
          "name"_a, "type"_a, "A tensor that each run, or each call, supplies.")
      .def(
          "input",
          [](Builder& b, const std::string& name, const Parameter& type) {
            return b.Input(name, type, Here());
          },
          "name"_a, "type"_a)
      .def(
          "variable",
          [](Builder& b, const std::string& name, nb::handle initial) {
            return b.Variable(name, CopyArray(initial), Here());
          },
          "name"_a, "initial"_a,
          "State that lasts from run to run. Python's numbers become bool, i32 "
          "or f32.")
      .def(
          "constant",
          [](Builder& b, nb::handle array, const std::string& name) {
            return b.Constant(CopyArray(array), name, Here());
          },
          "array"_a, "name"_a = "", "A copy of the array, which never changes.")
      .def(
          "output",
          [](Builder& b, const std::string& name, const Operand& tensor) {
            b.Output(name, tensor);
            return b.status();
          },
          "name"_a, "tensor"_a, "The tensor as it is now.")
      .def(
          "receive",
          [](Builder& b, const std::string& stream, const TypeLike& type) {
            return b.Receive(stream, TypeOf(type), Here());
          },
          "stream"_a, "type"_a, "The next item of an input stream.")
      .def("send", &Builder::Send, "stream"_a, "tensor"_a,
           "Gives the host an item of an output stream.")
      .def(
          "replica_index",
          [](Builder& b, int64_t size, int64_t stride) {
            return b.ReplicaIndex({size, stride}, Here());
          },
          nb::kw_only(), "group_size"_a = 0, "group_stride"_a = 1,
          "The number of this replica within its group, as an i64.")
      .def(
          "full",
          [](Builder& b, const TypeLike& type, const Operand& value) {
            return b.Full(TypeOf(type), value);
          },
          "type"_a, "value"_a)
      .def(
          "zeros",
          [](Builder& b, const TypeLike& type) {
            return b.Zeros(TypeOf(type), Here());
          },
          "type"_a)
      .def(
          "iota",
          [](Builder& b, const TensorType& type, int64_t axis) {
            return b.Iota(type, axis, Here());
          },
          "type"_a, "axis"_a = 0,
          "Each element is its own coordinate along `axis`.")
      .def("subgraph", BuildSubgraph, "body"_a, "args"_a, "name"_a = nb::none(),
           "Runs `body` once. Each tensor, TensorType or by_ref() among the "
           "arguments and their lists becomes an input, and "
           "all else reaches `body` as it is.")
      .def("embed", EmbedProgram, "program"_a, nb::kw_only(),
           "trainable"_a = false, "name"_a = "program", "prefix"_a = "",
           "Makes a program a subgraph. `trainable` chooses the weights that "
           "become variables: all, those whose name a "
           "function accepts, or those listed.")
      .def(
          "add_edge",
          [](Builder& b, const Operation& before, const Operation& after) {
            b.AddEdge(before, after, Here());
            return b.status();
          },
          "before"_a, "after"_a, "`before` finishes before `after` starts.")
      .def(
          "build",
          [](const Builder& b) {
            for (const std::string& warning : b.warnings()) {
              if (PyErr_WarnEx(PyExc_UserWarning, warning.c_str(), 1) != 0)
                throw nb::python_error();
            }
            return b.Build();
          },
          "The verified program so far. It warns of updates that nothing can "
          "read.");
}

}  // namespace sluice::python
