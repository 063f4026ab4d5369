import type { Spec } from "../../core/hooks.js";
import { retryPause } from "../../db/deadline.js";
import { inHalves } from "../../db/halves.js";
import { isOutage } from "../../db/query-error.js";
import { LOCKED_RETRY } from "../../db/sql/locks.js";
import type { HeldJob, Outcome } from "../held-job.js";
import type { Host } from "../hooks.js";
import { Loop } from "../loop.js";
import { successorKinds } from "./completion.js";
import { OutcomeQueue } from "./outcome-queue.js";
import { OutcomeStore, type StoreHooks } from "./outcome-store.js";

/** Completions that free successors are slow, so a second write starts once this many outcomes are waiting. */
const SECOND_WRITE_FROM = 250;
/** Once a write has taken `SLOW_WRITE` milliseconds, another starts beside it, up to `MAX_WRITES` at once. */
const SLOW_WRITE = 1_000;
const MAX_WRITES = 4;
/** While more jobs are waiting for a slot, a batch of fewer than `FEW` completions waits `GATHER` ms to grow. */
const GATHER = 30;
const FEW = 400;

export interface OutcomeHooks extends StoreHooks {
  onProgress(): void;
  /** True if jobs of this name are waiting for a slot. */
  hasQueued(spec: Spec): boolean;
}

/**
 * Decides when outcomes are written. They go in batches: all the jobs that end during one write go into the
 * next. That makes a job's status lag a little behind its handler, and saves most of the statements. A job
 * stays leased until its outcome is stored, so neither an outage nor a locked row makes it run again.
 *
 * A write can hang, as in a trigger of the app's. Meanwhile each name gets batches of its own, so that the
 * name at fault waits and the others go on.
 */
export class OutcomeWriter {
  readonly #host: Host;
  readonly #hooks: OutcomeHooks;
  readonly #loop: Loop;
  readonly #queue: OutcomeQueue;
  readonly #store: OutcomeStore;
  /** The batches that are being written, with the time at which each began. */
  readonly #writing = new Map<HeldJob[], number>();
  #outages = 0;
  #notBefore = 0;

  constructor(host: Host, hooks: OutcomeHooks) {
    this.#host = host;
    this.#hooks = hooks;
    this.#queue = new OutcomeQueue(host.tables);
    this.#store = new OutcomeStore(host, this.#queue, hooks);
    this.#loop = new Loop(
      () => this.#step(),
      (error) => this.#report(error),
    );
  }

  get idle(): boolean {
    return this.#queue.size + this.#writing.size === 0 && !this.#queue.hasPostponed;
  }

  /** Why the database refuses some outcome, if it does. */
  get writeError(): unknown {
    return this.#queue.refusal;
  }

  blocksClaims(spec: Spec, concurrency: number): boolean {
    return this.#queue.blocksClaims(spec, concurrency);
  }

  add(job: HeldJob, outcome: Outcome): void {
    job.outcome = outcome;
    this.#queue.add(job);
    this.#loop.wake();
  }

  remove(job: HeldJob): void {
    this.#queue.remove(job);
  }

  /**
   * A job that was put back can be claimed again before the answer to that write has come. The claim
   * proves that the write went through, and saying so now keeps the job's events in order.
   */
  reclaimed(claimed: readonly HeldJob[]): void {
    let byId: Map<number, HeldJob> | undefined;
    for (const batch of this.#writing.keys()) {
      if (batch[0]?.outcome?.kind === "complete") continue;
      byId ??= new Map(claimed.map((next) => [next.id, next]));
      for (const job of batch) {
        // If the job had been recovered instead, it would have one more lost worker.
        if (byId.get(job.id)?.row.losses === job.row.losses) this.#hooks.onDone(job, "pending");
      }
    }
  }

  stop(): void {
    void this.#loop.stop();
  }

  /** Starts a write if it is time for one, and does not wait for it. */
  #step(): number | undefined {
    const now = performance.now();
    if (now < this.#notBefore) return this.#notBefore - now;

    let slow = 0;
    this.#queue.stuck.clear();
    for (const [batch, startedAt] of this.#writing) {
      if (now - startedAt < SLOW_WRITE) continue;
      slow++;
      const { spec } = batch[0] as HeldJob;
      if (batch.every((job) => job.spec === spec)) this.#queue.stuck.add(spec);
    }
    const underWay = this.#writing.size;
    if (underWay >= Math.min(slow + this.#writesAtOnce(), MAX_WRITES)) return SLOW_WRITE / 4;

    const wait = this.#untilGathered(now);
    if (wait > 0) return wait;

    const batch = this.#queue.nextBatch(slow > 0);
    if (batch.length > 0) void this.#writeBatch(batch);
    if (batch.length > 0 && this.#queue.size > 0) return 0;
    return this.#queue.hasPostponed ? LOCKED_RETRY : undefined;
  }

  /**
   * How long to let a batch grow. A statement costs as much as a hundred jobs in it, so one for every
   * few would halve their rate.
   */
  #untilGathered(now: number): number {
    const { oldest } = this.#queue;
    if (oldest?.outcome?.kind !== "complete" || this.#queue.size >= FEW) return 0;
    return this.#hooks.hasQueued(oldest.spec) ? (oldest.endedAt ?? 0) + GATHER - now : 0;
  }

  #writesAtOnce(): number {
    if (this.#queue.size <= SECOND_WRITE_FROM) return 1;
    const { oldest } = this.#queue;
    return successorKinds(this.#host.tables, [oldest as HeldJob]).length > 0 ? 2 : 1;
  }

  async #writeBatch(batch: HeldJob[]): Promise<void> {
    this.#writing.set(batch, performance.now());
    try {
      await inHalves(
        batch,
        (part) => this.#store.store(part),
        (job, error) => this.#store.refused(job, error),
        (error) => !isOutage(error),
      );
      this.#outages = 0;
    } catch (error) {
      for (const job of batch) this.#queue.makeReady(job);
      const longest = Math.min(this.#host.lease / 10, 1_000);
      this.#notBefore = performance.now() + retryPause(++this.#outages, longest);
      this.#report(error);
    }
    this.#writing.delete(batch);
    this.#loop.wake();
    this.#hooks.onProgress();
  }

  #report(error: unknown): void {
    if (!this.#loop.stopped) this.#host.reporter.error("store finished jobs", error);
  }
}
