// Streams inside random programs. Each either watches a value, passes it
// through the host, or stands for a constant, so the program's results stay the
// same.

#include <cstdint>
#include <map>
#include <memory>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "sluice/ir/listing.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ir/streams.h"
#include "sluice/tests/backends/stream_checks.h"
#include "sluice/tests/conformance/random_program.h"
#include "sluice/tests/reference/compare.h"
#include "sluice/tests/reference/interpreter.h"

namespace sluice {
namespace {

// What each input stream gives next. Sending to "a" sets that of "a'".
using Items = std::map<std::string, Array>;

Op Receiving(const Graph& graph, const std::string& stream, ValueId value) {
  const TensorType& type = graph.type(value);
  return {prim::Receive{stream, type.dtype, type.shape}, {}, {value}};
}

void CutStreamsInto(Graph& graph, int index, std::mt19937& random,
                    Items& items) {
  const auto name = [&](ValueId value) {
    return absl::StrCat(index, ".", value);
  };
  std::vector<Op> ops;
  std::erase_if(graph.constants, [&](const Graph::Data& constant) {
    if (index == 0 || random() % 2 == 0) return false;
    items[name(constant.value) + "*"] = constant.array;
    ops.push_back(Receiving(graph, name(constant.value) + "*", constant.value));
    return true;
  });
  std::vector<OpId> moved;
  for (const Op& op : graph.ops) {
    moved.emplace_back(std::ssize(ops));
    ops.push_back(op);
    if (op.context != ExecutionContext::kNormal || op.results.empty() ||
        absl::StrContains(op.scope, conformance::kRoundingScope) ||
        graph.composite || random() % 4 != 0)
      continue;
    const ValueId value = op.results[0];
    const bool echoes = op.updates.empty() && random() % 2 == 0;
    if (echoes) {
      ops.back().results[0] = ValueId(std::ssize(graph.values));
      graph.values.push_back(TensorType(graph.type(value)));
    }
    ops.push_back({prim::Send{name(value)}, {ops.back().results[0]}});
    if (echoes) ops.push_back(Receiving(graph, name(value) + "'", value));
  }
  graph.ops = std::move(ops);
  // These could contradict the order of the streams.
  std::erase_if(graph.edges,
                [](OrderingEdge edge) { return edge.before > edge.after; });
  for (auto& [before, after] : graph.edges) {
    before = moved[before.index()];
    after = moved[after.index()];
  }
}

Items CutStreamsInto(Program& program, uint64_t seed) {
  std::mt19937 random(seed);
  Items items;
  const int count = static_cast<int>(program.graphs.size());
  std::vector<bool> runs_outside(count);  // In another execution context.
  for (int i = count; i > 0; --i) {
    const int index = i % count;
    for (const Op& op : program.graphs[index].ops) {
      if (!runs_outside[index] && op.context == ExecutionContext::kNormal)
        continue;
      for (GraphId callee : op.primitive.callees())
        runs_outside[callee.index()] = true;
    }
    if (!runs_outside[index])
      CutStreamsInto(program.graphs[index], index, random, items);
  }
  return items;
}

reference::Host LoggingHost(Items& items, std::vector<NamedArray>& log) {
  return {
      .receive =
          [&](const std::string& stream) {
            return log.emplace_back(NamedArray{stream, items.at(stream)}).array;
          },
      .send =
          [&](const std::string& stream, const Array& item) {
            log.push_back({stream, items[stream + "'"] = item});
          }};
}

class StreamingSession final : public reference::Machine {
 public:
  StreamingSession(Session session, const reference::Host& host)
      : session_(std::move(session)) {
    for (const NamedType& stream : session_.input_streams()) {
      options_.input_streams.push_back({stream.name, [=](Array& item) {
                                          item = host.receive(stream.name);
                                          return absl::OkStatus();
                                        }});
    }
    for (const NamedType& stream : session_.output_streams()) {
      options_.output_streams.push_back({stream.name, [=](const Array& item) {
                                           host.send(stream.name, item);
                                           return absl::OkStatus();
                                         }});
    }
  }

  absl::StatusOr<std::vector<Array>> Run(
      const std::vector<Array>& inputs) override {
    std::vector<NamedArray> named;
    named.reserve(inputs.size());
    for (const Array& input : inputs) {
      named.push_back({session_.inputs()[named.size()].name, input});
    }
    SLUICE_ASSIGN_OR_RETURN(const Outputs outputs,
                            session_.Run(named, options_));
    std::vector<Array> arrays;
    for (const NamedArray& output : outputs) arrays.push_back(output.array);
    return arrays;
  }
  absl::StatusOr<Array> ReadVariable(int index) override {
    return session_.ReadVariable(session_.variables()[index].name);
  }
  absl::Status WriteVariable(int index, const Array& value) override {
    return session_.WriteVariable(session_.variables()[index].name, value);
  }

 private:
  Session session_;
  RunOptions options_;
};

}  // namespace

std::unique_ptr<reference::Machine> AsMachine(Session session,
                                              const reference::Host& host) {
  return std::make_unique<StreamingSession>(std::move(session), host);
}

void CheckRandomStreams(uint64_t seed,
                        absl::FunctionRef<std::unique_ptr<reference::Machine>(
                            const Program&, reference::Host)>
                            make) {
  conformance::Case test = conformance::RandomCase(seed);
  Items items = CutStreamsInto(test.program, seed);
  SCOPED_TRACE(absl::StrCat(test.name, "\n", Listing(test.program)));
  std::vector<NamedArray> expected;
  reference::Interpreter interpreter(test.program,
                                     LoggingHost(items, expected));
  ASSERT_EQ(Check(test, interpreter), absl::OkStatus());

  std::vector<NamedArray> actual;
  ASSERT_EQ(Check(test, *make(test.program, LoggingHost(items, actual))),
            absl::OkStatus());
  ASSERT_EQ(actual.size(), expected.size());
  for (int i = 0; i < actual.size(); ++i) {
    ASSERT_EQ(actual[i].name, expected[i].name) << "transfer " << i;
    ASSERT_EQ(reference::Compare(actual[i].array, expected[i].array,
                                 {.either_zero = true}),
              absl::OkStatus())
        << actual[i].name;
  }
}

}  // namespace sluice
