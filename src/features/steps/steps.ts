import { sql } from "drizzle-orm";
import { inspect, type LeaseState } from "../../core/fence.js";
import { toJson } from "../../core/json.js";
import { keyOption } from "../../core/keys.js";
import { leaseLost } from "../../core/outcomes.js";
import type { ClaimedRow } from "../../core/types.js";
import { readValue } from "../../core/validate.js";
import { sleep } from "../../db/deadline.js";
import { execute } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import { LOCKED_RETRY } from "../../db/locks.js";
import { isDataError } from "../../db/query-error.js";
import { JobsError } from "../../errors.js";
import { boolean, checkFunction, checkKeys, describe } from "../../options.js";
import type { Steps as Finished } from "../../schema/types.js";
import { eventOf } from "../../worker/held-job.js";
import type { FencedWrite, Running } from "../../worker/seams.js";
import { type Note, type Notes, storeNote, writeNotes } from "./notes.js";
import { ALL_STEPS, Spill } from "./spill.js";
import { notStorable, stepData } from "./value.js";

// They all live in its row, so a job with more should be several jobs.
const MAX_STEPS = 1_000;

type Work = (tx?: unknown) => unknown;

/** One run's `job.step`: work whose value is kept in the job's row, so that a later run skips it. */
export class Steps {
  readonly #running: Running;
  readonly #notes: Notes;
  readonly #spill = new Spill();
  readonly #names = new Set<string>();
  #finished: Promise<Finished> | undefined;

  constructor(running: Running, notes: Notes) {
    this.#running = running;
    this.#notes = notes;
    const { resumed } = running.job.row as ClaimedRow & { resumed: true | null };
    if (!resumed) this.#finished = Promise.resolve({});
  }

  run(given: string, fn: Work, options: { transaction?: boolean } = {}): Promise<unknown> {
    const name = keyOption("job.step: the name", given);
    checkFunction("job.step: the second argument", fn);
    checkKeys("job.step", options, ["transaction"]);
    const inTransaction = boolean("job.step: transaction", options.transaction ?? false);

    // In a loop, a repeated name would skip every round but the first.
    if (this.#names.has(name))
      throw this.#refuse(`The step ${describe(name)} came twice. Give each step its own name.`);
    if (this.#names.size >= MAX_STEPS)
      throw this.#refuse(`A job can have ${MAX_STEPS} steps at most.`);
    this.#names.add(name);

    const step = this.#runOnce(name, fn, inTransaction).catch((error) => {
      // The handler may try it again. It may also have committed, with only the reply lost.
      this.#names.delete(name);
      this.#finished = undefined;
      throw error;
    });
    return this.#running.track(step);
  }

  async #runOnce(name: string, fn: Work, inTransaction: boolean): Promise<unknown> {
    const running = this.#running;
    this.#finished ??= this.#read();
    const finished = await this.#finished;
    if (Object.hasOwn(finished, name)) return finished[name]?.value;
    const late = running.tooLate("step");
    if (late) throw late;

    if (inTransaction) {
      return running.transaction(this.#repeatable(fn), (returned) => {
        const { value, note } = this.#checkpoint(name, returned);
        const write: FencedWrite["write"] = (db, _jobs, options) => {
          // A step that has cancelled its own job is the last write, so no later one joins the steps.
          const column = options.orWhen ? "steps" : note.column;
          return writeNotes(db, running.host.tables, [{ ...note, column }], options);
        };
        return { value, writes: [{ jobs: [running.job], write }] };
      });
    }
    const { value, note } = this.#checkpoint(name, await fn());
    await this.#store(note);
    return value;
  }

  /** A transaction that gives way calls `fn` again, and the steps inside it have then not come twice. */
  #repeatable(fn: Work): Work {
    let before: Set<string> | undefined;
    return (tx) => {
      if (before) this.#finished = undefined;
      before ??= new Set(this.#names);
      for (const name of this.#names) if (!before.has(name)) this.#names.delete(name);
      return fn(tx);
    };
  }

  /** It outwaits a write in progress, so that a step whose reply was lost is never missed. */
  async #read(): Promise<Finished> {
    const { host, job, read, signal } = this.#running;
    const steps = sql`
      select ${ALL_STEPS}::text as json from ${host.tables.jobs} where id = ${job.id}::bigint
      for share skip locked`;
    for (;;) {
      const [row] = await read((db) => execute<{ json: string | null }>(db, steps));
      if (row?.json) this.#spill.found(row.json.length);
      if (row) return readValue("steps", row.json ?? "{}") as Finished;
      await sleep(LOCKED_RETRY);
      signal.throwIfAborted();
    }
  }

  #checkpoint(name: string, value: unknown): { value: unknown; note: Note } {
    const json = value === undefined ? undefined : this.#toJson(name, value);
    const member = `${JSON.stringify(name)}:${json === undefined ? "{}" : `{"value":${json}}`}`;
    return {
      // The first run gives the value as JSON brings it back, just as a later one will.
      value: json && JSON.parse(json),
      note: { job: this.#running.job, column: this.#spill.place(member.length), json: member },
    };
  }

  /** Keeps trying through a locked row or an outage, since the step's work is already done. */
  async #store(note: Note): Promise<void> {
    const running = this.#running;
    const { job, host } = running;
    const { database, tables, reporter } = host;
    const stateOn = (db: Handle): Promise<LeaseState[]> => inspect(db, tables, [job]);
    for (;;) {
      let held = true;
      try {
        if (await storeNote(running, this.#notes, note)) return;
        const { blockingTx } = running;
        const [state] = await (blockingTx ? stateOn(blockingTx) : database.withoutWaiting(stateOn));
        held = state === "processing";
      } catch (error) {
        // Running the step again would only repeat its effects.
        if (isDataError(error)) throw this.#running.permanent(error as JobsError);
        reporter.error("store a job's step", error);
      }
      if (!held) throw leaseLost(eventOf(job));
      await sleep(LOCKED_RETRY);
      running.signal.throwIfAborted();
    }
  }

  #toJson(name: string, value: unknown): string {
    try {
      return toJson(stepData(value), this.#running.job.spec.maxPayloadBytes);
    } catch (error) {
      throw this.#running.permanent(notStorable(`step(${describe(name)})`, error));
    }
  }

  #refuse(message: string): JobsError {
    return this.#running.permanent(new JobsError("INVALID_STEP", message));
  }
}
