// A job's step log, as one run holds it in memory. storage/log-table.ts reads and writes its rows.
//
// Each call of `job.step`, `job.sleep` and the others is one entry. One counter numbers both the calls and their
// outcomes. For `await Promise.all([a, b]); await c`, where b ends first, the log is:
//
//   entry   callOrder   outcomeOrder
//   a       1           4
//   b       2           3
//   c       5           6
//
// So the log says which calls the handler had made before it got each outcome. replay.ts uses that to take a later
// run along the same path.
import type { ErrorRecord, StepDetails, StepKind, StepStatus } from "../../../schema/types.js";

/** When a wait ends by itself: after some milliseconds, or at milliseconds since 1970. */
export interface Deadline {
  for?: number;
  until?: number;
}

/** A row of `job_steps`. */
export interface Entry {
  name: string;
  /** Counts from 1 under one name. A call that has thrown may be made again, and then gets a new entry. */
  try: number;
  kind: StepKind;
  status: StepStatus;
  /** JSON. It is dropped from memory once the handler has it. Writing an entry without it keeps the stored value. */
  value?: string | undefined;
  error?: ErrorRecord | undefined;
  /** True of a failure that the handler has handled, which makes it final: see failures.ts. */
  kept: boolean;
  attempt: number;
  details: StepDetails;
  /** Null if the entry has no place in the order, so that a replay finds it by its name alone. */
  callOrder: number | null;
  /** Null if there is no outcome to replay: the call is open, or it has failed and is to be tried again. */
  outcomeOrder: number | null;
  /** Grows with each write, so that a write which reaches the database late cannot undo a newer one. */
  revision: number;
  /** How many milliseconds a step took in an earlier run, if it completed at its first attempt. */
  took?: number | null;
  /** When the call started and finished, by `performance.now()`. Each is set only if that happened in this run. */
  startedAt?: number | undefined;
  finishedAt?: number | undefined;
  deadline?: Deadline | undefined;
  /** Set for the write that stores a call with its children: see children/deleted-children.ts. */
  watchedChild?: number | undefined;
}

/** A call's place among the outcomes. A replay can get every outcome with a lower number before it makes this call. */
export function madeAt({ callOrder, details }: Entry): number {
  return details.after === undefined ? (callOrder as number) : details.after + 1;
}

/**
 * True of a call that lost a `job.race` before the handler got its outcome, even if its transaction did commit. It had
 * no effect on the handler, so a replay need not make it.
 */
function hasLost({ status, outcomeOrder }: Entry): boolean {
  return status === "cancelled" || (status === "completed" && outcomeOrder === null);
}

export class Log {
  /** Earlier runs' entries, and this run's. */
  readonly entries: Entry[] = [];
  /** The total length of its values' JSON. */
  size = 0;
  /** The highest `version` of the definition that has written to it. */
  version = 1;

  /** True if the job has had two calls open at once. */
  overlapped = false;
  /** True if the handler has made a call after awaiting something that is no step, such as a query or a timer. */
  awaitedOutsideSteps = false;
  hasHandledError = false;

  readonly #byName = new Map<string, Entry[]>();
  /** The calls of earlier runs that this run has yet to make again. The earliest is last. */
  #expected: Entry[];
  readonly #made = new Set<Entry>();
  #counter = 0;

  constructor(entries: Entry[] = []) {
    for (const entry of entries.toSorted((a, b) => a.try - b.try)) {
      this.add(entry);
      this.size += entry.value?.length ?? 0;
      this.version = Math.max(this.version, entry.details.version ?? 1);
      this.awaitedOutsideSteps ||= entry.details.gap !== undefined;
      this.hasHandledError ||= entry.kept;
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
    this.#expected = ordered.filter((entry) => !hasLost(entry));
  }

  /**
   * True if a replay has to follow the log's order, because matching calls by name could take it along another
   * path. That is so if calls have overlapped and the handler also awaits things outside steps, whose timing can
   * then decide a race. It is also so after a handled error, because a replay gets a copy of that error, which a
   * `catch` may treat differently. Any other job survives a deploy that adds, removes or reorders steps.
   */
  get isOrderSensitive(): boolean {
    return (this.overlapped && this.awaitedOutsideSteps) || this.hasHandledError;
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

  /** Gives up on the calls that are still expected. They lose their places in the order, and are returned. */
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
