// Reads out a chart's points, under the pointer or by the arrow keys.
import { all, closest, one } from "./dom.js";
import { clock } from "./times.js";

const MOVES: Record<string, number> = { ArrowLeft: -1, ArrowRight: 1 };

export function setUpChart(plot: HTMLElement): void {
  const output = one("output", closest(plot, ".chart") as HTMLElement);
  const read = (point?: HTMLElement | null): void => {
    plot.querySelector(".read")?.classList.remove("read");
    point?.classList.add("read");
    const { at, text } = point?.dataset ?? {};
    output.textContent = point ? `${clock.format(Number(at))} · ${text}` : "";
  };

  plot.addEventListener("pointermove", ({ target }) => read(closest(target, "[data-at]")));
  plot.addEventListener("pointerleave", () => read());
  plot.addEventListener("blur", () => read());
  plot.addEventListener("keydown", (event) => {
    const move = MOVES[event.key];
    if (!move) return;
    event.preventDefault();
    const points = all("[data-at]", plot);
    const at = points.findIndex((point) => point.classList.contains("read"));
    read(at < 0 ? points.at(-1) : (points[at + move] ?? points[at]));
  });
}
