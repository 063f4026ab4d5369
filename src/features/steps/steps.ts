import { inspect } from "../../core/inspect.js";
import { toJson } from "../../core/json.js";
import { keyOption } from "../../core/keys.js";
import { leaseLost } from "../../core/outcomes.js";
import { specOf } from "../../core/registry.js";
import type { Handle } from "../../db/handle.js";
import { isDataError } from "../../db/query-error.js";
import { JobsError } from "../../errors.js";
import { boolean, checkFunction, checkKeys, describe } from "../../options.js";
import type { Steps } from "../../schema/types.js";
import type { Parent } from "../../types/worker.js";
import type { Context } from "../../worker/context.js";
import { eventOf, type HeldJob } from "../../worker/held-job.js";
import { LOCKED_RETRY } from "../../worker/settler.js";
import { type JobResult, readParents } from "../results/states.js";
import { readParentResult } from "../results/wait-for.js";
import { type Checkpoint, readSteps, saveProgress, saveStep } from "./store.js";
import { notStorable, stepData } from "./value.js";

// Each step rewrites them all, so a job with more should be several jobs.
const MAX_STEPS = 1_000;
const PROGRESS_TRIES = 3;

/** What checkpoints need of their attempt. */
export interface Running {
  readonly job: HeldJob;
  readonly signal: AbortSignal;
  /** The handler's open transaction, if the database can run no query outside it. */
  readonly blockingTx: Handle | undefined;
  /** Why the handler may write no more, if that is so. */
  tooLate(method: string): unknown;
  /** Runs `fn` and then `fence` in one transaction of the app's `db`. */
  fenced<T>(
    fn: (tx: Handle) => unknown,
    fence: (tx: Handle, value: unknown) => Promise<T | false>,
  ): Promise<T>;
  /** Marks an error as one that no retry would mend. */
  permanent(error: JobsError): JobsError;
}

/** What a handler stores and reads while it runs: steps, progress and its parents' results. */
export class Checkpoints {
  readonly #context: Context;
  readonly #attempt: Running;
  readonly #inFlight = new Set<Promise<unknown>>();
  readonly #stepNames = new Set<string>();
  #steps: Promise<Steps> | undefined;
  #progress: string | undefined;
  #savingProgress: Promise<void> | undefined;

  constructor(context: Context, attempt: Running) {
    this.#context = context;
    this.#attempt = attempt;
    if (!attempt.job.extras.hasSteps) this.#steps = Promise.resolve({});
  }

  /** Resolves when the writes that the handler began, awaited or not, have ended. */
  async settled(): Promise<void> {
    while (this.#inFlight.size > 0) await Promise.allSettled(this.#inFlight);
  }

  step(
    given: string,
    fn: (tx?: unknown) => unknown,
    options: { transaction?: boolean } = {},
  ): Promise<unknown> {
    const name = keyOption("job.step: the name", given);
    checkFunction("job.step: the second argument", fn);
    checkKeys("job.step", options, ["transaction"]);
    const inTransaction = boolean("job.step: transaction", options.transaction ?? false);

    // In a loop, a repeated name would skip every round but the first.
    if (this.#stepNames.has(name))
      throw this.#refuse(`The step ${describe(name)} came twice. Give each step its own name.`);
    if (this.#stepNames.size >= MAX_STEPS)
      throw this.#refuse(`A job can have ${MAX_STEPS} steps at most.`);
    this.#stepNames.add(name);

    const running = this.#runStep(name, fn, inTransaction).catch((error) => {
      // The handler may try it again. It may also have committed, with only the reply lost.
      this.#stepNames.delete(name);
      this.#steps = undefined;
      throw error;
    });
    return this.#track(running);
  }

  /** Calls that come while one is being written are merged: the last value wins. */
  progress(value: unknown): Promise<void> {
    const { blockingTx } = this.#attempt;
    let json: string;
    try {
      json = toJson(value, this.#attempt.job.lane.spec.maxPayloadBytes);
    } catch (error) {
      // Such as 0 of 0 done. That is no reason to fail the job.
      this.#context.reporter.error("store a job's progress", notStorable("progress", error));
      return Promise.resolve();
    }
    if (blockingTx) return this.#track(this.#saveProgressIn(blockingTx, json));
    this.#progress = json;
    this.#savingProgress ??= this.#track(this.#saveProgress());
    return this.#savingProgress;
  }

  async parents(definition?: unknown): Promise<Parent[]> {
    const { database, tables } = this.#context;
    const spec = definition === undefined ? undefined : specOf("job.parents", definition);
    const { job, blockingTx } = this.#attempt;
    const read = (db: Handle): Promise<JobResult[]> => readParents(db, tables, job.id, spec?.name);
    const rows = await (blockingTx ? read(blockingTx) : database.prompt(read));
    return Promise.all(
      rows.map(async (row) => ({ ...row, result: await readParentResult(spec, row) })),
    );
  }

  async #runStep(
    name: string,
    fn: (tx?: unknown) => unknown,
    inTransaction: boolean,
  ): Promise<unknown> {
    const { database, tables } = this.#context;
    const attempt = this.#attempt;
    const { job } = attempt;
    this.#steps ??= database.pooled((db) => readSteps(db, tables, job.id));
    const steps = await this.#steps;
    if (Object.hasOwn(steps, name)) return steps[name]?.value;
    const late = attempt.tooLate("step");
    if (late) throw late;

    // The first run gives the value as JSON brings it back, just as a later one will.
    const prepare = (value: unknown): { save: Checkpoint; value: unknown } => {
      const json = value === undefined ? undefined : this.#stepJson(name, value);
      return { save: saveStep(tables, job, name, json), value: json && JSON.parse(json) };
    };
    if (inTransaction) {
      const step = await attempt.fenced(fn, async (tx, value) => {
        const prepared = prepare(value);
        return (await prepared.save(tx, "wait")) && prepared;
      });
      return step.value;
    }
    const { save, value } = prepare(await fn());
    await this.#write(save);
    return value;
  }

  async #saveProgress(): Promise<void> {
    const { database, tables, reporter } = this.#context;
    // A renewal or a step locks the row for a moment. Progress is not worth a longer wait.
    for (let skips = 0; this.#progress !== undefined; ) {
      const json = this.#progress;
      const save = saveProgress(tables, this.#attempt.job, json);
      this.#progress = undefined;
      const saved = await database
        .prompt((db) => save(db, "skip"))
        .catch((error) => reporter.error("store a job's progress", error));
      if (saved !== false || ++skips >= PROGRESS_TRIES || this.#attempt.tooLate("progress"))
        continue;
      this.#progress ??= json;
      await new Promise((resolve) => setTimeout(resolve, LOCKED_RETRY));
    }
    this.#savingProgress = undefined;
  }

  async #saveProgressIn(tx: Handle, json: string): Promise<void> {
    const { tables, reporter } = this.#context;
    this.#progress = undefined;
    const save = saveProgress(tables, this.#attempt.job, json);
    await save(tx, "skip").catch((error) => reporter.error("store a job's progress", error));
  }

  /** Keeps trying through a locked row or an outage, since the step's work is already done. */
  async #write(save: Checkpoint): Promise<void> {
    const { database, tables, reporter } = this.#context;
    const { job, signal } = this.#attempt;
    for (;;) {
      let held = true;
      try {
        if (await database.prompt((db) => save(db, "skip"))) return;
        const [status] = await database.prompt((db) => inspect(db, tables, [job]));
        held = status === "processing";
      } catch (error) {
        if (isDataError(error)) throw error;
        reporter.error("store a job's step", error);
      }
      if (!held) throw leaseLost(eventOf(job));
      await new Promise((resolve) => setTimeout(resolve, LOCKED_RETRY));
      signal.throwIfAborted();
    }
  }

  #stepJson(name: string, value: unknown): string {
    try {
      return toJson(stepData(value), this.#attempt.job.lane.spec.maxPayloadBytes);
    } catch (error) {
      throw this.#attempt.permanent(notStorable(`step(${describe(name)})`, error));
    }
  }

  #refuse(message: string): JobsError {
    return this.#attempt.permanent(new JobsError("INVALID_STEP", message));
  }

  #track<T>(work: Promise<T>): Promise<T> {
    const forget = (): boolean => this.#inFlight.delete(work);
    this.#inFlight.add(work);
    work.then(forget, forget);
    return work;
  }
}
