import { type Completion, complete } from "../core/complete.js";
import { fail } from "../core/fail.js";
import type { Lease } from "../core/fence.js";
import { inspect } from "../core/inspect.js";
import { release } from "../core/release.js";
import type { Handle } from "../db/handle.js";
import { isDataError } from "../db/query-error.js";
import type { JobStatus } from "../schema/types.js";
import type { Context } from "./context.js";
import { eventOf, HAND_BACK, type HeldJob, type Outcome, passesKey } from "./held-job.js";
import { Loop } from "./loop.js";
import { label } from "./reporter.js";
import { BATCH_CHARACTERS, MAX_BATCH } from "./shares.js";

/** How soon a job whose row another transaction had locked is tried again. */
export const LOCKED_RETRY = 100;

/** A key's next job waits for this write, so large batches of keys go in parts, two at a time. */
const KEYED_BATCH = 500;

export interface SettlerHooks {
  onProgress(): void;
  /** Stores a batch in which some job has a `fifoKey`, and gives the places of those accepted. */
  completeKeyed(db: Handle, batch: Completion[]): Promise<number[]>;
}

/** Stores what became of jobs, in batches: all that ends during one write goes into the next. */
export class Settler {
  readonly #context: Context;
  readonly #hooks: SettlerHooks;
  readonly #loops: Loop[];
  readonly #waiting = new Set<HeldJob>();
  /** When to try again, for jobs whose rows were locked. */
  readonly #lockedUntil = new Map<HeldJob, number>();
  readonly #returning = new Set<HeldJob>();
  #characters = 0;
  #writes = 0;

  constructor(context: Context, hooks: SettlerHooks) {
    this.#context = context;
    this.#hooks = hooks;
    const onError = (error: unknown): void => context.reporter.error("store finished jobs", error);
    const maxRetry = Math.min(context.lease / 10, 1_000);
    this.#loops = [0, 1].map(() => new Loop(() => this.#step(), onError, maxRetry));
  }

  /** A write under way counts even if its jobs are accounted for: it may claim their successors. */
  get idle(): boolean {
    return this.#waiting.size === 0 && this.#writes === 0;
  }

  /** True if claims should wait for it to catch up. */
  get behind(): boolean {
    const writable = this.#waiting.size - this.#lockedUntil.size;
    // A claim must not overtake jobs that are on their way back to the head of the line.
    return (
      this.#returning.size > 0 ||
      writable > 2 * MAX_BATCH ||
      this.#characters > 2 * BATCH_CHARACTERS
    );
  }

  add(job: HeldJob, outcome: Outcome): void {
    job.outcome = outcome;
    this.#waiting.add(job);
    if (outcome === HAND_BACK) this.#returning.add(job);
    this.#characters += sizeOf(outcome);
    this.#loops[0]?.wake();
    // With fewer, a second write would cost more than it gains.
    if (passesKey(job) && this.#waiting.size > KEYED_BATCH / 2) this.#loops[1]?.wake();
  }

  remove(job: HeldJob): void {
    if (this.#waiting.delete(job)) this.#characters -= sizeOf(job.outcome as Outcome);
    this.#lockedUntil.delete(job);
    this.#returning.delete(job);
  }

  /** A claim can be answered before the write that put its job back, and then speaks for it. */
  confirmBy(claimed: readonly HeldJob[]): void {
    let byId: Map<number, HeldJob> | undefined;
    for (const job of this.#waiting) {
      if (job.outcome?.kind === "complete") continue;
      byId ??= new Map(claimed.map((next) => [next.id, next]));
      const next = byId.get(job.id);
      // Had the job been recovered instead, its counts would differ.
      const spent = job.outcome?.kind === "fail" ? 1 : 0;
      if (
        next?.attemptNumber === job.attemptNumber + spent &&
        (next.extras.failures ?? 0) === (job.extras.failures ?? 0) + spent
      )
        this.#context.holder.finished(job, "pending");
    }
  }

  stop(): void {
    for (const loop of this.#loops) void loop.stop();
  }

  async #step(): Promise<number | undefined> {
    const batch = this.#nextBatch();
    if (batch.length === 0) return this.idle ? undefined : LOCKED_RETRY;
    this.#writes++;
    for (const job of batch) job.storing = true;
    try {
      await this.#store(batch, batch.some(passesKey));
    } finally {
      for (const job of batch) job.storing = false;
      this.#writes--;
      this.#hooks.onProgress();
    }
    return 0;
  }

  /** The oldest outcome, and others of its kind. */
  #nextBatch(): HeldJob[] {
    const now = performance.now();
    const batch: HeldJob[] = [];
    let characters = 0;
    let keys = 0;
    for (const job of this.#waiting) {
      const outcome = job.outcome as Outcome;
      if (job.storing || (batch.length > 0 && outcome.kind !== batch[0]?.outcome?.kind)) continue;
      if (this.#lockedUntil.size > 0 && (this.#lockedUntil.get(job) ?? 0) > now) continue;
      batch.push(job);
      characters += sizeOf(outcome);
      if (passesKey(job) && ++keys === KEYED_BATCH) break;
      if (batch.length >= 2 * MAX_BATCH || characters >= BATCH_CHARACTERS) break;
    }
    return batch;
  }

  async #store(batch: HeldJob[], passKeys: boolean): Promise<void> {
    const { database, tables, holder } = this.#context;
    let accepted: number[];
    try {
      accepted = await database.prompt((db) => this.#write(db, batch, passKeys));
    } catch (error) {
      // What was refused may be a successor's row, and then the completions can go alone.
      if (isDataError(error))
        return passKeys ? this.#store(batch, false) : this.#storeApart(batch, error);
      // To the back, so that one kind of write that keeps failing does not block the others.
      for (const job of batch) if (this.#waiting.delete(job)) this.#waiting.add(job);
      throw error;
    }
    for (const place of accepted) {
      const job = batch[place] as HeldJob;
      holder.finished(job, statusAfter(job.outcome as Outcome));
    }
    if (accepted.length === batch.length) return;

    const rest = batch.filter((job) => this.#waiting.has(job));
    if (rest.length === 0) return;
    const statuses = await database.prompt((db) => inspect(db, tables, rest));
    rest.forEach((job, place) => {
      const status = statuses[place] ?? null;
      this.#returning.delete(job);
      if (status !== "processing") holder.finished(job, status);
      else if (this.#waiting.has(job)) this.#lockedUntil.set(job, performance.now() + LOCKED_RETRY);
    });
  }

  // The app's own constraint or trigger may refuse one row, which must not hold up the others.
  async #storeApart(batch: HeldJob[], error: unknown): Promise<void> {
    if (batch.length > 1) {
      const half = batch.length >> 1;
      await this.#store(batch.slice(0, half), false);
      await this.#store(batch.slice(half), false);
      return;
    }
    const job = batch[0] as HeldJob;
    const event = eventOf(job);
    this.#context.reporter.log("error", `${label(event)} could not be stored`, event, { error });
    this.#context.holder.finished(job, null);
  }

  #write(db: Handle, batch: HeldJob[], passKeys: boolean): Promise<number[]> {
    const { tables } = this.#context;
    const rows = <Kind>(): (Lease & Extract<Outcome, { kind: Kind }>)[] =>
      batch.map(({ id, token, outcome }) => ({ id, token, ...outcome }) as never);

    switch (batch[0]?.outcome?.kind) {
      case "complete":
        return passKeys
          ? this.#hooks.completeKeyed(db, rows<"complete">())
          : complete(db, tables, rows<"complete">());
      case "fail":
        return fail(db, tables, rows<"fail">(), "skip");
      default:
        return release(db, tables, rows<"release">());
    }
  }
}

function statusAfter(outcome: Outcome): JobStatus {
  if (outcome.kind === "complete") return "completed";
  return outcome.kind === "fail" && outcome.retryIn === null ? "failed" : "pending";
}

function sizeOf(outcome: Outcome): number {
  if (outcome.kind === "complete") return outcome.result?.length ?? 0;
  return outcome.kind === "fail" ? (outcome.error.stack?.length ?? 0) : 0;
}
