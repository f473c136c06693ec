// An imported model's past and present tensors.

#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/ops/ops.h"
#include "sluice/tests/backends/sizes/cases.h"
#include "sluice/tests/backends/testing.h"
#include "sluice/tests/proto/onnx/model_text.h"

namespace sluice::sizes {
namespace {

using onnx::text::Attr;
using onnx::text::IntAttr;
using onnx::text::Longs;
using onnx::text::Out;

class Caches : public onnx::text::ModelTest {
 protected:
  Session Open(DecoderStyle style, bool keeps, const std::string& more = "",
               const SessionOptions& options = {}) {
    path_ = Save(DecoderText(style, more), "",
                 style == DecoderStyle::kAttentionOp ? 23 : 18);
    backend_ = std::make_shared<WatchedBackend>();
    return SessionFactory::Create(
               ImportOnnxFamily(path_, {.keep_caches = keeps}).value(), options,
               backend_)
        .value();
  }

  // The plans that so many single tokens take.
  int PlansFor(Conversation& talk, int tokens) {
    const int before = backend_->plans();
    for (int i = 0; i < tokens; ++i) talk.Say(1);
    return backend_->plans() - before;
  }

  std::string path_;
  std::shared_ptr<WatchedBackend> backend_;
};

TEST_F(Caches, KeptOrPassedNothingIsPlannedForEachToken) {
  using enum DecoderStyle;
  for (const DecoderStyle style :
       {kMaskAndPositions, kFlatMask, kSlicedPositions, kAttentionOp,
        kGroupQuery}) {
    for (const bool keeps : {true, false}) {
      SCOPED_TRACE(absl::StrCat("style ", static_cast<int>(style),
                                keeps ? ", kept" : ", passed"));
      Session session = Open(style, keeps);
      Conversation talk(path_, session, 2);
      if (style == kFlatMask) talk.HideFirst();
      talk.Say(3);
      EXPECT_EQ(PlansFor(talk, 5), 1);
      talk.Truncate(4);
      EXPECT_EQ(PlansFor(talk, 2), 0);
      talk.Say(2);
      EXPECT_EQ(session.cache_length(), keeps ? 8 : 0);
    }
  }
}

TEST_F(Caches, AUsersOpThatSeesNoLengthNeedsNoMorePlans) {
  path_ = Save(DecoderText(DecoderStyle::kMaskAndPositions, ""));
  int custom = 0;
  const CustomOp linear = {.name = "test.Linear",
                           .body = [](Builder&, const auto& in) {
                             return std::vector{MatMul(in[0], in[1])};
                           }};
  const OnnxOp product = [&](Builder&, const OnnxNode& node) {
    if (node.inputs[1].rank() != 2)
      return std::vector{MatMul(node.inputs[0], node.inputs[1])};
    ++custom;
    return Apply(linear, node.inputs).outputs();
  };
  backend_ = std::make_shared<WatchedBackend>();
  Session session = SessionFactory::Create(
                        ImportOnnxFamily(path_, {.keep_caches = true,
                                                 .ops = {{"MatMul", product}}})
                            .value(),
                        {}, backend_)
                        .value();
  Conversation talk(path_, session, 1);
  talk.Say(3);
  EXPECT_EQ(PlansFor(talk, 5), 1);
  EXPECT_GT(custom, 0);
}

TEST_F(Caches, GrowAndAreForked) {
  Session session = Open(DecoderStyle::kMaskAndPositions, true);
  Conversation talk(path_, session, 1);
  EXPECT_EQ(PlansFor(talk, 4), 3)
      << "the lengths 0 and 1 have plans of their own";
  Session fork = session.Fork().value();
  Conversation other = talk;
  other.MoveTo(fork);
  talk.Say(250);
  EXPECT_EQ(PlansFor(talk, 4), 1);
  other.Say(1);
  EXPECT_EQ(fork.cache_length(), 5);
  talk.Truncate(0);
  Conversation(path_, session, 3).Say(2);
}

TEST_F(Caches, EndWhereTheModelsPositionsDo) {
  Session session = Open(DecoderStyle::kSlicedPositions, true);
  Conversation talk(path_, session, 1);
  talk.Say(36);
  EXPECT_EQ(PlansFor(talk, 4), 1);
  EXPECT_FALSE(session.Run({talk.InputsFor(2)[0]}).ok());
  EXPECT_EQ(session.cache_length(), 40);
}

TEST_F(Caches, StayWithinTheirBoundsAndRefuseWhatDoesNotFit) {
  Session session =
      Open(DecoderStyle::kMaskAndPositions, true, "",
           {.bounds = {{"batch", {1, 2}}, {"new", {1, 4}}, {"past", {0, 6}}}});
  Conversation talk(path_, session, 2);
  talk.Say(4);
  const std::vector<NamedArray> next = talk.InputsFor(1);
  const NamedArray short_mask = {"attention_mask", next[0].array};
  EXPECT_THAT(session.Run({next[0], short_mask}),
              IsRefused("must span the 4 positions of the caches and 1 new"));
  EXPECT_THAT(
      session.Run({{"input_ids", onnx::text::I64({1, 1}, {1})}}),
      FailsWith(absl::StatusCode::kFailedPrecondition, "TruncateCaches(0)"));
  EXPECT_THAT(session.TruncateCaches(5),
              FailsWith(absl::StatusCode::kOutOfRange, "hold 4 positions"));
  talk.HideFirst();
  talk.Say(2);
  EXPECT_THAT(session.Run({next[0]}),
              IsRefused("only while the mask hides nothing"));
  talk.Say(4);
  EXPECT_THAT(session.Run({next[0]}),
              FailsWith(absl::StatusCode::kOutOfRange,
                        R"("past" is 10, outside its bounds 0..6)"));
  EXPECT_EQ(session.cache_length(), 10);
  EXPECT_LE(backend_->most_bytes(), session.memory().session_bytes());
}

// Each reads the cache, whose padding must not show.
TEST_F(Caches, OtherOpsSeeOnlyThePositionsInUse) {
  using onnx::text::Op;
  const auto reduced = [](const std::string& op, const std::string& x) {
    return Op("extra", op, x + " third");
  };
  const std::string shifted = onnx::text::Floats("nine", "", "9") +
                              Op("k", "Add", "present.0.key nine");
  const std::vector<std::pair<std::string, int>> cases = {
      {reduced("ReduceSum", "k"), 1},
      {reduced("ReduceMin", "k"), 1},
      {reduced("ReduceMean", "k"), 1},
      {Op("extra", "Gather", "k last", IntAttr("axis", 2)), 1},
      {Longs("back", "1", "-2") + Longs("end", "1", "999") +
           Op("extra", "Slice", "k back end third"),
       1},
      {Longs("end", "1", "-999") + Op("r", "Slice", "k last end third last") +
           Op("p", "Mul", "r k") + reduced("ReduceSum", "p"),
       1},
      {Op("c", "CumSum", "k two") + reduced("ReduceMax", "c"), 1},
      {Op("c", "Concat", "kk k k", IntAttr("axis", 2)) +
           Op("s", "CumSum", "c two") + reduced("ReduceSum", "s"),
       1},
      {Op("f", "Reshape", "k last") + Op("s", "CumSum", "f zero") +
           Op("extra", "ReduceSum", "s"),
       1},
      {Op("t", "Transpose", "k",
          Attr("perm", "type: INTS ints: [0, 1, 3, 2]")) +
           Op("extra", "MatMul", "t k"),
       1},
      {Op("l", "LogSoftmax", "k", IntAttr("axis", 2)) +
           reduced("ReduceSum", "l"),
       1},
      {Op("extra", "ArgMax", "present.0.key", IntAttr("axis", 2)), 1},
      {Op("e", "Exp", "present.0.key") +
           Op("c", "Concat", "kk e", IntAttr("axis", 2)) +
           reduced("ReduceSum", "c"),
       1},
      {Op("m", "ReduceMax", "k last") + Op("d", "Sub", "k m") +
           Op("e", "Exp", "d") + reduced("ReduceSum", "e"),
       1},
      {Op("m", "ReduceMax", "k third") + Op("s", "Softmax", "k") +
           Op("p", "Add", "s m") + reduced("ReduceSum", "p"),
       1},
      // It is false at every sample.
      {Longs("five", "", "5") + Op("extra", "Equal", "total five"), 1},
      // These cannot be padded, so each length gets a plan.
      {Op("extra places", "TopK", "k second", IntAttr("axis", 2)), 4},
      {Op("extra", "Identity", "weights"), 4},
      {Op("half", "Div", "total two") + Op("end", "Unsqueeze", "half first") +
           Op("h", "Slice", "k first end third") + reduced("ReduceSum", "h"),
       4},
  };
  for (const auto& [text, plans] : cases) {
    SCOPED_TRACE(text);
    Session session = Open(DecoderStyle::kMaskAndPositions, true,
                           shifted + text + Out("extra"));
    Conversation talk(path_, session, 2);
    talk.Say(3);
    EXPECT_EQ(PlansFor(talk, 3), plans);
  }
}

TEST_F(Caches, ABoundOnTheMaskBoundsThePositions) {
  Session session = Open(DecoderStyle::kMaskAndPositions, true, "",
                         {.bounds = {{"batch", {1, 1}}, {"total", {1, 6}}}});
  EXPECT_FALSE(session.memory().may_grow);
  Conversation talk(path_, session, 1);
  talk.Say(4);
  EXPECT_THAT(session.Run({talk.InputsFor(3)[0]}),
              FailsWith(absl::StatusCode::kOutOfRange,
                        R"("total" is 7, outside its bounds 1..6)"));
  talk.Say(2);
  EXPECT_LE(backend_->most_bytes(), session.memory().session_bytes());
}

// "present" is "past", f32 [batch, old], and then "x".
std::string AppendingText(const std::string& more) {
  return onnx::text::In("x", "batch new") +
         onnx::text::In("past", "batch old") +
         onnx::text::Op("present", "Concat", "past x", IntAttr("axis", 1)) +
         more + Out("present");
}

TEST_F(Caches, OmittedPositionsFollowTheTokensWhateverTheirAxisIsCalled) {
  const std::string path = Save(AppendingText(
      onnx::text::In("position_ids", "batch other", onnx::text::kInt64) +
      onnx::text::Op("y", "Neg", "position_ids") + Out("y")));
  Session session =
      Session::Create(ImportOnnxFamily(path, {.keep_caches = true}).value())
          .value();
  const Array x = Eighths({1, 2});
  EXPECT_EQ(session.Run({{"x", x}}).value()[0],
            onnx::text::I64({1, 2}, {0, -1}));
  EXPECT_EQ(session.Run({{"x", x}}).value()[0],
            onnx::text::I64({1, 2}, {-2, -3}));
}

TEST_F(Caches, ThatCannotBeHeldArePassedAsOtherTensors) {
  using onnx::text::F32;
  const std::string sum = onnx::text::Op("all", "Add", "past other") +
                          onnx::text::Op("y", "ReduceSum", "all") + Out("y");
  const Array past = F32({1, 3}, {1, 2, 3});
  const auto check = [&](const std::string& more, const std::string& name,
                         const OnnxOptions& options) {
    Session session =
        Session::Create(
            ImportOnnxFamily(Save(AppendingText(more)), options).value())
            .value();
    ExpectClose(
        session.Run({{"x", F32({1, 1}, {4})}, {"past", past}, {name, past}}),
        {F32({1, 1}, {12}), F32({1, 4}, {1, 2, 3, 4})});
  };
  const std::string other = onnx::text::In("other", "batch old") + sum;
  check(other, "other", {});
  check(other, "other", {.dims = {{"old", 3}}});
  check(other, "other", {.caches = std::map<std::string, std::string>()});
  // Both names go with "present".
  check(onnx::text::In("past_key_values", "batch old") +
            onnx::text::Op("other", "Identity", "past_key_values") + sum,
        "past_key_values", {});
}

TEST_F(Caches, AreNamedByTheOptionsOrRefused) {
  using onnx::text::In;
  using onnx::text::Op;
  const std::string path =
      Save(In("x", "1 new") + In("before", "1 old") +
           Op("after", "Concat", "before x", IntAttr("axis", 1)) +
           Op("sum", "ReduceSum", "after") + Out("sum") + Out("after"));
  EXPECT_THAT(ImportOnnxFamily(path, {.keep_caches = true}),
              IsRefused(R"(no input "past...")"));
  EXPECT_THAT(ImportOnnxFamily(path, {.caches = {{{"before", "later"}}}}),
              IsRefused(R"(one output "later")"));
  Session plain = Session::Create(ImportOnnxFamily(path).value()).value();
  EXPECT_THAT(
      plain.TruncateCaches(0),
      FailsWith(absl::StatusCode::kFailedPrecondition, "keeps no caches"));
  Session session =
      Session::Create(
          ImportOnnxFamily(
              path, {.keep_caches = true, .caches = {{{"before", "after"}}}})
              .value())
          .value();
  for (int i = 1; i <= 4; ++i) {
    ExpectClose(session.Run({{"x", onnx::text::F32({1, 2}, {1, 2})}}),
                {onnx::text::F32({1, 1}, {3.0F * static_cast<float>(i)})});
  }
}

}  // namespace
}  // namespace sluice::sizes
