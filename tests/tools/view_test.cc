// The page of `sluice view`, opened from its file in Chromium.

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/sluice.h"
#include "sluice/tests/proto/samples.h"
#include "sluice/tests/proto/scratch.h"
#include "sluice/tests/tools/browser.h"
#include "sluice/tests/tools/invoke.h"
#include "sluice/tests/tools/view_programs.h"

namespace sluice::cli {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::IsSupersetOf;
using testing::Not;
using testing::UnorderedElementsAre;

class ViewCommandTest : public ScratchTest {
 protected:
  Arguments Drawing(const Program& program) const {
    EXPECT_EQ(SaveProgram(program, Path("a.sluice")), absl::OkStatus());
    return {"view", Path("a.sluice"), "--output", Path("a.html")};
  }
};

TEST_F(ViewCommandTest, ARefusalLeavesTheOldPage) {
  Write("a.html", "old");
  Arguments arguments = Drawing(Tour());
  arguments.emplace_back("--memory-budget=1");
  EXPECT_THAT(Sluice(arguments, 1), HasSubstr("memory budget"));
  EXPECT_THAT(Sluice({"view", Path("a.sluice")}, 2), HasSubstr("--output"));
  EXPECT_THAT(
      Sluice({"view", Path("a.sluice"), "--output", Path("a.sluice")}, 1),
      HasSubstr("must end in .html"));

  Builder b;
  const Tensor x = b.Input("x", {kF32, {}});
  Subgraph twice = b.Subgraph("once", [](Tensor x) { return -x; }, x);
  for (int i = 0; i < 17; ++i) {
    twice = b.Subgraph(
        absl::StrCat("twice", i),
        [&](Tensor x) {
          return Call(twice, {Call(twice, {x}).output(0)}).output(0);
        },
        x);
  }
  b.Output("y", Call(twice, {x}).output(0));
  EXPECT_THAT(Sluice(Drawing(b.Build().value()), 1),
              HasSubstr("a page holds 200000 ops"));
  EXPECT_EQ(Contents(Path("a.html")), "old");
}

TEST_F(ViewCommandTest, ThePageHoldsNoWeights) {
  EXPECT_EQ(JsonOf(Drawing(AddProgram(Ramp(2))))["path"], Path("a.html"));
  const size_t small = Contents(Path("a.html")).size();
  Sluice(Drawing(AddProgram(Ramp(100'000))));
  EXPECT_LT(Contents(Path("a.html")).size(), small + 200);
}

class ViewPage : public ViewCommandTest {
 protected:
  static void SetUpTestSuite() { browser_ = Browser::Start().release(); }
  static void TearDownTestSuite() { delete browser_; }

  void SetUp() override {
    if (browser_ == nullptr) GTEST_SKIP() << "chromium is not installed";
  }

  void TearDown() override {
    if (browser_ == nullptr) return;
    EXPECT_THAT(browser_->faults(), IsEmpty());
    // Bazel keeps the page, to look at after a failure.
    if (const char* kept = std::getenv("TEST_UNDECLARED_OUTPUTS_DIR")) {
      const auto* test = testing::UnitTest::GetInstance()->current_test_info();
      std::filesystem::copy_file(
          Path("a.html"), absl::StrCat(kept, "/", test->name(), ".html"));
    }
  }

  void Show(const Program& program, const Arguments& flags = {}) {
    Arguments arguments = Drawing(program);
    arguments.insert(arguments.end(), flags.begin(), flags.end());
    Sluice(arguments);
    browser_->Open(Path("a.html"));
    Ask(Contents("tests/tools/view_probes.js"));
    browser_->Press("0");
  }

  static Json Ask(std::string_view script) {
    return browser_->Evaluate(script);
  }
  static Arguments List(std::string_view script) { return Ask(script); }
  static std::string Details() { return Ask("textOf('#details')"); }
  static int Count(std::string_view selector) {
    return Ask(absl::StrCat("all('", selector, "').length"));
  }
  static void Click(std::string_view element, int times = 1) {
    browser_->Click(absl::StrCat("middle(", element, ")"), times);
  }
  static Arguments Search(std::string_view text) {
    browser_->Press("Escape");
    browser_->Press("/");
    browser_->Type(text);
    return List("all('#results span').map((each) => each.textContent)");
  }
  static void Find(std::string_view text) {
    Search(text);
    browser_->Press("Enter");
  }

  static inline Browser* browser_ = nullptr;
};

TEST_F(ViewPage, FiguresAreThoseOfSchedule) {
  for (const Program& program : {Tour(), Version1Program(), Tangle(30, 3)}) {
    for (const char* flag : {"--effort=max", "--memory-budget=1MiB"}) {
      Show(program, {flag});
      const Json report = JsonOf({"schedule", Path("a.sluice"), flag});
      EXPECT_EQ(Ask("shownFigures()"),
                Json({report["peak_bytes"], report["lower_bound_bytes"],
                      report["creation_order_peak_bytes"],
                      report["arena_bytes"], report["session_bytes"]}));
      // The charts are drawn from other tables, which must add up to the same.
      EXPECT_EQ(Ask("[largest(steps, (step) => step.live),"
                    " largest(data.plan.created, (bytes) => bytes),"
                    " largest(buffers, (each) => each.offset + each.bytes)]"),
                Json({report["peak_bytes"], report["creation_order_peak_bytes"],
                      report["arena_bytes"]}));
      EXPECT_EQ(Ask(R"(steps.every((step) => {
          const live = liveAt(step).filter((each) => each.kind !== "bodies");
          live.sort((a, b) => a.offset - b.offset);
          return live.reduce((sum, each) => sum + each.bytes, 0) <= step.live &&
              live.slice(1).every((each, i) => live[i].offset + live[i].bytes <= each.offset);
        }))"),
                true);
      EXPECT_EQ(Count("#live :is(.scheduled, .created, .bound)"), 3);
      EXPECT_THAT(browser_->faults(), IsEmpty());
    }
  }
}

TEST_F(ViewPage, ScopesAndCallSitesFold) {
  Show(Tour());
  EXPECT_THAT(List("names()"),
              IsSupersetOf({"encoder/inner/Exp", "Call/Sin", "If/then/Abs",
                            "If/else/Sin", "Repeat/Add", "While/Mul"}));
  Click("toggleOf('encoder')");
  Click("toggleOf('If')");
  EXPECT_THAT(List("names()"),
              AllOf(Contains("encoder"), Not(Contains("encoder/inner")),
                    Not(Contains("If/then/Abs"))));
  Click("box('encoder')", 2);
  EXPECT_THAT(List("names()"), Contains("encoder/inner/Exp"));

  // The two sites of one graph fold separately.
  Click("toggleOf('Call')");
  EXPECT_THAT(List("names()"), Contains("Call/Sin").Times(1));
  for (int i = 0; i < 2; ++i) Click("one('#fold')");
  EXPECT_EQ(Count(".box.open"), 0);
  Click("one('#unfold')");
  EXPECT_THAT(List("names()"), AllOf(Contains("encoder/inner"),
                                     Not(Contains("encoder/inner/Exp"))));
}

TEST_F(ViewPage, NothingOverlapsAtAnyLevel) {
  for (const Program& program : {Tour(), Tangle(60, 4), Tangle(90, 0)}) {
    Show(program);
    for (const char* key : {"c", "c", "e", "e"}) {
      browser_->Press(key);
      EXPECT_THAT(List("clashes()"), IsEmpty());
    }
    EXPECT_THAT(browser_->faults(), IsEmpty());
  }
}

TEST_F(ViewPage, OrderingEdgesAreDrawnApart) {
  Show(Tour());
  for (int i = 0; i < 2; ++i) browser_->Press("c");
  EXPECT_EQ(Count(".edge.ordering"), 1);
  EXPECT_EQ(Ask("edgesInto('While', '.ordering').length"), 1);
  EXPECT_EQ(Ask("edgesInto('Repeat', '.update').length"), 1);
  EXPECT_THAT(List("['.ordering', '.data'].map((kind) =>"
                   " getComputedStyle(one(kind + ' .wire')).strokeDasharray)"),
              ElementsAre(Not("none"), "none"));
  Find("While#");
  EXPECT_THAT(Details(), HasSubstr("Ordered after Sum#"));
}

TEST_F(ViewPage, EachCallSiteShowsItsIndexMap) {
  Show(Tour());
  const auto map_of = [](std::string_view op) {
    Find(op);
    return List(
        "all('.index-map :is(h3, td:first-child)')"
        ".map((each) => each.innerText)");
  };
  EXPECT_THAT(map_of("If#"),
              ElementsAre("Index map of then: keep", "slot 1 → input 0",
                          "graph output 0 → output 0",
                          "Index map of else: layer", "slot 2 → input 0",
                          "slot 3 → input 1", "graph output 0 → output 0"));
  EXPECT_THAT(map_of("While#"),
              ElementsAre("Index map: grow", "slot 1 → input 0",
                          "graph output 0 → the next condition",
                          "graph output 1 → output 0"));
  EXPECT_THAT(map_of("Repeat#"), Contains("slot 0 → input 0"));
  EXPECT_THAT(Details(), HasSubstr("by ref, updated"));
}

TEST_F(ViewPage, ASelectionInOneViewIsMarkedInTheOthers) {
  Show(Tour());
  const auto expect_wide_product = [] {
    EXPECT_THAT(List("names('.box.marked')"), Contains("encoder/MatMul"));
    EXPECT_GT(Count("#live .band"), 0);
    EXPECT_THAT(List("all('rect.marked').map((r) => bufferOf.get(r).type)"),
                Contains("f32[128,128]"));
  };
  EXPECT_EQ(Count(".marked, .band"), 0);
  Click("box('encoder/MatMul')");
  expect_wide_product();
  const std::string buffer = Ask("middle(one('rect.product.marked'))").dump();
  const std::string step = Ask("middle(one('#live .band'))").dump();

  for (const auto& [point, title] :
       {std::pair<std::string, std::string>{
            "pointOn(edgesInto('ReduceMax')[0])", "tensor"},
        {buffer, "buffer"},
        {step, "step"}}) {
    browser_->Press("Escape");
    EXPECT_EQ(Count(".marked, .band"), 0);
    if (title != "tensor") browser_->Press("c");
    if (title != "tensor") browser_->Press("c");
    browser_->Click(point);
    EXPECT_THAT(Details(), testing::StartsWith(title));
    expect_wide_product();
  }
}

TEST_F(ViewPage, SelectionFollowsFusionAndCallSites) {
  Show(Tour());
  Click("box('encoder/inner/Exp')");
  EXPECT_THAT(List("names('.box.marked')"),
              UnorderedElementsAre("encoder/inner/Exp", "encoder/inner/Tanh"));
  EXPECT_THAT(Details(), HasSubstr("fused into the step that reads it"));

  // Of the three sites of "layer", only the one whose step it is.
  Click("box('If/else/MatMul')");
  Click("linkTo('step ')");
  EXPECT_THAT(List("names('.box.marked')"), ElementsAre("If/else/MatMul"));

  // A branch's temporaries lie inside the arena of the If.
  Click("box('If/then/Abs')");
  EXPECT_EQ(Ask(R"(["rect.marked", ".buffer.bodies"]
      .map((kind) => one(kind).getBoundingClientRect())
      .reduce((a, b) => a.left > b.left && a.right < b.right + 1 &&
                        a.top > b.top - 1 && a.bottom < b.bottom + 1))"),
            true);
}

TEST_F(ViewPage, ARecomputedTensorHasSeveralBuffers) {
  Builder b;
  const Tensor w = b.Input("w", {kF32, {64, 64}});
  std::vector<Tensor> forward(12, w);
  for (int i = 1; i < 12; ++i) forward[i] = MatMul(forward[i - 1], w);
  Tensor backward = forward[11];
  for (int i = 10; i > 0; --i) backward = MatMul(backward, forward[i]);
  b.Output("y", backward);
  Show(b.Build().value(), {"--memory-budget=128KiB", "--no-splitting"});
  EXPECT_THAT(Details(), HasSubstr("Recomputed"));
  int most = 0;
  for (int op = 0; op < 6; ++op) {
    Find(absl::StrCat("#", op));
    Click("all('#details td .link').findLast((a) => a.innerText[0] === '%')");
    most = std::max(most, Count("rect.marked"));
  }
  EXPECT_GT(most, 1);
}

TEST_F(ViewPage, ShowsWhatWasSplitAndTimeAgainstMemory) {
  Builder b;
  const Tensor x = b.Input("x", {kF32, {1024, 16}});
  const auto pairs = [](const Tensor& t) {
    return MatMul(Exp(MatMul(t, SwapAxes(t, 0, 1))), t);
  };
  b.Output("y", Call(b.Subgraph("pairs", pairs, x), {x}).output(0));
  Show(b.Build().value(), {"--memory-budget=1MiB", "--curve"});
  const Json report = JsonOf({"schedule", Path("a.sluice"),
                              "--memory-budget=1MiB", "--curve", "--explain"});
  EXPECT_THAT(Details(),
              HasSubstr(report["explanation"]["split"][0]["slices"].dump() +
                        " slices of axis "));
  EXPECT_EQ(Count("#curve .point"), report["curve"].size());
  EXPECT_EQ(Count("#means .link"), 2);
}

TEST_F(ViewPage, SearchUnfoldsWhatItFinds) {
  Show(Tour());
  for (int i = 0; i < 2; ++i) browser_->Press("c");
  EXPECT_EQ(Search("sin").size(), 3);
  EXPECT_THAT(Search("no such thing"), IsEmpty());
  EXPECT_THAT(Search("f32[128,128]"), ElementsAre("encoder/MatMul#1"));
  Find("TANH inner");
  EXPECT_THAT(List("names('.box.selected')"),
              ElementsAre("encoder/inner/Tanh"));
  EXPECT_EQ(Count("rect.marked"), 1);
  browser_->Press("ArrowUp");
  EXPECT_THAT(List("names('.box.selected')"), ElementsAre("encoder/inner/Exp"));
  browser_->Press("Backspace");
  browser_->Press("Enter");
  EXPECT_THAT(List("names('.selected:not(.open)')"),
              ElementsAre("encoder/inner"));
  browser_->Press("p");
  EXPECT_THAT(Details(), HasSubstr(", the peak"));
}

TEST_F(ViewPage, PansZoomsAndChangesTheme) {
  Show(Tour());
  const auto number = [](const char* script) -> double { return Ask(script); };
  const double left = number("frameOf(box('x')).left");
  browser_->Drag("middle(box('x'))", 30, 0);
  EXPECT_NEAR(number("frameOf(box('x')).left"), left + 30, 1);
  EXPECT_EQ(Count(".selected"), 0);
  for (const auto& [element, pane] :
       {std::pair("one('.box')", "middle(one('#graph'))"),
        {"one('.peak')", "middle(one('#live'))"}}) {
    const std::string place = absl::StrCat("middle(", element, ")");
    const Json before = Ask(place);
    browser_->Wheel(pane, -100, /*control=*/true);
    EXPECT_NE(Ask(place), before);
  }
  const Json paper = Ask("getComputedStyle(document.body).backgroundColor");
  browser_->Press("t");
  EXPECT_NE(Ask("getComputedStyle(document.body).backgroundColor"), paper);
}

TEST_F(ViewPage, ALargeFlatGraphIsGrouped) {
  Show(Tangle(1700, 0));
  EXPECT_LT(Count(".box"), 90);
  Find("Add#1234");
  EXPECT_THAT(Details(), HasSubstr("flat/Add#1234"));
  EXPECT_EQ(Count(".box.selected"), 1);
  EXPECT_LT(Count(".box"), 170);
}

TEST_F(ViewPage, AProgramOfNothingHasAPage) {
  Show(Program());
  for (const char* key : {"e", "c", "]", "p", "ArrowDown", "Enter"}) {
    browser_->Press(key);
  }
  EXPECT_THAT(Details(), HasSubstr("no temporaries"));
}

TEST_F(ViewPage, HostileNamesStayText) {
  const std::string markup =
      R"(<!--<script></script><img src=x> "'&lt;{{data}})";
  const std::string name = markup + "\x1b\n\u202e";
  const std::string shown = markup + R"(\x1b\n\xe2\x80\xae)";
  Builder b;
  const Tensor x = b.Input(name, {kF32, {2}});
  const Subgraph callee = b.Subgraph(name, [](Tensor x) { return -x; }, x);
  {
    const NameScope scope(name + ", Add#99/else");
    b.Output(name,
             Call(callee, {Exp(x) + b.Constant(Ramp(2), name)}).output(0));
  }
  Show(b.Build().value());
  EXPECT_THAT(List("names('.port')"), Contains(shown));
  const int found = static_cast<int>(Search("<img").size());
  EXPECT_GE(found, 7);
  for (int i = 0; i < found; ++i) {
    Search("<img");
    Click(absl::StrCat("all('[role=option]')[", i, "]"));
    EXPECT_THAT(Details(), HasSubstr(shown));
    EXPECT_EQ(Count("img"), 0);
  }
  EXPECT_EQ(Count("script"), 2);
}

TEST_F(ViewPage, ShowsWhatReplicasSend) {
  Builder b;
  b.Output("y", Sin(AllReduce(Exp(b.Input("x", {kF32, {1024}})))));
  Show(b.Build().value(), {"--replicas", "4"});
  EXPECT_EQ(Count(".collective"), 1);
  EXPECT_THAT(std::string(Ask("document.body.innerText")),
              HasSubstr("by each of 4 replicas"));
}

}  // namespace
}  // namespace sluice::cli
