"use strict";

const sides = JSON.parse(document.getElementById("data").textContent);
const last = Math.max(...sides.map((side) => side.frames.length)) - 1;
const isDifference = sides.length > 1;
const STEPS_SHOWN = isDifference ? 13 : 29;
const REQUESTS_SHOWN = 40;
const COLUMNS_SHOWN = 40;
const BLOCKS_SHOWN = 240;
const PAGE = 20;
const SIGNS = { refused: "!", preempted: "P", loading: "L", sending: "S" };
let current = last;

// Strings become text nodes, so nothing from a scenario or an engine is ever parsed as HTML.
function element(tag, classes, ...children) {
  const node = document.createElement(tag);
  node.className = [classes].flat().filter(Boolean).join(" ");
  node.append(...children.filter((child) => child !== null));
  return node;
}

const range = (from, to) => Array.from({ length: Math.max(0, to - from) }, (_, index) => from + index);
const legend = (text) => element("p", "quiet", text);

// Each request's first and last step. One that takes more input can end several times.
function lifetimes(side) {
  const lives = new Map();
  side.frames.forEach((frame, index) => {
    for (const name of frame.arrived ?? []) lives.set(name, { from: index, to: Infinity });
    for (const { request } of frame.work ?? []) if (lives.has(request)) lives.get(request).to = Infinity;
    for (const name of frame.ended ?? []) if (lives.has(name)) lives.get(name).to = index;
  });
  return lives;
}

function stateAt(side, step) {
  const state = { held: new Map(), tables: new Map(), used: new Set(), filled: new Set() };
  for (const frame of side.frames.slice(0, step + 1)) {
    if (frame.emptied) state.filled.clear();
    for (const [name, changes] of frame.held ?? []) {
      const before = state.held.get(name) ?? [];
      state.held.set(name, changes.map(([kept, added], group) => (before[group] ?? []).slice(0, kept).concat(added)));
      for (const [, added] of changes) for (const block of added) state.used.add(block);
    }
    for (const work of frame.work ?? []) enterWork(side, state, work);
  }
  return state;
}

function enterWork(side, state, work) {
  if (work.fresh || !state.tables.has(work.request)) state.tables.set(work.request, side.groups.map(() => []));
  work.groups.forEach((seen, group) => {
    const table = state.tables.get(work.request)[group];
    for (const block of seen.new ?? []) table.push(block);
    for (const block of seen.written ?? []) state.filled.add(block);
    for (const column of seen.columns ? range(seen.columns[1], seen.columns[2]) : []) {
      const isWhole = (column + 1) * side.groups[group].block <= work.start + work.count;
      if (isWhole) state.filled.add(table[column]);
      else state.filled.delete(table[column]);
    }
  });
}

function timeline(side, step, isFailing) {
  const end = Math.min(last + 1, Math.max(STEPS_SHOWN, current + Math.ceil(STEPS_SHOWN / 2)));
  const steps = range(Math.max(0, end - STEPS_SHOWN), end);
  const head = element("tr", "", element("th", "", "step"));
  for (const index of steps) {
    const cell = element("th", [index === current && "now", index === last && "bad"], `${index === last ? "✗" : ""}${index + 1}`);
    cell.scope = "col";
    cell.addEventListener("click", () => show(index));
    head.append(cell);
  }
  const alive = [...side.lives].filter(([, life]) => life.from < end && life.to >= steps[0]);
  const rows = mostTelling(alive, REQUESTS_SHOWN, side, step).map(([name, life]) => {
    const isCulprit = isFailing && name === side.place.request;
    const title = element("th", "", `${isCulprit ? "✗ " : ""}${name}`);
    title.scope = "row";
    return element("tr", "", title, ...steps.map((index) => timelineCell(side, name, life, index)));
  });
  const more = alive.length > rows.length ? ` ${alive.length - rows.length} more requests are left out.` : "";
  return [
    element("h3", "", "Tokens computed, by request and step"),
    element("div", "scroll timeline", element("table", "", head, ...rows)),
    legend(`· open, but gets nothing; ! refused blocks; P preempted; L load; S send; ■ ends; ✗ ${isDifference ? "differs" : "fails"}.${more}`),
  ];
}

function mostTelling(requests, most, side, step) {
  const working = new Set((side.frames[step].work ?? []).map((work) => work.request));
  const weight = ([name]) => 2 * (name === side.place.request) + working.has(name);
  const chosen = new Set([...requests].sort((one, other) => weight(other) - weight(one)).slice(0, most));
  return requests.filter((request) => chosen.has(request));
}

function timelineCell(side, name, life, index) {
  const frame = side.frames[index] ?? {};
  const work = frame.work?.find((each) => each.request === name);
  const signs = (frame.marks ?? []).filter(([whose]) => whose === name).map(([, mark]) => SIGNS[mark]);
  const waits = index >= life.from && index <= life.to && index < side.frames.length;
  const text = [work?.count, ...signs, frame.ended?.includes(name) ? "■" : ""].join("") || (waits ? "·" : "");
  return element("td", [work && "ran", index === current && "now", index === last && name === side.place.request && "bad"], text);
}

function blockTables(side, state, step, isFailing) {
  const works = new Map((side.frames[step].work ?? []).map((work) => [work.request, work]));
  const active = [...side.lives].filter(([name]) => works.has(name) || state.held.get(name)?.some((blocks) => blocks.length));
  const rows = mostTelling(active, 8, side, step).flatMap(([name]) =>
    side.groups.flatMap((_, group) => blockTable(side, state, name, group, works.get(name), isFailing ? side.place : {})),
  );
  const more = active.length > 8 ? ` ${active.length - 8} more requests are left out.` : "";
  return [
    element("h3", "", "Each request's blocks"),
    ...(rows.length ? rows : [element("p", "", "No request holds a block.")]),
    rows.length ? legend(`Positions over block number. A thick line marks the window that this step reads, ✎ what it writes, and – a block that is not held.${more}`) : null,
  ];
}

function blockTable(side, state, name, group, work, place) {
  const { kind, block: size, span } = side.groups[group];
  const held = state.held.get(name)?.[group] ?? [];
  const seen = work?.groups[group];
  const sent = state.tables.get(name)?.[group] ?? [];
  const hasColumns = sent.length > 0 || Boolean(seen?.columns);
  const table = hasColumns ? sent : held;
  const isCulprit = place.request === name && (place.group ?? group) === group;
  const focus = isCulprit && place.column !== null ? place.column : (seen?.columns?.[2] ?? table.length) - 1;
  const end = Math.min(Math.max(table.length, focus + 1), Math.max(COLUMNS_SHOWN, focus + 5));
  const first = Math.max(0, end - COLUMNS_SHOWN);
  const holds = new Set(held);
  const cells = range(first, end).map((column) => {
    const block = table[column];
    const isUpTo = (from) => column >= seen.columns[from] && column < seen.columns[2];
    const reads = seen && (seen.columns ? kind === "cross" || isUpTo(0) : seen.read.includes(block));
    const writes = seen && (seen.columns ? kind !== "cross" && isUpTo(1) : seen.written.includes(block));
    const isBad = isCulprit && (place.column === null ? block === place.block : column === place.column);
    const label = `${isBad ? "✗ " : ""}${holds.has(block) ? block : "–"}${writes ? " ✎" : ""}`;
    const positions = hasColumns ? `${column * size}${size > 1 ? `–${(column + 1) * size - 1}` : ""}\n` : "";
    return element("span", ["cell", holds.has(block) && "held", reads && "read", writes && "written", isBad && "bad"], positions + label);
  });
  const window = seen && kind !== "cross" ? `: reads positions ${seen.first} to ${work.start + work.count - 1}` : "";
  const slot = isCulprit && place.position !== null ? `; position ${place.position}${hasColumns ? `, in slot ${place.position % size},` : ""} is wrong` : "";
  return [
    element("p", "", element("strong", "", name), ` ${kind}${span ? `(${span})` : ""}${window}${slot}`),
    element("div", "cells table", first ? `${first} more …` : null, ...cells, end < table.length ? `… ${table.length - end} more` : null),
  ];
}

function pool(side, state, step, isFailing) {
  const owners = new Map();
  for (const [name, groups] of state.held) {
    for (const block of groups.flat()) {
      if (!owners.has(block)) owners.set(block, []);
      owners.get(block).push(name);
    }
  }
  const culprit = isFailing ? side.place.block : null;
  const known = [...new Set([...side.reserved, ...range(0, Math.min(side.pool, 16)), ...state.used].reverse())];
  const chosen = new Set([culprit ?? known[0], ...known.filter((block) => owners.has(block)), ...known]);
  const blocks = [...chosen].slice(0, BLOCKS_SHOWN).sort((one, other) => one - other);
  const cells = blocks.map((block) => {
    const names = owners.get(block);
    const isCached = !names && side.caches && state.filled.has(block);
    const owner = names && (names.length > 2 ? `${names[0]} +${names.length - 1}` : names.join(" "));
    const what = owner ?? (side.reserved.includes(block) ? "reserved" : isCached ? "cached" : "free");
    const classes = ["cell", names && "held", isCached && "cached", block === culprit && "bad"];
    return element("span", classes, `${block === culprit ? "✗ " : ""}${block}\n${what}`);
  });
  const free = side.frames.slice(0, step + 1).findLast((frame) => "free" in frame)?.free;
  const more = side.pool > blocks.length ? `… ${side.pool - blocks.length} more` : null;
  return [
    element("h3", "", `The pool: ${side.pool} blocks, ${owners.size} held${free === undefined ? "" : `, ${free} free`}`),
    element("div", "cells pool", ...cells, more),
    legend(`Block number over its owners.${side.caches ? " A cached block is free, and still has KV that a later request could hit." : ""}`),
  ];
}

function panel(side) {
  const heading = [isDifference ? element("h2", "", side.engine) : null, side.note ? element("p", "failure", side.note) : null];
  if (!side.frames.length) return element("section", "", ...heading);
  const step = Math.min(current, side.frames.length - 1);
  const frame = side.frames[current] ?? { text: "this engine has taken no such step" };
  const isFailing = current === last;
  const lines = [...(frame.before ?? []), ...(frame.text ? [`step ${current + 1}: ${frame.text}`] : []), ...(frame.after ?? [])];
  const story = element("div", ["story scroll", isFailing && "failure"], ...lines.map((line) => element("div", "", line)));
  const state = stateAt(side, step);
  const blocks = side.isTooLarge
    ? [legend("This trace has too many blocks to show.")]
    : [...blockTables(side, state, step, isFailing), ...pool(side, state, step, isFailing)];
  return element("section", "", ...heading, ...timeline(side, step, isFailing), story, ...blocks);
}

function show(step) {
  current = Math.max(0, Math.min(last, step));
  document.getElementById("slider").value = current + 1;
  const mark = current < last ? "" : isDifference ? ": they differ" : ": it fails";
  document.getElementById("position").textContent = `Step ${current + 1} of ${last + 1}${mark}`;
  document.getElementById("sides").replaceChildren(...sides.map(panel));
  for (const now of document.querySelectorAll("th.now")) {
    const box = now.closest(".scroll");
    box.scrollLeft = now.offsetLeft + 2 * now.offsetWidth - box.clientWidth;
  }
}

for (const side of sides) {
  side.lives = lifetimes(side);
  side.isTooLarge = side.frames.some((frame) => frame.work?.some((work) => !work.groups.length));
}
const moves = new Map(Object.entries({ ArrowLeft: -1, ArrowRight: 1, PageUp: -PAGE, PageDown: PAGE, Home: -Infinity, End: Infinity }));
document.addEventListener("keydown", (event) => {
  if (!moves.has(event.key) || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  show(current + moves.get(event.key));
});
document.getElementById("slider").max = last + 1;
document.getElementById("slider").addEventListener("input", (event) => show(event.target.valueAsNumber - 1));
document.getElementById("previous").addEventListener("click", () => show(current - 1));
document.getElementById("next").addEventListener("click", () => show(current + 1));
document.getElementById("failing").addEventListener("click", () => show(last));
show(last);
