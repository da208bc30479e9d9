// Draws the page, and shows the plan that the reader picks.

let shown, markShown;

function drawShown(plan) {
  const [first] = report.plans;
  fill(byId("shown"), h("div.row",
    h("b", report.sweep ? `Inside, on ${clusterOf(plan).name}` : "Inside"),
    pins(plan.pins),
    h("span.quiet", `${seconds(plan.seconds)}, ${bytes(bytesOf(plan))}`),
    !report.sweep && plan !== first && [
      copyButton("copy-shown", plan.pins),
      h("button", { id: "back", click: () => show(first) }, "Back to the first"),
    ]));
}

// A page has room for the insides of only so many layouts.
function drawWithoutDetails(plan) {
  fill(byId("memory"),
    h("h2", "Memory"),
    bar(MEMORY_KINDS.map((kind, index) => [kind, plan.memory[index]]), Math.max(bytesOf(plan), clusterOf(plan).memory), "whole"),
    legend(MEMORY_KINDS.map((kind, index) => [kind, `${kind} ${bytes(plan.memory[index])}`])),
    h("p.quiet", { style: "margin:12px 0 0;overflow-wrap:anywhere" },
      "For this layout's timeline and blocks, give the same command ", h("code", `--layout ${plan.pins}`)));
}

function show(plan) {
  shown = plan;
  markShown(plan);
  for (const row of document.querySelectorAll("tr[data-plan]"))
    row.setAttribute("aria-current", Number(row.dataset.plan) === plan.index);
  drawShown(plan);
  byId("timeline").hidden = byId("blocks").hidden = !plan.details;
  for (const draw of plan.details ? [drawTimeline, drawMemory, drawBlocks] : [drawWithoutDetails]) draw(plan);
  drawMesh(plan);
}

function drawPage() {
  const { plans, sweep } = report;
  if (!sweep) drawSummary(plans[0]);
  markShown = sweep ? drawSizes() : drawLayouts();
  show(shown ?? ((sweep && plans.find(fits)) || plans[0]));
}

addEventListener("DOMContentLoaded", () => {
  ({ report, pool } = JSON.parse(byId("data").textContent));
  report.plans.forEach((plan, index) => (plan.index = index));
  const cluster = clusterOf(report.plans[0]);
  document.title = `${report.model} on ${report.sweep ? cluster.device : cluster.name} · Kerf`;
  byId("model").textContent = report.model;
  fill(byId("request"), prose(`${report.size}; ${report.work}`), h("br"),
    report.sweep ? `${cluster.device}, ${bytes(cluster.memory)} each` : prose(cluster.text));
  drawPage();

  // Charts are drawn to the pixel, so a new width needs them again.
  let width = document.body.clientWidth;
  addEventListener("resize", () => {
    if (width !== (width = document.body.clientWidth)) drawPage();
  });
});
