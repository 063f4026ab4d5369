import { all } from "./dom.js";

const PARTS: Intl.DateTimeFormatOptions = {
  month: "short",
  day: "numeric",
  hour: "2-digit",
  minute: "2-digit",
  second: "2-digit",
  hourCycle: "h23",
  timeZoneName: "short",
};

export const clock: Intl.DateTimeFormat = new Intl.DateTimeFormat(undefined, PARTS);
const clockWithYear = new Intl.DateTimeFormat(undefined, { ...PARTS, year: "numeric" });

/**
 * Rewrites times in the reader's time zone. The server writes UTC, since it cannot know that zone.
 */
export function showLocalTimes(within: ParentNode): void {
  for (const time of all<HTMLTimeElement>("time[data-local]", within)) {
    const date = new Date(time.dateTime);
    const thisYear = date.getFullYear() === new Date().getFullYear();
    time.textContent = (thisYear ? clock : clockWithYear).format(date);
  }
}
