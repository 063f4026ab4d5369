import { inspect, type LeaseState } from "../../core/fence.js";
import { leaseLost } from "../../core/outcomes.js";
import type { ClaimedRow } from "../../core/types.js";
import { readValue } from "../../core/validate.js";
import { sleep } from "../../db/deadline.js";
import type { Handle } from "../../db/handle.js";
import { LOCKED_RETRY } from "../../db/locks.js";
import { isDataError } from "../../db/query-error.js";
import { JobsError } from "../../errors.js";
import { describe } from "../../options.js";
import type { FinishedStep, Steps, Wait, Waits } from "../../schema/types.js";
import { eventOf } from "../../worker/held-job.js";
import type { Running } from "../../worker/seams.js";
import { readStored } from "./look.js";
import { type Note, storeNote } from "./notes.js";
import { Spill } from "./spill.js";
import type { Uses } from "./step-promise.js";
import { type Turn, Turns } from "./turns.js";

// They all live in its row, so a job with more should be several jobs.
const MAX_STEPS = 1_000;

/** A wait as it is first stored. The database adds the time, and turns `for` into `until`. */
export type Opening = Omit<Wait, "since"> & { for?: number };

/** How a step ends. */
export interface Ending {
  /** Its value. */
  json?: string | undefined;
  failed?: boolean;
  /** The message that it takes. */
  takes?: string;
}

/** What earlier runs have stored under a name. */
export interface Recorded {
  step: FinishedStep | undefined;
  wait: Wait | undefined;
}

type Stored = { steps: Steps; waits: Waits };

/** One run's view of the steps and waits in its job's row. */
export class Journal {
  readonly running: Running;
  readonly turns = new Turns();
  /** The names that this run has used. */
  readonly names = new Set<string>();
  /** How many callbacks of `job.step` are running. */
  working = 0;
  /** The uses of the step that the handler got last. */
  latest: Uses | undefined;
  /** When the job last finished a step, in milliseconds since 1970. Infinite if that was in this run. */
  lastStepAt = 0;

  readonly #spill = new Spill();
  #stored: Promise<Stored> | undefined;

  constructor(running: Running) {
    this.running = running;
    const { resumed } = running.job.row as ClaimedRow & { resumed: true | null };
    if (!resumed) this.#stored = Promise.resolve({ steps: {}, waits: {} });
  }

  /** Takes a name for a step. If the step cannot come now, this gives the answer to it. */
  enter(method: string, name: string): Promise<never> | undefined {
    const { running, names } = this;
    if (running.stage === "parked") return running.stir();
    if (running.stage === "snoozed") {
      const message = `job.${method}() came after job.snooze(), which ends the run, so the job would snooze for ever. To pause between steps, use job.sleep() in place of job.snooze().`;
      return running.refuse(new JobsError("INVALID_STEP", message));
    }
    // In a loop, a repeated name would skip every round but the first.
    if (names.has(name))
      throw this.refusal(`The step ${describe(name)} came twice. Give each step its own name.`);
    if (names.size >= MAX_STEPS) throw this.refusal(`A job can have ${MAX_STEPS} steps at most.`);
    names.add(name);
    return undefined;
  }

  /** Lets the handler try a step again. It may have committed, with only the reply lost. */
  forget(name: string): void {
    this.names.delete(name);
    this.reread();
  }

  reread(): void {
    this.#stored = undefined;
  }

  async recorded(name: string, kind: Wait["kind"] | "step"): Promise<Recorded> {
    this.#stored ??= this.#read();
    const { steps, waits } = await this.#stored;
    const step = Object.hasOwn(steps, name) ? steps[name] : undefined;
    const wait = Object.hasOwn(waits, name) ? waits[name] : undefined;
    const was = wait?.kind ?? (step && "step");
    if (was && was !== kind) throw this.changed(name, `job.${was}()`, `job.${kind}()`);
    return { step, wait };
  }

  /** The note that stores a wait when it is first reached. */
  opened(name: string, opening: Opening): Note {
    const json = `${JSON.stringify(name)}:${JSON.stringify(opening)}`;
    return { job: this.running.job, column: "waits", json };
  }

  /** The note that stores a step, and the step's turn. */
  ended(name: string, { json, failed, takes }: Ending): { note: Note; turn: Turn } {
    const turn = this.turns.take();
    this.lastStepAt = Number.POSITIVE_INFINITY;
    const rest = `${json === undefined ? "" : `,"value":${json}`}${failed ? ',"failed":true' : ""}`;
    const member = `${JSON.stringify(name)}:{"order":${turn.order}${rest}}`;
    const column = this.#spill.place(member.length);
    return { note: { job: this.running.job, column, json: member, takes }, turn };
  }

  /** Keeps trying through a locked row or an outage, since the step's work is already done. */
  async store(note: Note): Promise<void> {
    const { running } = this;
    const { job, host } = running;
    const { database, tables, reporter } = host;
    const stateOn = (db: Handle): Promise<LeaseState[]> => inspect(db, tables, [job]);
    for (;;) {
      let held = true;
      try {
        if (await storeNote(running, note)) return;
        const { blockingTx } = running;
        const [state] = await (blockingTx ? stateOn(blockingTx) : database.withoutWaiting(stateOn));
        held = state === "processing";
      } catch (error) {
        // Running the step again would only repeat its effects.
        if (isDataError(error)) throw running.permanent(error as JobsError);
        reporter.error("store a job's step", error);
      }
      if (!held) throw leaseLost(eventOf(job));
      await sleep(LOCKED_RETRY);
      running.signal.throwIfAborted();
    }
  }

  refusal(message: string): JobsError {
    return this.running.permanent(new JobsError("INVALID_STEP", message));
  }

  changed(name: string, was: string, is: string): JobsError {
    return this.refusal(
      `The step ${describe(name)} was ${was} in an earlier run of this job, and is now ${is}. Give the new step a new name.`,
    );
  }

  /** It outwaits a write in progress. */
  async #read(): Promise<Stored> {
    const { running } = this;
    for (;;) {
      const row = await readStored(running, running.job.id);
      if (row) {
        if (row.steps) this.#spill.found(row.steps.length);
        const steps = readValue("steps", row.steps ?? "{}") as Steps;
        for (const { order = 0, finishedAt } of Object.values(steps)) {
          this.turns.after(order);
          this.lastStepAt = Math.max(this.lastStepAt, Date.parse(finishedAt) || 0);
        }
        return { steps, waits: JSON.parse(row.waits ?? "{}") };
      }
      await sleep(LOCKED_RETRY);
      running.signal.throwIfAborted();
    }
  }
}
