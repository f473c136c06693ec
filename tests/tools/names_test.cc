// Whatever a name holds, it stays text in all that the tool prints and writes.

#include <sstream>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "graphviz/cgraph.h"
#include "gtest/gtest.h"
#include "sluice/ir/errors.h"
#include "sluice/proto/tensor_files.h"
#include "sluice/sluice.h"
#include "sluice/tests/proto/onnx/model_text.h"
#include "sluice/tests/proto/samples.h"
#include "sluice/tests/tools/invoke.h"

namespace sluice::cli {
namespace {

using Names = onnx::text::ModelTest;

TEST_F(Names, OfOnnxTensorsCanBeWatched) {
  using onnx::text::Op;
  const std::string model = Save(onnx::text::In("x") + onnx::text::Out("y") +
                                 Op("inner", "Neg", "x", "name: '/block/Neg'") +
                                 Op("y", "Abs", "inner", "name: 'last'"));
  ASSERT_EQ(SaveNpy(Array::Scalar(2.0F), Path("x.npy")), absl::OkStatus());
  Sluice({"run", model, "--input", "x=" + Path("x.npy"), "--output-dir",
          Path("out"), "--watch", "inner", "--watch", "y"});
  EXPECT_EQ(LoadNpy(Path("out/watched/inner.npy")).value(),
            Array::Scalar(-2.0F));
  EXPECT_EQ(LoadNpy(Path("out/watched/y.npy")).value(), Array::Scalar(2.0F));
}

constexpr char kHostile[] =
    "</script>\"'\\\x1b[2J\r\nforged\a\x7f\u009b\u202e\u2066\u2028 é";
constexpr char kNotUtf8[] = "\x9b\xff\xc0\xaf\xe2\x80";

// "é" is the one thing in the names above that may pass as it is.
void ExpectHarmless(std::string text) {
  EXPECT_THAT(text, testing::Not(testing::HasSubstr("\nforged")));
  for (size_t at; (at = text.find("é")) != std::string::npos;)
    text.erase(at, 2);
  for (const char c : text) {
    ASSERT_TRUE(c == '\n' || (c >= ' ' && c <= '~')) << absl::CHexEscape(text);
  }
}

void ExpectHarmlessRun(Arguments arguments) {
  for (int pass = 0; pass < 2; ++pass) {
    SCOPED_TRACE(absl::CHexEscape(absl::StrJoin(arguments, " ")));
    std::ostringstream out;
    const int code = Main(arguments, out, out);
    ExpectHarmless(out.str());
    EXPECT_TRUE(pass == 0 || code != 0 || Json::accept(out.str()));
    arguments.emplace_back("--json");
  }
}

Program Named(const std::string& name) {
  Builder b;
  const Tensor x = b.Input(name, {kF32, {2}});
  const Tensor v = b.Variable(name + "v", Ramp(2));
  const Subgraph callee = b.Subgraph(name, [](Tensor x) { return -x; }, x);
  const NameScope scope(name);
  const Tensor sum = CumSum(x * v, 0) + b.Constant(Ramp(2), name + "c");
  b.Output(name, Call(callee, {sum}).output(0));
  return b.Build().value();
}

TEST_F(Names, TheLibraryEscapesThemToo) {
  EXPECT_EQ(Quoted("a\u202e\u0085\xff\"\n\u05d0😀"),
            "\"a\\xe2\\x80\\xae\\xc2\\x85\\xff\\\"\\n\u05d0😀\"");
  // A surrogate, an overlong form and a code point past the last.
  ExpectHarmless(Quoted("\xed\xa0\x80\xe0\x80\xaf\xf4\x90\x80\x80"));
  ExpectHarmless(Listing(Named(absl::StrCat(kHostile, kNotUtf8))));
}

TEST_F(Names, NoCommandPrintsThemRaw) {
  using namespace onnx::text;  // NOLINT(google-build-using-namespace)
  const std::string name = absl::StrCat(kHostile, kNotUtf8);
  const std::string quoted = absl::CEscape(name);
  ASSERT_TRUE(SaveProgram(Named(kHostile), Path("a.sluice")).ok());
  ASSERT_TRUE(SaveNpy(Ramp(2), Path("x.npy")).ok());
  const std::string node = absl::StrCat("name: '", quoted, "' ");
  const std::string files[] = {
      Path("a.sluice"),
      Path(name + ".sluice"),
      Write("b.txtpb", name),
      Write("b.json", absl::StrCat("{\"", kHostile, "\": 1}")),
      Write("a.dag", "dag 1\nop \x1b\u202e\x9b out 1 in after\n"),
      Write("b.dag", "dag 1\n" + name),
      Write("a.csv", "id,lower,upper,size\n\x1b\u202e\x9b,0,1,1\n"),
      Save(In(quoted, "2") + "node { op_type: 'Neg' output: 'y' input: '" +
               quoted + "' " + node + "}" + Out("y"),
           "", 18, "a.onnx"),
      Save("node { output: 'y' op_type: '" + quoted + "' " + node + "}" +
               Out("y"),
           "", 18, "b.onnx"),
  };
  const std::string input = absl::StrCat(kHostile, "=", Path("x.npy"));
  for (const std::string& file : files) {
    for (Arguments arguments : std::vector<Arguments>{
             {"inspect"},
             {"inspect", "--ir"},
             {"inspect", "--dim", name + "=1"},
             {"verify"},
             {"convert", Path(name + ".txtpb")},
             {"schedule", "--explain"},
             {"pack"},
             {"view", "--output", Path("a.html")},
             {"run", "--input", input, "--output-dir", Path(name)},
             {"bench", "--runs=1", "--input", absl::StrCat(name, "=", name)},
             {"verify", name}}) {
      arguments.insert(arguments.begin() + 1, file);
      ExpectHarmlessRun(arguments);
    }
  }
}

TEST_F(Names, JsonKeepsThemExactly) {
  ASSERT_TRUE(SaveProgram(Named(kHostile), Path("a.sluice")).ok());
  EXPECT_EQ(JsonOf({"inspect", Path("a.sluice")})["inputs"][0]["name"],
            kHostile);
  Sluice({"convert", Path("a.sluice"), Path("a.json")});
  EXPECT_TRUE(Json::accept(Contents(Path("a.json"))));
  EXPECT_EQ(LoadProgram(Path("a.json")).value(), Named(kHostile));
  Sluice({"bench", Path("a.sluice"), "--runs=1", "--trace", Path("t.json")});
  EXPECT_TRUE(Json::accept(Contents(Path("t.json"))));
  ExpectHarmless(Contents(Path("t.json")));
}

TEST_F(Names, GraphvizReadsThemAsLabels) {
  const auto size_of = [&](const std::string& name) {
    EXPECT_TRUE(SaveProgram(Named(name), Path("a.sluice")).ok());
    Sluice({"convert", Path("a.sluice"), Path("a.dot")});
    const std::string text = Contents(Path("a.dot"));
    ExpectHarmless(text);
    Agraph_t* graph = agmemread(text.c_str());
    if (graph == nullptr) return std::pair(0, 0);
    const std::pair size(agnnodes(graph), agnedges(graph));
    agclose(graph);
    return size;
  };
  const std::pair plain = size_of("plain");
  EXPECT_GT(plain.second, 0);
  for (const char* name :
       {kHostile, "\"]; a -> b; c [label=\"", "ends in \\"}) {
    EXPECT_EQ(size_of(name), plain) << absl::CHexEscape(name);
  }
}

TEST_F(Names, BothOfPyTorchsExportersGiveScopes) {
  using namespace onnx::text;  // NOLINT(google-build-using-namespace)
  const Program program =
      Import(
          In("x", "2") +
          onnx::text::Op("y", "Neg", "x", "name: '/net/layer.0/Neg'") +
          onnx::text::Op("z", "Abs", "y", R"(name: 'node_abs' metadata_props {
                 key: 'pkg.torch.onnx.name_scopes'
                 value: "['', 'net', 'net.layer.1', 'abs']" })") +
          Out("z"))
          .value();
  EXPECT_EQ(program.main().ops[0].scope, "net/layer.0/Neg");
  EXPECT_EQ(program.main().ops[1].scope, "net/layer.1/node_abs");
}

}  // namespace
}  // namespace sluice::cli
