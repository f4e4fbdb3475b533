// Tokens and cost by model. It is shown once a charge has named one.

function showModels() {
  const { listed, others, unnamed } = data.models;
  byId("models").hidden = !listed.length;
  const measure = data.usage.cost ? "cost" : "tokens";
  const hasUnpriced = data.usage.unpriced > 0;
  const row = (label, charged, tone) => {
    const share = charged[measure] / (data.usage[measure] || 1);
    const hasNoPrice = measure === "cost" && !charged.cost && charged.unpriced > 0;
    return h(
      "tr",
      h("th", { scope: "row", class: tone }, h("bdi", label), bar(share)),
      h("td", { title: dotted(...tokenSplit(charged)) }, number(charged.tokens)),
      hasUnpriced && h("td", number(charged.unpriced ?? 0)),
      measure === "cost" && h("td", hasNoPrice ? "no price" : money(charged.cost)),
      h("td", charged[measure] !== null && !hasNoPrice && percent(share)),
    );
  };
  const optional = [hasUnpriced && "With no price", measure === "cost" && "Cost"];
  show(
    byId("models"),
    h("div.heading", h("h2", measure === "cost" ? "Cost by model" : "Tokens by model")),
    h(
      "div.card.flush",
      h(
        "div.scroll",
        { tabindex: 0, role: "group", "aria-label": "Models" },
        h(
          "table",
          headings("Model", "Tokens", ...optional.filter(Boolean), "Share"),
          h(
            "tbody",
            listed.map((model) => row(model.name, model)),
            others.count > 0 && row(counted(others.count, "other model"), others, "muted"),
            (unnamed.tokens || unnamed.cost) && row("No model named", unnamed, "muted"),
          ),
        ),
      ),
    ),
  );
}
