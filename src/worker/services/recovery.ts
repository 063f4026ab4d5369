import { findExpired, RECOVERY_BATCH, recoverTogether, WORKER_LOST } from "../../core/recover.js";
import { inHalves } from "../../db/halves.js";
import { isLockTimeout } from "../../db/query-error.js";
import { JobsError } from "../../errors.js";
import type { HeldJob } from "../held-job.js";
import type { Host, Service } from "../hooks.js";
import { Loop } from "../loop.js";
import { label } from "../reporting/reporter.js";

/**
 * A lease that has run out is recovered only if it still is this much later, so that a live worker
 * whose row was locked gets there first. After an outage, all the workers need time to reconnect.
 */
const SECOND_LOOK = 500;
const SECOND_LOOK_AFTER_OUTAGE = 3_000;

/**
 * Puts back the jobs of workers that have vanished, or fails those that have lost too many workers.
 * Every worker does this for its own names, so there is no leader. A job is found only after its lease
 * has run out, so the lease decides how long a crash delays it.
 */
export class Recovery implements Service {
  readonly drainStage = "first";

  readonly #host: Host;
  readonly #held: ReadonlySet<HeldJob>;
  readonly #loop: Loop;
  #expired: number[] = [];
  #afterOutage = false;

  constructor(host: Host, held: ReadonlySet<HeldJob>) {
    this.#host = host;
    this.#held = held;
    this.#loop = new Loop(
      () => this.#step(),
      (error) => {
        this.#afterOutage = true;
        host.reporter.error("recover jobs", error);
      },
    );
  }

  start(): void {
    this.#loop.wake();
  }

  stop(): Promise<void> {
    return this.#loop.stop();
  }

  async runOnce(): Promise<void> {
    while ((await this.#recover(await this.#findExpired())) === RECOVERY_BATCH);
  }

  async #step(): Promise<number> {
    const { pollInterval, lease } = this.#host;
    await this.#recover(this.#expired.splice(0));
    this.#expired = await this.#findExpired();
    const secondLook = this.#afterOutage
      ? SECOND_LOOK_AFTER_OUTAGE
      : Math.min(SECOND_LOOK, lease / 2);
    this.#afterOutage = false;
    if (this.#expired.length > 0) return secondLook;
    return Math.min(2 * pollInterval, Math.max(pollInterval, lease));
  }

  // This worker's own jobs are left out: it is alive, and was only too busy to renew their leases.
  async #findExpired(): Promise<number[]> {
    const { database, tables, specs } = this.#host;
    const names = specs.map((spec) => spec.name);
    const expired = await database.pooled((db) => findExpired(db, tables, names));
    if (expired.length === 0) return expired;
    const own = new Set([...this.#held].map((job) => job.id));
    return expired.filter((id) => !own.has(id));
  }

  async #recover(ids: number[]): Promise<number> {
    let count = 0;
    const recoverPart = async (part: number[]): Promise<void> => {
      count += await this.#recoverAndReport(part);
    };
    await inHalves(ids, recoverPart, (_, error) => {
      if (!isLockTimeout(error)) this.#host.reporter.error("recover a job", error);
    });
    return count;
  }

  async #recoverAndReport(ids: number[]): Promise<number> {
    const { database, tables, specs, reporter } = this.#host;
    // A recovered job starts only after a renewal on this same connection, so its events keep their order.
    const recovered = await database.onDedicatedConnection((db) =>
      recoverTogether(db, tables, ids, specs, "skip"),
    );

    const putBack = recovered.filter((job) => job.status === "pending");
    if (putBack[0]) {
      const others = putBack.length > 1 ? `, with ${putBack.length - 1} more` : "";
      const text = `${label(putBack[0])} had lost its worker and is back in the queue${others}`;
      reporter.log("warn", text, { ids: putBack.map((job) => job.id) });
    }
    for (const { id, name, attempt, status } of recovered) {
      if (status === "pending") reporter.emit("recovered", { id, name, attempt });
      else
        reporter.failed({ id, name, attempt }, new JobsError("WORKER_LOST", WORKER_LOST.message));
    }
    this.#host.actOn({
      toClaim: putBack.map(({ name }) => name),
      toReview: recovered.filter(({ marked }) => marked).map(({ id }) => id),
    });
    return recovered.length;
  }
}
