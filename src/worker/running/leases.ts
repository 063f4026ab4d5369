import type { Spec } from "../../core/hooks.js";
import { inspect, type LeaseState } from "../../core/settle/fence.js";
import { renew } from "../../core/settle/settle.js";
import { LOCKED_RETRY } from "../../db/sql/locks.js";
import { formatDuration } from "../../options.js";
import { leaseAfter } from "../claiming/suspects.js";
import type { HeldJob } from "../held-job.js";
import type { Host } from "../hooks.js";
import { Loop } from "../loop.js";

export interface LeaseHooks {
  /** The database says that the job is no longer running under this lease. */
  onEnded(job: HeldJob, state: LeaseState): void;
  /** The database could not be reached for a whole lease, so another worker may have the job. */
  onUnreachable(job: HeldJob): void;
}

/**
 * Renews the leases of the jobs that a worker holds, in batches, and notices when one is gone. It uses
 * the dedicated connection, so handlers that use up the app's pool lose no lease. Renewals run on the
 * event loop, so a handler that blocks that for a whole lease does lose it, and its job runs again.
 */
export class Leases {
  readonly held = new Set<HeldJob>();

  readonly #host: Host;
  readonly #hooks: LeaseHooks;
  readonly #loop: Loop;
  /** For each name that asks for a longer lease than the worker's, how many of its jobs are held. */
  readonly #longLeases = new Map<Spec, number>();
  readonly #confirming = new Map<HeldJob, (() => void)[]>();
  #checkAll = false;
  #checkedAt = 0;

  constructor(host: Host, hooks: LeaseHooks) {
    this.#host = host;
    this.#hooks = hooks;
    this.#loop = new Loop(
      () => this.#step(),
      host.reporter.errorsOf("renew its leases"),
      Math.min(host.lease / 10, 250),
    );
  }

  /**
   * The lease to ask for. A handler that blocks the event loop stops all renewals, so every job gets the
   * longest lease that any held job asks for.
   */
  lengthFor(spec: Spec): number {
    let length = spec.lease ?? this.#host.lease;
    for (const { lease = 0 } of this.#longLeases.keys()) length = Math.max(length, lease);
    return length;
  }

  /** Takes jobs of one name. */
  add(jobs: readonly HeldJob[]): void {
    const [first] = jobs;
    if (!first) return;
    for (const job of jobs) this.held.add(job);
    this.#count(first.spec, jobs.length);
    this.#loop.wake(this.#untilNextStep(first));
  }

  /** Gives false if the job was no longer held. */
  remove(job: HeldJob): boolean {
    if (!this.held.delete(job)) return false;
    this.#count(job.spec, -1);
    if (this.#confirming.size > 0) this.#confirming.delete(job);
    return true;
  }

  /** Renews the job's lease and records its start. It never resolves if the lease is gone. */
  confirm(job: HeldJob): Promise<void> {
    job.started = true;
    this.#loop.wake();
    return new Promise((resolve) => {
      if (this.held.has(job))
        this.#confirming.set(job, [...(this.#confirming.get(job) ?? []), resolve]);
    });
  }

  /** Asks about every job at once, because some job was cancelled. */
  checkAll(): void {
    this.#checkAll = true;
    this.#loop.wake();
  }

  /** The event loop has just been blocked for this long. */
  stalled(ms: number): void {
    const now = performance.now();
    const lapsed = [...this.held].filter(
      (job) => ms > job.lease / 2 && now - job.renewedAt > job.lease,
    );
    if (lapsed.length === 0) return;
    const names = [...new Set(lapsed.map((job) => job.spec.name))];
    this.#host.reporter.log(
      "warn",
      `The event loop was blocked, or the process frozen, for ${formatDuration(Math.round(ms / 100) * 100)}, ` +
        `so leases ran out on jobs of ${names.map((name) => `"${name}"`).join(", ")}. If a handler ` +
        "computes for that long without an await, give its definition a longer `lease`",
      { names },
    );
  }

  stop(): void {
    this.held.clear();
    void this.#loop.stop();
  }

  async #step(): Promise<number | undefined> {
    const { lease } = this.#host;
    // Connecting to a host that drops packets can take longer to fail than a lease lasts. The
    // first tick is let pass, since it may only mean that this process was held up.
    let ticks = 0;
    const overdue = setInterval(
      () => ticks++ > 0 && this.#abandonExpired(),
      Math.max(lease / 8, 500),
    );
    try {
      await this.#check(await this.#renew());
    } catch (error) {
      this.#abandonExpired();
      throw error;
    } finally {
      clearInterval(overdue);
    }

    let next: number | undefined;
    for (const job of this.held) next = Math.min(next ?? lease, this.#untilNextStep(job));
    return next !== undefined && next <= 0 ? Math.min(LOCKED_RETRY, lease / 10) : next;
  }

  /** Renews what is due, and gives the jobs whose renewal was not accepted. */
  async #renew(): Promise<HeldJob[]> {
    const { database, tables } = this.#host;
    const now = performance.now();
    const all = [...this.held];
    if (!all.some((job) => this.#untilNextStep(job) <= 0)) return [];

    // Once one renewal is due, those that soon will be are sent with it.
    const expiring = all.filter((job) => this.#untilRenewal(job) <= this.#renewAfter(job) / 2);
    const batch = expiring.map((job) => {
      const { id, token, started } = job;
      return { id, token, started, lease: this.#wanted(job), resolvers: this.#confirming.get(job) };
    });
    const { accepted } = await database.onDedicatedConnection((db) => renew(db, tables, batch, {}));
    batch.forEach(({ started, lease, resolvers }, place) => {
      const job = expiring[place] as HeldJob;
      if (!accepted[place]) return;
      Object.assign(job, { renewedAt: now, lease, prefetched: job.prefetched && !started });
      if (this.#confirming.get(job) === resolvers) this.#confirming.delete(job);
      for (const resolve of resolvers ?? []) resolve();
    });
    return expiring.filter((_, place) => !accepted[place]);
  }

  /** A job that was not renewed is either gone, or its row was locked and it is still ours. */
  async #check(notRenewed: HeldJob[]): Promise<void> {
    const { database, tables, pollInterval } = this.#host;
    const unsure = new Set(this.#checkAll ? this.held : notRenewed);
    this.#checkAll = false;
    // Polling finds a cancel that no notification brought.
    if (performance.now() - this.#checkedAt >= pollInterval) {
      this.#checkedAt = performance.now();
      for (const job of this.held) if (job.started && !job.outcome) unsure.add(job);
    }

    const asked = [...unsure].filter((job) => this.held.has(job));
    if (asked.length === 0) return;
    const states = await database.onDedicatedConnection((db) => inspect(db, tables, asked));
    asked.forEach((job, place) => {
      const state = states[place] as LeaseState;
      if (state !== "processing") this.#hooks.onEnded(job, state);
    });
  }

  #count(spec: Spec, change: number): void {
    if ((spec.lease ?? 0) <= this.#host.lease) return;
    const count = (this.#longLeases.get(spec) ?? 0) + change;
    if (count > 0) this.#longLeases.set(spec, count);
    else this.#longLeases.delete(spec);
  }

  #abandonExpired(): void {
    const expired = [...this.held].filter((job) => performance.now() - job.renewedAt >= job.lease);
    for (const job of expired) this.#hooks.onUnreachable(job);
  }

  #wanted(job: HeldJob): number {
    const own = leaseAfter(job.row.losses, job.spec.lease ?? this.#host.lease);
    return Math.max(own, this.lengthFor(job.spec));
  }

  /**
   * Renewing after a third of the lease leaves time for two failures. A long lease is renewed just as
   * often, so that nearly all of it is left when its handler blocks.
   */
  #renewAfter(job: HeldJob): number {
    return Math.min(job.lease, this.#host.lease) / 3;
  }

  #untilRenewal(job: HeldJob): number {
    const tooShort = this.#longLeases.size > 0 && job.lease < this.lengthFor(job.spec);
    if (tooShort || this.#confirming.has(job)) return 0;
    return job.renewedAt + this.#renewAfter(job) - performance.now();
  }

  #untilNextStep(job: HeldJob): number {
    return Math.min(this.#untilRenewal(job), this.#host.pollInterval);
  }
}
