import { findExpired, RECOVERY_BATCH, recover, WORKER_LOST } from "../core/recover.js";
import { JobsError } from "../errors.js";
import type { Context } from "./context.js";
import type { HeldJob } from "./held-job.js";
import { Loop } from "./loop.js";
import { label } from "./reporter.js";

/**
 * A lease that has run out is recovered only if it still is this much later. A live worker that
 * could not renew, through a restart of Postgres or a locked row, gets there first.
 */
const SECOND_LOOK = 500;

export interface RecoveryHooks {
  onRecovered(name: string): void;
  /** A write has ended, whatever it did. */
  onWritten(): void;
}

/** Puts the jobs of vanished workers back in line. */
export class Recovery {
  readonly #context: Context;
  readonly #held: ReadonlySet<HeldJob>;
  readonly #hooks: RecoveryHooks;
  readonly #loop: Loop;
  #expired: number[] = [];
  #writes = 0;

  constructor(context: Context, held: ReadonlySet<HeldJob>, hooks: RecoveryHooks) {
    this.#context = context;
    this.#held = held;
    this.#hooks = hooks;
    const onError = (error: unknown): void => context.reporter.error("recover jobs", error);
    this.#loop = new Loop(() => this.#step(), onError);
  }

  /** Claims wait meanwhile, or a job could start before its recovery has been reported. */
  get writing(): boolean {
    return this.#writes > 0;
  }

  start(): void {
    this.#loop.wake();
  }

  stop(): Promise<void> {
    return this.#loop.stop();
  }

  /** For a drain, which has no later. */
  async recoverNow(): Promise<void> {
    let expired: number[];
    do {
      expired = await this.#findExpired();
      await this.#recover(expired);
    } while (expired.length === RECOVERY_BATCH);
  }

  async #step(): Promise<number> {
    const { pollInterval, lease } = this.#context;
    const seen = this.#expired;
    this.#expired = [];
    await this.#recover(seen);
    this.#expired = await this.#findExpired();
    if (this.#expired.length > 0) return Math.min(SECOND_LOOK, lease / 2);
    return Math.min(2 * pollInterval, Math.max(pollInterval, lease));
  }

  // Not this worker's own jobs: it is alive, and was only too busy to renew them.
  async #findExpired(): Promise<number[]> {
    const { database, tables, lanes } = this.#context;
    const names = lanes.map((lane) => lane.spec.name);
    const expired = await database.pooled((db) => findExpired(db, tables, names));
    if (expired.length === 0) return expired;
    const own = new Set([...this.#held].map((job) => job.id));
    return expired.filter((id) => !own.has(id));
  }

  async #recover(ids: number[]): Promise<void> {
    if (ids.length === 0) return;
    const { database, tables, lanes, reporter } = this.#context;
    const limits = Object.fromEntries(lanes.map(({ spec }) => [spec.name, spec.maxLostWorkers]));
    this.#writes++;
    const recovered = await database
      .pooled((db) => recover(db, tables, ids, limits))
      .finally(() => {
        this.#writes--;
        this.#hooks.onWritten();
      });

    const putBack = recovered.filter((job) => job.status === "pending");
    if (putBack[0]) {
      const others = putBack.length > 1 ? `, with ${putBack.length - 1} more` : "";
      const text = `${label(putBack[0])} had lost its worker and is back in line${others}`;
      reporter.log("warn", text, { ids: putBack.map((job) => job.id) });
    }
    for (const { id, name, attempt, status } of recovered) {
      if (status === "failed") {
        reporter.failed({ id, name, attempt }, new JobsError("WORKER_LOST", WORKER_LOST.message));
      } else {
        reporter.emit("recovered", { id, name, attempt });
        this.#hooks.onRecovered(name);
      }
    }
  }
}
