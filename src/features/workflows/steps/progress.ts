// `job.progress`. Progress is only for display, so it is written as cheaply as possible: it is merged with later
// values, is not flushed to disk, and is dropped if the job's row stays locked.
import { sql } from "drizzle-orm";
import { perJob, throughFence } from "../../../core/settle/fence.js";
import { sleep } from "../../../db/deadline.js";
import { LOCKED_RETRY } from "../../../db/sql/locks.js";
import { toJson } from "../../../payloads/json.js";
import { BATCH_CHARACTERS } from "../../../worker/claiming/prefetch.js";
import type { HeldJob } from "../../../worker/held-job.js";
import type { WorkflowRun } from "../../../worker/running/run-controls.js";
import { shared } from "../storage/batching.js";
import { notStorable } from "./value.js";

/**
 * How often a write is tried. A renewal or a step locks the row for a moment, and progress is not worth a longer
 * wait.
 */
const TRIES = 3;

/** Gives false for a job whose row was locked, or whose lease is gone. */
const storeProgress = shared<{ job: HeldJob; json: string }, boolean>({
  async run(db, { tables }, asks, alone) {
    const latest = new Map(asks.map(({ job, json }) => [job, json]));
    const jobs = [...latest.keys()];
    const value = perJob(jobs, (job) => latest.get(job));
    // Progress is not worth a wait for the disk. If Postgres crashes, it goes back by a moment.
    const unflushed = sql`case when (select set_config('synchronous_commit', 'off', true)) is not null then ${value} end`;
    const { accepted } = await throughFence(db, tables, jobs, {
      set: sql`progress = ${alone ? unflushed : value}`,
    });
    const passed = new Set(jobs.filter((_, place) => accepted[place]));
    return asks.map(({ job }) => passed.has(job));
  },
  joining() {
    let characters = 0;
    return ({ json }) => {
      if (characters >= BATCH_CHARACTERS) return false;
      characters += json.length;
      return true;
    };
  },
});

/** One run's `job.progress`. It never fails the job. */
export class Progress {
  readonly #running: WorkflowRun;
  #unsaved: string | undefined;
  #saving: Promise<void> | undefined;

  constructor(running: WorkflowRun) {
    this.#running = running;
  }

  /** Calls that come while one is being written are merged: the last value wins. */
  save(value: unknown): Promise<void> {
    const running = this.#running;
    let json: string;
    try {
      json = toJson(value, running.job.spec.maxPayloadBytes);
    } catch (error) {
      // A value such as the NaN from 0 / 0 is reported, and must not fail the job.
      return Promise.resolve(this.#report(notStorable("progress", error)));
    }
    if (running.exclusiveTx) {
      this.#unsaved = undefined;
      return running.track(this.#write(json).then(() => {}, this.#report));
    }
    this.#unsaved = json;
    this.#saving ??= running.track(this.#saveLatest());
    return this.#saving;
  }

  async #saveLatest(): Promise<void> {
    for (let misses = 0; this.#unsaved !== undefined; ) {
      const json = this.#unsaved;
      this.#unsaved = undefined;
      const saved = await this.#write(json).catch(this.#report);
      if (saved !== false || ++misses >= TRIES || this.#running.tooLate("progress")) continue;
      this.#unsaved ??= json;
      await sleep(LOCKED_RETRY);
    }
    this.#saving = undefined;
  }

  #write(json: string): Promise<boolean> {
    const running = this.#running;
    return storeProgress(running, { job: running.job, json });
  }

  readonly #report = (error: unknown): void =>
    this.#running.host.reporter.error("store a job's progress", error);
}
