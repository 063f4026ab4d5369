import { toJson } from "../../core/json.js";
import { sleep } from "../../db/deadline.js";
import { LOCKED_RETRY } from "../../db/locks.js";
import type { Running } from "../../worker/seams.js";
import { storeNote } from "./notes.js";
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
    return storeNote(running, { job: running.job, column: "progress", json });
  }

  readonly #report = (error: unknown): void =>
    this.#running.host.reporter.error("store a job's progress", error);
}
