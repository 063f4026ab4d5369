import type { Spec } from "../../core/hooks.js";
import { retryPause } from "../../db/deadline.js";
import { LOCKED_RETRY } from "../../db/sql/locks.js";
import { BATCH_CHARACTERS, MAX_BATCH } from "../claiming/prefetch.js";
import { type HeldJob, isRelease, type Outcome } from "../held-job.js";
import type { Host } from "../hooks.js";
import { successorKinds } from "./completion.js";

/** The longest pause between two tries of a write that the database refuses, in milliseconds. */
const MAX_REFUSED_PAUSE = 10_000;

/**
 * The jobs whose outcomes are waiting to be written, oldest first. It forms the batches, and sends nothing.
 * When it grows too long, claims have to wait, which bounds the worker's memory.
 */
export class OutcomeQueue {
  /** The names whose own batch is hanging in the database. Their other jobs wait until it has ended. */
  readonly stuck: Set<Spec> = new Set();

  readonly #tables: Host["tables"];
  readonly #ready = new Set<HeldJob>();
  /** Jobs to try again later, because their row was locked or their write was refused. */
  readonly #postponed = new Map<HeldJob, { until: number; refusals: number; error?: unknown }>();
  readonly #releasing = new Set<HeldJob>();
  /** The length of the results and errors of the jobs in `#ready`. */
  #characters = 0;

  constructor(tables: Host["tables"]) {
    this.#tables = tables;
  }

  /** How many jobs could be written now. */
  get size(): number {
    return this.#ready.size;
  }

  get oldest(): HeldJob | undefined {
    return this.#ready.values().next().value;
  }

  get hasPostponed(): boolean {
    return this.#postponed.size > 0;
  }

  /** Why the database refuses some outcome, if it does. */
  get refusal(): unknown {
    for (const { error } of this.#postponed.values()) if (error) return error;
    return undefined;
  }

  /** True if claims of this name should wait until more outcomes have been written. */
  blocksClaims(spec: Spec, concurrency: number): boolean {
    if (this.#ready.size > MAX_BATCH || this.#characters > 2 * BATCH_CHARACTERS) return true;
    // A claim must not overtake released jobs that are on their way back to the head of the queue.
    for (const job of this.#releasing) if (job.spec === spec) return true;
    let blocked = 0;
    for (const [job, { error }] of this.#postponed) {
      if (job.spec === spec && (error || this.stuck.has(spec))) blocked++;
    }
    return blocked >= concurrency;
  }

  add(job: HeldJob): void {
    if (isRelease(job.outcome)) this.#releasing.add(job);
    this.makeReady(job);
  }

  /** Puts a job into the next batch, unless the worker no longer holds it. */
  makeReady(job: HeldJob): void {
    if (job.finished || this.#ready.has(job)) return;
    this.#ready.add(job);
    this.#characters += sizeOf(job.outcome as Outcome);
  }

  /** `error` is given if the database has refused the write. Without it, the job's row was locked. */
  postpone(job: HeldJob, error?: unknown): void {
    if (job.finished) return;
    const refusals = error ? (this.#postponed.get(job)?.refusals ?? 0) + 1 : 0;
    const pause = error ? retryPause(refusals, MAX_REFUSED_PAUSE) : LOCKED_RETRY;
    this.#postponed.set(job, { until: performance.now() + pause, refusals, error });
    this.#releasing.delete(job);
  }

  remove(job: HeldJob): void {
    this.#take(job);
    if (this.#postponed.size > 0) this.#postponed.delete(job);
    if (this.#releasing.size > 0) this.#releasing.delete(job);
  }

  /** Takes the oldest job, and others with the same kind of outcome. With `oneName`, they share its name too. */
  nextBatch(oneName: boolean): HeldJob[] {
    const now = performance.now();
    for (const [job, postponed] of this.#postponed) {
      if (postponed.until > now) continue;
      postponed.until = Number.POSITIVE_INFINITY;
      this.makeReady(job);
    }

    const batch: HeldJob[] = [];
    let characters = 0;
    let most = 2 * MAX_BATCH;
    for (const job of this.#ready) {
      const outcome = job.outcome as Outcome;
      if (oneName && this.stuck.has(job.spec)) {
        this.#take(job);
        this.postpone(job);
        continue;
      }
      if (batch.length === 0)
        most = successorKinds(this.#tables, [job]).at(-1)?.jobsPerWrite ?? most;
      else if (outcome.kind !== batch[0]?.outcome?.kind) continue;
      else if (oneName && job.spec !== batch[0].spec) continue;
      batch.push(job);
      this.#take(job);
      characters += sizeOf(outcome);
      if (batch.length >= most || characters >= BATCH_CHARACTERS) break;
    }
    return batch;
  }

  #take(job: HeldJob): void {
    if (this.#ready.delete(job)) this.#characters -= sizeOf(job.outcome as Outcome);
  }
}

function sizeOf(outcome: Outcome): number {
  if (outcome.kind === "complete") return outcome.result?.length ?? 0;
  if (outcome.kind === "restart") return outcome.json.length;
  return outcome.kind === "fail" ? (outcome.error.stack?.length ?? 0) : 0;
}
