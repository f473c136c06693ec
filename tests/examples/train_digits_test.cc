#include <cstdlib>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/substitute.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/examples/digits.h"
#include "sluice/tests/examples/example_test.h"

namespace sluice {
namespace {

using TrainDigits = ExampleTest;

// Row i shows i % 4 as a bright stripe, over noise.
std::string Stripes(int rows) {
  std::mt19937 random;
  std::string text;
  for (int i = 0; i < rows; ++i) {
    for (int pixel = 0; pixel < 64; ++pixel) {
      absl::StrAppend(&text, pixel / 16 == i % 4 ? 16 : random() % 8, ",");
    }
    absl::StrAppend(&text, i % 4, "\n");
  }
  return text;
}

TEST_F(TrainDigits, LearnsAndResumesWithIdenticalResults) {
  Write("d.csv", Stripes(120));
  auto train = [&](const char* flags) -> std::vector<std::string> {
    return absl::StrSplit(Run(absl::StrCat("train_digits d.csv ", flags)), '\n',
                          absl::SkipEmpty());
  };
  const auto whole = train("--epochs 4 --checkpoint whole");
  ASSERT_EQ(whole.size(), 5);
  EXPECT_THAT(whole[4], testing::EndsWith("held-out accuracy 100.0%"));

  train("--epochs 2 --checkpoint parts");
  EXPECT_NE(Contents(Path("parts")), Contents(Path("whole")));
  EXPECT_THAT(train("--epochs 4 --checkpoint parts"),
              testing::ElementsAre(testing::EndsWith("2 of 4 epochs are done"),
                                   whole[3], whole[4]));
  EXPECT_TRUE(Contents(Path("parts")) == Contents(Path("whole")));
}

TEST_F(TrainDigits, ReplicasHaveTheLossesOfOneProcess) {
  Write("d.csv", Stripes(120));
  // While it starts, MPICH copies from past the end of a buffer of its own.
  Write("suppressions", "interceptor_via_lib:libmpi_abi.so\n");
  const auto losses = [&](int count, const char* flags) {
    const std::string launcher = absl::Substitute(
        "ASAN_OPTIONS=detect_leaks=0:suppressions='\"$2\"' UCX_TLS=self,sm "
        "LD_LIBRARY_PATH=$0/lib $0/bin/mpirun -iface lo -hosts 127.0.0.1 -n $1",
        std::getenv("MPI_PREFIX"), count, Path("suppressions"));
    const std::vector<std::string> parts = absl::StrSplit(
        Run(absl::StrCat("train_digits d.csv ", flags), 0, launcher), "loss ");
    std::vector<double> numbers;
    for (int i = 1; i < parts.size(); ++i)
      numbers.push_back(std::stod(parts[i]));
    return numbers;
  };
  const auto are_near = [](const std::vector<double>& expected) {
    return testing::Pointwise(testing::DoubleNear(1e-5), expected);
  };
  const std::vector<double> one = losses(1, "--epochs 2");
  ASSERT_EQ(one.size(), 2);
  EXPECT_THAT(losses(2, "--epochs 2"), are_near(one));
  EXPECT_THAT(losses(3, "--epochs 1 --shard weights --checkpoint net"),
              are_near({one[0]}));
  EXPECT_THAT(losses(2, "--epochs 2 --shard state --checkpoint net"),
              are_near({one[1]}));
}

TEST_F(TrainDigits, RefusesBadInputAndOverwritesNoOtherFile) {
  Write("d.csv", Stripes(39));
  EXPECT_THAT(Run("train_digits d.csv", 1),
              testing::HasSubstr("has 39 rows, but needs 40"));
  Write("d.csv", Stripes(40));
  EXPECT_THAT(Run("train_digits d.csv --checkpoint d.csv", 1),
              testing::HasSubstr("is not a safetensors file"));
  EXPECT_EQ(Contents(Path("d.csv")), Stripes(40));
}

TEST_F(TrainDigits, ReadsTheFileAsUsersHaveIt) {
  const std::string plain = Stripes(3);
  std::string names;
  std::string numbers;
  for (int i = 0; i < 64; ++i) {
    absl::StrAppend(&names, "\"pixel ", i, "\",");
    absl::StrAppend(&numbers, i, ",");
  }
  const std::vector<std::string> forms = {
      plain,
      "\xEF\xBB\xBF" + absl::StrReplaceAll(plain, {{"\n", "\r\n\r\n"}}),
      absl::StrReplaceAll(plain, {{"\n", "\r"}, {",", ".0; "}}),
      absl::StrReplaceAll(plain, {{"\n", ",\n"}}),
      names + "target\n" + plain.substr(0, plain.size() - 1),
      numbers + "target\n" + plain + ",,,\n"};
  for (int i = 0; i <= forms.size(); ++i) {
    std::string path = Write("d.csv", forms[i % forms.size()]);
    if (i == forms.size()) {
      // NOLINTNEXTLINE(bugprone-command-processor)
      ASSERT_EQ(std::system(("gzip '" + path + "'").c_str()), 0);
      path += ".gz";
    }
    const auto rows = digits::ReadCsv(path);
    ASSERT_TRUE(rows.ok()) << i << ": " << rows.status();
    ASSERT_EQ(rows->size(), 3) << i;
    EXPECT_EQ((*rows)[0].pixels[0], 1) << i;
    EXPECT_EQ((*rows)[2].pixels[47], 1) << i;
    EXPECT_EQ((*rows)[2].label, 2) << i;
  }
}

TEST_F(TrainDigits, NamesTheLineOfABadRow) {
  const std::string row = Stripes(1);
  auto error = [&](const std::string& text) {
    return digits::ReadCsv(Write("d.csv", text)).status();
  };
  EXPECT_THAT(error(row + "\n1,2\n"), FailsWith("d.csv:3: a row has 64"));
  for (const std::string pixel : {"17", "-1", "0.5", "nan", "x", ""}) {
    EXPECT_THAT(error(pixel + row.substr(2)),
                FailsWith("d.csv:1: field 1 must be a whole number from 0 to"));
  }
  EXPECT_THAT(error(row + row.substr(0, row.size() - 2) + "10"),
              FailsWith("d.csv:2: field 65"));
  EXPECT_THAT(error("\x1F\x8B\x08 cut short"), FailsWith("cannot be read"));
  EXPECT_THAT(digits::ReadCsv(Path("none")).status(), FailsWith("cannot open"));
}

}  // namespace
}  // namespace sluice
