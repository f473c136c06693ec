#include "sluice/backends/cpu/fused/chains.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "sluice/backends/cpu/loops/chain_loops.h"

namespace sluice::cpu {
namespace {

Link WithOperand(Link link, const Place& operand) {
  link.operand = operand;
  return link;
}

class Chainer {
 public:
  explicit Chainer(const Tiling& tiling) : tiling_(tiling) {}

  void Add(AssembledOp& next) {
    if (!members_.empty() && !Suits(next)) Finish();
    if (IsWideEnough(next) &&
        (TryLink(next) || TryWidening(next) || TryNarrowing(next)))
      return;
    Finish();
    calls_.push_back(std::move(next.call));
  }

  std::vector<Call> Calls() && {
    Finish();
    return std::move(calls_);
  }

 private:
  bool IsWideEnough(const AssembledOp& next) const {
    const int64_t rows =
        next.call.columns == Size::kElements ? tiling_.rows : 1;
    return next.op->form.by_column && next.call.loop == next.op->vector &&
           rows * tiling_.columns >= loop_.block_columns;
  }

  bool Suits(const AssembledOp& next) const {
    // A store, a load and the operation, and then a store and the end.
    constexpr int kRoom = 5;
    return next.op->form == members_[0]->op->form &&
           links_.size() + kRoom <= simd::kMostLinks;
  }

  bool TryLink(AssembledOp& next) {
    const TileOp& op = *next.op;
    if (!op.function.has_value() || op.out.form != op.form) return false;
    const AssembledOp* last = members_.empty() ? nullptr : members_.back();
    const auto is_held = [&](const TileValue& value) {
      return last != nullptr && value.in_register() &&
             value.place == last->op->out.place;
    };
    const auto uses = std::ranges::count_if(op.in, is_held);
    const bool holds_first =
        uses > 0 ? is_held(op.in[0]) : op.in[0].form.by_column;
    const int held = holds_first ? 0 : 1;
    const std::optional<Link> link = simd::FunctionLink(
        *op.function, op.in.back().dtype, held, next.call.in[1 - held]);
    if (!link.has_value()) return false;

    if (last != nullptr && (uses != 1 || !last->dies_next)) {
      links_.push_back(WithOperand(loop_.store, last->call.out));
    }
    if (uses == 0)
      links_.push_back(WithOperand(loop_.load, next.call.in[held]));
    links_.push_back(*link);
    members_.push_back(&next);
    return true;
  }

  static bool IsCast(const TileOp& op) {
    return !op.function.has_value() && op.in.size() == 1 &&
           op.in[0].form == op.form && op.out.form == op.form;
  }

  bool TryWidening(AssembledOp& next) {
    const TileOp& op = *next.op;
    if (!IsCast(op) || op.out.dtype != kF32) return false;
    const std::optional<Link> link =
        simd::WideningLink(op.in[0].dtype, next.call.in[0]);
    if (!link.has_value()) return false;
    if (!members_.empty())
      links_.push_back(WithOperand(loop_.store, members_.back()->call.out));
    links_.push_back(*link);
    members_.push_back(&next);
    return true;
  }

  // Ends the chain with a cast of what it holds.
  bool TryNarrowing(AssembledOp& next) {
    const TileOp& op = *next.op;
    if (members_.empty() || !IsCast(op) || op.in[0].dtype != kF32) return false;
    const AssembledOp& last = *members_.back();
    const std::optional<Link> link =
        simd::NarrowingLink(op.out.dtype, next.call.out);
    if (!link.has_value() || !last.dies_next ||
        op.in[0].place != last.op->out.place)
      return false;
    members_.push_back(&next);
    Finish(link);
    return true;
  }

  void Finish(const std::optional<Link>& store = std::nullopt) {
    if (members_.empty()) return;
    // Entering a chain costs about as much as a store and a load, but a
    // polynomial always gains from a block of vectors.
    constexpr int kLeastMembers = 3;
    const auto is_cheap = [](const AssembledOp* member) {
      return member->op->strided != nullptr;
    };
    if (members_.size() < kLeastMembers &&
        std::ranges::all_of(members_, is_cheap)) {
      for (AssembledOp* member : members_)
        calls_.push_back(std::move(member->call));
    } else {
      links_.push_back(
          store.value_or(WithOperand(loop_.store, members_.back()->call.out)));
      links_.push_back(loop_.end);
      // Rows are run together only if that suits every member.
      const Call& shape =
          std::ranges::min(members_, {}, [](const AssembledOp* member) {
            return member->call.columns == Size::kElements;
          })->call;
      calls_.push_back({.loop = loop_.run,
                        .rows = shape.rows,
                        .columns = shape.columns,
                        .links = links_});
    }
    members_.clear();
    links_.clear();
  }

  const Tiling& tiling_;
  const simd::ChainLoop loop_ = simd::Chain();
  std::vector<Call> calls_;
  // Of the chain so far.
  std::vector<AssembledOp*> members_;
  std::vector<Link> links_;
};

}  // namespace

std::vector<Call> Chained(std::vector<AssembledOp> ops, const Tiling& tiling) {
  Chainer chainer(tiling);
  for (AssembledOp& op : ops) chainer.Add(op);
  return std::move(chainer).Calls();
}

bool MakeStreaming(Call& call) {
  if (call.links.empty()) return false;
  Link& store = call.links.end()[-2];
  if (store.block != simd::Chain().store.block) return false;
  store = WithOperand(simd::Chain().stream, store.operand);
  return true;
}

void AddPrefetches(Call& call) {
  constexpr int64_t kBytesAhead = 1024;
  const simd::ChainLoop loop = simd::Chain();
  std::vector<Link> links;
  // The last two are the store and the end.
  for (int64_t i = 0; i + 2 < call.links.size(); ++i) {
    Place ahead = call.links[i].operand;
    ahead.offset += kBytesAhead;
    if (ahead.slot >= kFirstOperandSlot &&
        ahead.column_stride == sizeof(float) &&
        links.size() + call.links.size() < simd::kMostLinks &&
        std::ranges::count(links, ahead, &Link::operand) == 0) {
      links.push_back(WithOperand(loop.prefetch, ahead));
    }
  }
  call.links.insert(call.links.begin(), links.begin(), links.end());
}

}  // namespace sluice::cpu
