// Types and arrays, the files that hold them, saved programs and ONNX.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <map>
#include <memory>
#include <string>
#include <type_traits>

#include "sluice/sluice.h"
#include "tests/api/check.h"

namespace api {
namespace {

void Types() {
  for (DType dtype : {kBool, kI8, kI16, kI32, kI64, kU8, kU16, kU32, kU64, kF16,
                      kBF16, kF32, kF64}) {
    Require(ParseDType(NameOf(dtype)) == dtype);
    VisitDType(dtype, [&]<Element T>(std::type_identity<T>) {
      Require(kDTypeOf<T> == dtype && ByteSize(dtype) == sizeof(T));
    });
  }
  Require(NameOf(DType::kBF16) == "bf16" && !ParseDType("float").has_value());
  Require(IsFloat(kF16) && IsInteger(kU8) && !IsInteger(kBool));
  Require(IsSignedInteger(kI8) && IsUnsignedInteger(kU64));
  Require(Float16(1.0F).bits == 0x3c00 && BFloat16(1.0F).bits == 0x3f80);
  Require(static_cast<float>(Float16(2049.0F)) == 2048);

  const TensorType type = {.dtype = kI16, .shape = {2, 3}};
  RequireOk(type.Validate());
  Require(type.rank() == 2 && type.element_count() == 6);
  Require(type.byte_size() == 12 && type.ToString() == "i16[2,3]");
  Require(!TensorType{kF32, {-1}}.Validate().ok());
  Require(ElementCount(type.shape) == 6 && ShapeToString({4}) == "[4]");
  Require(BroadcastShapes({2, 1}, {3}).value() == type.shape);
}

void Arrays() {
  const Array a = Array::FromValues<int16_t>({2}, {1, 2}).value();
  Require(a.dtype() == kI16 && a.shape() == Shape{2} && a.element_count() == 2);
  Require(a.ToString() == "i16[2] {1, 2}" && Array().element_count() == 0);
  Require(Array::FromBytes(a.type(), a.bytes()).value() == a);
  Require(a.Reshape({1, 2}).value().shape() == Shape{1, 2});

  Array copy = a;
  copy.mutable_values<int16_t>()[0] = 5;
  copy.mutable_bytes()[3] = std::byte{1};
  RequireNear(copy, {5, 258});
  RequireNear(a, {1, 2});
  Require(reinterpret_cast<uintptr_t>(copy.bytes().data()) %
              Array::kAlignment ==
          0);
  const auto byte = std::make_shared<const std::byte>(std::byte{9});
  Require(Array::Share({kU8, {}}, byte).value().bytes().data() == byte.get());
}

void SavedFiles(const std::filesystem::path& folder) {
  const Array weights = MakeArray({1000}, Values(1000, 0.5));
  RequireOk(SaveNpy(weights, folder / "w.npy"));
  Require(LoadNpy(folder / "w.npy").value() == weights);
  const std::map<std::string, Array> arrays = {{"n", Array::Scalar(true)},
                                               {"w", weights}};
  RequireOk(SaveSafetensors(arrays, folder / "w.safetensors"));
  Require(LoadSafetensors(folder / "w.safetensors").value() == arrays);

  Builder b;
  b.Output("sum", Sum(b.Variable("w", weights)));
  const Program program = b.Build().value();
  for (const char* name : {"a.sluice", "a.txtpb", "a.json"}) {
    RequireOk(SaveProgram(program, folder / name));
    const Program loaded = LoadProgram(folder / name).value();
    Require(loaded == program);
    RequireNear(Session::Create(loaded).value().Run({}).value()[0], {500});
  }
  Require(!LoadProgram(folder / "missing.sluice").ok());
}

// Fields of a protobuf message, for numbers below 16 and values below 128.
std::string Field(int number, int value) {
  return {static_cast<char>(number << 3), static_cast<char>(value)};
}
std::string Field(int number, const std::string& bytes) {
  return std::string{static_cast<char>(number << 3 | 2),
                     static_cast<char>(bytes.size())} +
         bytes;
}

void Onnx(const std::filesystem::path& folder) {
  // y = Neg(x), both i64[n], by the field numbers of onnx.proto.
  const std::string type =
      Field(2, Field(1, Field(1, 7) + Field(2, Field(1, Field(2, "n")))));
  const std::string graph =
      Field(1, Field(1, "x") + Field(2, "y") + Field(4, "Neg")) +
      Field(11, Field(1, "x") + type) + Field(12, Field(1, "y") + type);
  std::ofstream(folder / "a.onnx")
      << Field(1, 8) << Field(7, graph) << Field(8, Field(2, 17));
  std::ofstream(folder / "x.pb")
      << Field(1, 2) << Field(2, 7) << Field(7, "\2\3");

  const Array x = ReadOnnxTensor(folder / "x.pb").value();
  for (const OnnxOptions& options :
       {OnnxOptions{.dims = {{"n", 2}}}, OnnxOptions{.inputs = {{"x", x}}}}) {
    const Program program = ImportOnnx(folder / "a.onnx", options).value();
    Session session = Session::Create(program).value();
    RequireNear(session.Run({{"x", x}}).value().Find("y").value(), {-2, -3});
  }
  Require(!ImportOnnx(folder / "a.onnx").ok());
}

}  // namespace

void UseFiles(const std::filesystem::path& folder) {
  Types();
  Arrays();
  SavedFiles(folder);
  Onnx(folder);
}

}  // namespace api
