import { createClaimer } from "../../core/claim/claimer.js";
import { makeReady } from "../../core/claim/ready.js";
import { newToken } from "../../core/claim/token.js";
import type { Claimer, Spec } from "../../core/hooks.js";
import type { ClaimedRow, Terms } from "../../core/types.js";
import { retryPause } from "../../db/deadline.js";
import type { Handle } from "../../db/handle.js";
import { type Claim, type HeldJob, holdJob, type Task } from "../held-job.js";
import type { Host } from "../hooks.js";
import type { Handled } from "../running/executor.js";
import { BATCH_CHARACTERS, type Load, noteClaim, type Plan, runsQuickly } from "./prefetch.js";

/** The pauses after losing a race to another worker, in milliseconds. */
const FIRST_PAUSE = 5;
const MAX_PAUSE = 100;
/**
 * A completion that also claims has no cursor to skip dead index entries. So it claims only while polls
 * take fewer milliseconds than this.
 */
const MAX_POLL_MS = 5;

/** A job in a batch counts as this many characters at least, which bounds how many are held. */
const LEAST_WEIGHT = 1_000;

export interface FetcherHooks {
  isStopping(): boolean;
  /** The lease to ask for, and which suspected poison jobs to skip, given what the worker is running. */
  termsFor(spec: Spec): { lease: number; avoidLosses: number | undefined };
  /** How long the event loop has been blocked since then. */
  stalledSince(time: number): number;
  /** `tasks` are to run. The jobs in `oversized` came without their payloads, and have to be released. */
  onClaimed(tasks: Task[], oversized: HeldJob[]): void;
  /** A limit will let more jobs through in this many milliseconds. */
  onOpening(ms: number): void;
  onError(error: unknown): void;
}

/**
 * Claims the jobs of one name, one claim at a time. Each name has its own fetcher, so that one name's
 * errors and pauses do not affect another. After a failed claim it backs off and tries again.
 */
export class Fetcher {
  readonly spec: Spec;
  readonly load: Load;
  readonly claimer: Claimer;
  mayHaveDue = false;
  /** True if some of its jobs have fallen due and have to be made ready: see core/claim/ready.ts. */
  unready = false;
  /** A due job that is always locked: see core/claim/claim-by-id.ts. */
  contested: number | undefined;
  /** How many milliseconds the last poll took to read from the head of the index. */
  lastPollMs = 0;
  /** When the last claim began, and the earliest time for the next. */
  startedAt = 0;
  notBefore = 0;
  claiming = false;
  /** Why the last claim failed, if it did. */
  failure: { error: unknown; count: number } | undefined;

  readonly #host: Host;
  readonly #hooks: FetcherHooks;
  /** True if a claim is one statement, and no limit or batching decides which jobs it takes. */
  readonly #plain: boolean;
  #pause = 0;
  #stalledLastTime = false;

  constructor(host: Host, { spec, load, handler }: Handled, hooks: FetcherHooks) {
    this.#host = host;
    this.#hooks = hooks;
    this.spec = spec;
    this.load = load;
    const claimer = createClaimer(spec);
    this.claimer = typeof handler === "function" ? claimer : handler.claimer(claimer, host);
    this.#plain = this.claimer === claimer && !claimer.limited;
  }

  /** Makes one claim. It never rejects. */
  async fetch(plan: Plan): Promise<void> {
    const { database } = this.#host;
    this.mayHaveDue = false;
    this.claiming = true;
    this.startedAt = performance.now();
    this.load.reserved = plan.size;
    try {
      if (this.unready) await this.#makeAllReady();
      // Only a plain claim of a few jobs is sure to be brief enough for the dedicated connection.
      const brief = !plan.prefetch && this.#plain && this.contested === undefined;
      const claim = database.prepared((db) => this.#claim(db, plan));
      await (brief ? database.promptly(claim) : database.pooled(claim));
      this.failure = undefined;
    } catch (error) {
      this.mayHaveDue = true;
      this.failure = { error, count: (this.failure?.count ?? 0) + 1 };
      this.notBefore = performance.now() + retryPause(this.failure.count, 1_000);
      this.#hooks.onError(error);
    }
    this.load.reserved = 0;
    this.claiming = false;
  }

  // All due jobs are made ready before any is claimed, since the last may have the highest priority.
  async #makeAllReady(): Promise<void> {
    const { database, tables } = this.#host;
    while (await database.pooled((db) => makeReady(db, tables, this.spec.name)));
    this.unready = false;
    this.claimer.resumeAt(undefined);
  }

  async #claim(db: Handle, plan: Plan): Promise<void> {
    // The claim may have waited long for a connection, and a worker that has stopped meanwhile could not
    // release the jobs.
    if (this.#hooks.isStopping()) return;
    const { claimer, contested } = this;
    this.contested = undefined;
    const {
      more,
      contended,
      opensIn,
      rest = 0,
      nearLimit,
      toClaim,
    } = await this.claimBy(plan, (terms) =>
      contested === undefined
        ? claimer.claim(db, plan.size, terms)
        : claimer.claimContested(db, contested, plan.size, terms),
    );
    this.mayHaveDue ||= more;
    this.#pause = contended ? Math.min(2 * this.#pause || FIRST_PAUSE, MAX_PAUSE) : 0;
    if (this.#pause + rest > 0) this.notBefore = performance.now() + Math.max(this.#pause, rest);
    if (toClaim) this.#host.actOn({ toClaim });
    if (nearLimit) this.#keepToFreeSlots(plan);
    if (opensIn !== undefined) this.#hooks.onOpening(opensIn);
  }

  /**
   * Near a limit, a prefetching claim gets few jobs. If that leaves slots empty, the name stops
   * prefetching.
   */
  #keepToFreeSlots({ prefetch }: Plan): void {
    const { load } = this;
    if (prefetch && load.running + load.queued >= load.concurrency) return;
    load.allowance = 0;
    this.mayHaveDue ||= prefetch && load.queued === 0;
  }

  /** True if a statement that completes jobs of this name may claim their successors as well. */
  get takesSuccessors(): boolean {
    return runsQuickly(this.load) && this.#plain && this.lastPollMs < MAX_POLL_MS;
  }

  /**
   * Runs `statement` and passes on the jobs that it claims. This is called inside the query's deadline,
   * so that jobs whose answer comes late are still run or released.
   */
  async claimBy<Result extends { rows: ClaimedRow[] }>(
    { size, prefetch }: Plan,
    statement: (terms: Terms) => Promise<Result>,
  ): Promise<Result> {
    const { lease, avoidLosses } = this.#hooks.termsFor(this.spec);
    const payloadCap = prefetch ? Math.ceil((2 * BATCH_CHARACTERS) / size) : undefined;
    const token = newToken();
    const sentAt = performance.now();
    const result = await statement({ token, lease, worker: { prefetch, payloadCap, avoidLosses } });
    const answeredAt = this.#answeredAt(sentAt);
    this.#accept(result.rows, size, { token, lease, prefetched: prefetch, sentAt, answeredAt });
    return result;
  }

  /**
   * When the claim's answer arrived. While the event loop was blocked, the answer may have lain unread
   * and grown too old to act on. The second time in a row it counts as fresh, or a process that is
   * always busy would start nothing.
   */
  #answeredAt(sentAt: number): number {
    const stalled = this.#stalledLastTime ? 0 : this.#hooks.stalledSince(sentAt);
    this.#stalledLastTime = stalled > 0;
    return performance.now() - stalled;
  }

  #accept(rows: ClaimedRow[], asked: number, claim: Claim): void {
    const tasks: Task[] = [];
    const oversized: HeldJob[] = [];
    let [size, largest] = [0, 0];
    for (const row of rows) {
      const job = holdJob(this.spec, row, claim);
      const last = tasks.at(-1);
      // Once one job has to be released, so do those behind it, to keep their order.
      if (row.payload === null || oversized.length > 0) {
        oversized.push(job);
      } else if (row.batch !== undefined && row.batch === last?.[0].row.batch) {
        last.push(job);
        size += Math.max(row.payload.length, LEAST_WEIGHT);
      } else {
        tasks.push([job]);
        size = row.payload.length;
      }
      largest = Math.max(largest, size);
    }
    noteClaim(this.load, asked, tasks.length + oversized.length, largest);
    if (oversized.length > 0) this.load.allowance = 0;
    if (rows.length > 0) this.#hooks.onClaimed(tasks, oversized);
  }
}
