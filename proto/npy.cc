// A .npy file is a magic string, a version, the length of the header, the
// header, and the elements. The header is a Python dictionary:
//
//   {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "sluice/ir/array.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/proto/file.h"
#include "sluice/proto/tensor_files.h"

namespace sluice {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kLongestHeader = 1 << 16;

struct Header {
  TensorType type;
  bool big_endian = false;
  bool fortran_order = false;
};

// NumPy's kind and size, such as "f4".
std::string TypeCode(DType dtype) {
  std::string_view kind = "b";
  if (IsSignedInteger(dtype)) kind = "i";
  if (IsUnsignedInteger(dtype)) kind = "u";
  if (IsFloat(dtype)) kind = "f";
  return absl::StrCat(kind, ByteSize(dtype));
}

std::string_view DescribeUnsupported(std::string_view code) {
  if (code == "f16" || code == "g") return " (long double)";
  switch (code.empty() ? '\0' : code.front()) {
    case 'c':
    case 'F':
    case 'D':
      return " (complex numbers)";
    case 'O':
      return " (Python objects)";
    case 'S':
    case 'U':
      return " (strings)";
    case 'M':
    case 'm':
      return " (dates or times)";
    case 'V':
      return " (opaque bytes; give bf16 in a .safetensors file)";
    default:
      return "";
  }
}

// The other ways in which numpy.dtype names a type, on 64-bit Linux.
constexpr std::pair<DType, std::string_view> kAliases[] = {
    {kBool, "? bool bool_"},
    {kI8, "b byte int8"},
    {kI16, "h short int16"},
    {kI32, "i intc int32"},
    {kI64, "l q n p int int_ intp long longlong int64"},
    {kU8, "B ubyte uint8"},
    {kU16, "H ushort uint16"},
    {kU32, "I uintc uint32"},
    {kU64, "L Q N P uint uintp ulong ulonglong uint64"},
    {kF16, "e half float16"},
    {kF32, "f single float32"},
    {kF64, "d double float float64"}};

absl::StatusOr<DType> ParseDescr(std::string_view descr) {
  std::string_view code = descr;
  if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
  for (const auto& [dtype, aliases] : kAliases) {
    if (TypeCode(dtype) == code) return dtype;
    for (std::string_view alias : absl::StrSplit(aliases, ' ')) {
      if (alias == code) return dtype;
    }
  }
  return InvalidArgument("the dtype ", Quoted(descr), DescribeUnsupported(code),
                         " is not supported");
}

// Reads the few Python literals that a header holds.
class Literals {
 public:
  explicit Literals(std::string_view text) : text_(text) {}

  bool Take(std::string_view token) {
    text_ = absl::StripLeadingAsciiWhitespace(text_);
    return absl::ConsumePrefix(&text_, token);
  }

  std::optional<std::string_view> String() {
    Take("u");  // Python 2 marks Unicode.
    if (Take("'")) return Until('\'');
    return Take("\"") ? Until('"') : std::nullopt;
  }

  std::optional<bool> Bool() {
    if (Take("True")) return true;
    return Take("False") ? std::optional(false) : std::nullopt;
  }

  std::optional<Shape> Tuple() {
    const auto items = Take("(") ? Until(')') : std::nullopt;
    if (!items) return std::nullopt;
    Shape shape;
    for (std::string_view item :
         absl::StrSplit(*items, ',', absl::SkipWhitespace())) {
      // Python 2 marks long integers.
      item = absl::StripSuffix(absl::StripAsciiWhitespace(item), "L");
      if (!absl::SimpleAtoi(item, &shape.emplace_back())) return std::nullopt;
    }
    return shape;
  }

 private:
  std::optional<std::string_view> Until(char end) {
    const size_t size = text_.find(end);
    if (size == std::string_view::npos) return std::nullopt;
    const std::string_view before = text_.substr(0, size);
    text_.remove_prefix(size + 1);
    return before;
  }

  std::string_view text_;
};

absl::StatusOr<Header> ParseHeader(std::string_view text) {
  const auto malformed = [&] {
    return InvalidArgument(
        "the header is malformed: ",
        Quoted(absl::StripAsciiWhitespace(text).substr(0, 200)));
  };
  Literals literals(text);
  std::optional<std::string_view> descr;
  std::optional<bool> fortran_order;
  std::optional<Shape> shape;
  if (!literals.Take("{")) return malformed();
  while (!literals.Take("}")) {
    const std::optional<std::string_view> key = literals.String();
    if (!literals.Take(":")) return malformed();
    if (key == "descr") {
      if (literals.Take("[")) {
        return InvalidArgument("structured dtypes are not supported");
      }
      descr = literals.String();
    } else if (key == "fortran_order") {
      fortran_order = literals.Bool();
    } else if (key == "shape") {
      shape = literals.Tuple();
    } else {
      return malformed();
    }
    literals.Take(",");
  }
  if (!descr || !fortran_order || !shape) return malformed();
  SLUICE_ASSIGN_OR_RETURN(const DType dtype, ParseDescr(*descr));
  return Header{{dtype, *shape}, descr->starts_with('>'), *fortran_order};
}

// Copies the elements into row-major order and this machine's byte order.
absl::StatusOr<Array> Rearrange(const Header& header, const Array& stored) {
  SLUICE_ASSIGN_OR_RETURN(Array array, Array::Zeros(header.type));
  const Shape& shape = array.shape();
  const int rank = header.type.rank();
  const int64_t size = ByteSize(array.dtype());

  std::vector<int64_t> strides(rank);
  int64_t stride = size;
  for (int i = 0; i < rank; ++i) {
    const int axis = header.fortran_order ? i : rank - 1 - i;
    strides[axis] = stride;
    stride *= shape[axis];
  }

  const std::byte* source = stored.bytes().data();
  std::byte* target = array.mutable_bytes().data();
  std::vector<int64_t> index(rank);
  int64_t offset = 0;
  for (int64_t left = array.element_count(); left > 0; --left) {
    std::memcpy(target, source + offset, size);
    if (header.big_endian) std::reverse(target, target + size);
    target += size;
    for (int axis = rank - 1; axis >= 0; --axis) {
      offset += strides[axis];
      if (++index[axis] < shape[axis]) break;
      offset -= strides[axis] * shape[axis];
      index[axis] = 0;
    }
  }
  return array;
}

// Removes everything before the elements from `rest`.
absl::StatusOr<Header> TakeHeader(std::string_view& rest) {
  if (rest.starts_with("PK")) {
    return InvalidArgument("is a zip archive, such as .npz; unpack it first");
  }
  if (!kMagic.starts_with(rest.substr(0, kMagic.size()))) {
    return InvalidArgument("is not a .npy file");
  }
  absl::Status cut_short = InvalidArgument("its header is cut short");
  if (rest.size() < kMagic.size() + 2 + sizeof(uint32_t)) return cut_short;
  const int version = static_cast<uint8_t>(rest[kMagic.size()]);
  if (version < 1 || version > 3) {
    return InvalidArgument(".npy version ", version, " is not supported");
  }
  rest.remove_prefix(kMagic.size() + 2);

  uint32_t length = 0;
  const size_t width = version == 1 ? sizeof(uint16_t) : sizeof(uint32_t);
  std::memcpy(&length, rest.data(), width);
  rest.remove_prefix(width);
  if (length > rest.size()) return cut_short;
  if (length > kLongestHeader) {
    return InvalidArgument("its header is above the limit of ", kLongestHeader,
                           " bytes");
  }
  const std::string_view text = rest.substr(0, length);
  rest.remove_prefix(length);
  return ParseHeader(text);
}

absl::StatusOr<Array> ParseNpy(const MappedFile& file) {
  std::string_view rest = file.contents();
  SLUICE_ASSIGN_OR_RETURN(const Header header, TakeHeader(rest));
  SLUICE_RETURN_IF_ERROR(header.type.Validate());
  if (rest.size() != header.type.byte_size()) {
    return InvalidArgument("its header claims ", header.type, ", which is ",
                           header.type.byte_size(), " bytes, but ", rest.size(),
                           " follow");
  }
  SLUICE_ASSIGN_OR_RETURN(
      Array stored,
      Array::Share(header.type, file.Share(file.size() - std::ssize(rest))));
  if (!header.big_endian && !header.fortran_order) return stored;
  return Rearrange(header, stored);
}

}  // namespace

absl::StatusOr<Array> LoadNpy(const std::filesystem::path& path) {
  SLUICE_ASSIGN_OR_RETURN(const MappedFile file,
                          MappedFile::Open(path.native()));
  absl::StatusOr<Array> array = ParseNpy(file);
  if (!array.ok()) return Annotate(array.status(), Quoted(path.native()));
  return array;
}

absl::Status SaveNpy(const Array& array, const std::filesystem::path& path) {
  const DType dtype = array.dtype() == kBF16 ? kF32 : array.dtype();
  SLUICE_ASSIGN_OR_RETURN(const Array stored, array.Cast(dtype));
  std::string header =
      absl::StrCat("{'descr': '", ByteSize(dtype) == 1 ? "|" : "<",
                   TypeCode(dtype), "', 'fortran_order': False, 'shape': (",
                   absl::StrJoin(array.shape(), ", "),
                   array.shape().size() == 1 ? "," : "", "), }");
  // Spaces and a newline pad it, so that the elements are aligned.
  const size_t used = kMagic.size() + 4 + header.size() + 1;
  header.append(-used % Array::kAlignment, ' ').push_back('\n');
  const std::string version_and_length = {
      1, 0, static_cast<char>(header.size() & 0xff),
      static_cast<char>(header.size() >> 8)};
  return WriteFile(path.native(), {kMagic, version_and_length, header,
                                   AsChars(stored.bytes())});
}

}  // namespace sluice
