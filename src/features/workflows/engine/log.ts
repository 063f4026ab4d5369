// A job's log, as one run knows it. This file touches no database: storage/log-table.ts has the rows.
//
// Each call of `job.step`, `job.sleep` and the others is one entry. One counter numbers both the calls
// and their outcomes, so the log says which calls the handler had made before it got each outcome.
// replay.ts uses that to take a later run along the same path.
import type { ErrorRecord, StepDetails, StepKind, StepStatus } from "../../../schema/types.js";

/** When a wait ends by itself: after some milliseconds, or at milliseconds since 1970. */
export interface Deadline {
  for?: number;
  until?: number;
}

/** A row of `job_steps`. */
export interface Entry {
  name: string;
  try: number;
  kind: StepKind;
  status: StepStatus;
  /** JSON. It is dropped once the handler has it, and a write without it keeps the stored one. */
  value?: string | undefined;
  error?: ErrorRecord | undefined;
  kept: boolean;
  attempt: number;
  details: StepDetails;
  /** Null if the entry has no place in the order, and is known by its name alone. */
  callOrder: number | null;
  /** Null if there is no outcome to replay, which is also so of a failure that is to be tried again. */
  outcomeOrder: number | null;
  /** Grows with each write, so that one which arrives late cannot undo a newer one. */
  revision: number;
  /** How many milliseconds a step took in an earlier run, if it completed at its first attempt. */
  took?: number | null;
  /** These two are `performance.now()`, and are set only if that happened in this run. */
  startedAt?: number | undefined;
  finishedAt?: number | undefined;
  deadline?: Deadline | undefined;
  /** For the write that stores a call with its children: the one to watch. */
  watchedChild?: number | undefined;
}

/** A call's place among the outcomes: a replay gets all those with lower numbers without having made it. */
export function madeAt({ callOrder, details }: Entry): number {
  return details.after === undefined ? (callOrder as number) : details.after + 1;
}

export class Log {
  /** Earlier runs' entries, and this run's. */
  readonly entries: Entry[] = [];
  /** The characters of all its values. */
  size = 0;
  /** The highest `version` of the definition that has written to it. */
  version = 1;

  /** True if the job has had two calls open at once. */
  overlapped = false;
  /** True if its handler has made a call after awaiting something that is no step. */
  strayed = false;
  hasKeptError = false;

  readonly #byName = new Map<string, Entry[]>();
  /** The calls that this run has yet to make again, the earliest last. */
  #expected: Entry[];
  readonly #made = new Set<Entry>();
  #counter = 0;

  constructor(entries: Entry[] = []) {
    for (const entry of entries.toSorted((a, b) => a.try - b.try)) {
      this.add(entry);
      this.size += entry.value?.length ?? 0;
      this.version = Math.max(this.version, entry.details.version ?? 1);
      this.strayed ||= entry.details.gap !== undefined;
      this.hasKeptError ||= entry.kept;
      const calledAt = entry.callOrder ?? entry.details.order ?? 0;
      const endedAt = entry.outcomeOrder ?? entry.details.ended ?? 0;
      this.#counter = Math.max(this.#counter, calledAt, endedAt);
    }
    const ordered = entries
      .filter(({ callOrder }) => callOrder !== null)
      .sort((a, b) => madeAt(b) - madeAt(a) || (b.callOrder as number) - (a.callOrder as number));
    this.overlapped = ordered.some((earlier, place) => {
      const later = ordered[place - 1];
      return later && (earlier.outcomeOrder ?? Infinity) >= madeAt(later);
    });
    // Nothing can have followed from a call that lost a `job.race` before it ended.
    this.#expected = ordered.filter(({ status }) => status !== "cancelled");
  }

  /**
   * True if names alone could take a replay along another path than the first run's. With calls side by
   * side, the timing of other awaits can decide a race. And a kept error comes back as a plain one.
   */
  get binds(): boolean {
    return (this.overlapped && this.strayed) || this.hasKeptError;
  }

  /** The earliest call of an earlier run that this run has not made yet. */
  get expected(): Entry | undefined {
    const expected = this.#expected;
    while (this.#made.delete(expected.at(-1) as Entry)) expected.pop();
    return expected.at(-1);
  }

  /** Changes whenever a row is written, by any worker. */
  get revision(): number {
    return this.entries.reduce((sum, { revision }) => sum + revision, 0);
  }

  /** The entry for the first, second, … call under this name. */
  find(name: string, nth: number): Entry | undefined {
    return this.#byName.get(name)?.[nth - 1];
  }

  has(entry: Entry): boolean {
    return this.find(entry.name, entry.try) === entry;
  }

  add(entry: Entry): void {
    this.entries.push(entry);
    this.#byName.get(entry.name)?.push(entry) ?? this.#byName.set(entry.name, [entry]);
  }

  madeAgain(entry: Entry): void {
    this.#made.add(entry);
  }

  nextOrder(): number {
    return ++this.#counter;
  }

  /** Takes the calls that are still expected out of the order, and gives them. */
  stopExpecting(): Entry[] {
    const dropped = this.#expected.filter((entry) => !this.#made.has(entry));
    for (const entry of dropped) {
      entry.callOrder = null;
      delete entry.details.after;
    }
    this.#expected = [];
    return dropped;
  }
}
