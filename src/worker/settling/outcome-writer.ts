import type { Spec } from "../../core/seams.js";
import { inspect, type LeaseState, type Written } from "../../core/settle/fence.js";
import { type Completion, complete, fail, release } from "../../core/settle/settle.js";
import { completeAndFree } from "../../core/settle/successors.js";
import { retryPause } from "../../db/deadline.js";
import { inHalves } from "../../db/halves.js";
import type { Handle } from "../../db/handle.js";
import { isDataError, isLockTimeout, isOutage } from "../../db/query-error.js";
import { LOCKED_RETRY } from "../../db/sql/locks.js";
import { JobsError } from "../../errors.js";
import type { Fetcher } from "../claiming/fetcher.js";
import { BATCH_CHARACTERS, MAX_BATCH } from "../claiming/prefetch.js";
import {
  failedWith,
  type HeldJob,
  isRelease,
  NO_RESULT,
  type Outcome,
  stateAfter,
} from "../held-job.js";
import { Loop } from "../loop.js";
import type { Host } from "../seams.js";
import { needsPreparing, prepareCompletions, successorKinds } from "./completion.js";

/** A completion that frees successors is slow enough to run a second beside it, once this many outcomes wait. */
const SECOND_WRITE_FROM = 250;
/** A write that takes this many milliseconds is no longer waited for, up to this many writes. */
const SLOW_WRITE = 1_000;
const MAX_WRITES = 4;
/** While more jobs wait for a slot, fewer than `FEW` completions wait this many ms to be joined. */
const GATHER = 30;
const FEW = 400;
const MAX_REFUSED_PAUSE = 10_000;

export interface OutcomeHooks {
  /** The database has this job's outcome, or has no more use for it. */
  onDone(job: HeldJob, state: LeaseState): void;
  /** The database refuses to record anything for this job. The writer keeps trying. */
  onRefused(job: HeldJob, error: unknown): void;
  onProgress(): void;
  /** True if jobs of this name are waiting for a slot. */
  hasQueued(spec: Spec): boolean;
  /** The fetcher of this name, if a completion may claim for it now. */
  fetcherFor(spec: Spec): Pick<Fetcher, "claimBy"> | undefined;
}

/**
 * Stores what became of jobs, in batches: all that ends during one write goes into the next. A job
 * stays leased until its outcome is stored, so neither an outage nor a locked row makes it run again.
 *
 * A write can hang, as on a trigger of the app's. Meanwhile each name gets batches of its own, and
 * one whose own batch hangs is stuck: it waits, and the others go on.
 */
export class OutcomeWriter {
  readonly #host: Host;
  readonly #hooks: OutcomeHooks;
  readonly #loop: Loop;
  /** Jobs to write next, and the batches that are being written, with the time that each began. */
  readonly #unwritten = new Set<HeldJob>();
  readonly #writing = new Map<HeldJob[], number>();
  /** Jobs to try again later, because their row was locked or their write refused. */
  readonly #setAside = new Map<HeldJob, { until: number; refusals: number; error?: unknown }>();
  readonly #handingBack = new Set<HeldJob>();
  readonly #stuck = new Set<Spec>();
  #characters = 0;
  #outages = 0;
  #notBefore = 0;

  constructor(host: Host, hooks: OutcomeHooks) {
    this.#host = host;
    this.#hooks = hooks;
    this.#loop = new Loop(
      () => this.#step(),
      (error) => this.#report(error),
    );
  }

  get idle(): boolean {
    return this.#unwritten.size + this.#writing.size + this.#setAside.size === 0;
  }

  /** Why some outcome cannot be stored, if one cannot. */
  get writeError(): unknown {
    for (const { error } of this.#setAside.values()) if (error) return error;
    return undefined;
  }

  /** True if claims of this name should wait for the writer. */
  blocksClaims(spec: Spec, concurrency: number): boolean {
    if (this.#unwritten.size > MAX_BATCH || this.#characters > 2 * BATCH_CHARACTERS) return true;
    // A claim must not overtake jobs that are on their way back to the head of the queue.
    for (const job of this.#handingBack) if (job.spec === spec) return true;
    let blocked = 0;
    for (const [job, { error }] of this.#setAside) {
      if (job.spec === spec && (error || this.#stuck.has(spec))) blocked++;
    }
    return blocked >= concurrency;
  }

  add(job: HeldJob, outcome: Outcome): void {
    job.outcome = outcome;
    if (isRelease(outcome)) this.#handingBack.add(job);
    this.#enqueue(job);
    this.#loop.wake();
  }

  remove(job: HeldJob): void {
    this.#dequeue(job);
    if (this.#setAside.size > 0) this.#setAside.delete(job);
    if (this.#handingBack.size > 0) this.#handingBack.delete(job);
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
        // A recovery would have counted a loss instead.
        if (byId.get(job.id)?.row.losses === job.row.losses) this.#hooks.onDone(job, "pending");
      }
    }
  }

  stop(): void {
    void this.#loop.stop();
  }

  #enqueue(job: HeldJob): void {
    if (this.#unwritten.has(job)) return;
    this.#unwritten.add(job);
    this.#characters += sizeOf(job.outcome as Outcome);
  }

  #dequeue(job: HeldJob): void {
    if (this.#unwritten.delete(job)) this.#characters -= sizeOf(job.outcome as Outcome);
  }

  /** Starts a write if it is time for one, and does not wait for it. */
  #step(): number | undefined {
    const now = performance.now();
    if (now < this.#notBefore) return this.#notBefore - now;

    let slow = 0;
    this.#stuck.clear();
    for (const [batch, startedAt] of this.#writing) {
      if (now - startedAt < SLOW_WRITE) continue;
      slow++;
      const { spec } = batch[0] as HeldJob;
      if (batch.every((job) => job.spec === spec)) this.#stuck.add(spec);
    }
    const underWay = this.#writing.size;
    if (underWay >= Math.min(slow + this.#writesAtOnce(), MAX_WRITES)) return SLOW_WRITE / 4;

    const wait = this.#untilGathered(now);
    if (wait > 0) return wait;

    const batch = this.#nextBatch(slow > 0);
    if (batch.length > 0) void this.#writeBatch(batch);
    if (batch.length > 0 && this.#unwritten.size > 0) return 0;
    return this.#setAside.size > 0 ? LOCKED_RETRY : undefined;
  }

  /** A statement costs as much as a hundred jobs in it, so one for every few would halve their rate. */
  #untilGathered(now: number): number {
    const [oldest] = this.#unwritten;
    if (oldest?.outcome?.kind !== "complete" || this.#unwritten.size >= FEW) return 0;
    return this.#hooks.hasQueued(oldest.spec) ? (oldest.endedAt ?? 0) + GATHER - now : 0;
  }

  #writesAtOnce(): number {
    if (this.#unwritten.size <= SECOND_WRITE_FROM) return 1;
    const [oldest] = this.#unwritten;
    return successorKinds(this.#host.tables, [oldest as HeldJob]).length > 0 ? 2 : 1;
  }

  async #writeBatch(batch: HeldJob[]): Promise<void> {
    this.#writing.set(batch, performance.now());
    try {
      await inHalves(
        batch,
        (part) => this.#store(part),
        (job, error) => this.#refused(job, error),
        (error) => !isOutage(error),
      );
      this.#outages = 0;
    } catch (error) {
      for (const job of batch) if (!job.finished) this.#enqueue(job);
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

  /** The oldest outcome, and others of its kind. */
  #nextBatch(oneName: boolean): HeldJob[] {
    const now = performance.now();
    for (const [job, aside] of this.#setAside) {
      if (aside.until > now) continue;
      aside.until = Number.POSITIVE_INFINITY;
      this.#enqueue(job);
    }

    const batch: HeldJob[] = [];
    let characters = 0;
    let most = 2 * MAX_BATCH;
    for (const job of this.#unwritten) {
      const outcome = job.outcome as Outcome;
      if (oneName && this.#stuck.has(job.spec)) {
        this.#dequeue(job);
        this.#tryLater(job);
        continue;
      }
      if (batch.length === 0)
        most = successorKinds(this.#host.tables, [job]).at(-1)?.jobsPerWrite ?? most;
      else if (outcome.kind !== batch[0]?.outcome?.kind) continue;
      else if (oneName && job.spec !== batch[0].spec) continue;
      batch.push(job);
      this.#dequeue(job);
      characters += sizeOf(outcome);
      if (batch.length >= most || characters >= BATCH_CHARACTERS) break;
    }
    return batch;
  }

  async #store(given: HeldJob[], plainly = false): Promise<void> {
    const { database, tables } = this.#host;
    const completes = given[0]?.outcome?.kind === "complete";
    const batch = completes && needsPreparing(tables, given) ? await this.#prepare(given) : given;
    if (batch.length === 0) return;
    const write = database.prepared((db) => this.#write(db, batch, plainly));
    const written = await database.withoutWaiting(write);
    const missed: HeldJob[] = [];
    batch.forEach((job, place) => {
      if (written.accepted[place]) this.#hooks.onDone(job, stateAfter(job.outcome as Outcome));
      else if (!job.finished) missed.push(job);
    });
    this.#host.actOn(written);
    if (missed.length === 0) return;

    const states = await database.withoutWaiting((db) => inspect(db, tables, missed));
    for (const [place, job] of missed.entries()) {
      const state = states[place] as LeaseState;
      if (state !== "processing") this.#hooks.onDone(job, state);
      // The first time, the cause may be no lock, but something that a feature has to see to.
      else if (completes && !job.wasPassedOver && !job.finished) this.#enqueue(job);
      else this.#tryLater(job);
      job.wasPassedOver = completes;
    }
  }

  /** Gives the jobs that are still to be completed after what features write first. */
  async #prepare(batch: HeldJob[]): Promise<HeldJob[]> {
    const { database, tables } = this.#host;
    const completions = new Map(batch.map((job) => [job, job.outcome as Completion]));
    const prepared = await database.withoutWaiting(
      database.prepared((db) => prepareCompletions(db, tables, completions, true)),
    );
    for (const [job, outcome] of prepared.replaced) {
      job.outcome = outcome;
      this.#hooks.onDone(job, stateAfter(outcome));
    }
    this.#host.actOn(prepared);
    return batch.filter((job) => !prepared.replaced.has(job));
  }

  #write(db: Handle, batch: HeldJob[], plainly: boolean): Promise<Written> {
    const { tables } = this.#host;
    // Most jobs have no result, and a spread is slow enough to show at their rate.
    const rows = batch.map(({ id, token, outcome }) =>
      outcome === NO_RESULT ? { id, token } : { id, token, ...outcome },
    ) as never[];
    const { spec, outcome } = batch[0] as HeldJob;
    if (outcome?.kind === "fail") return fail(db, tables, rows);
    if (outcome?.kind === "release") return release(db, tables, rows);
    if (outcome?.kind === "park" || outcome?.kind === "restart")
      return outcome.write(db, tables, rows);

    const kinds = plainly ? [] : successorKinds(tables, batch);
    if (kinds.length === 0) return complete(db, tables, rows);
    const request = { tables, batch: rows, kinds };
    const fetcher = kinds.some(({ wake }) => !wake) && this.#hooks.fetcherFor(spec);
    if (!fetcher) return completeAndFree(db, request);
    return fetcher.claimBy({ size: batch.length, ahead: true }, (terms) =>
      completeAndFree(db, { ...request, claim: { spec, terms } }),
    );
  }

  /** Falls back on ever plainer writes, so that the job's history has the cause if it can. */
  async #refused(job: HeldJob, error: unknown): Promise<void> {
    const outcome = job.outcome as Outcome;
    const stores = (): Promise<boolean> =>
      this.#store([job], true).then(
        () => true,
        (again) => (isOutage(again) ? Promise.reject(again) : false),
      );

    // The app has locked some other row that the write needs, such as one that an `onFailed` job links to.
    if (outcome.kind !== "release" && isLockTimeout(error)) return this.#tryLater(job);
    if (isDataError(error)) {
      // What was refused may be the row of a successor, which changes along with this one.
      const frees =
        outcome.kind === "complete" && successorKinds(this.#host.tables, [job]).length > 0;
      if (frees && (await stores())) return;
      job.outcome = couldNotStore(job, error);
      if (await stores()) return;
      job.outcome = outcome;
    }
    this.#tryLater(job, error);
    this.#hooks.onRefused(job, error);
  }

  #tryLater(job: HeldJob, error?: unknown): void {
    if (job.finished) return;
    const refusals = error ? (this.#setAside.get(job)?.refusals ?? 0) + 1 : 0;
    const pause = error ? retryPause(refusals, MAX_REFUSED_PAUSE) : LOCKED_RETRY;
    this.#setAside.set(job, { until: performance.now() + pause, refusals, error });
    this.#handingBack.delete(job);
  }
}

/** Running the handler again would only repeat its effects, so the job fails for good. */
function couldNotStore(job: HeldJob, cause: unknown): Outcome {
  const what = {
    complete: "completion",
    fail: "failed attempt",
    release: "return to the queue",
    park: "wait",
    restart: "restart",
  };
  const message = `The database refused to store the job's ${what[job.outcome?.kind ?? "fail"]}.`;
  const thrown = new JobsError("DATABASE_ERROR", `${message} ${(cause as Error).message}`, {
    cause: (cause as Error).cause,
  });
  return failedWith(job, { thrown, permanent: true });
}

function sizeOf(outcome: Outcome): number {
  if (outcome.kind === "complete") return outcome.result?.length ?? 0;
  if (outcome.kind === "restart") return outcome.json.length;
  return outcome.kind === "fail" ? (outcome.error.stack?.length ?? 0) : 0;
}
