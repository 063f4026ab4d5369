/** Runs in the browser. Every page and action works without it; it adds the live parts. */
export const SCRIPT: string = `
const root = document.documentElement;
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const one = (selector) => document.querySelector(selector);
const parts = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
const clock = new Intl.DateTimeFormat(undefined, parts);
const clockWithYear = new Intl.DateTimeFormat(undefined, { ...parts, year: "numeric" });

function showLocalTimes(within) {
  for (const time of all("time[data-local]", within)) {
    const date = new Date(time.dateTime);
    const thisYear = date.getFullYear() === new Date().getFullYear();
    time.textContent = (thisYear ? clock : clockWithYear).format(date);
  }
}

// Changes only what differs, so that focus, scroll positions and open sections stay.
function patch(node, fresh) {
  if (node.nodeName !== fresh.nodeName) return node.replaceWith(fresh);
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.data !== fresh.data) node.data = fresh.data;
    return;
  }
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === node.getAttribute(name)) continue;
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  const [old, next] = [[...node.childNodes], [...fresh.childNodes]];
  next.forEach((child, index) => (old[index] ? patch(old[index], child) : node.append(child)));
  for (const extra of old.slice(next.length)) extra.remove();
}

let aimedAt = -Infinity;
addEventListener("pointermove", ({ target }) => {
  if (target.closest?.("main button")) aimedAt = performance.now();
});

// The page is not refreshed while someone reads a chart, selects text or is about to press a button.
const isBusy = () => one(".read") || !getSelection().isCollapsed || performance.now() - aimedAt < 3000;

async function refresh() {
  const started = performance.now();
  if (!document.hidden && one("#live").ariaPressed === "true" && !isBusy()) {
    try {
      const response = await fetch(location.href, { redirect: "error", signal: AbortSignal.timeout(30000) });
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      const main = page.querySelector("main#main");
      if (!main || response.status >= 500) throw new Error("No page came back.");
      showLocalTimes(main);
      if (!isBusy()) patch(one("main"), main);
      one("#stale").hidden = true;
      if (!page.querySelector("#live")) return one("#live").remove();
    } catch {
      one("#stale").hidden = false;
    }
  }
  // The slower the answer, the longer the wait, so that open pages do not overload the database.
  setTimeout(refresh, Math.min(30000, Math.max(3000, 10 * (performance.now() - started))));
}

function readPoint(chart, point) {
  chart.querySelector(".read")?.classList.remove("read");
  point?.classList.add("read");
  chart.querySelector("output").textContent = point
    ? clock.format(Number(point.dataset.at)) + " · " + point.dataset.text
    : "";
}

function setUpChart(plot) {
  const chart = plot.closest(".chart");
  plot.addEventListener("pointermove", ({ target }) => readPoint(chart, target.closest("[data-at]")));
  plot.addEventListener("pointerleave", () => readPoint(chart));
  plot.addEventListener("blur", () => readPoint(chart));
  plot.addEventListener("keydown", (event) => {
    const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!move) return;
    event.preventDefault();
    const points = all("[data-at]", plot);
    const at = points.indexOf(plot.querySelector(".read"));
    readPoint(chart, at < 0 ? points.at(-1) : (points[at + move] ?? points[at]));
  });
}

function setUpSelection(form) {
  const boxes = all("[type=checkbox][name=id]", form);
  const everyBox = one("#select-all");
  const output = form.querySelector("output");
  const update = (event) => {
    if (event.target === everyBox) for (const box of boxes) box.checked = everyBox.checked;
    const ticked = boxes.filter((box) => box.checked).length;
    everyBox.checked = ticked === boxes.length;
    everyBox.indeterminate = ticked > 0 && ticked < boxes.length;
    output.textContent = ticked > 0 ? ticked + " selected" : output.dataset.unticked;
    for (const button of all("button", form)) button.disabled = !ticked && form.dataset.filtered !== "true";
  };
  form.addEventListener("change", update);
  addEventListener("pageshow", update);
}

function switchTheme() {
  const dark = (root.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches && "dark")) === "dark";
  root.dataset.theme = dark ? "light" : "dark";
  localStorage.setItem("drizzle-jobs.theme", root.dataset.theme);
}

addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.matches("input:not([type=checkbox])")) return;
  event.preventDefault();
  one("#search").select();
  one("#search").focus();
});

addEventListener("DOMContentLoaded", () => {
  showLocalTimes(document);
  all(".plot svg").forEach(setUpChart);
  all("#selection").forEach(setUpSelection);
  one("#theme").addEventListener("click", switchTheme);

  const live = one("#live");
  live?.addEventListener("click", () => (live.ariaPressed = String(live.ariaPressed !== "true")));
  if (live) setTimeout(refresh, 3000);

  // A reload should not report the last action again.
  const address = new URL(location.href);
  for (const name of ["did", "changed"]) address.searchParams.delete(name);
  if (address.href !== location.href) history.replaceState(null, "", address.search || "?");
});

// The theme is set before the first paint. This comes last, as it throws if storage is blocked.
const theme = localStorage.getItem("drizzle-jobs.theme");
if (theme) root.dataset.theme = theme;
`;
