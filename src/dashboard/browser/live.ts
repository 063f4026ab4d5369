// Keeps a page up to date, by fetching it again every few seconds and patching the DOM. The updates
// pause while the reader is using the page, and a notice shows if they fail.
import { Idiomorph } from "idiomorph";
import { closest, one } from "./dom.js";
import { showLocalTimes } from "./times.js";

const EVERY = 3_000;
const LONGEST = 30_000;

const STATES = {
  live: ["Live", "This page keeps itself up to date"],
  resting: ["Resting", "This page holds still while you read, select, type or point at a button"],
  failing: ["Stale", "This page could not be brought up to date"],
  off: ["Still", "Keep this page up to date"],
} as const;

type Problem = "stale" | "signed-out";

export function keepLive(button: HTMLElement): void {
  let aimedAt = Number.NEGATIVE_INFINITY;
  let problem: Problem | undefined;

  const isInUse = (): boolean =>
    document.querySelector(".read, main :is(textarea, input):focus") !== null ||
    getSelection()?.isCollapsed === false ||
    performance.now() - aimedAt < EVERY;
  const state = (): keyof typeof STATES => {
    if (button.ariaPressed !== "true") return "off";
    return isInUse() ? "resting" : problem ? "failing" : "live";
  };
  const isWanted = (): boolean => !document.hidden && !["off", "resting"].includes(state());
  const show = (): void => {
    button.dataset.state = state();
    const [text, title] = STATES[state()];
    if (button.textContent !== text) Object.assign(button, { textContent: text, title });
    for (const id of ["stale", "signed-out"]) one(`#${id}`).hidden = problem !== id;
  };

  const refresh = async (): Promise<void> => {
    const started = performance.now();
    if (isWanted()) {
      const page = await fetchPage();
      problem = typeof page === "string" ? page : undefined;
      if (typeof page !== "string" && isWanted()) {
        patch(page);
        if (!page.querySelector("#live")) button.hidden = true;
      }
    }
    show();
    // The slower the answer, the longer the wait, so that open pages do not overload the database.
    const wait = Math.min(LONGEST, Math.max(EVERY, 10 * (performance.now() - started)));
    if (!button.hidden) setTimeout(refresh, wait);
  };

  button.addEventListener("click", () => {
    button.ariaPressed = String(button.ariaPressed !== "true");
  });
  for (const type of ["pointermove", "pointerdown", "submit"]) {
    addEventListener(type, ({ target }) => {
      if (closest(target, "main :is(button, .button, form)")) aimedAt = performance.now();
    });
  }
  for (const type of ["click", "pointermove", "keyup", "focusin", "focusout", "selectionchange"]) {
    document.addEventListener(type, show);
  }
  show();
  setTimeout(refresh, EVERY);
}

async function fetchPage(): Promise<Document | Problem> {
  try {
    const signal = AbortSignal.timeout(LONGEST);
    const response = await fetch(location.href, { redirect: "manual", signal });
    if (response.status >= 500) return "stale";
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (page.querySelector("main[data-drizzle-jobs]")) return page;
    // An expired login answers with a redirect, a refusal or a page of its own.
    return [0, 200, 401, 403].includes(response.status) ? "signed-out" : "stale";
  } catch {
    return "stale";
  }
}

/**
 * Updates the page in place. Elements are matched by id, so the focus and open sections are kept.
 */
function patch(page: Document): void {
  showLocalTimes(page);
  document.title = page.title;
  Idiomorph.morph(one("main"), [...one("main", page).childNodes], {
    morphStyle: "innerHTML",
    callbacks: {
      beforeAttributeUpdated: (name) => name !== "open",
      // A textarea is left alone, so that what the reader has typed stays.
      beforeNodeMorphed: (old) => !(old instanceof HTMLTextAreaElement),
    },
  });
}
