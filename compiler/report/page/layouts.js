// The layouts as time against memory, and why each lost.

const MOST_TRADES = 6;

const planButton = (plan, place, ...content) => h("button", { id: `${place}-${plan.index}` }, content);

const planRow = (plan, ...cells) =>
  h("tr", { "data-plan": plan.index, click: () => show(plan) }, cells);

function planTable(plans, place, hasReasons) {
  return h("table.list",
    h("tr", h("th", "layout"), h("th.number", "step"), h("th.number", "memory")),
    plans.map((plan) => planRow(plan,
      h("td", planButton(plan, place, pins(plan.pins)), hasReasons && h("p.quiet", prose(plan.why))),
      h("td.number", seconds(plan.seconds)),
      h(`td.number.${fits(plan) ? "" : "bad"}`, bytes(bytesOf(plan))))));
}

// Up and down go by time, left and right by memory.
function stepThrough(event, plans) {
  const way = { ArrowUp: 1, ArrowDown: -1, ArrowRight: 1, ArrowLeft: -1 }[event.key];
  if (!way) return;
  event.preventDefault();
  const measure = ["ArrowUp", "ArrowDown"].includes(event.key) ? (plan) => plan.seconds : bytesOf;
  const order = plans.toSorted((one, other) => measure(one) - measure(other));
  show(order[order.indexOf(shown) + way] ?? shown);
}

function timeAxis(times, top, bottom) {
  const [least, most] = [Math.min(...times), Math.max(...times)];
  const pad = Math.max(most - least, least / 5) / 12;
  if (most < 5 * least) {
    const [low, high] = [least - pad, most + 2 * pad];
    return { y: (time) => bottom - ((bottom - top) * (time - low)) / (high - low), marks: ticks(low, high, 6) };
  }
  const [low, high] = [least / 1.15, most * 1.3];
  const factors = high / low > 1e3 ? [1] : high / low > 20 ? [1, 2, 5] : [1, 1.5, 2, 3, 5, 7];
  const marks = range(20).flatMap((power) => factors.map((factor) => factor * 10 ** (power - 9)));
  return {
    y: (time) => bottom - ((bottom - top) * Math.log(time / low)) / Math.log(high / low),
    marks: marks.filter((mark) => mark >= low && mark <= high),
  };
}

function scatter(plans, width) {
  const { survey } = report;
  const [height, left, top] = [380, 58, 22];
  const [right, bottom] = [width - 10, height - 36];
  const limit = clusterOf(plans[0]).memory;
  const fullest = Math.max(...plans.map(bytesOf));
  // A limit that is far away would squeeze all the layouts into a corner.
  const isNear = limit < 4 * fullest;
  const mostBytes = 1.06 * Math.max(fullest, isNear ? limit : fullest * 1.1);
  const x = (value) => left + ((right - left) * value) / mostBytes;
  const { y, marks } = timeAxis(plans.map((plan) => plan.seconds), top, bottom);
  const place = (plan) => ({ cx: x(bytesOf(plan)), cy: y(plan.seconds) });
  const nearest = (atX, atY) => {
    const distance = (plan) => Math.hypot(place(plan).cx - atX, place(plan).cy - atY);
    const plan = plans.reduce((one, other) => (distance(other) < distance(one) ? other : one));
    return distance(plan) < 16 ? plan : undefined;
  };

  const front = plans.filter((plan) => plan.front).sort((one, other) => bytesOf(one) - bytesOf(other));
  const limitX = isNear ? x(limit) : right;
  const ring = s("circle.ring", { r: 9 });
  const chart = s("svg", {
      id: "scatter", width, height, tabindex: 0, role: "application",
      "aria-label": "Layouts by step time and memory. The arrow keys choose one.",
      keydown: (event) => stepThrough(event, plans),
      click({ clientX, clientY, target }) {
        const origin = chart.getBoundingClientRect();
        show(report.plans[target.dataset.plan] ?? nearest(clientX - origin.left, clientY - origin.top) ?? shown);
      },
      ...tip((atX, atY) => {
        const plan = nearest(atX, atY);
        return plan && `${shortPins(plan.pins)}\n${seconds(plan.seconds)}, ${bytes(bytesOf(plan))}`;
      }),
    },
    survey.horizon && y(survey.horizon) > top + 18 && [
      s("rect.shade", { x: left, y: top, width: limitX - left, height: y(survey.horizon) - top }),
      s("text", { x: left + 6, y: top + 14 }, "slower layouts, mostly not priced"),
    ],
    rowLines(marks, y, left, right, plain(seconds)),
    columnLabels(byteTicks(mostBytes * 0.97, width / 110), x, bottom + 16, plain(bytes)),
    s("text", { x: 0, y: 11 }, "step time"),
    s("text", { x: (left + right) / 2, y: height - 2, "text-anchor": "middle" }, "memory on the fullest device"),
    s("line.limit", { x1: limitX, x2: limitX, y1: top - 6, y2: bottom }),
    s("text.bad", { x: limitX, y: 11, "text-anchor": limitX < left + 100 ? "start" : "end" },
      isNear ? `limit, ${bytes(limit)}` : `limit, ${bytes(limit)}: far to the right →`),
    front.length > 0 && s("path.curve", {
      d: front.map(place).map(({ cx, cy }, index) => (index ? `H${cx}V${cy}` : `M${cx} ${cy}`)).join("") + `H${limitX}`,
    }),
    plans.toReversed().map((plan) =>
      s(`circle.dot.${plan.role}.${plan.front ? "front" : ""}`,
        { ...place(plan), r: plan.role === "other" ? 3.5 : 5.5, "data-plan": plan.index })),
    ring);
  return { chart, mark: (plan) => Object.entries(place(plan)).forEach((entry) => ring.setAttribute(...entry)) };
}

// Layouts on the front that each need a tenth less memory than the one before.
function tradeTable(first) {
  const steps = [first];
  for (const plan of report.plans.filter((each) => each.front).sort((one, other) => bytesOf(other) - bytesOf(one)))
    if (bytesOf(plan) < 0.9 * bytesOf(steps.at(-1)) && steps.length <= MOST_TRADES) steps.push(plan);
  const mesh = (plan) => plan.pins.split(",").filter((pin) => /^(dp|tp|pp|cp|ep|zero|recompute)=(?!1$)/.test(pin)).join() || "dp=1";
  const change = (share) => (share < 0 ? "−" : "+") + percent(Math.abs(share));
  return steps.length > 1 && [
    h("h3.apart", "With less memory"),
    h("table.list",
      h("tr", h("th", "layout, in short"), h("th.number", "memory"), h("th.number", "step time")),
      steps.slice(1).map((plan) => planRow(plan,
        h("td", planButton(plan, "trade", pins(mesh(plan)))),
        h("td.number", bytes(bytesOf(plan))),
        h("td.number", change(plan.seconds / first.seconds - 1))))),
  ];
}

function drawPicked(plan) {
  const [first] = report.plans;
  fill(byId("picked"), plan === first
    ? [h("p.quiet", "Click a dot or a row, or use the arrow keys on the chart, to see a layout and how it differs."), tradeTable(first)]
    : [
        h("h3", ROLES[plan.role]),
        pins(plan.pins),
        h("p", prose(plan.why)),
        plan.training && h("p", prose(plan.training)),
        termTable(plan, first),
      ]);
}

// Returns what marks a plan as the one that is shown.
function drawLayouts() {
  const { plans, survey } = report;
  const withRole = (...roles) => plans.filter((plan) => roles.includes(plan.role));
  const list = (title, some) => some.length > 0 && [h("h3.apart", title), planTable(some, "rival", true)];
  const byTime = plans.toSorted((one, other) => one.seconds - other.seconds);
  const all = h("details", {
    // Hundreds of rows are built only for those who ask.
    toggle: () => all.children.length > 1 || all.append(planTable(byTime, "all", false)),
  }, h("summary", `All ${counted(plans.length, "layout")} as a table`));

  const holder = h("div");
  byId("layouts").hidden = false;
  fill(byId("layouts"),
    h("h2", "Time against memory"),
    h("p.quiet", survey.text),
    h("div.columns", holder, h("div", { id: "picked" })),
    list("Against your layout", withRole("against")),
    list("Why the runners-up lost", withRole("runner-up")),
    list("The fastest that fit", withRole("rival")),
    all);
  const least = byTime[0].seconds;
  const near = plans.filter((plan) => plan.role !== "other" || plan.seconds < 1.5 * least);
  const views = [["all", plans], ["near the best", near]];
  const names = { best: "recommended", estimate: "estimated", closest: "closest", against: "--against", "runner-up": "runners-up", rival: "fastest", other: "others" };
  let mark;
  function view(index) {
    const drawn = scatter(views[index][1], holder.clientWidth);
    fill(holder, drawn.chart, h("div.row",
      legend(Object.entries(names).filter(([role]) => withRole(role).length > 0)),
      plans.length > 2 * near.length && h("div.end", tabs("view", views.map(([words]) => words), index, view))));
    (mark = drawn.mark)(shown ?? plans[0]);
  }
  view(0);
  return (plan) => {
    mark(plan);
    drawPicked(plan);
  };
}
