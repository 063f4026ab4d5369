import { html } from "hono/html";
import type { Markup } from "../visit.js";

const RING = "M8 1.75a6.25 6.25 0 1 0 0 12.5a6.25 6.25 0 0 0 0-12.5";

// Strokes on a 16 × 16 grid.
const PATHS = {
  completed: `${RING}M5.5 8.2l1.8 1.8l3.2-3.7`,
  failed: `${RING}M6 6l4 4M10 6l-4 4`,
  cancelled: `${RING}M3.7 12.3l8.6-8.6`,
  pending: `${RING}M8 4.8V8l2.2 1.4`,
  waiting: `${RING}M5.2 8h.01M8 8h.01M10.8 8h.01`,
  processing: "M8 1.75a6.25 6.25 0 1 1-6.25 6.25",
  alert: `${RING}M8 5v3.4M8 11h.01`,
  retry: "M13.3 9a5.4 5.4 0 1 1-1.6-4.9l1.8 1.7M13.5 2.3v3.5H10",
  runNow: "M9 1.8L3.3 9.2h4.4L7 14.2l5.7-7.4H8.3z",
  wake: "M8 5.2a2.8 2.8 0 1 0 0 5.6a2.8 2.8 0 0 0 0-5.6M8 1.5v1.2M8 13.3v1.2M1.5 8h1.2M13.3 8h1.2M3.4 3.4l.9.9M11.7 11.7l.9.9M3.4 12.6l.9-.9M11.7 4.3l.9-.9",
  send: "M14 2L7 9M14 2l-4.5 12L7 9L2 6.5z",
  cancel: "M4 4l8 8M12 4l-8 8",
  delete: "M2.8 4.3h10.4M6.2 4.3v-2h3.6v2M4.2 4.3l.6 9.4h6.4l.6-9.4",
  pause: "M5.7 3.5v9M10.3 3.5v9",
  resume: "M5 3.2v9.6L12.6 8z",
  search: "M7 2.3a4.7 4.7 0 1 0 0 9.4a4.7 4.7 0 0 0 0-9.4M10.5 10.5l3.3 3.3",
  theme: "M13.6 9.6A6 6 0 1 1 6.4 2.4a5 5 0 0 0 7.2 7.2",
  stream: "M2.5 4h11M2.5 8h11M2.5 12h6",
  sleep: "M4.5 2h7M4.5 14h7M5 2v2.5L11 11.5V14M11 2v2.5L5 11.5V14",
  receive: "M2 3.5h12v9H2zM2.3 4L8 8.7L13.7 4",
  call: "M3.5 2.5v5a2.5 2.5 0 0 0 2.5 2.5h7M10 7l3 3l-3 3",
  callMany: "M3 2v8a2 2 0 0 0 2 2h8M3 6h10M11 4l2 2l-2 2M11 10l2 2l-2 2",
  race: "M3.5 14V2.5h9L10.3 6l2.2 3.5h-9",
  fold: "M5 6l3-3l3 3M5 10l3 3l3-3",
  inbox: "M2 9l1.8-6h8.4L14 9v4H2zM2 9h3.3l.9 1.7h3.6l.9-1.7H14",
};

export type Icon = keyof typeof PATHS;

export function icon(name: Icon): Markup {
  return html`<svg class="icon" viewBox="0 0 16 16" aria-hidden="true"><path d="${PATHS[name]}"/></svg>`;
}
