// What `job.sleep`, `job.receive` and the calls have in common. waits.ts runs them.
import { instant } from "../../core/enqueue-options.js";
import { waitDuration } from "../../options.js";
import type { Ending, Opening } from "./journal.js";
import type { Sight } from "./look.js";

/** A wait as a handler has asked for it. */
export interface Request {
  name: string;
  opening: Opening;
  /** For a wait that has more to store than its opening, in the same transaction. */
  open?(): Promise<Opening>;
  /** If the wait has ended: when, and how. `how` gives nothing if it turns out not to have. */
  ending(
    sight: Sight,
  ): { at: number; how(opened: Opening): Promise<Ending | undefined> | Ending } | undefined;
  /** What the handler gets for the step's stored value. */
  read(value: unknown, opened: Opening): unknown;
}

export function deadline(what: string, moment: unknown): Pick<Opening, "for" | "until"> {
  const isPoint = moment instanceof Date || /^\s*\d{4}-/.test(String(moment));
  return isPoint
    ? { until: Date.parse(instant(what, moment)) }
    : { for: waitDuration(what, moment) };
}

/** The ending of a wait whose time is up, if it is. */
export function timeIsUp(name: string, { waits, now }: Sight): ReturnType<Request["ending"]> {
  const until = waits.get(name)?.until;
  return until !== undefined && until <= now ? { at: until, how: () => ({}) } : undefined;
}

export function sleepRequest(name: string, until: unknown): Request {
  return {
    name,
    opening: { kind: "sleep", ...deadline("job.sleep: the time", until) },
    ending: (sight) => timeIsUp(name, sight),
    read: () => undefined,
  };
}
