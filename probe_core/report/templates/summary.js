// The first screen: the verdict, the culprits and what was not checked. And the last: notes, nights and environments.

const FIRST_FEW = 3;
const CAUSES = {
  kernel: "Faulty kernel",
  nonfinite: "NaN or Inf",
  received: "Began elsewhere",
  argument: "Different argument",
  weight: "Different weights",
  data: "Different data",
  random: "Different random draws",
  program: "Different program",
  shape: "Wrong at some size",
};

/** A list that shows its first items, and the rest on demand. */
function few(items, first = FIRST_FEW) {
  if (items.length <= first + 1) return items;
  return [items.slice(0, first), el("details.more", el("summary", `${count(items.length - first)} more`), items.slice(first))];
}

function header({ verdict, name, culprits, trend }) {
  const headline = {
    pass: "No fault in what was checked",
    fail: counted(culprits.length, "culprit"),
    incomplete: "The checks could not be completed",
  }[verdict];
  const night = ({ time, verdict, culprits }) =>
    el(`i.${tone(verdict)}`, { title: [`${moment(time)}: ${verdict}`, ...culprits].join("\n") });
  return el(
    `header.${tone(verdict)}`,
    el("strong.badge", verdict.toUpperCase()),
    el("", el("h1", headline), el(".quiet", [name, trend.length && moment(trend.at(-1).time)].filter(Boolean).join(" · "))),
    trend.length > 1 &&
      el("a.trend", { href: "#nights" }, el("", trend.slice(-30).map(night)), `last ${Math.min(trend.length, 30)} runs`),
  );
}

function culpritCard(culprit, index, result) {
  const { cause, status, since, source, phase, step, rank, calls, checks, reproducer, error_map: map } = culprit;
  const runner = reproducer?.endsWith(".py") ? ["python"] : ["probe", "cases", "run", "--out", "rerun"];
  const age = result.trend.length > 1 && status && (status === "known" && since ? `known since ${moment(since)}` : status);
  const body = () => [
    el("p.why", culprit.why),
    facts([
      ["Source", source ? el("code", source) : "not recorded"],
      ["First seen", `${phase} pass of step ${step}, rank ${rank}`.replace("optimizer pass", "optimizer")],
      ["Evidence", `${counted(calls, "failing call")}, by ${checks.map(spaced).join(", ")}`],
      ["Reproducer", reproducer && [command([...runner, reproducer]), el("span.quiet", " in this report's folder")]],
    ]),
    map && errorMap(map),
  ];
  const card = el(
    "details.card.culprit",
    el(
      "summary",
      el("h2", culprit.op && [el("code", culprit.op), el("span.quiet", " in ")], el("code", moduleName(culprit.module))),
      el("span.tag", CAUSES[cause] ?? cause),
      age && el(`span.tag.${status}`, age),
    ),
  );
  const draw = () => card.children.length === 1 && card.append(el("", body()));
  card.ontoggle = draw;
  if ((card.open = index === 0)) draw();
  return card;
}

function verdictCard({ verdict, checks, waived, not_run: left }) {
  const total = (field) => Object.values(checks).reduce((sum, check) => sum + check[field], 0);
  const [ran, absent] = [checks, left].map((named) => Object.keys(named).map(spaced));
  const judged = `${counted(ran.length, "check")} judged ${counted(total("checked"), "call")}, and left ${count(total("unchecked"))} unchecked.`;
  const but = waived.length ? `, apart from ${counted(waived.length, "waived fault")}` : "";
  const problems = new Set(Object.values(checks).flatMap((check) => check.problems));
  return el(
    `.card.outcome.${tone(verdict)}`,
    el("h2", verdict === "pass" ? `No operator or module is to blame${but}` : "This is not a pass"),
    el("p.why", judged, absent.length > 0 && ` Not run: ${absent.join(", ")}.`),
    few([...problems].map((problem) => el("pre.problem", problem))),
  );
}

function coverage({ checks, culprits, not_run: left }) {
  const entry = ([name, { verdict, checked, failed, unchecked, reasons, problems }]) => {
    const part = (kind, size) => size > 0 && el(`i.${kind}`, { style: `flex-grow: ${size}` });
    const reason = ([text, calls]) => el("p.reason", el("b", `${count(calls)} not checked: `), text);
    return el(
      ".check",
      el(".line", el("b", spaced(name)), verdictLabel(verdict)),
      el(".bar", part("pass", checked - failed), part("fail", failed), part("unchecked", unchecked)),
      el(".quiet", `${count(checked)} checked, ${count(failed)} failed, ${count(unchecked)} not checked`),
      culprits.length > 0 && few(problems.map((problem) => el("pre.problem", problem)), 1),
      few(Object.entries(reasons).map(reason), 2),
    );
  };
  const absent = ([name, reason]) =>
    el(".check", el(".line", el("b", spaced(name)), el("span.verdict.unchecked", "not run")), el(".bar"), el(".quiet", prose(reason)));
  const entries = [Object.entries(checks).map(entry), Object.entries(left).map(absent)];
  return el("section.card.coverage", el("h3", "Checked, and not checked"), entries);
}

function listCard(kind, heading, items, first) {
  return items.length > 0 && el(`section.card.${kind}`, el("h3", heading), few(items.map((item) => el("p", item)), first));
}

function createStepsCard({ steps }) {
  return listCard("steps", "Checked steps", steps.map(({ title, description }) => [el("b", title), `: ${description}`]));
}

function changesCard({ verdict, last_pass: since, changes }) {
  const change = ({ name, before, after }) => [el("b", name), " ", el("code", before ?? "unset"), " → ", el("code", after ?? "unset")];
  const items = changes.length ? changes.map(change) : ["No recorded version or switch."];
  return since && verdict !== "pass" && listCard("changes", `Changed since the pass of ${moment(since)}`, items);
}

function answer(result) {
  const { culprits, fixed, waived } = result;
  const waiver = (one) => [el("b", titleOf(one)), `, until ${one.until}: ${one.reason}`, el(".quiet", one.why)];
  return el(
    ".answer",
    el(
      ".stack",
      culprits.length ? few(culprits.map((culprit, index) => culpritCard(culprit, index, result)), 5) : verdictCard(result),
      listCard("fixed", "Fixed", fixed.map((one) => [el("b", titleOf(one)), one.since && `, first seen ${moment(one.since)}`])),
      listCard("waived", "Waived", waived.map(waiver)),
      listCard("notes", "Notes", result.notes.map(prose), 2),
    ),
    el(".stack", coverage(result), createStepsCard(result), changesCard(result)),
  );
}

function plainTable(headings, rows) {
  return el(".scroll", el("table", el("thead", el("tr", headings.map((heading) => el("th", heading)))), el("tbody", rows)));
}

function nights({ trend }) {
  const most = Math.max(1, ...trend.map((night) => night.failed));
  const row = ({ time, verdict, checked, failed, culprits }) =>
    el(
      "tr",
      [moment(time), verdictLabel(verdict), count(checked)].map((value) => el("td", value)),
      el("td", failed > 0 && el("i.amount", { style: `width: ${(60 * failed) / most}px` }), count(failed)),
      el("td.wraps", culprits.join("; ")),
    );
  const table = plainTable(["run", "verdict", "checked", "failed", "culprits"], trend.map(row).reverse());
  return trend.length > 1 && el("section.card", { id: "nights" }, el("h3", "Night after night"), table);
}

function environments({ environments }) {
  const sides = Object.keys(environments);
  const shown = (value) => (typeof value === "string" ? value : (JSON.stringify(value) ?? ""));
  const names = new Set(sides.flatMap((side) => Object.keys(environments[side])));
  const entries = [...names].map((name) => [name, ...sides.map((side) => shown(environments[side][name]))]);
  const differs = ([, ...values]) => new Set(values).size > 1;
  const differing = entries.filter(differs);
  const row = (entry) => el(differs(entry) ? "tr.differs" : "tr", entry.map((value) => el("td.wraps", value)));
  const heading = sides.length > 1 ? `Environments: ${counted(differing.length, "difference")}` : "Environment";
  const table = plainTable(["", ...sides], [...differing, ...entries.filter((entry) => !differs(entry))].map(row));
  return names.size > 0 && el("details.card.environments", { open: differing.length > 0 }, el("summary", el("h3", heading)), table);
}
