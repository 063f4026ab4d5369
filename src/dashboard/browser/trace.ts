import { all } from "./dom.js";

/** The arrow keys move between the rows of a trace, and open and close them. */
export function setUpTrace(trace: HTMLElement): void {
  trace.addEventListener("keydown", (event) => {
    const rows = all("li > .row, li > details > .row", trace);
    const at = rows.indexOf(event.target as HTMLElement);
    if (at < 0 || event.altKey || event.ctrlKey || event.metaKey) return;
    const { key } = event;
    const to = { ArrowUp: at - 1, ArrowDown: at + 1, Home: 0, End: rows.length - 1 }[key];
    if (to !== undefined) rows[to]?.focus();
    else if (key === "ArrowRight" || key === "ArrowLeft")
      rows[at]?.closest("details")?.toggleAttribute("open", key === "ArrowRight");
    else return;
    event.preventDefault();
  });
}
