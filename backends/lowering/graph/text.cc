#include "sluice/backends/lowering/graph/text.h"

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "sluice/backends/lowering/plan/indented_text.h"
#include "sluice/backends/lowering/plan/text.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/listing.h"

namespace sluice::lowering {
namespace {

void AppendAttributes(const Primitive& primitive,
                      std::vector<std::string>& arguments) {
  for (const Attribute& attribute : primitive.attributes()) {
    const std::string value = internal::AttributeText(attribute);
    if (value != primitive.label())
      arguments.push_back(absl::StrCat(attribute.name, "=", value));
  }
}

// What an input comes from, or an output goes to, by its position.
using Describe = absl::FunctionRef<std::string(int)>;

void Print(const FlatOp& op, const FlatBody& body, IndentedText& text);

void Print(const FlatGraph& graph, Describe source, Describe destination,
           IndentedText& text) {
  const auto definition = [&](ValueId value) {
    return absl::StrCat("%", value, ": ", graph.type(value));
  };
  for (int i = 0; i < graph.inputs.size(); ++i) {
    if (!graph.needed[graph.inputs[i].index()]) continue;
    text.Line(definition(graph.inputs[i]), " = ", source(i));
  }
  for (const auto& [value, array] : graph.constants) {
    if (graph.needed[value.index()])
      text.Line("%", value, ": ", *array, " = constant");
  }
  for (int i = 0; i < graph.ops.size(); ++i) {
    const FlatOp& op = graph.ops[i];
    std::string call = "barrier";
    if (op.source != nullptr) {
      std::vector<std::string> results;
      std::vector<std::string> arguments;
      results.reserve(op.results.size());
      arguments.reserve(op.operands.size());
      for (const ValueId result : op.results)
        results.push_back(definition(result));
      for (const ValueId operand : op.operands)
        arguments.push_back(absl::StrCat("%", operand));
      AppendAttributes(op.source->primitive, arguments);
      call = absl::StrCat(absl::StrJoin(results, ", "),
                          results.empty() ? "" : " = ",
                          op.source->primitive.label(), "(",
                          absl::StrJoin(arguments, ", "), ")");
    }
    text.Line(i, ": ", call, " \"", op.name, "\"",
              op.after.empty() ? "" : " after ", absl::StrJoin(op.after, ", "));
    text.Indent([&] {
      for (const FlatBody& body : op.bodies) Print(op, body, text);
    });
  }
  for (int i = 0; i < graph.outputs.size(); ++i) {
    text.Line(destination(i), " = %", graph.outputs[i]);
  }
}

void Print(const FlatOp& op, const FlatBody& body, IndentedText& text) {
  const auto source = [&](int i) {
    const int64_t slot = body.first_slot + i - std::ssize(body.feeds);
    if (slot == op.operands.size()) return std::string("number of the slice");
    return i < body.feeds.size() ? "stream " + Quoted(body.feeds[i]->stream)
                                 : absl::StrCat("operand ", slot);
  };
  const auto destination = [&](int i) {
    return body.results[i] == FlatBody::kNextCondition
               ? "condition"
               : absl::StrCat("result ", body.results[i]);
  };
  text.Line("\"", body.name, "\"");
  text.Indent([&] { Print(body.graph, source, destination, text); });
}

}  // namespace

std::string ToText(const FlatProgram& program) {
  const auto name = [&](int32_t index) {
    const Global& global = program.globals[index];
    return absl::StrCat(NameOf(global.kind), " ",
                        global.kind == Buffer::Kind::kResident
                            ? absl::StrCat(index)
                            : Quoted(global.name));
  };
  IndentedText text;
  for (int which = 0; which < program.contexts.size(); ++which) {
    const auto& context = program.contexts[which];
    if (!context) continue;
    text.Line(NameOf(static_cast<ExecutionContext>(which)));
    text.Indent([&] {
      Print(
          context->graph, [&](int i) { return name(context->sources[i]); },
          [&](int i) { return name(context->destinations[i]); }, text);
    });
  }
  return std::move(text).Take();
}

}  // namespace sluice::lowering
