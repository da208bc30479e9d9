// The answer: a layout, its figures, and what limits it.

const ROLES = {
  best: "Recommended layout",
  estimate: "Estimated layout",
  closest: "Nothing fits; this comes closest",
  against: "The layout to compare against",
  "runner-up": "A runner-up",
  rival: "Among the fastest that fit",
  other: "Another layout",
};

// With `base`, each term also has its difference from that plan's.
function termTable(plan, base) {
  const both = base ? [plan, base] : [plan];
  const longest = Math.max(...both.flatMap((each) => each.terms));
  const last = (value, theirs) => {
    if (!base) return percent(value / plan.seconds);
    const change = value - theirs;
    return Math.abs(change) < 1e-4 * plan.seconds ? "" : (change < 0 ? "−" : "+") + seconds(Math.abs(change));
  };
  const row = (style, words, graphic, value, theirs) =>
    h(`tr.${style}`, h("td", words), h("td", graphic), h("td.number", seconds(value)), h("td.number.quiet", last(value, theirs)));
  return h("table.tight.terms",
    report.terms.map(({ group, words }, index) =>
      both.some((each) => each.terms[index] > 0) &&
        row("term", words.replace(/^the /, ""), bar([[group, plan.terms[index]]], longest), plan.terms[index], base?.terms[index])),
    row("total", "step", "", plan.seconds, base?.seconds));
}

const remedyTable = () => [
  h("h3", "What would fit"),
  h("table.list", report.remedies.map((remedy) =>
    h("tr", h("td", h("b", remedy.change), h("p", pins(remedy.pins))),
      h("td.number", seconds(remedy.seconds)), h("td.number", bytes(remedy.bytes))))),
];

function drawSummary(plan) {
  const cluster = clusterOf(plan);
  const figure = (value, words, style = "") => h(`div.${style}`, h("b", value), h("span.quiet", words));
  const title = ROLES[plan.role] ?? `${fits(plan) ? "The best layout" : "The closest to fitting"} on ${cluster.name}`;
  fill(byId("summary"),
    h("div.row.title", h("h3", title), copyButton("copy", plan.pins)),
    h("div.large", pins(plan.pins)),
    h("div.figures",
      figure(seconds(plan.seconds), `a step of ${counted(plan.microBatches, "micro-batch")}`),
      figure(amount(report.inStep / plan.seconds), `${report.unit} a second`),
      figure(percent(plan.utilisation), "of peak FLOP/s"),
      figure(bytes(bytesOf(plan)), `of ${bytes(cluster.memory)} on the fullest device`, fits(plan) ? "" : "bad")),
    h("div.columns",
      h("div",
        h("h3", "What limits it"),
        h("ul.sentences", [...plan.details.limits, plan.training].map((text) => text && h("li", prose(text)))),
        report.remedies && remedyTable()),
      h("div", h("h3", "A step on the busiest device"), termTable(plan))));
}
