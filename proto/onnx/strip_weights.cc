// Protobuf's parser cannot say where a field lies, so this walks the wire
// format. Small messages are copied unread, and left for the parser to check.

#include "sluice/proto/onnx/strip_weights.h"

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "sluice/proto/onnx/onnx.pb.h"
#include "sluice/transforms/evaluate.h"

namespace sluice::onnx {
namespace {

// Import never looks at the elements of a larger tensor.
constexpr size_t kMostInlineBytes =
    transforms::kMaxEvaluatedElements * sizeof(int64_t);
constexpr int kMostWireDepth = 100;  // As the parser's.

enum class Holder : uint8_t {
  kModel,
  kFunction,
  kGraph,
  kNode,
  kAttribute,
  kTensor
};

// The fields that lead to tensors.
constexpr struct {
  Holder from;
  int number;
  Holder to;
} kWaysToTensors[] = {
    {Holder::kModel, wire::ModelProto::kGraphFieldNumber, Holder::kGraph},
    {Holder::kModel, wire::ModelProto::kFunctionsFieldNumber,
     Holder::kFunction},
    {Holder::kFunction, wire::FunctionProto::kNodeFieldNumber, Holder::kNode},
    {Holder::kGraph, wire::GraphProto::kNodeFieldNumber, Holder::kNode},
    {Holder::kGraph, wire::GraphProto::kInitializerFieldNumber,
     Holder::kTensor},
    {Holder::kNode, wire::NodeProto::kAttributeFieldNumber, Holder::kAttribute},
    {Holder::kAttribute, wire::AttributeProto::kTFieldNumber, Holder::kTensor},
    {Holder::kAttribute, wire::AttributeProto::kGFieldNumber, Holder::kGraph},
};

enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kSized = 2, kFixed32 = 5 };

struct WireField {
  uint64_t number() const { return tag >> 3; }

  uint64_t tag = 0;
  uint64_t value = 0;        // Of a varint.
  std::string_view payload;  // Of a sized field.
  std::string_view whole;
};

bool TakeVarint(std::string_view& rest, uint64_t& value) {
  value = 0;
  for (int shift = 0; shift < 64 && !rest.empty(); shift += 7) {
    const auto byte = static_cast<uint8_t>(rest.front());
    rest.remove_prefix(1);
    value |= uint64_t{byte & 0x7fu} << shift;
    if (byte < 0x80) return true;
  }
  return false;
}

void AppendVarint(uint64_t value, std::string& out) {
  for (; value >= 0x80; value >>= 7) out += static_cast<char>(value | 0x80);
  out += static_cast<char>(value);
}

std::optional<WireField> TakeField(std::string_view& rest) {
  const std::string_view start = rest;
  WireField field;
  if (!TakeVarint(rest, field.tag)) return std::nullopt;
  const uint64_t type = field.tag & 7;
  uint64_t size = type == kFixed64 ? 8 : type == kFixed32 ? 4 : 0;
  if (type == kVarint || type == kSized) {
    if (!TakeVarint(rest, type == kSized ? size : field.value)) {
      return std::nullopt;
    }
  } else if (size == 0) {
    return std::nullopt;
  }
  if (size > rest.size()) return std::nullopt;
  if (type == kSized) field.payload = rest.substr(0, size);
  rest.remove_prefix(size);
  field.whole = start.substr(0, start.size() - rest.size());
  return field;
}

// Packed floats are encoded just as raw data is. A tensor that states its data
// in several fields stays as it is.
std::optional<std::string> TensorSkeleton(std::string_view tensor,
                                          std::string_view file) {
  using Proto = wire::TensorProto;
  std::string stripped;
  WireField data;
  int data_fields = 0;
  bool is_float = false;
  bool is_external = false;
  for (std::string_view rest = tensor; !rest.empty();) {
    const std::optional<WireField> field = TakeField(rest);
    if (!field) return std::nullopt;
    const uint64_t number = field->number();
    if (number == Proto::kRawDataFieldNumber ||
        number == Proto::kFloatDataFieldNumber) {
      data = *field;
      ++data_fields;
      continue;
    }
    if (number == Proto::kDataTypeFieldNumber) {
      is_float = field->value == Proto::FLOAT;
    }
    is_external |= number == Proto::kDataLocationFieldNumber &&
                   field->value != Proto::DEFAULT;
    stripped += field->whole;
  }
  if (data_fields != 1 || is_external ||
      data.payload.size() <= kMostInlineBytes ||
      (data.number() == Proto::kFloatDataFieldNumber && !is_float)) {
    return std::string(tensor);
  }
  Proto place;
  place.set_data_location(Proto::EXTERNAL);
  const std::pair<std::string_view, int64_t> entries[] = {
      {kInOwnFile, 1},
      {"offset", data.payload.data() - file.data()},
      {"length", data.payload.size()}};
  for (const auto& [key, value] : entries) {
    wire::StringStringEntryProto& entry = *place.add_external_data();
    entry.set_key(key);
    entry.set_value(absl::StrCat(value));
  }
  return stripped + place.SerializeAsString();
}

class Stripper {
 public:
  explicit Stripper(const MappedFile& file) : file_(file) {}

  std::optional<std::string> Stripped(Holder holder, std::string_view message,
                                      int depth) {
    EvictNowAndThen(message);
    if (holder == Holder::kTensor) {
      return TensorSkeleton(message, file_.contents());
    }
    if (depth > kMostWireDepth) return std::nullopt;
    std::string stripped;
    while (!message.empty()) {
      const std::optional<WireField> field = TakeField(message);
      if (!field) return std::nullopt;
      std::optional<Holder> inner;
      for (const auto& [from, number, to] : kWaysToTensors) {
        if (from == holder && number == field->number()) inner = to;
      }
      if (!inner || field->payload.size() <= kMostInlineBytes) {
        stripped += field->whole;
        continue;
      }
      const std::optional<std::string> payload =
          Stripped(*inner, field->payload, depth + 1);
      if (!payload) return std::nullopt;
      AppendVarint(field->tag, stripped);
      AppendVarint(payload->size(), stripped);
      stripped += *payload;
    }
    return stripped;
  }

 private:
  // Looking at one tensor's header can map up to 2 MiB of the file around it.
  void EvictNowAndThen(std::string_view message) {
    constexpr ptrdiff_t kMostMappedBytes = 8 << 20;
    if (message.data() - evicted_at_ < kMostMappedBytes) return;
    file_.Evict();
    evicted_at_ = message.data();
  }

  const MappedFile& file_;
  const char* evicted_at_ = file_.contents().data();
};

}  // namespace

std::optional<std::string> StripWeights(const MappedFile& model) {
  return Stripper(model).Stripped(Holder::kModel, model.contents(), 0);
}

}  // namespace sluice::onnx
