// Decides when the handler gets each outcome, and when a call may start. It touches no database.
//
// 1. The handler gets outcomes in the order of the log, the first time too, and each in a turn of the
//    event loop of its own. So a race has the same winner in every run, however many promises lie between.
// 2. A replay gets an outcome only after it has made all the calls that came before that outcome. So a
//    branch that reads between its steps is not overtaken by one whose outcome is already stored.
// 3. Nothing starts until the replay has caught up. If it stalls, the handler has taken another path.
//    A log that binds then fails the job. Any other gives up its order from there on, answers by name,
//    and takes on the order of this run.
import type { Call } from "./call.js";
import { type Entry, type Log, madeAt } from "./log.js";

/**
 * How many milliseconds a replay may stall, since the library cannot see an await that is no step. Twice
 * what that await took in the earlier run is added. A call that the log lacks is a surer sign than silence.
 */
const PATIENCE = { byName: 500, afterNewCall: 3_000, forWinner: 3_000, otherwise: 10_000 };

export interface ReplayHooks {
  /** The call may start. */
  admit(call: Call): void;
  handOut(call: Call): void;
  /** These entries have a new place in the order, or none. */
  onReordered(entries: Entry[]): void;
  /** The handler has got all that there is, and has had its turn. */
  onIdle(): void;
  /** The replay cannot catch up. `instead` is what the handler did, if that was a call. */
  onDiverged(expected: Entry, instead: Call | undefined): void;
  /** The replay cannot catch up, and a branch of a race has thrown this. */
  onSetback(thrown: unknown): void;
}

export interface ReplayOptions {
  /** True if the definition's `version` lets this run leave a log that binds. */
  mayLeave: boolean;
  /** The longest stall, in milliseconds. */
  maxStall: number;
}

export class Replay {
  /** How many outcomes the handler has got, the last of them, and when it got that. */
  count = 0;
  latest: Call | undefined;
  latestAt = performance.now();
  /** What a branch of a race has thrown outside its steps, which would explain a call that does not come. */
  setback: { thrown: unknown } | undefined;

  readonly #log: Log;
  readonly #hooks: ReplayHooks;
  readonly #options: ReplayOptions;
  /** The entries that have an outcome, in its order. Those before `#head` have been handed out. */
  readonly #line: Entry[];
  #head = 0;
  /** How many in the line are from earlier runs. */
  #replayed: number;
  readonly #callOf = new Map<Entry, Call>();
  /** Calls whose stored outcomes have no place in the order, the earliest outcome first. */
  #byName: Call[] = [];
  /** Calls that may not start yet, and others who wait for the replay to catch up. */
  #held: Call[] = [];
  #waiting: (() => void)[] = [];
  #inTurn = false;
  #hasBegun = false;
  #scheduled = false;
  #paused = false;
  #stall: ReturnType<typeof setTimeout> | undefined;

  constructor(log: Log, hooks: ReplayHooks, options: ReplayOptions) {
    this.#log = log;
    this.#hooks = hooks;
    this.#options = options;
    this.#line = log.entries
      .filter(({ callOrder, outcomeOrder }) => callOrder !== null && outcomeOrder !== null)
      .sort(byOutcome);
    this.#replayed = this.#line.length;
  }

  get isBehind(): boolean {
    return (
      this.#head < this.#replayed || this.#byName.length > 0 || this.#log.expected !== undefined
    );
  }

  /** True if the code that runs now follows straight from an outcome, with no I/O or timer in between. */
  get inTurn(): boolean {
    return this.#inTurn;
  }

  /** Takes a call. With `hold`, even a replay that has caught up starts it only after this turn. */
  add(call: Call, hold: boolean): void {
    const { entry } = call;
    // Whatever the handler awaits before its first call comes before all of them in every run.
    if (!this.#hasBegun) this.#turn();
    this.#hasBegun = true;
    if (!this.#inTurn) call.gap = Math.round(performance.now() - this.latestAt);
    this.#log.strayed ||= !this.#inTurn;
    if (entry.callOrder !== null) this.#log.madeAgain(entry);

    if (entry.outcomeOrder === null) {
      // An outcome that is on its way has its number already, so the log would put this call after it.
      if (this.#line[this.#head] && entry.callOrder === null)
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
    this.#line.push(call.entry);
    this.#callOf.set(call.entry, call);
    return this.#log.nextOrder();
  }

  /** Gives up such a place, because the transaction that was to store the outcome has rolled back. */
  withdraw({ entry }: Call): void {
    if (!this.#callOf.delete(entry)) return;
    this.#line.splice(this.#line.lastIndexOf(entry), 1);
    this.wake();
  }

  /** Forgets those of the calls that have not started for which `drops` is true. */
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

  /** Goes on once the handler has had its turn. */
  wake(): void {
    if (this.#scheduled) return;
    this.#scheduled = true;
    setImmediate(() => {
      this.#scheduled = false;
      this.advance();
    });
  }

  /** Goes on at once, unless the handler is having its turn. */
  advance(): void {
    if (this.#scheduled || this.#paused) return;
    clearTimeout(this.#stall);
    if (!this.isBehind && (this.#held[0] || this.#waiting[0])) {
      this.#release();
      return;
    }

    const { expected } = this.#log;
    const entry = this.#line[this.#head];
    const call = entry && this.#callOf.get(entry);
    if (call && (!expected || (entry.outcomeOrder as number) < madeAt(expected))) {
      if (call.result) this.#handOutInTime(call);
    } else if (expected) this.#awaitCall(expected);
    else if (this.#byName[0]) this.#reorder(this.#byName.shift() as Call);
    else this.#hooks.onIdle();
  }

  #release(): void {
    this.#turn();
    for (const call of this.#held.splice(0)) this.#hooks.admit(call);
    for (const resolve of this.#waiting.splice(0)) resolve();
  }

  /** The code that the outcome waits for may never end in this run, as when it awaits an event. */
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
    this.#turn();
    this.#hooks.handOut(call);
  }

  /** A turn lasts until no promise has a callback left to run, which is when Node runs the next tick. */
  #turn(): void {
    this.#inTurn = true;
    queueMicrotask(() => process.nextTick(() => (this.#inTurn = false)));
    this.wake();
  }

  #reorder(call: Call): void {
    const { entry } = call;
    entry.callOrder ??= this.#log.nextOrder();
    entry.outcomeOrder = this.reserve(call);
    this.#replayed = this.#line.length;
    if (call.gap !== undefined) entry.details.gap = call.gap;
    this.#hooks.onReordered([entry]);
    this.advance();
  }

  #awaitCall(expected: Entry): void {
    const blocked = [...this.#held, ...this.#byName, ...this.#callOf.values()];
    // With nothing blocked, the handler is simply busy, and its timeout applies as ever.
    if (blocked.length + this.#waiting.length === 0) return;
    const log = this.#log;
    const { mayLeave, maxStall } = this.#options;
    if (!log.overlapped && !log.binds) {
      this.#leave();
      return;
    }

    const mustFollow = log.binds && !mayLeave;
    const newCall = blocked.find(({ isKnown }) => !isKnown);
    const isOffPath = newCall || this.#waiting[0];
    const patience = PATIENCE[mustFollow ? (isOffPath ? "afterNewCall" : "otherwise") : "byName"];
    const instead = newCall ?? (isOffPath ? undefined : blocked[0]);
    this.#stall = setTimeout(
      () => {
        // If it was this process that stalled, the answer to the handler's await is waiting to be read.
        setImmediate(() => {
          if (this.#paused || log.expected !== expected) return;
          if (this.setback && !mayLeave) this.#hooks.onSetback(this.setback.thrown);
          else if (mustFollow) this.#hooks.onDiverged(expected, instead);
          else this.#leave();
        });
      },
      Math.min(patience + 2 * (expected.details.gap ?? 0), maxStall),
    );
  }

  #leave(): void {
    this.#line.length = this.#replayed = this.#head;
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
