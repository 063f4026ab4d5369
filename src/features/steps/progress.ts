import { sql } from "drizzle-orm";
import { throughFence } from "../../core/fence.js";
import { toJson } from "../../core/json.js";
import { sleep } from "../../db/deadline.js";
import type { Handle } from "../../db/handle.js";
import { LOCKED_RETRY } from "../../db/locks.js";
import type { Running } from "../../worker/seams.js";
import { notStorable } from "./value.js";

/** A renewal or a step locks the row for a moment. Progress is not worth a longer wait. */
const TRIES = 3;

/** One run's `job.progress`. It never fails the job. */
export class Progress {
  readonly #running: Running;
  #unsaved: string | undefined;
  #saving: Promise<void> | undefined;

  constructor(running: Running) {
    this.#running = running;
  }

  /** Calls that come while one is being written are merged: the last value wins. */
  save(value: unknown): Promise<void> {
    const running = this.#running;
    let json: string;
    try {
      json = toJson(value, running.job.spec.maxPayloadBytes);
    } catch (error) {
      // Such as 0 of 0 done.
      return Promise.resolve(this.#report(notStorable("progress", error)));
    }
    if (running.blockingTx) {
      this.#unsaved = undefined;
      return running.track(this.#write(running.blockingTx, json).then(() => {}, this.#report));
    }
    this.#unsaved = json;
    this.#saving ??= running.track(this.#saveLatest());
    return this.#saving;
  }

  async #saveLatest(): Promise<void> {
    const { database } = this.#running.host;
    for (let misses = 0; this.#unsaved !== undefined; ) {
      const json = this.#unsaved;
      this.#unsaved = undefined;
      const saved = await database
        .withoutWaiting((db) => this.#write(db, json))
        .catch(this.#report);
      if (saved !== false || ++misses >= TRIES || this.#running.tooLate("progress")) continue;
      this.#unsaved ??= json;
      await sleep(LOCKED_RETRY);
    }
    this.#saving = undefined;
  }

  async #write(db: Handle, json: string): Promise<boolean> {
    const { host, job } = this.#running;
    const set = sql`progress = ${json}::text::jsonb`;
    return (await throughFence(db, host.tables, [job], { set })).accepted[0] === true;
  }

  readonly #report = (error: unknown): void =>
    this.#running.host.reporter.error("store a job's progress", error);
}
