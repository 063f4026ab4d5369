// `job.sleep`, and the deadlines of the other waits. The database's clock decides when a deadline has passed.
import { instant } from "../../../core/enqueue/options.js";
import { waitDuration } from "../../../options.js";
import type { Call, Ending, Operation } from "../engine/call.js";
import type { Deadline } from "../engine/log.js";
import type { Sight } from "../storage/look.js";

export function deadline(what: string, moment: unknown): Deadline {
  const isPoint = moment instanceof Date || /^\s*\d{4}-/.test(String(moment));
  return isPoint
    ? { until: Date.parse(instant(what, moment)) }
    : { for: waitDuration(what, moment) };
}

/** The ending of a wait whose time is up, if it is. */
export function timeIsUp({ entry }: Call, { deadlines, now }: Sight): Ending | undefined {
  const until = deadlines.get(entry.name);
  return until !== undefined && until <= now ? { at: until, outcome: () => ({}) } : undefined;
}

export function sleep(name: string, until: unknown): Operation {
  return {
    kind: "sleep",
    name,
    deadline: deadline("job.sleep: the time", until),
    ending: timeIsUp,
  };
}
