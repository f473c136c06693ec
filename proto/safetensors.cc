// A safetensors file is the length of its header in 8 bytes, the header, and
// the tensors' bytes, with no gaps. The header is JSON:
//
//   {"w": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]}}

#include "sluice/proto/safetensors.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "nlohmann/json.hpp"
#include "sluice/ir/array.h"
#include "sluice/ir/deferred.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/proto/file.h"
#include "sluice/proto/tensor_files.h"
#include "utf8_validity.h"

namespace sluice {
namespace {

using Json = nlohmann::json;

// Room for about 150,000 tensors.
constexpr uint64_t kLongestIndex = 1 << 24;
// A tensor needs three. Each costs far more memory to parse than its byte.
constexpr int64_t kMostBrackets = 1 << 20;

struct Entry {
  std::string name;
  // An error if the format allows it but Sluice has no such type.
  absl::StatusOr<TensorType> type;
  int64_t begin = 0;
  int64_t end = 0;
};

absl::Status CheckHeaderLength(uint64_t length) {
  if (length <= kLongestIndex) return absl::OkStatus();
  return InvalidArgument("a safetensors header of ", length,
                         " bytes is above the limit of ", kLongestIndex);
}

absl::StatusOr<std::vector<int64_t>> ParseCounts(const Json& entry,
                                                 const char* key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array()) {
    return InvalidArgument("it has no ", key, " list");
  }
  std::vector<int64_t> counts;
  for (const Json& count : *list) {
    if (!count.is_number_unsigned() ||
        count.get<uint64_t>() > std::numeric_limits<int64_t>::max()) {
      return InvalidArgument("its ", key, " must be whole numbers below 2^63");
    }
    counts.push_back(count.get<int64_t>());
  }
  return counts;
}

absl::StatusOr<TensorType> TypeOf(std::string_view dtype_name, Shape shape) {
  const auto dtype = ParseDType(absl::AsciiStrToLower(dtype_name));
  if (!dtype) {
    return InvalidArgument("the dtype ", Quoted(dtype_name),
                           " is not supported");
  }
  TensorType type = {*dtype, std::move(shape)};
  SLUICE_RETURN_IF_ERROR(type.Validate());
  return type;
}

absl::StatusOr<Entry> ParseEntry(const std::string& name, const Json& json) {
  const auto field = json.find("dtype");
  if (field == json.end() || !field->is_string()) {
    return InvalidArgument("it has no dtype");
  }
  const auto& dtype_name = field->get_ref<const std::string&>();
  SLUICE_ASSIGN_OR_RETURN(Shape shape, ParseCounts(json, "shape"));
  SLUICE_ASSIGN_OR_RETURN(const std::vector<int64_t> offsets,
                          ParseCounts(json, "data_offsets"));
  const absl::StatusOr<TensorType> type = TypeOf(dtype_name, std::move(shape));
  if (offsets.size() != 2 || offsets[1] < offsets[0]) {
    return InvalidArgument("its data_offsets, ", ShapeToString(offsets),
                           ", are no start and end");
  }
  if (type.ok() && offsets[1] - offsets[0] != type->byte_size()) {
    return InvalidArgument("its data_offsets, ", ShapeToString(offsets),
                           ", do not span the ", type->byte_size(),
                           " bytes of ", *type);
  }
  return Entry{name, type, offsets[0], offsets[1]};
}

absl::StatusOr<std::vector<Entry>> ParseEntries(std::string_view text) {
  int64_t brackets = 0;
  for (char c : text) brackets += c == '[' || c == '{' ? 1 : 0;
  if (brackets > kMostBrackets) {
    return InvalidArgument("its header is above the limit of ", kMostBrackets,
                           " lists and objects");
  }
  const Json header = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!header.is_object()) {
    return InvalidArgument("its header is not a JSON object");
  }
  std::vector<Entry> entries;
  for (const auto& [name, json] : header.get_ref<const Json::object_t&>()) {
    if (name == kSafetensorsMetadata) continue;
    absl::StatusOr<Entry> entry = ParseEntry(name, json);
    if (!entry.ok()) return Annotate(entry.status(), "tensor ", Quoted(name));
    entries.push_back(*std::move(entry));
  }
  return entries;
}

absl::Status CheckCoverage(const std::vector<Entry>& entries, int64_t size) {
  std::vector<std::pair<int64_t, int64_t>> spans;
  spans.reserve(entries.size());
  for (const Entry& entry : entries) spans.emplace_back(entry.begin, entry.end);
  std::sort(spans.begin(), spans.end());
  int64_t covered = 0;
  for (const auto& [begin, end] : spans) {
    if (begin != covered) {
      return InvalidArgument("its tensors overlap or leave a gap at offset ",
                             covered);
    }
    covered = end;
  }
  if (covered == size) return absl::OkStatus();
  return InvalidArgument("its header claims ", covered,
                         " bytes of tensors, but ", size, " follow");
}

// The tensor that `wanted` picks, or all of them.
absl::StatusOr<std::map<std::string, Array>> Parse(
    const MappedFile& file, std::optional<std::string_view> wanted) {
  std::string_view rest = file.contents();
  uint64_t length = 0;
  if (rest.size() < sizeof(length)) return InvalidArgument("is cut short");
  std::memcpy(&length, rest.data(), sizeof(length));
  rest.remove_prefix(sizeof(length));
  if (length > rest.size()) {
    return InvalidArgument("is cut short, or is not a safetensors file: it ",
                           "claims a header of ", length, " bytes, but ",
                           rest.size(), " follow");
  }
  SLUICE_RETURN_IF_ERROR(CheckHeaderLength(length));
  SLUICE_ASSIGN_OR_RETURN(const std::vector<Entry> entries,
                          ParseEntries(rest.substr(0, length)));
  rest.remove_prefix(length);
  SLUICE_RETURN_IF_ERROR(CheckCoverage(entries, std::ssize(rest)));

  const int64_t start = file.size() - std::ssize(rest);
  std::map<std::string, Array> arrays;
  for (const Entry& entry : entries) {
    if (wanted && entry.name != *wanted && entries.size() > 1) continue;
    SLUICE_RETURN_IF_ERROR(
        Annotate(entry.type.status(), "tensor ", Quoted(entry.name)));
    SLUICE_ASSIGN_OR_RETURN(arrays[entry.name],
                            file.ArrayAt(*entry.type, start + entry.begin));
  }
  if (wanted && arrays.empty()) {
    return InvalidArgument("it holds ", entries.size(),
                           " tensors, and none is named ", Quoted(*wanted));
  }
  return arrays;
}

struct FilePlan {
  std::string header;              // With its length in front.
  std::vector<std::string> names;  // In file order.
};

absl::StatusOr<FilePlan> PlanFile(
    const std::map<std::string, TensorType>& types) {
  // The format allows no padding, so the roundest sizes go first.
  std::multimap<int, const std::pair<const std::string, TensorType>*>
      by_roundness;
  for (const auto& named : types) {
    const uint64_t size = named.second.byte_size();
    by_roundness.emplace(-std::countr_zero(size | Array::kAlignment), &named);
  }

  FilePlan plan;
  Json header = Json::object();
  int64_t offset = 0;
  for (const auto& [roundness, named] : by_roundness) {
    const auto& [name, type] = *named;
    if (name == kSafetensorsMetadata ||
        !utf8_range::IsStructurallyValid(name)) {
      return InvalidArgument("safetensors cannot hold the name ", Quoted(name));
    }
    const int64_t end = offset + type.byte_size();
    Json& entry = header[name];
    entry["dtype"] = absl::AsciiStrToUpper(NameOf(type.dtype));
    entry["shape"] = type.shape;
    entry["data_offsets"] = std::vector{offset, end};
    plan.names.push_back(name);
    offset = end;
  }

  std::string text = header.dump();
  text.append(-(sizeof(uint64_t) + text.size()) % Array::kAlignment, ' ');
  const uint64_t length = text.size();
  SLUICE_RETURN_IF_ERROR(CheckHeaderLength(length));
  plan.header.assign(reinterpret_cast<const char*>(&length), sizeof(length));
  plan.header += text;
  return plan;
}

}  // namespace

std::vector<std::string_view> SafetensorsImage::Pieces() const {
  std::vector<std::string_view> pieces = {header};
  for (const Array& array : arrays) pieces.push_back(AsChars(array.bytes()));
  return pieces;
}

absl::StatusOr<SafetensorsImage> LayOutSafetensors(
    const std::map<std::string, Array>& arrays) {
  std::map<std::string, TensorType> types;
  for (const auto& [name, array] : arrays) types[name] = array.type();
  SLUICE_ASSIGN_OR_RETURN(FilePlan plan, PlanFile(types));
  SafetensorsImage image = {std::move(plan.header)};
  image.arrays.reserve(arrays.size());
  for (const std::string& name : plan.names) {
    SLUICE_RETURN_IF_ERROR(internal::Deferred::Load(arrays.at(name)));
    image.arrays.push_back(arrays.at(name));
  }
  return image;
}

absl::Status StreamSafetensors(
    const std::map<std::string, TensorType>& types,
    absl::FunctionRef<absl::StatusOr<Array>(const std::string&)> fetch,
    const std::filesystem::path& path) {
  SLUICE_ASSIGN_OR_RETURN(const FilePlan plan, PlanFile(types));
  RemoveAbandonedDrafts(FolderOf(FollowLink(path.native())));
  return StreamFile(path.native(), [&](AppendToFile append) -> absl::Status {
    SLUICE_RETURN_IF_ERROR(append(plan.header));
    for (const std::string& name : plan.names) {
      SLUICE_ASSIGN_OR_RETURN(const Array array, fetch(name));
      SLUICE_RETURN_IF_ERROR(append(AsChars(array.bytes())));
    }
    return absl::OkStatus();
  });
}

absl::StatusOr<std::map<std::string, Array>> LoadSafetensors(
    const std::filesystem::path& path) {
  SLUICE_ASSIGN_OR_RETURN(const MappedFile file,
                          MappedFile::Open(path.native()));
  absl::StatusOr<std::map<std::string, Array>> arrays =
      Parse(file, std::nullopt);
  if (!arrays.ok()) return Annotate(arrays.status(), Quoted(path.native()));
  return arrays;
}

absl::StatusOr<Array> LoadOneSafetensor(const std::filesystem::path& path,
                                        std::string_view name) {
  SLUICE_ASSIGN_OR_RETURN(const MappedFile file,
                          MappedFile::Open(path.native()));
  const absl::StatusOr<std::map<std::string, Array>> arrays = Parse(file, name);
  if (!arrays.ok()) return Annotate(arrays.status(), Quoted(path.native()));
  return arrays->begin()->second;
}

absl::Status SaveSafetensors(const std::map<std::string, Array>& arrays,
                             const std::filesystem::path& path) {
  SLUICE_ASSIGN_OR_RETURN(const SafetensorsImage image,
                          LayOutSafetensors(arrays));
  RemoveAbandonedDrafts(FolderOf(FollowLink(path.native())));
  return WriteFile(path.native(), image.Pieces());
}

}  // namespace sluice
