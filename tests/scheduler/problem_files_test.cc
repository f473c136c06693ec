#include "sluice/scheduler/problem_files.h"

#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/scheduler/problem.h"

namespace sluice::scheduler {
namespace {

using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::HasSubstr;

TEST(ParseDag, ReadsEveryPartOfTheFormat) {
  const DagFile file = ParseDag(
                           "\xEF\xBB\xBF"
                           "dag 1\r\n\r\n"
                           "op split out 16 4 in after\r\n"
                           "op in\tout  in 1 after\r\n"
                           "op after out 8 in 0 after 1\r\n"
                           "keep 2")
                           .value();
  EXPECT_THAT(file.names, ElementsAre("split", "in", "after"));
  EXPECT_EQ(file.problem.edges, (std::vector<Edge>{{0, 1}, {0, 2}, {1, 2}}));
  EXPECT_THAT(file.problem.buffers,
              ElementsAre(FieldsAre(16, ElementsAre(0, 2), false),
                          FieldsAre(4, ElementsAre(0, 1), false),
                          FieldsAre(8, ElementsAre(2), true)));
  EXPECT_THAT(file.problem.output_bytes, ElementsAre(20, 0, 8));
  EXPECT_EQ(ParseDag("dag 1\nkeep\n").value().problem.num_nodes, 0);
}

TEST(ParseDag, FaultsNameTheirLine) {
  const std::string head = "dag 1\nop a out 4 in after\n";
  const std::pair<std::string, std::string> cases[] = {
      {"", "line 1: a problem starts with 'dag 1'"},
      {"\ndag 2\nkeep", "line 2: a problem starts with 'dag 1'"},
      {head, "line 2: the file ends without a 'keep' line"},
      {head + "keep\nkeep", "line 4: nothing may follow"},
      {head + "\x1b[2J", "line 3: expected 'op' or 'keep', not '\\x1b[2J'"},
      {head + "op", "line 3: expected 'op NAME out"},
      {head + "op b out after in", "line 3: expected 'op NAME out"},
      {head + "op b out 4 in 1 after", "line 3: buffer 1 is not among the 1"},
      {head + "op b out in after 1", "line 3: op 1 is not among the 1"},
      {head + "op b out -4 in after", "line 3: size -4 is negative"},
      {head + "op b out 4.5 in after", "line 3: size '4.5' is not an integer"},
      {head + "op b out 99999999999999999999 in after", "fits 64 bits"},
      {head + "op b out 4611686018427387904 in after", "line 3: the sizes add"},
      {head + "keep -1", "line 3: buffer -1 is not among"},
  };
  for (const auto& [text, cause] : cases) {
    const absl::Status status = ParseDag(text).status();
    EXPECT_EQ(status.code(), absl::StatusCode::kInvalidArgument);
    EXPECT_THAT(status.message(), HasSubstr(cause));
  }
}

TEST(ParseLifetimes, ReadsWhatSpreadsheetsWrite) {
  const LifetimeFile file = ParseLifetimes(
                                "\xEF\xBB\xBF"
                                "Size, \"id\",upper,lower\r\n\r\n"
                                "8,\"a,\"\"b\"\"\nc\",5,-1\r\n"
                                " \"0\" , plain , 2, 2")
                                .value();
  EXPECT_THAT(file.ids, ElementsAre("a,\"b\"\nc", "plain"));
  EXPECT_EQ(file.lifetimes, (std::vector<Lifetime>{{-1, 5, 8}, {2, 2, 0}}));
  EXPECT_TRUE(ParseLifetimes("id,lower,upper,size").value().ids.empty());
}

TEST(ParseLifetimes, TakesOtherSeparatorsEmptyRowsAndUnnamedColumns) {
  for (const char* text :
       {",id,lower,upper,size\n0,a,1,2,3\n", "id,lower,upper,size,\na,1,2,3,\n",
        "id;lower;upper;size\n;;;\na,b;1;2;3\n",
        "id\tlower\tupper\tsize\r\n\t1\t2\t3\r\n\t\t\t",
        "id,lower,upper,size\ra;b,1,2,3\r,,,\r"}) {
    EXPECT_EQ(ParseLifetimes(text).value().lifetimes,
              (std::vector<Lifetime>{{1, 2, 3}}));
  }
}

TEST(ParseLifetimes, TakesOtherColumnsAndWholeNumbersWrittenAsFloats) {
  EXPECT_EQ(
      ParseLifetimes("id;note;lower;upper;size\n"
                     "a;first;0.0;3,00;1.024000000000000000e+03\n"
                     "b;;-2.;1e+05;9007199254740993.0\n")
          .value()
          .lifetimes,
      (std::vector<Lifetime>{{0, 3, 1024}, {-2, 100000, 9007199254740993}}));
}

TEST(ParseLifetimes, ARowOfTotalsIsNoBuffer) {
  const std::string head = "id,lower,upper,size\na,1,3,8\nb,2,5,4\n";
  for (const char* row :
       {"Total,3,8,12\n,,,\n", "TOTAL:,,,12", "Sum,3,8,12", "All,3,8,12",
        "Total,-,-,12", "Total,NaN,NaN,12", "Total,0,0,12", "Total,12"}) {
    EXPECT_THAT(ParseLifetimes(head + row).value().ids, ElementsAre("a", "b"));
  }
  for (const char* row : {"total,4,6,8", "sum,4,6,11"}) {
    EXPECT_EQ(ParseLifetimes(head + row).value().ids.size(), 3);
  }
  // As pandas writes its sums, and before the buffers.
  for (const char* text :
       {",id,lower,upper,size\n0,a,1,3,8\n1,b,2,5,4\nTotal,ab,3,8,12",
        "id,lower,upper,size\nTotal,3,8,12\na,1,3,8\nb,2,5,4"}) {
    EXPECT_THAT(ParseLifetimes(text).value().ids, ElementsAre("a", "b"));
  }
}

TEST(ParseLifetimes, FaultsNameTheirLine) {
  const std::string head = "id,lower,upper,size\n\n\"a\nb\",0,1,4\n";
  const std::pair<std::string, std::string> cases[] = {
      {"", "line 1: missing column 'id'"},
      {"id,lower,upper", "line 1: missing column 'size'"},
      {"id,lower,upper,size,size", "line 1: repeated column 'size'"},
      {"id,lower,upper,size,alignment", "line 1: column 'alignment' states a"},
      {head + "c,0,1,0.5", "line 5: size '0.5' is not an integer"},
      {head + "c,0,1,1.000", "line 5: size '1.000' is not an integer"},
      {head + "c,0,1,1.23457E+11", "line 5: size '1.23457E+11' is not an"},
      {head + "c,0,1,1e", "line 5: size '1e' is not an integer"},
      {head + "c,1,2,4\nTotal,0,2,8", "line 6: 'Total' may be a buffer or"},
      {head + "c,0,1", "line 5: expected 4 fields, found 3"},
      {head + "c,0,1,4,", "line 5: expected 4 fields, found 5"},
      {head + "c,x,1,4", "line 5: lower 'x' is not an integer"},
      {head + "c,2,1,4", "line 5: upper 1 is below lower 2"},
      {head + "c,0,1,-4", "line 5: size -4 is negative"},
      {head + "c,0,1,4611686018427387904", "line 5: the sizes add up"},
      {head + "\"c,0,1,4\n", "line 5: a quote is never closed"},
      {head + "\"c\"d,0,1,4", "line 5: text follows a closing quote"},
  };
  for (const auto& [text, cause] : cases) {
    const absl::Status status = ParseLifetimes(text).status();
    EXPECT_EQ(status.code(), absl::StatusCode::kInvalidArgument);
    EXPECT_THAT(status.message(), HasSubstr(cause));
  }
}

}  // namespace
}  // namespace sluice::scheduler
