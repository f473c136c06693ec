// Sessions, their runs, and memory reports.

#include <atomic>
#include <bit>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "python/bindings/interrupt.h"
#include "python/bindings/module.h"

namespace sluice::python {
namespace {

using Bytes = std::optional<std::variant<int64_t, std::string>>;
using Strings = std::vector<std::string>;
using Runnable = std::variant<const Program*, const ProgramFamily*>;
using ByName = nb::typed<nb::mapping, nb::str, nb::any>;
using ArraysByName = nb::typed<nb::dict, nb::str, Array>;

std::optional<int64_t> CountOf(const Bytes& bytes) {
  if (!bytes) return std::nullopt;
  const auto* text = std::get_if<std::string>(&*bytes);
  return text != nullptr ? Check(ParseBytes(*text)) : std::get<int64_t>(*bytes);
}

// `use` gets what comes first, the program, and the options from their
// keywords.
template <typename... First>
void DefineWithOptions(auto& scope, const char* name, auto use,
                       const char* doc) {
  const auto function =
      [use](First... first, Runnable program, const std::string& device,
            int threads, const Bytes& memory_budget, const Bytes& total_memory,
            const std::map<std::string, std::pair<int64_t, int64_t>>& bounds,
            bool allow_splitting, bool max_effort, int max_cached_plans,
            bool check, const Strings& watch, bool allow_tf32, uintptr_t stream,
            int replicas, std::string_view sharding, double replica_timeout) {
        SessionOptions options = {
            .device = Check(Device::Parse(device)),
            .threads = threads,
            .effort = max_effort ? Effort::kMax : Effort::kDefault,
            .memory_budget = CountOf(memory_budget),
            .cuda = {.allow_tf32 = allow_tf32,
                     .stream = std::bit_cast<void*>(stream)},
            .total_memory = CountOf(total_memory),
            .allow_splitting = allow_splitting,
            .max_cached_plans = max_cached_plans,
            .check = check,
            .watch = watch,
            .replicas = replicas,
            .sharding = Check(ParseSharding(sharding)),
            .replica_timeout = absl::Seconds(replica_timeout)};
        for (const auto& [size, range] : bounds)
          options.bounds[size] = {range.first, range.second};
        return std::visit(
            [&](const auto* given) { return use(first..., *given, options); },
            program);
      };
  scope.def(name, function, "program"_a, nb::kw_only(), "device"_a = "cpu",
            "threads"_a = 0, "memory_budget"_a = nb::none(),
            "total_memory"_a = nb::none(), "bounds"_a = nb::dict(),
            "allow_splitting"_a = true, "max_effort"_a = false,
            "max_cached_plans"_a = SessionOptions().max_cached_plans,
            "check"_a = false, "watch"_a = nb::tuple(), "allow_tf32"_a = false,
            "stream"_a = 0, "replicas"_a = 0, "sharding"_a = "none",
            "replica_timeout"_a =
                absl::ToDoubleSeconds(SessionOptions().replica_timeout),
            doc);
}

auto Released(auto function) {
  const WithoutGil others;
  return function();
}

auto TypesOf(absl::Span<const NamedType> ports) {
  nb::typed<nb::dict, nb::str, TensorType> types;
  for (const auto& [name, type] : ports)
    types[nb::cast(name)] = TensorType(type);
  return types;
}

std::optional<DType> DTypeOf(absl::Span<const NamedType> ports,
                             std::string_view name) {
  for (const NamedType& port : ports) {
    if (port.name == name) return port.type.dtype;
  }
  return std::nullopt;
}

void ForEachItem(const nb::object& mapping, auto use) {
  nb::dict items;
  if (nb::isinstance<nb::dict>(mapping)) {
    items = nb::borrow<nb::dict>(mapping);
  } else {
    items.update(mapping);
  }
  for (const auto [key, value] : items) {
    std::string name;
    if (!nb::try_cast(key, name)) throw nb::type_error("a name must be a str");
    use(name, nb::borrow(value));
  }
}

// Only for as long as a run lasts, and with the GIL.
class Run {
 public:
  Run(const std::optional<ByName>& feeds, const std::optional<ByName>& sinks,
      std::optional<double> timeout, const std::string& entry_point,
      const std::optional<Sizes>& sizes)
      : options_{.entry_point = entry_point, .sizes = sizes.value_or(Sizes())} {
    if (timeout) options_.deadline = absl::Now() + absl::Seconds(*timeout);
    if (feeds)
      ForEachItem(*feeds, [&](const std::string& name,
                              const nb::object& items) { Feed(name, items); });
    if (sinks)
      ForEachItem(*sinks, [&](const std::string& name, const nb::object& take) {
        Drain(name, take);
      });
  }

  auto operator()(auto function) {
    const InterruptWatch watch;
    options_.cancel = watch.flag();
    auto result = Released([&] { return function(options_); });
    if (!result.ok() && PyErr_CheckSignals() != 0) throw nb::python_error();
    return result;
  }

 private:
  void Feed(const std::string& name, const nb::object& items) {
    const nb::handle iterator = held_.emplace_back(nb::iter(items));
    options_.input_streams.push_back(
        {name, [name, iterator](Array& item) {
           bool has_ended = false;
           const absl::Status status = CallBack([&] {
             const nb::object next = nb::steal(PyIter_Next(iterator.ptr()));
             if (PyErr_Occurred() != nullptr) throw nb::python_error();
             has_ended = !next;
             if (next) item = CopyArray(next, item.dtype());
           });
           return has_ended
                      ? absl::OutOfRangeError(absl::StrCat(
                            "input stream \"", name, "\" has no more items"))
                      : status;
         }});
  }

  void Drain(const std::string& name, const nb::object& function) {
    const nb::handle take = held_.emplace_back(function);
    options_.output_streams.push_back({name, [take](const Array& item) {
                                         return CallBack(
                                             [&] { take(ToNumpy(item)); });
                                       }});
  }

  RunOptions options_;
  std::vector<nb::object> held_;
};

// Other replicas must learn of a run whose arguments Python refuses.
class Attempt {
 public:
  Attempt(Session& session, const std::string& entry_point)
      : session_(session), entry_point_(entry_point) {}
  Attempt(const Attempt&) = delete;
  Attempt& operator=(const Attempt&) = delete;
  ~Attempt() {
    if (has_begun_ || session_.memory().replicas == 1) return;
    const std::atomic<bool> cancel = true;
    const WithoutGil others;
    session_.Run({}, {.cancel = &cancel, .entry_point = entry_point_})
        .IgnoreError();
  }

  Session& Begin() {
    has_begun_ = true;
    return session_;
  }

 private:
  Session& session_;
  const std::string& entry_point_;
  bool has_begun_ = false;
};

ArraysByName RunSession(Session& session, const std::optional<ByName>& given,
                        const std::optional<ByName>& feeds,
                        const std::optional<ByName>& sinks,
                        std::optional<double> timeout,
                        const std::string& entry_point,
                        const std::optional<Sizes>& sizes) {
  Attempt attempt(session, entry_point);
  std::vector<NamedArray> inputs;
  if (given) {
    ForEachItem(*given, [&](const std::string& name, const nb::object& value) {
      inputs.push_back(
          {name, ShareArray(value, DTypeOf(session.inputs(), name))});
    });
  }
  // Once the Outputs are gone, NumPy can have the memory.
  std::vector<NamedArray> arrays;
  {
    const Outputs outputs = Check(Run(feeds, sinks, timeout, entry_point,
                                      sizes)([&](const RunOptions& options) {
      return attempt.Begin().Run(inputs, options);
    }));
    arrays.assign(outputs.begin(), outputs.end());
  }
  ArraysByName results;
  for (auto& [name, array] : arrays)
    results[nb::cast(name)] = ToNumpy(std::move(array));
  return results;
}

absl::Status RunSessionInto(
    Session& session, const std::vector<nb::any>& inputs,
    const std::vector<nb::any>& outputs, const std::optional<ByName>& feeds,
    const std::optional<ByName>& sinks, std::optional<double> timeout,
    const std::string& entry_point, const std::optional<Sizes>& sizes) {
  Attempt attempt(session, entry_point);
  const BorrowedTensors in(inputs, /*writes=*/false);
  const BorrowedTensors out(outputs, /*writes=*/true);
  return Run(feeds, sinks, timeout, entry_point,
             sizes)([&](const RunOptions& options) {
    return attempt.Begin().RunInto(in.views(), out.views(), options);
  });
}

std::string TextOf(const MemoryReport& report) {
  std::string text;
  const auto row = [&](std::string_view label, std::string_view value) {
    absl::StrAppendFormat(&text, "%s%-14s%s", text.empty() ? "" : "\n", label,
                          value);
  };
  row("arena", FormatBytes(report.arena_bytes));
  row("weights", FormatBytes(report.weight_bytes));
  row("variables", FormatBytes(report.variable_bytes));
  row("staging", FormatBytes(report.staging_bytes));
  row("session", FormatBytes(report.session_bytes()) +
                     (report.may_grow ? ", and may grow" : ""));
  if (report.replicas > 1) {
    row("sent", absl::StrFormat("%s in %d collectives, by each of %d replicas",
                                FormatBytes(report.sent_bytes),
                                report.collectives, report.replicas));
  }
  if (report.relative_time() > 1) {
    row("to fit",
        absl::StrFormat(
            "%d split, %d recomputed, %d read late; about %.2f times the time",
            report.split.size(), report.recomputed.size(),
            report.late_weights.size(), report.relative_time()));
  }
  return text;
}

void DefineReports(nb::module_& m) {
  nb::class_<MemoryReport>(m, "MemoryReport",
                           "The bytes that a session allocates.")
      .def_ro("arena_bytes", &MemoryReport::arena_bytes)
      .def_ro("weight_bytes", &MemoryReport::weight_bytes)
      .def_ro("variable_bytes", &MemoryReport::variable_bytes)
      .def_ro("staging_bytes", &MemoryReport::staging_bytes)
      .def_ro("setup_bytes", &MemoryReport::setup_bytes)
      .def_ro("input_bytes", &MemoryReport::input_bytes)
      .def_ro("output_bytes", &MemoryReport::output_bytes)
      .def_ro("peak_bytes", &MemoryReport::peak_bytes)
      .def_ro("lower_bound_bytes", &MemoryReport::lower_bound_bytes)
      .def_ro("optimal", &MemoryReport::optimal)
      .def_ro("replicas", &MemoryReport::replicas,
              "All the figures are those of each.")
      .def_ro("collectives", &MemoryReport::collectives)
      .def_ro("sent_bytes", &MemoryReport::sent_bytes)
      .def_ro("may_grow", &MemoryReport::may_grow,
              "A size has no bound, so a run may need more.")
      .def_prop_ro("session_bytes", &MemoryReport::session_bytes)
      .def_prop_ro(
          "relative_time", &MemoryReport::relative_time,
          "The estimated time of a run, where that without a budget is 1.")
      .def("__repr__", TextOf);
  nb::class_<PlanSummary>(
      m, "PlanSummary",
      "What one entry point takes, gives and needs at one size.")
      .def_prop_ro("inputs",
                   [](const PlanSummary& plan) { return TypesOf(plan.inputs); })
      .def_prop_ro(
          "outputs",
          [](const PlanSummary& plan) { return TypesOf(plan.outputs); })
      .def_ro("memory", &PlanSummary::memory)
      .def("__repr__", [](nb::handle plan) {
        return nb::str("{0.inputs} -> {0.outputs}\n{0.memory}").format(plan);
      });
  DefineWithOptions<>(
      m, "plan_memory",
      [](const auto& program, const SessionOptions& options) {
        return Released([&] { return Session::PlanMemory(program, options); });
      },
      "What Session.memory would be with these options. It allocates nothing.");
}

void DefineState(nb::class_<Session>& session) {
  using Path = std::filesystem::path;
  session.def("read_variable", &Session::ReadVariable, "name"_a, Waits())
      .def(
          "write_variable",
          [](Session& self, const std::string& name, nb::handle value) {
            const Array array =
                CopyArray(value, DTypeOf(self.variables(), name));
            return Released([&] { return self.WriteVariable(name, array); });
          },
          "name"_a, "value"_a)
      .def(
          "save_checkpoint",
          [](Session& self, const Path& path,
             const std::optional<Strings>& names) {
            return names ? self.SavePartialCheckpoint(path, *names)
                         : self.SaveCheckpoint(path);
          },
          "path"_a, "names"_a = nb::none(), Waits(),
          "Writes all variables, or those listed, as safetensors.")
      .def("load_checkpoint", &Session::LoadCheckpoint, "path"_a, Waits(),
           "Refuses a file with other names or types.")
      .def(
          "load_partial_checkpoint",
          [](Session& self, const Path& path, const Strings& names) {
            return self.LoadPartialCheckpoint(path, names);
          },
          "path"_a, "names"_a = nb::tuple(), Waits(),
          "Loads the listed variables, or all that the file has. Returns their "
          "names.")
      .def("watched", &Session::Watched, "name"_a, Waits(),
           "Each value that a tensor of `watch` had in the latest run.")
      .def_prop_ro("cache_length",
                   [](const Session& self) {
                     return Released([&] { return self.cache_length(); });
                   })
      .def("truncate_caches", &Session::TruncateCaches, "length"_a, Waits(),
           "Drops later positions; 0 starts a new sequence.");
}

}  // namespace

void DefineSessions(nb::module_& m) {
  DefineReports(m);
  m.def(
      "default_device", [] { return Device::Default().ToString(); }, Waits(),
      "A GPU if one is usable, and otherwise \"cpu\".");

  nb::class_<Session> session(
      m, "Session",
      "A program made ready for one device, with all of its memory allocated.",
      nb::dynamic_attr());
  DefineWithOptions<nb::pointer_and_handle<Session>>(
      session, "__init__",
      []<typename Source>(nb::pointer_and_handle<Session> self,
                          const Source& program,
                          const SessionOptions& options) {
        if constexpr (std::is_same_v<Source, ProgramFamily>)
          Retain(self.h, nb::find(program));
        new (self.p) Session(
            Check(Released([&] { return Session::Create(program, options); })));
      },
      "Sizes are numbers of bytes, or text such as \"256MiB\". `memory_budget` "
      "caps the arena, and `total_memory` all that the "
      "session holds. `bounds` has the least and the most of a family's sizes. "
      "`stream` is a cudaStream_t. Under mpirun, `sharding` may be \"state\" "
      "or \"weights\".");
  session
      .def_prop_ro("device",
                   [](const Session& self) { return self.device().ToString(); })
      .def_prop_ro("memory", [](const Session& self) { return self.memory(); })
      .def_prop_ro(
          "inputs", [](const Session& self) { return TypesOf(self.inputs()); },
          "An extent that may vary is -1.")
      .def_prop_ro("outputs",
                   [](const Session& self) { return TypesOf(self.outputs()); })
      .def_prop_ro(
          "variables",
          [](const Session& self) { return TypesOf(self.variables()); })
      .def_prop_ro(
          "input_streams",
          [](const Session& self) { return TypesOf(self.input_streams()); })
      .def_prop_ro(
          "output_streams",
          [](const Session& self) { return TypesOf(self.output_streams()); })
      .def("prepare", &Session::Prepare, "sizes"_a = nb::dict(),
           "entry_point"_a = "", Waits(),
           "Plans these sizes now, so that no run has to.")
      .def(
          "fork",
          [](nb::pointer_and_handle<Session> self) {
            return Retaining(Check(Released([&] { return self.p->Fork(); })),
                             nb::getattr(self.h, kRetained, nb::none()));
          },
          "A session with the same weights and code, and its own arena and "
          "variables.");
  const auto define_run = [&](const char* name, auto function, const char* doc,
                              const auto&... first) {
    session.def(name, function, first..., nb::kw_only(),
                "input_streams"_a = nb::none(), "output_streams"_a = nb::none(),
                "timeout"_a = nb::none(), "entry_point"_a = "",
                "sizes"_a = nb::none(), doc);
  };
  define_run("run", RunSession,
             "Returns the outputs by name. An input stream is an iterable, and "
             "an output stream a function that takes each "
             "item. Ctrl-C, or `timeout` in seconds, stops its loops.",
             "inputs"_a = nb::none());
  define_run("run_into", RunSessionInto,
             "Runs on contiguous tensors of any library and device, in the "
             "order of `inputs` and `outputs`.",
             "inputs"_a, "outputs"_a);
  DefineState(session);
}

}  // namespace sluice::python
