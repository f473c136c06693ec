#include "sluice/proto/onnx/tensor_reader.h"

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <system_error>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/proto/onnx/model.h"
#include "sluice/proto/onnx/strip_weights.h"

namespace sluice::onnx {
namespace {

namespace fs = std::filesystem;
using wire::TensorProto;

template <typename Field>
absl::StatusOr<Array> FromField(const TensorType& type, const Field& field) {
  using Stored = Field::value_type;
  if (field.size() != type.element_count()) {
    return InvalidArgument(type, " needs ", type.element_count(),
                           " elements, but has ", field.size());
  }
  SLUICE_ASSIGN_OR_RETURN(const Array stored,
                          Array::FromValues<Stored>(type.shape, field));
  if (type.dtype != kF16 && type.dtype != kBF16) return stored.Cast(type.dtype);
  SLUICE_ASSIGN_OR_RETURN(const Array bits, stored.Cast(kU16));
  return Array::FromBytes(type, bits.bytes());
}

}  // namespace

absl::StatusOr<Array> TensorReader::Read(TensorProto& proto) {
  TensorType type = {.shape = {proto.dims().begin(), proto.dims().end()}};
  SLUICE_ASSIGN_OR_RETURN(type.dtype, DTypeOfCode(proto.data_type()));
  SLUICE_RETURN_IF_ERROR(type.Validate());
  if (proto.has_segment()) return Unsupported("segments are not supported");
  if (proto.data_location() == TensorProto::EXTERNAL) {
    return ReadExternal(std::move(type), proto);
  }
  if (proto.has_raw_data()) {
    const auto raw = std::make_shared<const std::string>(
        std::move(*proto.mutable_raw_data()));
    if (raw->size() != type.byte_size()) {
      return InvalidArgument(type, " needs ", type.byte_size(),
                             " bytes, but raw_data has ", raw->size());
    }
    return Array::Share(std::move(type), {raw, AsBytes(*raw).data()});
  }
  switch (type.dtype) {
    case kF32:
      return FromField(type, proto.float_data());
    case kF64:
      return FromField(type, proto.double_data());
    case kI64:
      return FromField(type, proto.int64_data());
    case kU32:
    case kU64:
      return FromField(type, proto.uint64_data());
    default:
      return FromField(type, proto.int32_data());
  }
}

absl::StatusOr<Array> TensorReader::ReadNibbles(TensorProto& proto) {
  const TensorType type = {kU8, {proto.dims().begin(), proto.dims().end()}};
  SLUICE_RETURN_IF_ERROR(type.Validate());
  // In each of its forms, the data is that of half as many bytes.
  proto.set_data_type(TensorProto::UINT8);
  proto.clear_dims();
  proto.add_dims((type.element_count() + 1) / 2);
  return Read(proto);
}

absl::StatusOr<Array> TensorReader::ReadExternal(TensorType type,
                                                 const TensorProto& proto) {
  std::string location;
  bool in_own_file = false;
  int64_t offset = 0;
  int64_t length = type.byte_size();
  for (const wire::StringStringEntryProto& entry : proto.external_data()) {
    if (entry.key() == "location") location = entry.value();
    in_own_file |= entry.key() == kInOwnFile;
    if (entry.key() != "offset" && entry.key() != "length") continue;
    int64_t& number = entry.key() == "offset" ? offset : length;
    if (!absl::SimpleAtoi(entry.value(), &number) || number < 0) {
      return InvalidArgument("the external data's ", entry.key(), " is ",
                             Quoted(entry.value()));
    }
  }
  if (length != type.byte_size()) {
    return InvalidArgument(type, " needs ", type.byte_size(),
                           " bytes, but its ", in_own_file ? "" : "external ",
                           "data has ", length);
  }
  if (length == 0) return Array::Zeros(std::move(type));
  if (!in_own_file && !files_.contains(location)) {
    SLUICE_ASSIGN_OR_RETURN(MappedFile file, OpenExternal(location));
    files_.emplace(location, std::move(file));
  }
  const MappedFile& file = in_own_file ? own_file_ : files_.at(location);
  if (offset > file.size() - length) {
    return InvalidArgument(Quoted(location), " has ", file.size(),
                           " bytes, too few for ", length, " at offset ",
                           offset);
  }
  return file.ArrayAt(std::move(type), offset);
}

// A model may not name other files of its user's, by path or through a link.
absl::StatusOr<MappedFile> TensorReader::OpenExternal(
    const std::string& location) const {
  const fs::path relative = fs::path(location).lexically_normal();
  absl::Status outside = InvalidArgument("external data ", Quoted(location),
                                         " is outside the model's folder");
  if (relative.empty() || relative.is_absolute() || *relative.begin() == ".." ||
      location.find('\0') != location.npos) {
    return outside;
  }
  std::error_code error;
  const fs::path model = fs::absolute(path_, error);
  const fs::path file = fs::canonical(model.parent_path() / relative, error);
  if (error) {
    return absl::NotFoundError(absl::StrCat("external data ", Quoted(location),
                                            ": ", error.message()));
  }
  // In a model hub's cache, both files are links into one other folder.
  for (const fs::path& folder : {fs::canonical(model.parent_path(), error),
                                 fs::canonical(model, error).parent_path()}) {
    if (!folder.empty() &&
        std::ranges::mismatch(folder, file).in1 == folder.end()) {
      return MappedFile::Open(file.native());
    }
  }
  return outside;
}

}  // namespace sluice::onnx
