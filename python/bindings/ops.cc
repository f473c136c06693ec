// Elementwise ops, movement, indexing, reductions and selection.

#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "python/bindings/module.h"

namespace sluice::python {
namespace {

template <typename Function>
struct Row {
  const char* name;
  Function* function;
  const char* doc;
};

void DefineElementwise(nb::module_& m) {
  constexpr const char* kEach = "Of each element.";
  constexpr const char* kPairs =
      "Element by element. The operands share a dtype, and broadcast.";
  const Row<Tensor(const Operand&)> unary[] = {
      {"neg", Neg, kEach},
      {"abs", Abs, kEach},
      {"sign", Sign, kEach},
      {"relu", Relu, kEach},
      {"square", Square, kEach},
      {"floor", Floor, kEach},
      {"ceil", Ceil, kEach},
      {"round", Round, "Ties go to even."},
      {"sqrt", Sqrt, kEach},
      {"rsqrt", Rsqrt, kEach},
      {"exp", Exp, kEach},
      {"expm1", Expm1, kEach},
      {"log", Log, kEach},
      {"log1p", Log1p, kEach},
      {"sin", Sin, kEach},
      {"cos", Cos, kEach},
      {"tan", Tan, kEach},
      {"asin", Asin, kEach},
      {"acos", Acos, kEach},
      {"atan", Atan, kEach},
      {"sinh", Sinh, kEach},
      {"cosh", Cosh, kEach},
      {"tanh", Tanh, kEach},
      {"asinh", Asinh, kEach},
      {"acosh", Acosh, kEach},
      {"atanh", Atanh, kEach},
      {"erf", Erf, kEach},
      {"sigmoid", Sigmoid, kEach},
      {"is_inf", IsInf, kEach},
      {"is_finite", IsFinite, kEach},
      {"is_nan", IsNan, kEach},
      {"gelu", Gelu, "By erf."},
      {"gelu_tanh", GeluTanh, "GELU's tanh approximation."},
      {"silu", Silu, "x * sigmoid(x)"},
      {"softplus", Softplus, "log(1 + exp(x))"},
      {"copy", Copy, "A tensor that later updates of x do not reach."},
      {"stop_gradient", StopGradient,
       "A copy through which no gradient passes."},
      {"fft", Fft, "Of [..., n, 2], or of real [..., n, 1]."},
      {"inverse_fft", InverseFft, "It also divides by n."},
      {"sequence_length_3d", SequenceLength3D,
       "The length of each sequence of features, without its padding of "
       "zeros."}};
  for (const auto& row : unary) m.def(row.name, row.function, "x"_a, row.doc);
  const Row<Tensor(const Operand&, const Operand&)> binary[] = {
      {"atan2", Atan2,
       "The angle of the point whose height is a and whose width is b."},
      {"equal", Equal, kPairs},
      {"not_equal", NotEqual, kPairs},
      {"minimum", Minimum, kPairs},
      {"maximum", Maximum, kPairs},
      {"matmul", MatMul, "a @ b. Leading axes broadcast."}};
  for (const auto& row : binary)
    m.def(row.name, row.function, "a"_a, "b"_a, row.doc);
  m.def("assign", Assign, "target"_a, "value"_a,
        "Overwrites `target` in place, and returns it.");
  m.def("accumulate", Accumulate, "target"_a, "value"_a,
        "Adds to `target` in place, and returns it.");
  m.def("clamp", Clamp, "x"_a, "low"_a, "high"_a,
        "minimum(maximum(x, low), high)");
  m.def("select", Select, "condition"_a, "if_true"_a, "if_false"_a, kPairs);
  m.def("cast", Cast, "x"_a, "dtype"_a,
        "Floats truncate and saturate, and integers wrap.");
}

void DefineMovement(nb::module_& m) {
  m.def("broadcast", Broadcast, "x"_a, "shape"_a, "x stretched as in NumPy.");
  m.def("reshape", Reshape, "x"_a, "shape"_a, "One extent may be -1.");
  m.def("squeeze", Squeeze, "x"_a, "axes"_a = nb::none(),
        "Removes axes of extent 1: those listed, or all.");
  m.def("expand_dims", ExpandDims, "x"_a, "axis"_a,
        "Inserts an axis of extent 1.");
  m.def("transpose", Transpose, "x"_a, "permutation"_a,
        "Axis i of the result is axis permutation[i] of x.");
  m.def("swap_axes", SwapAxes, "x"_a, "a"_a, "b"_a, "Exchanges two axes.");
  m.def("reverse", Reverse, "x"_a, "axes"_a, "These axes backwards.");
  m.def("pad", Pad, "x"_a, "low"_a, "high"_a, "value"_a = 0,
        "interior"_a = nb::tuple(),
        "Puts `value` before, after and between the elements of each axis.");
  m.def(
      "concat",
      [](const Operands& pieces, int64_t axis) {
        return Concat(pieces, axis, Here());
      },
      "pieces"_a, "axis"_a = 0, "Joins along an axis.");
  m.def(
      "stack",
      [](const Operands& pieces, int64_t axis) {
        return Stack(pieces, axis, Here());
      },
      "pieces"_a, "axis"_a = 0, "Joins along a new axis.");
}

Combiner CombinerNamed(const std::string& name) {
  using enum Combiner;
  for (const auto& [known, combiner] :
       {std::pair("replace", kReplace), std::pair("sum", kSum),
        std::pair("product", kProduct), std::pair("min", kMin),
        std::pair("max", kMax)}) {
    if (name == known) return combiner;
  }
  throw nb::value_error(
      "the combiner must be \"replace\", \"sum\", \"product\", \"min\" or "
      "\"max\"");
}

void DefineIndexing(nb::module_& m) {
  m.def("dynamic_slice", DynamicSlice, "x"_a, "axes"_a, "starts"_a, "sizes"_a,
        "A slice from run-time starts, which are clamped so that it fits.");
  m.def(
      "dynamic_update",
      [](const Operand& x, const Operand& slice, const Axes& axes,
         const Operands& starts, bool in_place) {
        return (in_place ? DynamicUpdateInPlace : DynamicUpdate)(x, slice, axes,
                                                                 starts);
      },
      "x"_a, "slice"_a, "axes"_a, "starts"_a, nb::kw_only(),
      "in_place"_a = false, "x with such a slice replaced.");
  m.def("gather", Gather, "x"_a, "indices"_a, "axis"_a,
        "x[i, indices[i, j, k], k] for axis 1.");
  m.def("take", Take, "x"_a, "indices"_a, "axis"_a = 0,
        "Whole slices, as in an embedding lookup.");
  m.def(
      "scatter",
      [](const Operand& x, const Operand& indices, const Operand& updates,
         int64_t axis, const std::string& combiner, bool in_place) {
        return (in_place ? ScatterInPlace : Scatter)(x, indices, updates, axis,
                                                     CombinerNamed(combiner));
      },
      "x"_a, "indices"_a, "updates"_a, "axis"_a, nb::kw_only(),
      "combiner"_a = "replace", "in_place"_a = false,
      "x with updates[i, j, k] combined into x[i, indices[i, j, k], k] for "
      "axis 1.");
}

void DefineReductions(nb::module_& m) {
  constexpr const char* kOver =
      "Over positional axes or Dims; by default, all positional axes.";
  const Row<Tensor(const Operand&, const Axes&, ReduceOptions)> reductions[] = {
      {"sum", Sum, kOver},
      {"product", Product, kOver},
      {"min", Min, kOver},
      {"max", Max, kOver},
      {"mean", Mean, kOver}};
  for (const auto& row : reductions) {
    m.def(
        row.name,
        [reduce = row.function](const Operand& x, const Axes& axes,
                                bool keep_dims) {
          return reduce(x, axes, {keep_dims});
        },
        "x"_a, "axes"_a = nb::none(), nb::kw_only(), "keep_dims"_a = false,
        row.doc);
  }
  for (const auto& [name, find] :
       {std::pair("argmin", &ArgMin), std::pair("argmax", &ArgMax)}) {
    m.def(
        name,
        [find](const Operand& x, const Axis& axis, bool keep_dims) {
          return find(x, axis, {keep_dims});
        },
        "x"_a, "axis"_a, nb::kw_only(), "keep_dims"_a = false,
        "The i64 index of the first extreme element.");
  }
  for (const auto& [name, scan] :
       {std::pair("cumsum", &CumSum), std::pair("cumproduct", &CumProduct)}) {
    m.def(
        name,
        [scan](const Operand& x, const Axis& axis, bool reverse) {
          return scan(x, axis, {reverse});
        },
        "x"_a, "axis"_a, nb::kw_only(), "reverse"_a = false,
        "Each element combined with all before it.");
  }
  for (const auto& [name, sort] :
       {std::pair("sort", &Sort), std::pair("argsort", &ArgSort)}) {
    m.def(
        name,
        [sort](const Operand& x, const Axis& axis, bool descending) {
          return sort(x, axis, {descending});
        },
        "x"_a, "axis"_a = -1, nb::kw_only(), "descending"_a = false,
        "Equal elements keep their order, and NaN is above all.");
  }
  m.def(
      "top_k",
      [](const Operand& x, int64_t k, int64_t axis, bool largest) {
        const TopKResult best = TopK(x, k, axis, {largest});
        return std::pair(best.values, best.indices);
      },
      "x"_a, "k"_a, "axis"_a = -1, nb::kw_only(), "largest"_a = true,
      "The values and the indices of the k largest.");
}

std::pair<Tensor, Tensor> WithCount(const PaddedTensor& padded) {
  return {padded.values, padded.count};
}

void DefineSelection(nb::module_& m) {
  m.def(
      "compress",
      [](const Operand& x, const Operand& mask, int64_t bound, int64_t axis) {
        return WithCount(Compress(x, mask, bound, axis));
      },
      "x"_a, "mask"_a, "bound"_a, "axis"_a = 0,
      "The slices at which `mask` is true, padded to `bound`, and their "
      "count.");
  m.def(
      "nonzero",
      [](const Operand& x, int64_t bound) {
        return WithCount(NonZero(x, bound));
      },
      "x"_a, "bound"_a,
      "The coordinates of the elements that are not zero, padded to `bound`, "
      "and their count.");
  m.def(
      "unique",
      [](const Operand& x, int64_t bound, bool sorted) {
        const UniqueResult found = Unique(x, bound, {sorted});
        return std::tuple(found.values, found.count, found.first_indices,
                          found.occurrences, found.inverse);
      },
      "x"_a, "bound"_a, nb::kw_only(), "sorted"_a = true,
      "The distinct slices, their count, first indices and occurrences, and "
      "the inverse.");
  m.def(
      "non_max_suppression",
      [](const Operand& boxes, const Operand& scores, int64_t bound,
         const Operand& iou, const std::optional<Operand>& least) {
        return WithCount(NonMaxSuppression(
            boxes, scores, bound,
            {iou, least.value_or(SuppressionOptions().score_threshold)}));
      },
      "boxes"_a, "scores"_a, "bound"_a, nb::kw_only(), "iou_threshold"_a = 0.5,
      "score_threshold"_a = nb::none(),
      "The indices of the boxes that are kept, padded to `bound`, and their "
      "count.");
  m.def("sequence_length_2d", SequenceLength2D, "ids"_a, "padding_id"_a = 2,
        "The length of each sequence of ids, without its padding.");
}

}  // namespace

void DefineOps(nb::module_& m) {
  DefineElementwise(m);
  DefineMovement(m);
  DefineIndexing(m);
  DefineReductions(m);
  DefineSelection(m);
}

}  // namespace sluice::python
