// Subgraphs, the ops that run them, and their call sites.

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "python/bindings/module.h"

namespace sluice::python {
namespace {

// A dict among the arguments binds the subgraph's own inputs.
Invocation InvocationOf(const Subgraph& graph, nb::handle arguments) {
  Invocation invocation = {graph};
  std::vector<Operands> lists;
  for (const nb::handle argument : arguments) {
    if (const std::optional<Operands> list = From<Operands>(argument)) {
      lists.push_back(*list);
      continue;
    }
    if (!nb::isinstance<nb::dict>(argument))
      throw nb::type_error(absl::StrCat("a ", nb::inst_name(argument).c_str(),
                                        " cannot be the argument of a subgraph")
                               .c_str());
    for (const auto [input, value] : nb::borrow<nb::dict>(argument)) {
      const std::optional<Operand> operand = From<Operand>(value);
      if (!operand || !nb::isinstance<Tensor>(input))
        throw nb::type_error(
            "bindings go from a subgraph's inputs to tensors or numbers");
      invocation.bindings.push_back({nb::cast<Tensor>(input), *operand});
    }
  }
  invocation.arguments = lists;
  return invocation;
}

Invocation BranchOf(const nb::tuple& branch) {
  if (branch.empty() || !nb::isinstance<Subgraph>(branch[0]))
    throw nb::type_error("a branch is a tuple of a subgraph and its arguments");
  return InvocationOf(
      nb::cast<Subgraph>(branch[0]),
      nb::steal(PyTuple_GetSlice(branch.ptr(), 1, PY_SSIZE_T_MAX)));
}

CallSite CallWith(const Subgraph& graph, const nb::args& arguments) {
  const Invocation call = InvocationOf(graph, arguments);
  return Call(graph, call.arguments, call.bindings, Here());
}

Branch BranchNumbered(int64_t number) {
  if (!std::in_range<uint8_t>(number))
    throw nb::index_error(absl::StrCat("there is no branch ", number).c_str());
  return BranchAt(static_cast<uint8_t>(number));
}

template <auto kQuery>
absl::StatusOr<int> QueryBranch(const CallSite& site, int index,
                                int64_t branch) {
  return (site.*kQuery)(index, BranchNumbered(branch));
}

void DefineCallSite(nb::module_& m) {
  nb::class_<CallSite, Operation>(
      m, "CallSite",
      "An op that runs subgraphs. Its slots are the condition, if any, and "
      "then each callee's inputs. "
      "Branches are numbered from 0, so then is 0 and else is 1.")
      .def_prop_ro("callees",
                   [](const CallSite& site) { return site.callees(); })
      .def("slot_of_input", QueryBranch<&CallSite::SlotOfInput>, "input"_a,
           "branch"_a = 0)
      .def("input_of_slot", &CallSite::InputOfSlot, "slot"_a)
      .def(
          "branch_of_slot",
          [](const CallSite& site, int slot) {
            return static_cast<int>(Check(site.BranchOfSlot(slot)));
          },
          "slot"_a)
      .def("output_of_graph_output",
           QueryBranch<&CallSite::OutputOfGraphOutput>, "graph_output"_a,
           "branch"_a = 0)
      .def("graph_output_of_output",
           QueryBranch<&CallSite::GraphOutputOfOutput>, "output"_a,
           "branch"_a = 0)
      .def("modifies", &CallSite::Modifies, "slot"_a,
           "Whether the slot is bound by reference.")
      .def("caller_tensor", &CallSite::CallerTensor, "graph_tensor"_a,
           "The caller's tensor for an input or output of a callee.")
      .def("graph_input", &CallSite::GraphInput, "caller_tensor"_a,
           "The callee's input at the lowest slot that holds the tensor.");
}

}  // namespace

void DefineControlFlow(nb::module_& m) {
  nb::class_<Subgraph> subgraph(
      m, "Subgraph", "A finished graph, which any number of sites may call.");
  DefineCallSite(m);
  subgraph.def_prop_ro("name", &Subgraph::name)
      .def_prop_ro("inputs",
                   [](const Subgraph& graph) { return graph.inputs(); })
      .def_prop_ro("outputs",
                   [](const Subgraph& graph) { return graph.outputs(); })
      .def(
          "__call__",
          [](const Subgraph& graph, const nb::args& arguments) -> nb::any {
            const CallSite site = CallWith(graph, arguments);
            Check(site.status());
            if (site.outputs().empty()) return nb::borrow<nb::any>(nb::none());
            return nb::borrow<nb::any>(
                site.outputs().size() == 1
                    ? nb::cast(site.output(0))
                    : nb::tuple(nb::cast(Tensors(site.outputs()))));
          },
          "As `call`, but returns None, the one output, or a tuple of them.")
      .def("__eq__", Equals<Subgraph>, "other"_a.none())
      .def("__repr__",
           [](nb::handle graph) {
             return nb::str("<Subgraph {0.name!r} {0.inputs} -> {0.outputs}>")
                 .format(graph);
           })
      .def("__hash__",
           [](const Subgraph& graph) { return graph.id().index(); });

  m.def("call", CallWith, "graph"_a, "args"_a,
        "Runs a subgraph once. Lists of arguments are flattened, and a dict "
        "binds inputs of the subgraph.");
  m.def(
      "if_",
      [](const Operand& condition, const nb::tuple& then,
         const nb::tuple& otherwise) {
        return If(condition, BranchOf(then), BranchOf(otherwise));
      },
      "condition"_a, "then"_a, "otherwise"_a,
      "Runs one branch. Each is a tuple of a subgraph and its arguments.");
  m.def(
      "switch",
      [](const Operand& index, const std::vector<nb::tuple>& branches) {
        std::vector<Invocation> invocations;
        invocations.reserve(branches.size());
        for (const nb::tuple& branch : branches)
          invocations.push_back(BranchOf(branch));
        return Switch(index, invocations);
      },
      "index"_a, "branches"_a,
      "Runs the branch with this number, clamped to their range. Branches are "
      "as for `if_`.");
  m.def(
      "repeat",
      [](int64_t count, const Subgraph& body, const nb::args& arguments) {
        return Repeat(count, InvocationOf(body, arguments), Here());
      },
      "count"_a, "body"_a, "args"_a,
      "Runs the body `count` times. Its outputs become its first inputs in the "
      "next pass.");
  m.def(
      "while_",
      [](const Operand& condition, const Subgraph& body,
         const nb::args& arguments, std::optional<int64_t> max_trips) {
        return While(condition, InvocationOf(body, arguments), max_trips);
      },
      "condition"_a, "body"_a, "args"_a, "max_trips"_a = nb::none(),
      "Repeats while `condition`, and then the body's first output, holds. The "
      "other outputs are carried.");
  m.def(
      "scan_loop",
      [](const Subgraph& body, const Operands& initial,
         const Operands& sequences, const Operands& others, int64_t axis,
         bool reverse) {
        const Scanned scanned =
            ScanLoop(body, initial, sequences, others, {axis, reverse}, Here());
        return std::pair(scanned.carried, scanned.stacked);
      },
      "body"_a, "initial"_a, "sequences"_a, "others"_a = nb::tuple(),
      nb::kw_only(), "axis"_a = 0, "reverse"_a = false,
      "Runs the body for each position along an axis of `sequences`. Returns "
      "the carried values and the stacked outputs.");
}

}  // namespace sluice::python
