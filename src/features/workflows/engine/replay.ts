// The rules of a replay: when the handler gets each outcome, and when a new call may start. They use no database.
//
// 1. The handler gets outcomes one at a time, in the order of the log. That holds in the first run too. After each
//    outcome, the handler runs until it has nothing left to do. So a `Promise.race` has the same winner in every
//    run, however many promises lie between the calls and the race.
// 2. A replay gets an outcome only after it has made all the calls that came before that outcome in the log. So a
//    branch that runs a query between its steps is not overtaken by a branch whose outcomes are all stored.
// 3. No call starts until the replay has caught up, which means that it has made every call in the log and got
//    every outcome. If an expected call does not come, the handler has taken another path, most often because of a
//    deploy. A job whose log is order-sensitive (see log.ts) then fails. Any other job drops the rest of the stored
//    order, matches its calls to the log by name, and stores this run's order.
//
// The library cannot see an `await` outside a step, so it can tell a slow handler from one on another path only by
// waiting. `PATIENCE` says for how long.
import type { Call } from "./call.js";
import { type Entry, type Log, madeAt } from "./log.js";

/**
 * How many milliseconds a replay waits for an expected call. Twice the time that the earlier run took to come to
 * that call is added.
 *
 * - `byName`: before it falls back on names, which fails nothing.
 * - `afterNewCall`: before it fails a job whose handler has made a call that the log lacks, or has ended.
 * - `otherwise`: before it fails a job whose handler is merely silent, which is a weaker sign of another path.
 * - `forWinner`: for the winning branch of a `job.race` to end again.
 */
const PATIENCE = { byName: 500, afterNewCall: 3_000, forWinner: 3_000, otherwise: 10_000 };

export interface ReplayHooks {
  /** The call may start. */
  admit(call: Call): void;
  /** The handler is to get this call's outcome now. */
  handOut(call: Call): void;
  /** These entries have got a new place in the order, or have lost theirs, and have to be stored again. */
  onReordered(entries: Entry[]): void;
  /** The handler has got every outcome that there is, and has run as far as it can. */
  onIdle(): void;
  /** The replay cannot catch up. `instead` is the call that the handler made in place of the expected one, if any. */
  onDiverged(expected: Entry, instead: Call | undefined): void;
  /** The replay cannot catch up, probably because a branch of a race has thrown this error. */
  onBranchError(thrown: unknown): void;
}

export interface ReplayOptions {
  /** True if the definition's `version` is higher than the log's, which lets this run depart from any stored order. */
  mayReorder: boolean;
  /** The longest wait for an expected call, in milliseconds. */
  maxStall: number;
}

export class Replay {
  /** How many outcomes the handler has got in this run, the last of them, and when the handler got that. */
  count = 0;
  latest: Call | undefined;
  latestAt = performance.now();
  /** What a branch of a race has thrown outside its steps, which would explain a call that does not come. */
  branchError: { thrown: unknown } | undefined;

  readonly #log: Log;
  readonly #hooks: ReplayHooks;
  readonly #options: ReplayOptions;
  /** The entries that have an outcome, in its order. Those before `#head` have been handed out. */
  readonly #order: Entry[];
  #head = 0;
  /** How many entries at the start of `#order` have outcomes from earlier runs. */
  #replayed: number;
  /** This run's call for each entry of `#order` that the handler has asked for and not yet been given. */
  readonly #callOf = new Map<Entry, Call>();
  /** Calls whose stored outcomes have no place in the order, the earliest outcome first. */
  #byName: Call[] = [];
  /** The calls that may not start until the replay has caught up, and the other code that waits for that. */
  #held: Call[] = [];
  #waiting: (() => void)[] = [];
  #followsOutcome = false;
  #hasBegun = false;
  #scheduled = false;
  #paused = false;
  #stall: ReturnType<typeof setTimeout> | undefined;

  constructor(log: Log, hooks: ReplayHooks, options: ReplayOptions) {
    this.#log = log;
    this.#hooks = hooks;
    this.#options = options;
    this.#order = log.entries
      .filter(({ callOrder, outcomeOrder }) => callOrder !== null && outcomeOrder !== null)
      .sort(byOutcome);
    this.#replayed = this.#order.length;
  }

  /** True until the replay has caught up with the log. */
  get isBehind(): boolean {
    return (
      this.#head < this.#replayed || this.#byName.length > 0 || this.#log.expected !== undefined
    );
  }

  /** True if the code that runs now follows straight from an outcome, with no I/O or timer in between. */
  get followsOutcome(): boolean {
    return this.#followsOutcome;
  }

  /**
   * Takes a call that the handler has just made. With `hold`, the call starts only after the handler has run as far
   * as it can, even if the replay has caught up.
   */
  add(call: Call, hold: boolean): void {
    const { entry } = call;
    // Whatever the handler awaits before its first call comes before all of them in every run.
    if (!this.#hasBegun) this.#letHandlerRun();
    this.#hasBegun = true;
    if (!this.#followsOutcome) call.gap = Math.round(performance.now() - this.latestAt);
    this.#log.awaitedOutsideSteps ||= !this.#followsOutcome;
    if (entry.callOrder !== null) this.#log.madeAgain(entry);

    if (entry.outcomeOrder === null) {
      // Suppose that step A has ended and got number 5, but is still being stored, so the handler has not seen it.
      // A call that the handler makes now gets number 6, and a replay would wrongly hold it back until A's
      // outcome. So `after` records the last outcome that the handler really had.
      if (this.#order[this.#head] && entry.callOrder === null)
        entry.details.after = this.latest?.entry.outcomeOrder ?? 0;
      if (hold || this.isBehind || this.#held[0]) this.#held.push(call);
      else this.#hooks.admit(call);
    } else if (entry.callOrder !== null) {
      this.#callOf.set(entry, call);
    } else {
      if (!this.#log.expected) entry.callOrder = this.#log.nextOrder();
      const after = this.#byName.findLastIndex((other) => byOutcome(other.entry, entry) < 0);
      this.#byName.splice(after + 1, 0, call);
    }
    this.wake();
  }

  /** Gives a new outcome its place in the order. The handler gets it once the call has a `result`. */
  reserve(call: Call): number {
    this.#order.push(call.entry);
    this.#callOf.set(call.entry, call);
    return this.#log.nextOrder();
  }

  /** Takes back a place that `reserve` gave, because the transaction that was to store the outcome has rolled back. */
  withdraw({ entry }: Call): void {
    if (!this.#callOf.delete(entry)) return;
    this.#order.splice(this.#order.lastIndexOf(entry), 1);
    this.wake();
  }

  /** Forgets each call that is waiting to start and for which `drops` is true. */
  dropHeld(drops: (call: Call) => boolean): void {
    this.#held = this.#held.filter((call) => !drops(call));
  }

  /** Resolves once the replay has caught up, and has started the calls that it held. */
  caughtUp(): Promise<void> | undefined {
    if (!this.isBehind && !this.#held[0]) return undefined;
    this.wake();
    return new Promise((resolve) => this.#waiting.push(resolve));
  }

  pause(): void {
    this.#paused = true;
    clearTimeout(this.#stall);
  }

  resume(): void {
    this.#paused = false;
    this.wake();
  }

  /** Has `advance` called once the handler has run as far as it can. */
  wake(): void {
    if (this.#scheduled) return;
    this.#scheduled = true;
    setImmediate(() => {
      this.#scheduled = false;
      this.advance();
    });
  }

  /** Does the next thing that the rules allow. If `wake` has been called, that is left until the handler has run. */
  advance(): void {
    if (this.#scheduled || this.#paused) return;
    clearTimeout(this.#stall);
    if (!this.isBehind && (this.#held[0] || this.#waiting[0])) {
      this.#startHeld();
      return;
    }

    const { expected } = this.#log;
    const entry = this.#order[this.#head];
    const call = entry && this.#callOf.get(entry);
    if (call && (!expected || (entry.outcomeOrder as number) < madeAt(expected))) {
      if (call.result) this.#handOutInTime(call);
    } else if (expected) this.#awaitCall(expected);
    else if (this.#byName[0]) this.#reorder(this.#byName.shift() as Call);
    else this.#hooks.onIdle();
  }

  #startHeld(): void {
    this.#letHandlerRun();
    for (const call of this.#held.splice(0)) this.#hooks.admit(call);
    for (const resolve of this.#waiting.splice(0)) resolve();
  }

  /**
   * A race's outcome waits for its winning branch to end again, but not for ever: that branch may await a past
   * event.
   */
  #handOutInTime(call: Call): void {
    const patience = Math.min(PATIENCE.forWinner, this.#options.maxStall);
    if (!call.operation.isCatchingUp?.(call)) this.#handOut(call);
    else this.#stall = setTimeout(() => this.#handOut(call), patience);
  }

  #handOut(call: Call): void {
    this.#head++;
    this.#callOf.delete(call.entry);
    this.count++;
    this.latest = call;
    this.latestAt = performance.now();
    this.#letHandlerRun();
    this.#hooks.handOut(call);
  }

  /**
   * Notes that the handler is about to run. It has run as far as it can when no promise has a callback left, which
   * is when Node runs the next tick.
   */
  #letHandlerRun(): void {
    this.#followsOutcome = true;
    queueMicrotask(() => process.nextTick(() => (this.#followsOutcome = false)));
    this.wake();
  }

  /** Gives a stored outcome that was matched by name a new place, at the end of the order. */
  #reorder(call: Call): void {
    const { entry } = call;
    entry.callOrder ??= this.#log.nextOrder();
    entry.outcomeOrder = this.reserve(call);
    this.#replayed = this.#order.length;
    if (call.gap !== undefined) entry.details.gap = call.gap;
    this.#hooks.onReordered([entry]);
    this.advance();
  }

  /** The next outcome has to wait for a call that the handler has not made. This decides how long to wait: rule 3. */
  #awaitCall(expected: Entry): void {
    const blocked = [...this.#held, ...this.#byName, ...this.#callOf.values()];
    // If nothing is held up, the handler is simply busy, and only the job's own timeout applies.
    if (blocked.length + this.#waiting.length === 0) return;
    const log = this.#log;
    const { mayReorder, maxStall } = this.#options;
    if (!log.overlapped && !log.isOrderSensitive) {
      this.#replayByName();
      return;
    }

    const mustFollow = log.isOrderSensitive && !mayReorder;
    const newCall = blocked.find(({ isKnown }) => !isKnown);
    const isOffPath = newCall || this.#waiting[0];
    const patience = PATIENCE[mustFollow ? (isOffPath ? "afterNewCall" : "otherwise") : "byName"];
    const instead = newCall ?? (isOffPath ? undefined : blocked[0]);
    this.#stall = setTimeout(
      () => {
        // If this process's event loop was blocked, the answer that the handler awaits may be in its socket
        // already. One more round of the loop lets it be read.
        setImmediate(() => {
          if (this.#paused || log.expected !== expected) return;
          if (this.branchError && !mayReorder) this.#hooks.onBranchError(this.branchError.thrown);
          else if (mustFollow) this.#hooks.onDiverged(expected, instead);
          else this.#replayByName();
        });
      },
      Math.min(patience + 2 * (expected.details.gap ?? 0), maxStall),
    );
  }

  #replayByName(): void {
    this.#order.length = this.#replayed = this.#head;
    this.#byName = [...this.#byName, ...this.#callOf.values()].sort((a, b) =>
      byOutcome(a.entry, b.entry),
    );
    this.#callOf.clear();
    this.#hooks.onReordered(this.#log.stopExpecting());
    this.wake();
  }
}

function byOutcome(a: Entry, b: Entry): number {
  return (a.outcomeOrder as number) - (b.outcomeOrder as number);
}
