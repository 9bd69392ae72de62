// The page: what the user has chosen, and a loop that asks for that and shows it.
// Each answer is complete, so nothing piles up in a slow browser and nothing needs mending after an outage.

import * as plots from "./plots.js";
import { age, badge, byId, count, duration, fill, make, number, rate, withMargin, write } from "./text.js";

const REFRESH_MS = 200;
const PATIENCE_MS = 4000;
const STATUSES = ["ok", "warming_up", "unexcited", "misfit", "frozen", "stale"];
const PARTS = ["member", "output", "page", "compared"];

let status = "";
let paused = false;
let drawn = null; // The choice that the plots show.
let wake = () => {};

// The choice lives in the address, so that it can be bookmarked.
const choice = () => new URLSearchParams(location.hash.slice(1));

function choose(changes) {
  location.hash = new URLSearchParams({ ...Object.fromEntries(choice()), ...changes });
}

function linkTo(name) {
  return `#${new URLSearchParams({ name, span: byId("span").value })}`;
}

function pause(wanted) {
  paused = wanted;
  byId("pause").ariaPressed = String(paused);
  write(byId("pause"), paused ? "Resume" : "Pause");
}

function showLink(link, alarm) {
  document.body.classList.toggle("lost", Boolean(alarm));
  write(byId("link"), link);
  write(byId("alarm"), alarm);
  byId("alarm").hidden = !alarm;
}

function showServer({ endpoint, problem, silence }) {
  write(byId("endpoint"), endpoint);
  if (!problem) return showLink(silence === null ? "connecting" : "live", "");
  const what = silence === null ? "No server yet" : `Server lost: all of this is ${duration(silence)} old`;
  showLink("no server", `${what}. Still trying. (${problem})`);
}

function showFleet({ rows, counts, total, matching }, chosen) {
  fill(byId("counts"), STATUSES, () => make("button"), (chip, kind) => {
    badge(chip, kind, `${count(counts[kind] ?? 0)} ${kind}`);
    chip.hidden = !counts[kind] && kind !== status;
    chip.ariaPressed = String(kind === status);
    chip.onclick = () => {
      status = kind === status ? "" : kind;
      wake();
    };
  });
  const newRow = () => make("tr", "", make("td", "", make("a")), make("td", "", make("span")), make("td"), make("td"));
  fill(byId("rows"), rows, newRow, (line, row) => {
    const [name, state, speed, since] = line.children;
    write(name.firstChild, row.name);
    name.title = row.name;
    name.firstChild.href = linkTo(row.name);
    const some = row.members && Object.keys(row.members).length > 1 ? `${row.members[row.status]} ` : "";
    badge(state.firstChild, row.stale ? "stale" : row.status, row.stale ? "stale" : some + row.status);
    write(speed, rate(row.rate));
    write(since, age(row));
    line.classList.toggle("chosen", row.name === chosen);
    line.onclick = () => (location.hash = linkTo(row.name));
  });
  const cut = matching > rows.length ? ` The first ${rows.length} are listed.` : "";
  const found = matching < total ? `${count(matching)} of ` : "";
  write(byId("shown"), `${found}${count(total)} estimator${total === 1 ? "" : "s"}.${cut}`);
}

function offer(id, labels, chosen) {
  const select = byId(id);
  fill(select, labels, () => make("option"), (option, label, index) => {
    write(option, label);
    option.value = index;
  });
  if (select !== document.activeElement) select.value = chosen;
  (select.closest("label") ?? select).hidden = labels.length < 2 && id !== "compared";
}

function showControls({ part, outputs, pages, bank }) {
  offer("output", Array.from({ length: outputs }, (_, index) => String(index)), part.output);
  offer("page", pages, part.page);
  const member = byId("member");
  member.parentElement.hidden = !bank;
  if (!bank) return;
  member.max = bank.count - 1;
  if (member !== document.activeElement) member.value = part.member;
  offer("compared", bank.names, bank.compared);
  const chips = bank.more ? [...bank.troubled, [null, ""]] : bank.troubled;
  fill(byId("troubled"), chips, () => make("button"), (chip, [index, kind]) => {
    badge(chip, kind, index === null ? `${count(bank.more)} more` : `#${index} ${kind}`);
    chip.disabled = index === null;
    chip.onclick = () => choose({ member: index });
  });
}

function showFacts(row, { facts, bank }) {
  const shown = [
    [bank ? "Most samples" : "Samples", count(row.k)],
    ["Rate", rate(row.rate)],
    ["Noise σ", number(facts.noise)],
    ["Forgetting", facts.forgetting === null ? "–" : String(Number(facts.forgetting.toFixed(7)))],
    ["Memory", number(facts.memory)],
    [bank ? "Bank's changes" : "Changes", count(facts.changes)],
    [bank ? "Bank's resets" : "Resets", count(facts.resets)],
    ["Outliers", count(facts.outliers)],
    ["Rejected", count(facts.rejected)],
  ];
  fill(byId("facts"), shown, () => make("div", "", make("dt"), make("dd")), (fact, [label, value]) => {
    write(fact.firstChild, label);
    write(fact.lastChild, value);
  });
}

function showDerived({ derived }) {
  const text = ({ value, margin }) => {
    if (value === null) return "none";
    return margin === 0 ? number(value, 4) : withMargin(value, margin);
  };
  const newQuantity = () => make("div", "", make("dt"), make("dd"), make("dd", "trusted quiet"));
  byId("derived").hidden = !derived.length;
  fill(byId("derived"), derived, newQuantity, ({ children: [name, now, trusted] }, quantity) => {
    write(name, quantity.name);
    write(now, text(quantity));
    write(trusted, `trusted: ${quantity.trusted ? text(quantity.trusted) : "none yet"}`);
  });
}

function whyEmpty({ row, fault, fleet, silence }, name) {
  if (silence === null) return "";
  if (row) return fault ? `${name} can't be followed: ${fault}` : `Subscribing to ${name}…`;
  return name ? `The server has no estimator named ${name}.` : fleet.total ? "" : "The server has no estimators yet.";
}

function showEstimator(state, asked) {
  const { row, detail, fault, problem } = state;
  byId("detail").hidden = !detail;
  byId("empty").hidden = Boolean(detail);
  if (!detail) return write(byId("empty"), whyEmpty(state, asked.get("name")));
  write(byId("name"), row.name);
  write(byId("model"), row.model.toUpperCase() + (detail.bank ? `, a bank of ${count(detail.bank.count)}` : ""));
  badge(byId("status"), detail.status);
  const trouble = fault ? `Not updating: ${fault}` : row.stale ? `Stale: no sample for ${age(row)}.` : "";
  write(byId("stale"), trouble);
  byId("stale").hidden = !trouble || Boolean(problem);
  document.body.classList.toggle("stale-estimate", Boolean(trouble));
  fill(byId("notes"), detail.notes, () => make("p"), write);
  showFacts(row, detail);
  showDerived(detail);
  showControls(detail);
  // With the server lost, the plots stay as they were instead of scrolling away.
  if ((paused || problem) && drawn === String(asked)) return;
  drawn = String(asked);
  byId("span").value = asked.get("span") ?? byId("span").options[0].value;
  plots.draw(detail, Number(byId("span").value));
}

async function refresh() {
  const asked = choice();
  const query = new URLSearchParams([...asked, ["filter", byId("filter").value], ["status", status]]);
  const reply = await fetch(`state?${query}`, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (!reply.ok) return showLink("refused", `The dashboard refused this address: ${await reply.text()}`);
  const state = await reply.json();
  await plots.load();
  const name = asked.get("name");
  if (!choice().has("name") && state.fleet.rows.length) location.replace(linkTo(state.fleet.rows[0].name));
  showServer(state);
  showFleet(state.fleet, name);
  showEstimator(state, asked);
  document.title = `${state.problem ? "LOST · " : state.row?.stale ? "STALE · " : ""}${name ?? "rls-service"}`;
}

for (const id of [...PARTS, "span"]) byId(id).onchange = () => choose({ [id]: byId(id).value || 0 });
byId("filter").oninput = () => wake();
byId("pause").onclick = () => pause(!paused);
// Panning or zooming would otherwise be undone by the next refresh.
const pauseOnDrag = (event) => event.buttons && event.pointerType === "mouse" && pause(true);
byId("over-time").addEventListener("pointermove", pauseOnDrag, { capture: true });
onhashchange = () => {
  pause(false);
  wake();
};

for (;;) {
  const started = performance.now();
  try {
    await refresh();
  } catch (error) {
    showLink("no dashboard", `The dashboard does not answer: all of this is old. Still trying. (${error.message})`);
    document.title = "LOST · rls-service";
  }
  await new Promise((resolve) => {
    wake = resolve;
    setTimeout(resolve, Math.max(REFRESH_MS / 2, started + REFRESH_MS - performance.now()));
  });
}
