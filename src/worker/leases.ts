import { inspect } from "../core/inspect.js";
import { renew } from "../core/renew.js";
import type { Context } from "./context.js";
import type { HeldJob } from "./held-job.js";
import { Loop } from "./loop.js";
import { LOCKED_RETRY } from "./settler.js";

export interface LeaseHooks {
  onRenewed(): void;
  /** The database could not be reached for a whole lease, so another worker may have the job. */
  onUnreachable(job: HeldJob): void;
}

/** Keeps the leases of the jobs that a worker holds, and notices when one is gone. */
export class Leases {
  readonly held = new Set<HeldJob>();

  readonly #context: Context;
  readonly #hooks: LeaseHooks;
  readonly #loop: Loop;
  /** Two more renewals can fail before a lease runs out. */
  readonly #renewAfter: number;
  #checkAll = false;
  #checkedAt = 0;

  constructor(context: Context, hooks: LeaseHooks) {
    this.#context = context;
    this.#hooks = hooks;
    this.#renewAfter = context.lease / 3;
    const onError = (error: unknown): void => context.reporter.error("renew its leases", error);
    this.#loop = new Loop(() => this.#step(), onError, Math.min(context.lease / 10, 250));
  }

  add(jobs: readonly HeldJob[]): void {
    for (const job of jobs) this.held.add(job);
    if (jobs[0]) this.#loop.wake(this.#untilDue(jobs[0]));
  }

  /** Renews what is due, and tells the database of jobs that have started. */
  wake(): void {
    this.#loop.wake();
  }

  /** Asks about every job at once, because some job was cancelled. */
  checkAll(): void {
    this.#checkAll = true;
    this.#loop.wake();
  }

  stop(): void {
    void this.#loop.stop();
  }

  async #step(): Promise<number | undefined> {
    const { lease } = this.#context;
    // Connecting to a host that drops packets can take longer to fail than a lease lasts. The
    // first tick is let pass, since it may only mean that this process was held up.
    let ticks = 0;
    const overdue = setInterval(
      () => ticks++ > 0 && this.#giveUpExpired(),
      Math.max(lease / 8, 500),
    );
    try {
      await this.#renewAndCheck();
    } catch (error) {
      this.#giveUpExpired();
      throw error;
    } finally {
      clearInterval(overdue);
    }
    this.#hooks.onRenewed();

    let next: number | undefined;
    for (const job of this.held) next = Math.min(next ?? lease, this.#untilDue(job));
    return next !== undefined && next <= 0 ? Math.min(LOCKED_RETRY, lease / 10) : next;
  }

  #giveUpExpired(): void {
    const { lease } = this.#context;
    const expired = [...this.held].filter((job) => performance.now() - job.renewedAt >= lease);
    for (const job of expired) this.#hooks.onUnreachable(job);
  }

  async #renewAndCheck(): Promise<void> {
    const { database, tables, lease, pollInterval, holder } = this.#context;
    const now = performance.now();
    const all = [...this.held];
    const unsure = new Set(this.#checkAll ? all : []);
    this.#checkAll = false;

    // Polling finds a cancel that no notification brought.
    if (now - this.#checkedAt >= pollInterval) {
      this.#checkedAt = now;
      for (const job of all) if (job.started && !job.outcome) unsure.add(job);
    }

    // Once one is due, those that soon will be come along.
    if (all.some((job) => this.#needsRenewal(job, now, this.#renewAfter))) {
      const due = all.filter((job) => this.#needsRenewal(job, now, this.#renewAfter / 2));
      const renewals = due.map(({ id, token, started }) => ({ id, token, started }));
      for (const job of due) unsure.add(job);
      for (const place of await database.urgent((db) =>
        renew(db, tables, renewals, lease, "skip"),
      )) {
        const job = due[place] as HeldJob;
        job.renewedAt = now;
        if (renewals[place]?.started) job.ahead = false;
        unsure.delete(job);
      }
    }

    // A job that was not renewed is either gone, or its row was locked and it is still ours.
    const asked = [...unsure].filter((job) => this.held.has(job));
    if (asked.length === 0) return;
    const statuses = await database.urgent((db) => inspect(db, tables, asked));
    asked.forEach((job, place) => {
      if (statuses[place] !== "processing") holder.finished(job, statuses[place] ?? null);
    });
  }

  #needsRenewal(job: HeldJob, now: number, age: number): boolean {
    return now - job.renewedAt >= age || (job.started && job.ahead);
  }

  #untilDue(job: HeldJob): number {
    if (job.started && job.ahead) return 0;
    const untilRenewal = job.renewedAt + this.#renewAfter - performance.now();
    return Math.min(untilRenewal, this.#context.pollInterval);
  }
}
