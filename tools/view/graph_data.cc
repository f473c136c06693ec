#include "sluice/tools/view/graph_data.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/functional/overload.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "sluice/ir/control_flow.h"
#include "sluice/ir/status_macros.h"
#include "sluice/tools/cli/bindings.h"
#include "sluice/tools/cli/text.h"
#include "sluice/tools/view/layout.h"
#include "sluice/tools/view/outline.h"
#include "sluice/tools/view/panels.h"

namespace sluice::view {
namespace {

using Json = nlohmann::json;

// The text of a closed box.
struct Caption {
  std::string title;
  std::string aside;  // After the title, and fainter.
  std::string note;   // The second line.

  // In pixels. An estimate: the page shortens what does not fit.
  int Width() const {
    const size_t text =
        std::max(8 * title.size() + 7 * aside.size(), 7 * note.size());
    return static_cast<int>(std::clamp<size_t>(text + 48, 96, 256) / 16 * 16);
  }
};

template <typename Tag>
std::vector<int32_t> Indices(const std::vector<Id<Tag>>& ids) {
  std::vector<int32_t> indices;
  indices.reserve(ids.size());
  for (Id<Tag> id : ids) indices.push_back(id.index());
  return indices;
}

class GraphWriter {
 public:
  GraphWriter(const Program& program, const Graph& graph, StringTable& strings,
              LayoutEngine& engine)
      : program_(program),
        graph_(graph),
        strings_(strings),
        engine_(engine),
        outline_(Outline::Of(graph)) {}

  absl::StatusOr<Json> Run() {
    Json nodes = Json::array();
    for (const Outline::Node& node : outline_.nodes) {
      const Caption caption = CaptionOf(node);
      widths_.push_back(caption.Width());
      nodes.push_back(
          Json::array({node.kind, node.index, node.parent, node.op_count,
                       strings_(caption.title), strings_(caption.aside),
                       strings_(caption.note)}));
    }
    const std::vector<Panel> panels = PanelsOf(graph_, outline_);
    for (int32_t node = 0; node < panels.size(); ++node) {
      if (!outline_.nodes[node].is_group()) continue;
      SLUICE_ASSIGN_OR_RETURN(nodes[node].emplace_back(),
                              PanelJson(panels[node]));
    }

    Json json = {{"name", strings_(graph_.name)},
                 {"root", outline_.root},
                 {"nodes", std::move(nodes)}};
    for (const char* list : {"values", "ops", "edges", "constants"}) {
      json[list] = Json::array();
    }
    for (const TensorType& type : graph_.values) {
      json["values"].push_back(
          Json::array({strings_(type.ToString()), type.byte_size()}));
    }
    for (const Op& op : graph_.ops) json["ops"].push_back(OpJson(op));
    for (const auto& [before, after] : graph_.edges) {
      json["edges"].push_back(Json::array({before.index(), after.index()}));
    }
    for (const auto& [name, value, array] : graph_.constants) {
      const bool is_scalar = array.type().element_count() == 1;
      json["constants"].push_back(
          Json::array({value.index(), strings_(name),
                       strings_(is_scalar ? absl::StrCat(array) : "")}));
    }
    json["inputs"] = ValuesOf(graph_.inputs);
    json["variables"] = ValuesOf(graph_.variables);
    json["outputs"] = ValuesOf(graph_.outputs);
    return json;
  }

 private:
  template <typename Port>
  static Json ValuesOf(const std::vector<Port>& ports) {
    Json values = Json::array();
    for (const Port& port : ports) values.push_back(port.value.index());
    return values;
  }

  Caption CaptionOf(const Outline::Node& node) const {
    const auto tensor = [&](std::string_view kind, const auto& ports) {
      return Caption{
          node.name.empty() ? absl::StrCat(kind, " ", node.index) : node.name,
          "", graph_.type(ports[node.index].value).ToString()};
    };
    switch (node.kind) {
      case Outline::Kind::kOp:
        return OpCaption(graph_.ops[node.index], node.name);
      case Outline::Kind::kInput:
        return tensor("input", graph_.inputs);
      case Outline::Kind::kVariable:
        return tensor("variable", graph_.variables);
      case Outline::Kind::kOutput:
        return tensor("output", graph_.outputs);
      case Outline::Kind::kScope:
      case Outline::Kind::kStretch:
        break;
    }
    return {node.name, "", cli::Counted(node.op_count, "op")};
  }

  Caption OpCaption(const Op& op, const std::string& scope) const {
    Caption caption = {std::string(op.primitive.label())};
    // Exporters name a node after its op, which would only say it twice.
    const size_t last = scope.rfind('/') + 1;
    if (!absl::StrContainsIgnoreCase(scope.substr(last), caption.title)) {
      caption.aside = scope;
    } else if (last > 0) {
      caption.aside = scope.substr(0, last - 1);
    }
    if (const auto* loop = op.primitive.As<prim::Repeat>()) {
      absl::StrAppend(&caption.title, " ", loop->count, " times");
    }
    caption.note = absl::StrJoin(
        op.primitive.callees(), " or ", [&](std::string* out, GraphId callee) {
          absl::StrAppend(out, program_.graph(callee).name);
        });
    if (caption.note.empty() && !op.results.empty()) {
      caption.note = graph_.type(op.results[0]).ToString();
    }
    return caption;
  }

  Json OpJson(const Op& op) {
    Json attributes = Json::array();
    for (const auto& [name, value] : op.primitive.attributes()) {
      const std::string text = std::visit(
          absl::Overload{[](const std::vector<int64_t>& list) {
                           return ShapeToString(list);
                         },
                         [](const auto& other) { return absl::StrCat(other); }},
          value);
      if (text == op.primitive.label()) continue;
      attributes.push_back(Json::array({strings_(name), strings_(text)}));
    }
    Json callees = Json::array();
    for (const auto& [callee, slots, outputs] : cli::BindingsOf(program_, op)) {
      callees.push_back(Json::array({callee.index(), slots, outputs}));
    }
    return Json::array({strings_(op.primitive.label()), strings_(op.scope),
                        strings_(NameOf(op.context)), Indices(op.operands),
                        Indices(op.results), op.updates, std::move(attributes),
                        std::move(callees)});
  }

  Diagram::Box BoxOf(int32_t id) const {
    using Pin = Diagram::Pin;
    constexpr int kDoorWidth = 8;
    if (id == Panel::kEntry) return {kDoorWidth, Pin::kTop};
    if (id == Panel::kExit) return {kDoorWidth, Pin::kBottom};
    const Outline::Node& node = outline_.nodes[id];
    if (!node.pinned) return {widths_[id]};
    return {widths_[id],
            node.kind == Outline::Kind::kInput ? Pin::kTop : Pin::kBottom};
  }

  absl::StatusOr<Json> PanelJson(const Panel& panel) {
    Diagram diagram;
    for (int32_t id : panel.boxes) diagram.boxes.push_back(BoxOf(id));
    for (const auto& [from, to, values] : panel.links) {
      diagram.arrows.push_back({from, to, values.empty()});
    }
    SLUICE_ASSIGN_OR_RETURN(const Layout* layout, engine_.Place(diagram));
    Json boxes = Json::array();
    for (int i = 0; i < panel.boxes.size(); ++i) {
      boxes.push_back(Json::array({panel.boxes[i], diagram.boxes[i].width,
                                   layout->xs[i], layout->rows[i]}));
    }
    Json links = Json::array();
    for (int i = 0; i < panel.links.size(); ++i) {
      const auto& [from, to, values] = panel.links[i];
      links.push_back(Json::array({from, to, values, layout->lanes[i]}));
    }
    return Json::array({std::move(boxes), std::move(links)});
  }

  const Program& program_;
  const Graph& graph_;
  StringTable& strings_;
  LayoutEngine& engine_;
  const Outline outline_;
  std::vector<int> widths_;  // By node.
};

}  // namespace

absl::StatusOr<Json> GraphData(const Program& program, StringTable& strings) {
  // The more panels there are, the less time each may take.
  int64_t ops = 1;
  for (const Graph& graph : program.graphs) ops += std::ssize(graph.ops);
  LayoutEngine engine(
      static_cast<int>(std::clamp<int64_t>(1'000'000 / ops, 20, 400)));

  Json graphs = Json::array();
  for (const Graph& graph : program.graphs) {
    SLUICE_ASSIGN_OR_RETURN(graphs.emplace_back(),
                            GraphWriter(program, graph, strings, engine).Run());
  }
  return graphs;
}

}  // namespace sluice::view
