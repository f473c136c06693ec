// Collectives, and a process's place among the replicas.

#include <cstdint>
#include <string_view>

#include "absl/time/time.h"
#include "python/bindings/module.h"

namespace sluice::python {
namespace {

ReduceOp ReduceOpNamed(std::string_view name) {
  using enum ReduceOp;
  for (const ReduceOp op : {kSum, kMean, kProduct, kMin, kMax}) {
    if (NameOf(op) == name) return op;
  }
  throw nb::value_error(
      R"(`op` must be "sum", "mean", "product", "min" or "max")");
}

}  // namespace

void DefineReplicas(nb::module_& m) {
  nb::class_<Replicas>(
      m, "Replicas",
      "Where this process stands among those that were launched together.")
      .def_ro("index", &Replicas::index)
      .def_ro("count", &Replicas::count)
      .def_ro("local_index", &Replicas::local_index,
              "Among those on its machine.")
      .def_ro("local_count", &Replicas::local_count)
      .def("__repr__", [](nb::handle own) {
        return nb::str("<replica {0.index} of {0.count}>").format(own);
      });
  m.def(
      "join_replicas",
      [](double timeout) { return JoinReplicas(absl::Seconds(timeout)); },
      "timeout"_a = absl::ToDoubleSeconds(kReplicaTimeout), Waits(),
      "Waits for the other processes of mpirun or srun. Without those, it is "
      "alone.");

  m.def(
      "all_reduce",
      [](const Operand& x, std::string_view op, int64_t size, int64_t stride) {
        return AllReduce(x, ReduceOpNamed(op), {size, stride});
      },
      "x"_a, "op"_a = "sum", nb::kw_only(), "group_size"_a = 0,
      "group_stride"_a = 1,
      "The \"sum\", \"mean\", \"product\", \"min\" or \"max\" of all members' "
      "x.");
  m.def(
      "all_gather",
      [](const Operand& x, int64_t size, int64_t axis, int64_t stride) {
        return AllGather(x, {size, stride}, axis);
      },
      "x"_a, "group_size"_a, "axis"_a = 0, nb::kw_only(), "group_stride"_a = 1,
      "All members' x, joined along `axis`.");
  m.def(
      "reduce_scatter",
      [](const Operand& x, int64_t size, int64_t axis, std::string_view op,
         int64_t stride) {
        return ReduceScatter(x, {size, stride}, axis, ReduceOpNamed(op));
      },
      "x"_a, "group_size"_a, "axis"_a = 0, "op"_a = "sum", nb::kw_only(),
      "group_stride"_a = 1,
      "Member i gets part i of the reduction, cut along `axis`.");
  m.def(
      "all_to_all",
      [](const Operand& x, int64_t size, int64_t split_axis,
         int64_t concat_axis, int64_t stride) {
        return AllToAll(x, {size, stride}, split_axis, concat_axis);
      },
      "x"_a, "group_size"_a, "split_axis"_a = 0, "concat_axis"_a = 0,
      nb::kw_only(), "group_stride"_a = 1,
      "Member i gets part i of all members' x.");
  m.def(
      "broadcast_from",
      [](const Operand& x, int64_t root, int64_t size, int64_t stride) {
        return BroadcastFrom(x, root, {size, stride});
      },
      "x"_a, "root"_a = 0, nb::kw_only(), "group_size"_a = 0,
      "group_stride"_a = 1, "The x of member `root`.");
  m.def(
      "ring_shift",
      [](const Operand& x, int64_t offset, int64_t size, int64_t stride) {
        return RingShift(x, offset, {size, stride});
      },
      "x"_a, "offset"_a = 1, nb::kw_only(), "group_size"_a = 0,
      "group_stride"_a = 1,
      "Each member's x goes to the member `offset` places on.");
}

}  // namespace sluice::python
