// Programs and families: files, ONNX, narrow weights and schedules.

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "python/bindings/module.h"

namespace sluice::python {
namespace {

using Path = std::filesystem::path;
using Names = std::map<std::string, std::string>;
using ArrayLikes = std::map<std::string, nb::object>;

auto TypesByName(const Graph& graph, const auto& list) {
  nb::typed<nb::dict, nb::str, TensorType> types;
  for (const auto& entry : list)
    types[nb::cast(entry.name)] = TensorType(graph.type(entry.value));
  return types;
}

std::map<std::string, Array> CopyArrays(const ArrayLikes& objects) {
  std::map<std::string, Array> arrays;
  for (const auto& [name, object] : objects) arrays[name] = CopyArray(object);
  return arrays;
}

// The ops of the main graph, by name.
struct NamedSchedule : Schedule {
  std::vector<std::string> names;
};

void DefineProgram(nb::module_& m) {
  nb::class_<NamedSchedule>(
      m, "Schedule",
      "The order of the main graph's ops, as built and before fusion.")
      .def_ro("order", &NamedSchedule::names)
      .def_ro("peak_bytes", &NamedSchedule::peak_bytes)
      .def_ro("lower_bound_bytes", &NamedSchedule::lower_bound_bytes)
      .def_ro("creation_order_peak_bytes",
              &NamedSchedule::creation_order_peak_bytes)
      .def_ro("optimal", &NamedSchedule::optimal);

  nb::class_<Program>(
      m, "Program",
      "Graphs with static shapes, which never change. str() lists them.")
      .def_prop_ro("inputs",
                   [](const Program& p) {
                     return TypesByName(p.main(), p.main().inputs);
                   })
      .def_prop_ro("outputs",
                   [](const Program& p) {
                     return TypesByName(p.main(), p.main().outputs);
                   })
      .def_prop_ro("variables",
                   [](const Program& p) {
                     return TypesByName(p.main(), p.main().variables);
                   })
      .def("weights", WeightsOf,
           "A copy of each float variable and named float constant.")
      .def("save", SaveProgram, "path"_a, Waits(),
           "To a .sluice, .txtpb or .json file, with its weights beside it.")
      .def(
          "with_entry_points",
          [](Program program, std::map<std::string, Program> entry_points) {
            program.entry_points = std::move(entry_points);
            Check(Verify(program));
            return program;
          },
          "entry_points"_a,
          "The program with others that share its weights and variables.")
      .def(
          "schedule",
          [](const Program& program) {
            NamedSchedule schedule = {Check(ScheduleGraph(program))};
            for (const OpId op : schedule.order)
              schedule.names.push_back(program.main().OpName(op));
            return schedule;
          },
          "Orders the main graph for the least memory.")
      .def("__repr__",
           [](nb::handle p) {
             return nb::str("<Program {0.inputs} -> {0.outputs}>").format(p);
           })
      .def("__str__", Listing);
  m.def("load", LoadProgram, "path"_a, Waits(), "Reads a saved program.");
}

void DefineFamily(nb::module_& m) {
  using Build = nb::typed<nb::callable, Program(Sizes)>;
  nb::class_<ProgramFamily>(m, "ProgramFamily", "A program for each size.",
                            nb::dynamic_attr(), nb::is_weak_referenceable())
      .def(
          "__init__",
          [](nb::pointer_and_handle<ProgramFamily> self,
             const std::map<std::string, SymbolicShape>& inputs,
             const Build& build, const std::vector<std::string>& other_sizes) {
            std::vector<SymbolicInput> list;
            list.reserve(inputs.size());
            for (const auto& [name, shape] : inputs)
              list.push_back({name, shape});
            Retain(self.h, build);
            // Sluice copies and drops the function without the GIL.
            const std::shared_ptr<const nb::object> family(
                new nb::object(nb::weakref(self.h)),
                [](const nb::object* object) {
                  if (!nb::is_alive()) return;
                  const WithGil gil;
                  delete object;
                });
            new (self.p) ProgramFamily(
                list,
                [family](const Sizes& sizes) -> absl::StatusOr<Program> {
                  Program program;
                  absl::Status status = CallBack([&] {
                    const nb::object owner = (*family)();
                    if (owner.is_none())
                      throw nb::value_error(
                          "the family is being deleted, so it plans no new "
                          "size");
                    if (!nb::try_cast(owner.attr(kRetained)(sizes), program))
                      throw nb::type_error(
                          "a family's function must return a Program");
                  });
                  if (!status.ok()) return status;
                  return program;
                },
                other_sizes);
          },
          "inputs"_a, "build"_a, "other_sizes"_a = nb::tuple(),
          "`inputs` has the shapes that vary, such as {\"x\": (\"batch\", "
          "64)}. A session calls `build` with each new set of sizes.")
      .def_prop_ro("size_names", &ProgramFamily::size_names);
}

void DefineOnnx(nb::module_& m) {
  m.def(
      "import_onnx",
      [](const Path& path, const Sizes& dims, const ArrayLikes& inputs,
         bool for_training, bool allow_f16_products, uint64_t seed) {
        const OnnxOptions options = {.dims = dims,
                                     .inputs = CopyArrays(inputs),
                                     .allow_f16_products = allow_f16_products,
                                     .seed = seed,
                                     .for_training = for_training};
        const WithoutGil others;
        return ImportOnnx(path, options);
      },
      "path"_a, nb::kw_only(), "dims"_a = nb::dict(), "inputs"_a = nb::dict(),
      "for_training"_a = false, "allow_f16_products"_a = false, "seed"_a = 0,
      "An ONNX model at one size, which `dims` or example `inputs` give. "
      "`for_training` keeps its weights apart.");
  m.def(
      "import_onnx_family",
      [](const Path& path, const Sizes& dims, bool keep_caches,
         const std::optional<Names>& caches, bool allow_f16_products,
         uint64_t seed) {
        return ImportOnnxFamily(path, {.dims = dims,
                                       .allow_f16_products = allow_f16_products,
                                       .seed = seed,
                                       .keep_caches = keep_caches,
                                       .caches = caches});
      },
      "path"_a, nb::kw_only(), "dims"_a = nb::dict(), "keep_caches"_a = false,
      "caches"_a = nb::none(), "allow_f16_products"_a = false, "seed"_a = 0,
      Waits(),
      "An ONNX model for every size. With `keep_caches`, its past keys and "
      "values stay in the session.");

  using Value = OnnxDescription::Value;
  nb::class_<OnnxDescription> description(
      m, "OnnxDescription", "What an ONNX file says about itself.");
  nb::class_<Value>(description, "Value")
      .def_ro("name", &Value::name)
      .def_ro("type", &Value::type)
      .def_ro("shape", &Value::shape);
  description.def_ro("inputs", &OnnxDescription::inputs)
      .def_ro("outputs", &OnnxDescription::outputs)
      .def_ro("producer_name", &OnnxDescription::producer_name)
      .def_ro("domain", &OnnxDescription::domain)
      .def_ro("description", &OnnxDescription::description)
      .def_ro("version", &OnnxDescription::version)
      .def_ro("graph_name", &OnnxDescription::graph_name)
      .def_ro("graph_description", &OnnxDescription::graph_description)
      .def_ro("metadata", &OnnxDescription::metadata)
      .def_ro("initialized_inputs", &OnnxDescription::initialized_inputs);
  m.def("describe_onnx", DescribeOnnx, "path"_a, Waits(),
        "A model's inputs, outputs and metadata. It reads no weights.");
}

}  // namespace

void DefinePrograms(nb::module_& m) {
  DefineProgram(m);
  DefineFamily(m);
  DefineOnnx(m);
  constexpr char kNarrowing[] =
      "The same with its weights as \"f16\", \"bf16\", \"q8\" or \"q4\".";
  m.def(
      "narrow_weights",
      [](const Program& program, const std::string& format) {
        return NarrowWeights(program, Check(ParseWeightFormat(format)));
      },
      "program"_a, "format"_a, Waits(), kNarrowing);
  m.def(
      "narrow_weights",
      [](const ProgramFamily& family, const std::string& format) {
        return Retaining(
            NarrowWeights(family, Check(ParseWeightFormat(format))),
            nb::find(family));
      },
      "program"_a, "format"_a, kNarrowing);
}

}  // namespace sluice::python
