// Host streams: the primitives that talk to the host during a run.
//
// They are effects, and so is every op that runs a graph with one inside. The
// transfers of a graph happen in creation order, whatever their streams, and
// each exactly once: no pass may drop, repeat or reorder one.

#ifndef SLUICE_IR_STREAMS_H_
#define SLUICE_IR_STREAMS_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "sluice/ir/dtype.h"
#include "sluice/ir/id.h"
#include "sluice/ir/primitive.h"
#include "sluice/ir/program.h"
#include "sluice/ir/tensor_type.h"

namespace sluice {
namespace prim {

// The next item of an input stream.
struct Receive {
  static constexpr std::string_view kName = "Receive";
  std::string stream;
  DType dtype = kF32;
  Shape shape;

  static void Fields(auto& self, auto field) {
    field("stream", self.stream);
    field("dtype", self.dtype);
    field("shape", self.shape);
  }
  absl::StatusOr<TensorType> Infer() const;
};

// Gives its one operand to an output stream. It has no outputs.
struct Send {
  static constexpr std::string_view kName = "Send";
  std::string stream;

  static void Fields(auto& self, auto field) { field("stream", self.stream); }
  absl::StatusOr<std::vector<TensorType>> Infer(TypeSpan operands,
                                                const Program& program) const;
};

}  // namespace prim

// Which ops are effects: those that use a stream, and collectives.
class Effects {
 public:
  // Knows of no callee that has one.
  Effects() = default;
  // Each subgraph of `program` must call only earlier ones.
  explicit Effects(const Program& program);

  bool Has(GraphId graph) const { return KindsOf(graph) != 0; }
  bool Has(const Op& op) const { return KindsOf(op) != 0; }

  bool UsesStream(const Op& op) const { return (KindsOf(op) & kStream) != 0; }
  bool Communicates(GraphId graph) const {
    return (KindsOf(graph) & kCollective) != 0;
  }

 private:
  static constexpr int kStream = 1;
  static constexpr int kCollective = 2;

  int KindsOf(GraphId graph) const;
  int KindsOf(const Op& op) const;

  std::vector<int> by_graph_;
};

struct HostStream {
  std::string name;
  TensorType type;  // Of each item.
  bool is_input = false;

  bool operator==(const HostStream&) const = default;
};

// The streams of the main graph and of the graphs that it runs, in the order in
// which the program lists them. Two uses of a name that differ in type or
// direction are an error. Otherwise the program must be sound.
absl::StatusOr<std::vector<HostStream>> StreamsOf(const Program& program);

}  // namespace sluice

#endif  // SLUICE_IR_STREAMS_H_
