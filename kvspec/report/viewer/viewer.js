"use strict";

// `marked` has the first step of the failure, the cycle or the difference, and the step after its last.
const { sides, marked, kind: markedAs } = JSON.parse(document.getElementById("data").textContent);
const last = Math.max(...sides.map((side) => side.frames.length)) - 1;
const STEPS_SHOWN = sides.length > 1 ? 13 : 29;
const REQUESTS_SHOWN = 40;
const COLUMNS_SHOWN = 40;
const BLOCKS_SHOWN = 240;
const PAGE = 20;
const SIGNS = { refused: "!", preempted: "P", loading: "L", sending: "S", wrote: "✎" };
const MARK = {
  failure: { sign: "✗", legend: "✗ fails", position: "it fails" },
  difference: { sign: "≠", legend: "≠ they differ", position: "they differ" },
  cycle: { sign: "↻", legend: "↻ the cycle, with a dashed line before each further lap", position: "in the cycle" },
}[markedAs];
let current = 0;
let addressTimer;

// Strings become text nodes, so nothing from a scenario or an engine is ever parsed as HTML.
function element(tag, classes, ...children) {
  const node = document.createElement(tag);
  node.className = [classes].flat().filter(Boolean).join(" ");
  node.append(...children.filter((child) => child !== null));
  return node;
}

const range = (from, to) => Array.from({ length: Math.max(0, to - from) }, (_, index) => from + index);
const legend = (text) => element("p", "quiet", text);
const isMarked = (step) => step >= marked[0] && step < marked[1];
const isRepeat = (step) => markedAs === "cycle" && step >= marked[1];
const beginsLap = (step) => isRepeat(step) && (step - marked[0]) % (marked[1] - marked[0]) === 0;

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
  const state = { held: new Map(), tables: new Map(), used: new Set(), cached: new Set() };
  for (const frame of side.frames.slice(0, step + 1)) {
    for (const [block, isCached] of frame.cached ?? []) {
      state.used.add(block);
      if (isCached) state.cached.add(block);
      else state.cached.delete(block);
    }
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
  work.groups.forEach((use, group) => {
    for (const block of use.new ?? []) state.tables.get(work.request)[group].push(block);
  });
}

function timeline(side, step, isFailing) {
  const end = Math.min(last + 1, Math.max(STEPS_SHOWN, current + Math.ceil(STEPS_SHOWN / 2)));
  const steps = range(Math.max(0, end - STEPS_SHOWN), end);
  const head = element("tr", "", element("th", "", "step"));
  for (const index of steps) {
    const link = element("a", "", `${isMarked(index) ? MARK.sign : ""}${index + 1}`);
    link.href = `#step-${index + 1}`;
    const cell = element("th", [index === current && "now", isMarked(index) && "bad", beginsLap(index) && "lap"], link);
    cell.scope = "col";
    head.append(cell);
  }
  const alive = [...side.lives].filter(([, life]) => life.from < end && life.to >= steps[0]);
  const rows = mostTelling(alive, REQUESTS_SHOWN, side, step).map(([name, life]) => {
    const isCulprit = isFailing && name === side.place.request;
    const title = element("th", "", `${isCulprit ? "✗ " : ""}${name}`);
    title.scope = "row";
    title.title = name;
    return element("tr", "", title, ...steps.map((index) => timelineCell(side, name, life, index)));
  });
  const more = alive.length > rows.length ? ` ${alive.length - rows.length} more requests are left out.` : "";
  return [
    element("h3", "", "Tokens computed, by request and step"),
    element("div", "scroll timeline", element("table", "", head, ...rows)),
    legend(`· open, but gets nothing; ! refused blocks; P preempted; L load; S send; ■ ends${side.hasWriter ? "; ✎ writes the wrong block" : ""}${marked[1] ? `; ${MARK.legend}` : ""}.${more}`),
  ];
}

function mostTelling(requests, most, side, step) {
  const working = new Set((side.frames[step].work ?? []).map((work) => work.request));
  const weight = ([name]) => 2 * (name === side.place.request) + working.has(name);
  const chosen = new Set([...requests].sort((one, other) => weight(other) - weight(one)).slice(0, most));
  return requests.filter((request) => chosen.has(request));
}

function doings(side, name, index) {
  const frame = side.frames[index] ?? {};
  const work = frame.work?.find((each) => each.request === name);
  const signs = (frame.marks ?? []).filter(([whose]) => whose === name).map(([, mark]) => SIGNS[mark]);
  return { start: work?.start, text: [work?.count, ...signs, frame.ended?.includes(name) ? "■" : ""].join("") };
}

function timelineCell(side, name, life, index) {
  const { start, text } = doings(side, name, index);
  const waits = index >= life.from && index <= life.to && index < side.frames.length;
  const differs = sides.map((each) => doings(each, name, index)).some((other) => other.start !== start || other.text !== text);
  const isBad = isMarked(index) && (differs || name === side.place.request || (markedAs === "cycle" && text));
  const classes = [start !== undefined && "ran", index === current && "now", isBad && "bad", beginsLap(index) && "lap"];
  return element("td", classes, text || (waits ? "·" : ""));
}

const isWatched = (side, block) => block === side.place.block && !side.reserved.includes(block);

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
    rows.length ? legend(`Positions over block number. A thick line marks what this step reads, ✎ what it writes, "hit" what it found in the prefix cache, and – a block that is not held.${more}`) : null,
  ];
}

function blockTable(side, state, name, group, work, place) {
  const { kind, block: size, span } = side.groups[group];
  const held = state.held.get(name)?.[group] ?? [];
  const use = work?.groups[group];
  const sent = state.tables.get(name)?.[group] ?? [];
  const hasColumns = sent.length > 0 || Boolean(use?.read);
  const table = hasColumns ? sent : held;
  const isCulprit = place.request === name && (place.group ?? group) === group;
  const focus = isCulprit && place.column !== null ? place.column : (use?.written?.at(-1) ?? table.length - 1);
  const end = Math.min(Math.max(table.length, focus + 1), Math.max(COLUMNS_SHOWN, focus + 5));
  const first = Math.max(0, end - COLUMNS_SHOWN);
  const holds = new Set(held);
  const cells = range(first, end).map((column) => {
    const block = table[column];
    const reads = use && (use.read ? column >= use.read[0] && column < use.read[1] : use.blocksRead.includes(block));
    const writes = use && (use.read ? use.written.includes(column) : use.blocksWritten.includes(block));
    const isBad = isCulprit && (place.column === null ? block === place.block : column === place.column);
    const label = `${isBad ? "✗ " : ""}${holds.has(block) ? block : "–"}${use?.hits?.includes(column) ? " hit" : ""}${writes ? " ✎" : ""}`;
    // Without a prefix cache, Mamba's columns are its running state and its drafts', and stand for no positions.
    const hasPositions = hasColumns && (kind !== "mamba" || side.caches);
    const positions = hasPositions ? `${column * size}${size > 1 ? `–${(column + 1) * size - 1}` : ""}\n` : "";
    const classes = ["cell", holds.has(block) && "held", reads && "read", writes && "written", isBad && "bad"];
    return element("span", [...classes, isWatched(side, block) && "watched"], positions + label);
  });
  const slot = isCulprit && place.position !== null ? `; position ${place.position}${hasColumns ? `, in slot ${place.position % size},` : ""} is wrong` : "";
  return [
    element("p", "", element("strong", "", name), ` ${kind}${span ? `(${span})` : ""}${use ? `: ${use.does}` : ""}${slot}`),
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
  const chosen = new Set([side.place.block ?? known[0], ...known.filter((block) => owners.has(block)), ...known]);
  const blocks = [...chosen].slice(0, BLOCKS_SHOWN).sort((one, other) => one - other);
  const cells = blocks.map((block) => {
    const names = owners.get(block);
    const isCached = !names && state.cached.has(block);
    const owner = names && (names.length > 2 ? `${names[0]} +${names.length - 1}` : names.join(" "));
    const what = owner ?? (side.reserved.includes(block) ? "reserved" : isCached ? "cached" : "free");
    const classes = ["cell", names && "held", isCached && "cached", isWatched(side, block) && "watched", block === culprit && "bad"];
    return element("span", classes, `${block === culprit ? "✗ " : ""}${block}\n${what}`);
  });
  const free = side.frames.slice(0, step + 1).findLast((frame) => "free" in frame)?.free;
  const more = side.pool > blocks.length ? `… ${side.pool - blocks.length} more` : null;
  return [
    element("h3", "", `The pool: ${side.pool} blocks, ${owners.size} held${free === undefined ? "" : `, ${free} free`}`),
    element("div", "cells pool", ...cells, more),
    legend(`Block number over its owners.${side.caches ? " One that nobody holds is drawn as cached if it was filled, or is hit later." : ""}`),
  ];
}

function panel(side) {
  const step = Math.min(current, side.frames.length - 1);
  const frame = side.frames[current] ?? { text: "this engine has taken no such step" };
  const isFailing = isMarked(current);
  const lines = [...(frame.before ?? []), ...(frame.text ? [`step ${current + 1}: ${frame.text}`] : []), ...(frame.after ?? [])];
  const story = element("div", ["story scroll", isFailing && "failure"], ...lines.map((line) => element("div", "", line)));
  const state = stateAt(side, step);
  const blocks = side.isTooLarge
    ? [legend("This trace has too many blocks to show.")]
    : [...blockTables(side, state, step, isFailing), ...pool(side, state, step, isFailing)];
  return element("section", "", side.engine ? element("h2", "", side.engine) : null, ...timeline(side, step, isFailing), story, ...blocks);
}

function show(step) {
  current = Math.max(0, Math.min(last, step));
  document.getElementById("slider").value = current + 1;
  const lap = Math.floor((current - marked[0]) / (marked[1] - marked[0])) + 1;
  const mark = isMarked(current) ? `: ${MARK.position}` : isRepeat(current) ? `: lap ${lap} of the cycle` : "";
  document.getElementById("position").textContent = `Step ${current + 1} of ${last + 1}${mark}`;
  const main = document.getElementById("sides");
  // If the page got shorter the browser would scroll, and take the buttons from under the pointer.
  main.style.minHeight = `${main.offsetHeight}px`;
  main.replaceChildren(...sides.map(panel));
  for (const now of document.querySelectorAll("th.now")) {
    const box = now.closest(".scroll");
    const names = box.querySelector("th").offsetWidth;
    box.scrollLeft = now.offsetLeft - box.offsetLeft - (box.clientWidth + names - now.offsetWidth) / 2;
  }
}

function move(step) {
  show(step);
  // Browsers limit how often an address may change, and a held key is faster than that.
  clearTimeout(addressTimer);
  addressTimer = setTimeout(() => history.replaceState(null, "", `#step-${current + 1}`), 100);
}

function followAddress() {
  const step = location.hash.match(/^#step-(\d+)$/)?.[1];
  clearTimeout(addressTimer);
  show(step ? step - 1 : marked[0]);
  if (step) document.getElementById("sides").scrollIntoView({ block: "nearest" });
}

for (const side of sides) {
  side.lives = lifetimes(side);
  side.hasWriter = side.frames.some((frame) => frame.marks?.some(([, mark]) => mark === "wrote"));
}
const moves = new Map(Object.entries({ ArrowLeft: -1, ArrowRight: 1, PageUp: -PAGE, PageDown: PAGE, Home: -Infinity, End: Infinity }));
document.addEventListener("keydown", (event) => {
  if (!moves.has(event.key) || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  move(current + moves.get(event.key));
});
document.getElementById("slider").max = last + 1;
document.getElementById("slider").addEventListener("input", (event) => move(event.target.valueAsNumber - 1));
document.getElementById("previous").addEventListener("click", () => move(current - 1));
document.getElementById("next").addEventListener("click", () => move(current + 1));
document.getElementById("failing")?.addEventListener("click", () => move(marked[0]));
window.addEventListener("hashchange", followAddress);
followAddress();
