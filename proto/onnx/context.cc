#include "sluice/proto/onnx/context.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "sluice/ir/status_macros.h"

namespace sluice::onnx {
namespace {

constexpr int64_t kMaxTableEntries = int64_t{1} << 24;
constexpr int64_t kMaxEntriesOfAllTables = 2 * kMaxTableEntries;

// The builder names its caller's line, which here would be the importer's.
absl::Status WithoutLocation(const absl::Status& status) {
  const size_t end = status.message().find(": ");
  if (end == std::string_view::npos) return status;
  return {status.code(), status.message().substr(end + 2)};
}

}  // namespace

Context::Context(Frame& frame, const Node& node, Tensors inputs,
                 NodeAttributes attributes)
    : frame_(frame),
      scope_(&frame.scope()),
      node_(node),
      inputs_(std::move(inputs)),
      seen_inputs_(inputs_.size()),
      unaccepted_(node.nibbles),
      unread_(std::move(attributes)) {}

absl::StatusOr<Tensors> Context::Run(Results (*import)(Context&)) && {
  if (opset() < 6) Ignore({"consumed_inputs"});  // A hint about memory.
  const bool is_widened = scope().half_chains().Enter(node_.op, inputs_);
  Results outputs = import(*this);
  if (is_widened && ok()) {
    scope().half_chains().Leave(node_.op, outputs.tensors);
  } else if (ok() && !outputs.tensors.empty()) {
    scope().half_chains().Note(node_.op, inputs_, outputs.tensors.front());
  }
  // An op that took bytes for elements may have failed in any way.
  if (!unaccepted_.empty()) return Refusal(unaccepted_.begin()->second);
  SLUICE_RETURN_IF_ERROR(status_);
  SLUICE_RETURN_IF_ERROR(WithoutLocation(builder().status()));
  if (!unread_.empty()) {
    return Unsupported("attribute ", Quoted(unread_.begin()->first),
                       " is not supported");
  }
  for (int i = 0; i < inputs_.size(); ++i) {
    if (seen_inputs_[i] || !inputs_[i].ok()) continue;
    return Unsupported("input ", i, " is not supported");
  }
  return std::move(outputs.tensors);
}

absl::StatusOr<Tensors> Context::Attempt(Results (*import)(Context&)) {
  absl::StatusOr<Tensors> outputs = Context(*this).Run(import);
  if (outputs.ok()) {
    unread_.clear();
    seen_inputs_.assign(inputs_.size(), true);
  } else {
    scope().ForgetError();
  }
  return outputs;
}

absl::Status Context::CheckAttributes(Results (*import)(Context&)) && {
  import(*this);
  return attribute_refusal_;
}

Tensor Context::Fail(const absl::Status& status) {
  // An error of the builder's came first, unless `status` comes from a body and
  // already tells of it.
  const absl::Status earlier = WithoutLocation(builder().status());
  if (earlier.ok() || (status.message() != builder().status().message() &&
                       status.message().ends_with(earlier.message()))) {
    status_.Update(status);
  }
  return {};
}

bool Context::Has(int input) {
  if (input >= inputs_.size()) return false;
  seen_inputs_[input] = true;
  return inputs_[input].ok();
}

Tensor Context::Plain(const Tensor& value) {
  Check(frame_.scope().ExpectTensor(value));
  return value;
}

Tensor Context::Any(int input) {
  return Has(input) ? inputs_[input] : Invalid("input ", input, " is missing");
}

Tensor Context::Input(int input, int lowest_rank, int highest_rank) {
  Tensor x = Input(input);
  if (x.rank() >= lowest_rank && x.rank() <= highest_rank) return x;
  return Invalid("input ", input, " is ", x, ", but needs ",
                 lowest_rank == highest_rank ? ""
                 : x.rank() < lowest_rank    ? "at least "
                                             : "at most ",
                 std::clamp(x.rank(), lowest_rank, highest_rank), " axes");
}

Tensors Context::Inputs(int first) {
  Tensors inputs;
  for (int i = first; i < inputs_.size(); ++i) inputs.push_back(Input(i));
  return inputs;
}

bool Context::Wants(int output) const {
  return output < output_count() && !node_.outputs[output].empty();
}

std::optional<Nibbles> Context::AcceptNibbles(int input) {
  unaccepted_.erase(input);
  const auto found = node_.nibbles.find(input);
  if (found == node_.nibbles.end()) return std::nullopt;
  return found->second;
}

Array Context::Known(int input) {
  const Tensor tensor = Input(input);
  // Also after an error, so that the scope learns of every missing example.
  absl::StatusOr<Array> array = scope().Demand(tensor);
  if (!ok()) return {};
  if (array.ok()) return *std::move(array);
  Fail(Annotate(array.status(), "input ", input, " (",
                Quoted(node_.inputs[input]),
                ") must be known at import, as it decides a shape"));
  return {};
}

Ints Context::KnownInts(int input) {
  const Array array = Known(input);
  if (!IsInteger(array.dtype())) {
    Invalid("input ", input, " must hold integers, not ", array.dtype());
  }
  const Array wide = Unwrap(array.Cast(kI64));
  if (!ok()) return {};
  return {wide.values<int64_t>().begin(), wide.values<int64_t>().end()};
}

int64_t Context::KnownInt(int input) {
  const Ints values = KnownInts(input);
  if (values.size() == 1) return values.front();
  Invalid("input ", input, " must have one element, not ", values.size());
  return 0;
}

std::vector<double> Context::KnownFloats(int input) {
  const Array wide = Unwrap(Known(input).Cast(kF64));
  if (!ok()) return {};
  return {wide.values<double>().begin(), wide.values<double>().end()};
}

std::optional<Ints> Context::MovedInts(std::string_view name, int since,
                                       int input) {
  if (opset() < since) return Find<Ints>(name);
  if (Has(input)) return KnownInts(input);
  return std::nullopt;
}

std::optional<NodeAttribute> Context::Remove(std::string_view name) {
  const auto found = unread_.find(name);
  if (found == unread_.end()) return std::nullopt;
  return std::move(unread_.extract(found).mapped());
}

int64_t Context::Bounded(std::string_view name, int64_t value, int64_t lowest) {
  if (value >= lowest && value <= kMaxAttribute) return value;
  Invalid("attribute ", Quoted(name), " holds ", value,
          ", but must lie between ", lowest, " and ", kMaxAttribute);
  return std::max<int64_t>(lowest, 0);
}

int64_t Context::Int(std::string_view name, std::optional<int64_t> fallback) {
  return Bounded(name, Get(name, fallback), -kMaxAttribute);
}

int64_t Context::Count(std::string_view name, std::optional<int64_t> fallback) {
  return Bounded(name, Get(name, fallback), 1);
}

bool Context::Flag(std::string_view name, bool fallback) {
  return Get<int64_t>(name, fallback) != 0;
}

float Context::Float(std::string_view name, float fallback) {
  return Get<float>(name, fallback);
}

Ints Context::IntsOf(std::string_view name, int64_t count, int64_t lowest) {
  Ints values = Get<Ints>(name, Ints(count, lowest));
  if (values.empty()) values.assign(count, lowest);
  if (values.size() != count) {
    Invalid("attribute ", Quoted(name), " needs ", count, " entries, not ",
            values.size());
    values.assign(count, lowest);
  }
  for (int64_t& value : values) value = Bounded(name, value, lowest);
  return values;
}

std::string_view Context::Choice(
    std::string_view name, std::initializer_list<std::string_view> choices) {
  const std::optional<std::string> value = Find<std::string>(name);
  for (std::string_view choice : choices) {
    if (!value || value->empty() || *value == choice) return choice;
  }
  RefuseAttribute(Unsupported("attribute ", Quoted(name), " is ",
                              Quoted(value.value_or("")), "; supported are ",
                              absl::StrJoin(choices, ", ")));
  return *choices.begin();
}

DType Context::DTypeOf(std::string_view name, std::optional<DType> fallback) {
  const int64_t code = Int(name, fallback ? std::optional(0) : std::nullopt);
  if (code == 0 && fallback) return *fallback;
  const absl::StatusOr<DType> dtype = DTypeOfCode(code);
  if (absl::IsUnimplemented(dtype.status())) RefuseAttribute(dtype.status());
  return Unwrap(dtype);
}

void Context::Ignore(std::initializer_list<std::string_view> names) {
  for (std::string_view name : names) Remove(name);
}

int64_t Context::Axis(int64_t axis, int rank) {
  if (axis >= -rank && axis < rank) return axis < 0 ? axis + rank : axis;
  Invalid("axis ", axis, " is out of range for rank ", rank);
  return 0;
}

Ints Context::Axes(const Ints& axes, int rank) {
  Ints result;
  for (int64_t axis : axes) {
    result.push_back(Axis(axis, rank));
    if (std::ranges::count(result, result.back()) > 1) {
      Invalid("axis ", axis, " is listed twice");
    }
    if (!ok()) return {};
  }
  return result;
}

Tensor Context::Apply(const Primitive& primitive, const Operands& operands) {
  return builder().Apply(primitive, operands).output(0);
}

Tensor Context::Delegate(std::string_view op, Tensors inputs,
                         NodeAttributes attributes, int64_t opset) {
  if (!ok()) return {};
  const Node node = {.name = node_.name,
                     .op = std::string(op),
                     .inputs = std::vector<std::string>(inputs.size()),
                     .outputs = {"result"},
                     .attributes = attributes,
                     .opset = opset};
  const Tensors results =
      Unwrap(Context(frame_, node, std::move(inputs), std::move(attributes))
                 .Run(FindOp(op, opset)->import));
  return results.empty() ? Tensor() : results.front();
}

Tensor Context::Scalar(double value, DType dtype) {
  return builder().Constant(Array::Scalar(value).Cast(dtype));
}

bool Context::AllowTable(int64_t count) {
  if (count < 0 || count > kMaxTableEntries) {
    Refuse("it would need a table of ", count, " entries; the limit is ",
           kMaxTableEntries);
  } else if (scope().AddTableEntries(count) > kMaxEntriesOfAllTables) {
    Refuse("the model's tables would pass the limit of ",
           kMaxEntriesOfAllTables, " entries in all");
  }
  return ok();
}

}  // namespace sluice::onnx
