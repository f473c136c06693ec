#include "sluice/proto/tensor_files.h"

#include <cstddef>
#include <cstdint>
#include <map>
#include <random>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/proto/safetensors.h"
#include "sluice/tests/proto/samples.h"
#include "sluice/tests/proto/scratch.h"

namespace sluice {
namespace {

using namespace std::string_literals;  // NOLINT(google-build-using-namespace)
using TensorFiles = ScratchTest;

std::string LittleEndian(uint64_t number, int width) {
  return {reinterpret_cast<const char*>(&number), static_cast<size_t>(width)};
}

std::string Npy(std::string_view header, std::string_view data = "",
                char version = 1) {
  return absl::StrCat("\x93NUMPY", std::string{version, 0},
                      LittleEndian(header.size(), version == 1 ? 2 : 4), header,
                      data);
}

std::string Dictionary(std::string_view descr, std::string_view shape,
                       std::string_view fortran_order = "False") {
  return absl::StrCat("{'descr': ", descr, ", 'fortran_order': ", fortran_order,
                      ", 'shape': ", shape, ", }\n");
}

std::string Safetensors(std::string_view header, std::string_view data = "") {
  return absl::StrCat(LittleEndian(header.size(), 8), header, data);
}

Array Shorts(Shape shape, const std::vector<int16_t>& values) {
  return Array::FromValues<int16_t>(std::move(shape), values).value();
}

TEST_F(TensorFiles, NpyIsWrittenAsNumPyWritesIt) {
  ASSERT_EQ(SaveNpy(Shorts({2}, {1, 258}), Path("a.npy")), absl::OkStatus());
  std::string header =
      "{'descr': '<i2', 'fortran_order': False, 'shape': (2,), }";
  header.resize(117, ' ');
  EXPECT_EQ(Contents(Path("a.npy")), Npy(header + "\n", "\1\0\2\1"s));
}

TEST_F(TensorFiles, EveryDTypeAndRankComesBack) {
  std::map<std::string, Array> arrays;
  for (DType dtype : kAllDTypes) {
    for (const Shape& shape :
         {Shape{}, Shape{3}, Shape{2, 0}, Shape{3, 1, 5}}) {
      const Array array =
          Ramp(ElementCount(shape), -1).Cast(dtype)->Reshape(shape).value();
      ASSERT_EQ(SaveNpy(array, Path("a.npy")), absl::OkStatus());
      EXPECT_EQ(LoadNpy(Path("a.npy")),
                array.Cast(dtype == kBF16 ? kF32 : dtype));
      arrays["é\"\n" + array.type().ToString()] = array;
    }
  }
  ASSERT_EQ(SaveSafetensors(arrays, Path("a.safetensors")), absl::OkStatus());
  EXPECT_EQ(LoadSafetensors(Path("a.safetensors")).value(), arrays);
}

TEST_F(TensorFiles, Bf16InNpyKeepsANansPayload) {
  BFloat16 nan;
  nan.bits = 0xff81;
  ASSERT_EQ(SaveNpy(Array::Scalar(nan), Path("a.npy")), absl::OkStatus());
  EXPECT_THAT(Contents(Path("a.npy")), testing::EndsWith("\0\0\x81\xff"s));
}

TEST_F(TensorFiles, NpyMayHaveAnyVersionByteOrderAndLayout) {
  const std::string little = "\1\0\2\0\3\0\4\0\5\0\6\0"s;
  const std::string files[] = {
      Npy(Dictionary("'<i2'", "(2, 3)"), little),
      Npy(Dictionary("'<i2'", "(2, 3)"), little, 2),
      Npy(Dictionary("'=i2'", "(2L, 3L)"), little, 3),
      Npy(R"({"shape":(2,3),"fortran_order":False,"descr":"<i2"})", little),
      Npy(Dictionary("'>i2'", "(2, 3)"), "\0\1\0\2\0\3\0\4\0\5\0\6"s),
      Npy(Dictionary("'<i2'", "(2, 3)", "True"), "\1\0\4\0\2\0\5\0\3\0\6\0"s),
      Npy(Dictionary("'>i2'", "(2, 3)", "True"), "\0\1\0\4\0\2\0\5\0\3\0\6"s),
  };
  for (const std::string& file : files) {
    EXPECT_EQ(LoadNpy(Write("a.npy", file)).value(),
              Shorts({2, 3}, {1, 2, 3, 4, 5, 6}));
  }
  Write("a.npy", Npy(Dictionary("'|u1'", "(2, 2, 3)", "True"), "agdjbhekcifl"));
  const Array cube = LoadNpy(Path("a.npy")).value();
  EXPECT_THAT(cube.values<uint8_t>(),
              testing::ElementsAreArray("abcdefghijkl"s));
}

// The dtypes are those that numpy.dtype gives.
TEST_F(TensorFiles, NpyMayNameItsDTypeInAnyOfNumPysWays) {
  const std::pair<const char*, DType> cases[] = {
      {"'<f'", kF32},     {"'d'", kF64},  {"'<e'", kF16}, {"'float32'", kF32},
      {"'float'", kF64},  {"'?'", kBool}, {"'b'", kI8},   {"'b1'", kBool},
      {"'B'", kU8},       {"'=h'", kI16}, {"'<i'", kI32}, {"'<q'", kI64},
      {"'uint16'", kU16}, {"'I'", kU32},  {"'L'", kU64},  {"u'<f4'", kF32}};
  for (const auto& [descr, dtype] : cases) {
    Write("a.npy",
          Npy(Dictionary(descr, "()"), std::string(ByteSize(dtype), 0)));
    EXPECT_EQ(LoadNpy(Path("a.npy")), Array::Zeros({dtype, {}})) << descr;
  }
  EXPECT_EQ(
      LoadNpy(Write("a.npy", Npy(Dictionary("'>h'", "()"), "\1\2"))).value(),
      Shorts({}, {258}));
}

TEST_F(TensorFiles, OneSafetensorIsReadWhateverTheOthersHold) {
  const std::string path = Write(
      "a.safetensors",
      Safetensors(R"({"w":{"dtype":"F4","shape":[4],"data_offsets":[0,2]},)"
                  R"("x":{"dtype":"I16","shape":[],"data_offsets":[2,4]}})",
                  "ab\2\1"));
  EXPECT_EQ(LoadOneSafetensor(path, "x").value(), Shorts({}, {258}));
  EXPECT_THAT(LoadOneSafetensor(path, "w").status(),
              FailsWith("\"F4\" is not"));
  EXPECT_THAT(LoadOneSafetensor(path, "y").status(),
              FailsWith("holds 2 tensors, and none is named \"y\""));
}

TEST_F(TensorFiles, NamesTheFaultInAnNpyFile) {
  const std::pair<std::string, std::string_view> cases[] = {
      {Npy(Dictionary("'<c8'", "()")), "\"<c8\" (complex numbers) is not"},
      {Npy(Dictionary("'<U5'", "()")), "(strings)"},
      {Npy(Dictionary("'|O'", "()")), "(Python objects)"},
      {Npy(Dictionary("'<V2'", "()")), "give bf16 in a .safetensors file"},
      {Npy(Dictionary("[('a', '<f4')]", "()")), "structured dtypes"},
      {Npy(Dictionary("'|u1'", "(1099511627776,)"), "ab"),
       "1099511627776 bytes, but 2 follow"},
      {Npy(Dictionary("'|u1'", "(1,)"), "ab"), "1 bytes, but 2 follow"},
      {Npy(Dictionary("'|u1'", "(4294967296, 4294967296)")), "above the limit"},
      {Npy(Dictionary("'|u1'", "(-1,)")), "negative extent"},
      {Npy(Dictionary("'|u1'", "(n,)")), "malformed"},
      {Npy("{'descr': '|u1'}"), "malformed"},
      {Npy(Dictionary("'|u1'", "(0,)"), "", 4), "version 4"},
      {"PK\3\4", ".npz"},
      {"1.0, 2.0", "is not a .npy file"},
  };
  for (const auto& [file, error] : cases) {
    EXPECT_THAT(LoadNpy(Write("a.npy", file)).status(), FailsWith(error));
  }
}

TEST_F(TensorFiles, SafetensorsMayHaveMetadataAndBeMisaligned) {
  Write("a.safetensors",
        Safetensors(R"({"__metadata__":{"format":"pt"},)"
                    R"("a":{"dtype":"I16","shape":[1],"data_offsets":[3,5]},)"
                    R"("b":{"dtype":"BOOL","shape":[],"data_offsets":[2,3]},)"
                    R"("c":{"dtype":"I16","shape":[],"data_offsets":[0,2]}})",
                    "\7\0\2\1\1"s));
  const std::map<std::string, Array> expected = {{"a", Shorts({1}, {257})},
                                                 {"b", Array::Scalar(true)},
                                                 {"c", Shorts({}, {7})}};
  EXPECT_EQ(LoadSafetensors(Path("a.safetensors")).value(), expected);
}

TEST_F(TensorFiles, NamesTheFaultInASafetensorsFile) {
  const auto one = [](const char* dtype, const char* shape, const char* span) {
    return Safetensors(absl::StrCat(R"({"w":{"dtype":)", dtype, R"(,"shape":)",
                                    shape, R"(,"data_offsets":)", span, "}}"),
                       "ab");
  };
  const std::pair<std::string, std::string_view> cases[] = {
      {one("\"F8_E4M3\"", "[2]", "[0,2]"),
       "\"w\": the dtype \"F8_E4M3\" is not"},
      {one("7", "[2]", "[0,2]"), "no dtype"},
      {one("\"U8\"", "2", "[0,2]"), "no shape list"},
      {one("\"U8\"", "[-2]", "[0,2]"), "whole numbers"},
      {one("\"U8\"", "[3]", "[0,2]"), "do not span the 3 bytes"},
      {one("\"U8\"", "[1]", "[1,2]"), "gap at offset 0"},
      {one("\"U8\"", "[1099511627776]", "[0,1099511627776]"),
       "claims 1099511627776 bytes of tensors, but 2 follow"},
      {LittleEndian(uint64_t{1} << 40, 8) + "{}",
       "header of 1099511627776 bytes"},
      {Safetensors(std::string(2 << 20, '[')), "above the limit"},
      {Safetensors("[]"), "not a JSON object"},
      {Safetensors(R"({"w":[]})"), "no dtype"},
  };
  for (const auto& [file, error] : cases) {
    EXPECT_THAT(LoadSafetensors(Write("a", file)).status(), FailsWith(error));
  }
  for (const char* name : {"__metadata__", "\xff"}) {
    EXPECT_THAT(SaveSafetensors({{name, Ramp(1)}}, Path("a")),
                FailsWith("cannot hold the name"));
  }
}

TEST_F(TensorFiles, AreRefusedAtEveryShorterLengthAndSurviveCorruption) {
  ASSERT_EQ(SaveNpy(Ramp(5), Path("a.npy")), absl::OkStatus());
  ASSERT_EQ(SaveSafetensors({{"a", Ramp(5)}, {"b", Ramp(1)}}, Path("a.st")),
            absl::OkStatus());
  std::mt19937 random(3);  // NOLINT(bugprone-random-generator-seed)
  for (const std::string name : {"a.npy", "a.st"}) {
    const auto load = [&](const std::string& path) {
      return name == "a.npy" ? LoadNpy(path).status()
                             : LoadSafetensors(path).status();
    };
    const std::string bytes = Contents(Path(name));
    for (size_t size = 0; size < bytes.size(); ++size) {
      EXPECT_THAT(load(Write(name, bytes.substr(0, size))), FailsWith(name));
    }
    for (int trial = 0; trial < 500; ++trial) {
      std::string damaged = bytes;
      const char other = bytes[random() % bytes.size()];
      damaged[random() % bytes.size()] = other;
      EXPECT_THAT(load(Write(name, damaged)),
                  testing::AnyOf(absl::OkStatus(), FailsWith(name)));
    }
  }
}

}  // namespace
}  // namespace sluice
