// The entry of the dashboard's browser script. Every page and action works without it. It adds live
// updates, local times, keyboard shortcuts and the theme switch.
import { setUpChart } from "./charts.js";
import { all, closest, one } from "./dom.js";
import { keepLive } from "./live.js";
import { setUpSelection } from "./selection.js";
import { showLocalTimes } from "./times.js";
import { setUpTrace } from "./trace.js";

const THEME = "drizzle-jobs.theme";
const root = document.documentElement;

function switchTheme(): void {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
  localStorage.setItem(THEME, root.dataset.theme);
}

addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.ctrlKey || event.metaKey) return;
  if (closest(event.target, "textarea, input:not([type=checkbox])")) return;
  event.preventDefault();
  one<HTMLInputElement>("#search").select();
  one("#search").focus();
});

// A page that Back restores from the browser's cache has stale input, ticked boxes and
// confirmations, so it is reloaded.
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());

addEventListener("DOMContentLoaded", () => {
  showLocalTimes(document);
  all(".plot svg").forEach(setUpChart);
  all<HTMLFormElement>("#selection").forEach(setUpSelection);
  all("#trace").forEach(setUpTrace);
  all("#live").forEach(keepLive);
  one("#theme").addEventListener("click", switchTheme);

  // A reload should not report the last change again.
  const address = new URL(location.href);
  for (const name of ["did", "of", "action"]) address.searchParams.delete(name);
  if (address.href !== location.href)
    history.replaceState(null, "", (address.search || "?") + address.hash);
});

// The theme is set before the first paint. This comes last, as it throws if storage is blocked.
const theme = localStorage.getItem(THEME);
if (theme) root.dataset.theme = theme;
