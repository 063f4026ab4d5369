import { type ClaimedRow, type ClaimTerms, claim, totalSize } from "../core/claim.js";
import type { Completion } from "../core/complete.js";
import type { Handle } from "../db/handle.js";
import { completeAndPassKeys, type PassedKeys } from "../features/fifo/pass-keys.js";
import { claimWithinLimits, type Limits } from "../features/limits/limits.js";
import { MAX_INT } from "../options.js";
import type { Context } from "./context.js";
import { type Claim, type HeldJob, holdJob } from "./held-job.js";
import type { Lane } from "./lane.js";
import { Loop } from "./loop.js";
import {
  type Allotment,
  allot,
  allotSuccessors,
  BATCH_CHARACTERS,
  EMPTY_FOR,
  MAX_BATCH,
} from "./shares.js";
import type { Surveyor } from "./surveyor.js";

const FIRST_PAUSE = 5;
const MAX_PAUSE = 100;

export interface ClaimerHooks {
  /** False while the worker should take on no more. */
  hasRoom(): boolean;
  /** `jobs` are to run. `oversized` came without their payloads, and have to go back. */
  onClaimed(lane: Lane, jobs: HeldJob[], oversized: HeldJob[]): void;
  /** A claim has ended, or there was none to make. */
  onPause(): void;
  onError(error: unknown): void;
}

/** Claims jobs for the names that have some due, one statement at a time. */
export class Claimer {
  /** How many jobs it has claimed in all. */
  total = 0;
  /** True to claim only from the head of the index, where no job can be missed. */
  thorough = false;

  readonly #context: Context;
  readonly #surveyor: Surveyor;
  readonly #hooks: ClaimerHooks;
  readonly #loop: Loop;
  #turn = 0;
  #claiming = false;
  #pause = 0;

  constructor(context: Context, surveyor: Surveyor, hooks: ClaimerHooks) {
    this.#context = context;
    this.#surveyor = surveyor;
    this.#hooks = hooks;
    this.#loop = new Loop(() => this.#step(), hooks.onError);
  }

  /** True if no claim is under way, and no name is thought to have a due job. */
  get idle(): boolean {
    return !this.#claiming && !this.#context.lanes.some((lane) => lane.backlog.due);
  }

  wake(): void {
    this.#loop.wake();
  }

  stop(): Promise<void> {
    return this.#loop.stop();
  }

  /** Stores completions that let go of `fifoKey`s, and claims the successors that it has room for. */
  async passKeys(db: Handle, batch: Completion[]): Promise<PassedKeys> {
    const { lanes, concurrency, tables } = this.#context;
    const allotments = this.#hooks.hasRoom()
      ? allotSuccessors(lanes, concurrency, batch.length)
      : [];
    const shares = allotments.map(({ lane, size }) => ({ name: lane.spec.name, size }));
    const terms = this.#terms(payloadCapFor(shares));
    const sentAt = performance.now();
    const passed = await completeAndPassKeys(db, tables, batch, shares, terms);

    for (const { lane } of allotments) {
      const own = passed.claimed.filter((row) => row.name === lane.spec.name);
      if (own.length === 0) continue;
      lane.claimTurn = ++this.#turn;
      this.#accept(lane, own, { token: terms.token, ahead: true, sentAt });
      // Another look at the line, in time for the next write to go on claiming.
      if (sentAt - lane.emptiedAt > EMPTY_FOR / 2) lane.backlog.due = true;
    }
    return passed;
  }

  async #step(): Promise<number | undefined> {
    const { lanes, concurrency, database } = this.#context;
    const allotments = this.#hooks.hasRoom() ? allot(lanes, concurrency) : [];
    if (allotments.length === 0) {
      this.#hooks.onPause();
      return undefined;
    }

    const plain = allotments.filter(({ lane }) => !lane.spec.limits);
    let contended = false;
    this.#claiming = true;
    try {
      // Jobs are taken in inside the callbacks, so an answer after its deadline loses none.
      if (plain.length > 0) await database.eager((db) => this.#claim(db, plain));
      for (const { lane, size } of allotments) {
        const { limits } = lane.spec;
        if (!limits) continue;
        const won = await database.pooled((db) => this.#claimLimited(db, lane, limits, size));
        contended ||= !won;
      }
    } catch (error) {
      for (const { lane } of allotments) lane.backlog.due = true;
      throw error;
    } finally {
      this.#claiming = false;
    }
    // Usually another claim won. But an open transaction that pauses the name also holds its row.
    this.#pause = contended ? Math.min(2 * this.#pause || FIRST_PAUSE, MAX_PAUSE) : 0;
    return this.#pause;
  }

  /** Gives false if another worker's claim came first. A limited name never claims ahead. */
  async #claimLimited(db: Handle, lane: Lane, limits: Limits, size: number): Promise<boolean> {
    lane.backlog.due = false;
    lane.claimTurn = ++this.#turn;
    const terms = this.#terms(MAX_INT);
    const sentAt = performance.now();
    const { rows, contended, opensIn } = await claimWithinLimits(
      db,
      lane.spec,
      limits,
      size,
      terms,
    );

    if (contended || rows.length > 0) lane.backlog.due = true;
    if (opensIn !== undefined) this.#surveyor.expect(opensIn);
    if (rows.length > 0) this.#surveyor.sawActivity();
    if (rows.length > 0) this.#accept(lane, rows, { token: terms.token, ahead: false, sentAt });
    return !contended;
  }

  #terms(payloadCap: number): ClaimTerms {
    const { lease, lanes } = this.#context;
    const withWait = lanes.some((lane) => lane.spec.telemetry);
    return { token: crypto.randomUUID(), lease, holdSuspects: true, payloadCap, withWait };
  }

  async #claim(db: Handle, allotments: Allotment[]): Promise<void> {
    const resume = this.#surveyor.headIsCostly && !this.thorough;
    const recent = this.#surveyor.recent();
    const parts = allotments.map(({ lane, size, ahead }) => {
      const scattered = lane.backlog.scattered;
      const taken = lane.backlog.take();
      lane.backlog.due = false;
      lane.claimTurn = ++this.#turn;
      const usable = resume && !scattered && taken.length > 0;
      return {
        lane,
        taken,
        share: { name: lane.spec.name, size, ahead, resume: usable ? taken : undefined },
      };
    });

    const shares = parts.map(({ share }) => share);
    const terms = this.#terms(payloadCapFor(shares));
    const sentAt = performance.now();
    const rows = await claim(db, this.#context.tables, shares, terms);
    if (rows.length > 0) this.#surveyor.sawActivity();

    for (const { lane, taken, share } of parts) {
      const { name, size, ahead } = share;
      const own = parts.length === 1 ? rows : rows.filter((row) => row.name === name);
      const full = own.length === size;
      lane.backlog.advance(taken, own, full ? own.at(-1) : undefined, recent);
      lane.emptiedAt = full ? Number.NEGATIVE_INFINITY : sentAt;
      // A name that ran dry keeps only what it uses, so an idle worker claims nothing ahead.
      const used = own.length + lane.keyed;
      lane.window = full ? Math.min(4 * size, MAX_BATCH) : Math.min(lane.window, 2 * used);
      if (own.length > 0) this.#accept(lane, own, { token: terms.token, ahead, sentAt });
    }
  }

  #accept(lane: Lane, rows: ClaimedRow[], sent: Omit<Claim, "answeredAt">): void {
    this.total += rows.length;
    const claim = { ...sent, answeredAt: performance.now() };
    const jobs: HeldJob[] = [];
    const oversized: HeldJob[] = [];
    let largest = 0;
    for (const row of rows) {
      const job = holdJob(lane, row, claim);
      largest = Math.max(largest, job.payload.length);
      if (job.extras.frees === "key") lane.keyed++;
      // Once one job goes back, those behind it do too, to keep their order.
      (row.payload === null || oversized.length > 0 ? oversized : jobs).push(job);
    }
    // It falls slowly, so that a name with a large payload now and then keeps its claims small.
    lane.payloadSize = Math.max(largest, lane.payloadSize * 0.9);
    if (oversized.length > 0) lane.window = 0;
    this.#hooks.onClaimed(lane, jobs, oversized);
  }
}

function payloadCapFor(shares: { size: number }[]): number {
  return Math.ceil((2 * BATCH_CHARACTERS) / Math.max(totalSize(shares), 1));
}
