// One handler's calls, from the first to the handler's end. Each call goes the same way:
//
//   ask → admit → start → finish → hand out
//
// A call that an earlier run has finished goes straight from the first to the last. replay.ts decides when
// a call is admitted and handed out, and this file does the rest. lifecycle.ts has the ways to end.
import { startsOnce } from "../../../core/define/spec.js";
import { JobsError } from "../../../errors.js";
import { describe } from "../../../options.js";
import { readValue } from "../../../payloads/validate.js";
import { calledFrom, calledInTransaction } from "../../../worker/running/called-from.js";
import type { WorkflowRun } from "../../../worker/running/run-controls.js";
import { LostReceives } from "../messages/receive.js";
import { StepLengths } from "../steps/step-lengths.js";
import { LogWriter } from "../storage/log-writer.js";
import { Waits } from "../waits/waits.js";
import { Call, type Operation, type Outcome, Scope } from "./call.js";
import { Failures, recordError, restoreError } from "./failures.js";
import { Lifecycle } from "./lifecycle.js";
import { type Entry, Log } from "./log.js";
import {
  afterRestart,
  afterSnooze,
  changedMeaning,
  diverged,
  misplacedWait,
  overLimit,
  repeatedName,
  waitInMiddleware,
} from "./refusals.js";
import { hasStandIn, isRehearsedInterruption, standInFor } from "./rehearsal.js";
import { Replay } from "./replay.js";

export class Workflow {
  /** The run that the handler is in. That changes if the job is parked and then taken back. */
  running: WorkflowRun;
  readonly log: Log;
  readonly replay: Replay;
  readonly writer: LogWriter;
  readonly waits: Waits;
  readonly lifecycle: Lifecycle<Workflow>;
  readonly failures = new Failures();
  readonly root = new Scope();
  /** The calls that the handler has no answer to yet. */
  readonly open = new Set<Call>();
  /** The calls whose start is under way, and other tasks that keep the job from parking. */
  readonly working = new Set<object>();
  /** How many callbacks of `job.step` are running. */
  callbacks = 0;

  /** The latest call under each name, and those of them that were made inside another step. */
  readonly #named = new Map<string, Call>();
  readonly #nested: Call[] = [];
  readonly #onAdmit = new Map<Call, (storeFirst: boolean) => void>();
  readonly #lostReceives = new LostReceives();
  readonly #lengths: StepLengths;
  /** How many of the open calls have a place in the order. */
  #ordered = 0;

  constructor(running: WorkflowRun, log = new Log()) {
    const { spec, row } = running.job;
    const { version = 1 } = spec;
    this.running = running;
    this.log = log;
    this.#lengths = new StepLengths(spec, log);
    this.writer = new LogWriter(this);
    this.waits = new Waits(this);
    this.lifecycle = new Lifecycle<Workflow>(this);
    this.replay = new Replay(
      log,
      {
        admit: (call) => this.#admit(call),
        handOut: (call) => this.#handOut(call),
        onReordered: (entries) => {
          for (const entry of entries) this.writer.save(this.#stamped(entry));
        },
        onIdle: () => this.lifecycle.onIdle(),
        onSetback: (thrown) => this.lifecycle.abandon(thrown),
        // During a rolling deploy, the next attempt may find a worker with the version that wrote the log.
        onDiverged: (expected, instead) =>
          this.lifecycle.refuse(diverged(expected, instead), log.version <= version),
      },
      { mayLeave: version > log.version, maxStall: 0.75 * (row.timeout ?? spec.timeout) },
    );
  }

  /** Takes a call that was made on the `job` of this run, which may be one before `running`. */
  ask(origin: WorkflowRun, scope: Scope, operation: Operation): Promise<unknown> {
    const { lifecycle, log, running } = this;
    const { name, kind } = operation;
    const byMiddleware = origin.calledByMiddleware;
    if (byMiddleware && kind !== "step") return lifecycle.refuse(waitInMiddleware(operation));
    if (running.stage === "snoozed") return lifecycle.refuse(afterSnooze(operation));
    if (running.stage === "restarting" && lifecycle.isRunning && !scope.lost)
      return lifecycle.refuse(afterRestart(operation));

    const last = this.#named.get(name);
    const nth = last ? last.entry.try + 1 : 1;
    const call = new Call(operation, scope, nth, log.find(name, nth));
    const misplaced =
      call.entry.outcomeOrder === null &&
      this.#mayPark(call, byMiddleware) &&
      this.#misplaced(call);
    if (misplaced) return lifecycle.refuse(misplaced);
    const late = lifecycle.answerIfLate(origin, call, byMiddleware);
    if (late) return late;
    if (last && !mayBeRepeated(last, this.open)) return lifecycle.refuse(repeatedName(operation));

    const { entry } = call;
    const refusal = call.isKnown && changedMeaning(operation, entry);
    if (refusal) return lifecycle.refuse(refusal);

    this.#named.set(name, call);
    this.open.add(call);
    scope.calls.add(call);
    call.detached = kind === "step" && entry.callOrder === null && (byMiddleware || this.#inStep());
    if (call.detached) this.#askDetached(call, byMiddleware);
    else this.#askInOrder(call);
    return call.answer.promise;
  }

  #askInOrder(call: Call): void {
    const { replay, failures } = this;
    const hasOutcome = call.entry.outcomeOrder !== null;
    if (this.#ordered++ > 0) this.log.overlapped = true;
    call.madeAfter = replay.count;
    call.cause = replay.latest;
    call.failuresSeen = failures.count;
    call.uses.onUse = () =>
      call.isWait ? this.#used(call) : this.waits.has(call) && this.waits.used(call);

    // The promise brings the handler's async context along to the start.
    if (!hasOutcome) {
      const admitted = new Promise<boolean>((resolve) => this.#onAdmit.set(call, resolve));
      const yields = call.entry.kind === "step" && this.shouldYield(call);
      void admitted.then((storeFirst) => this.#start(call, storeFirst, yields));
    }
    // The error may be about to end the handler, while a pool of promises has just started its next step.
    replay.add(call, failures.wouldKeep(call) || this.lifecycle.isParked);
    if (hasOutcome) this.#readStored(call);
    if (call.isKnown && !hasStandIn(this.running, call)) call.operation.onReplay?.(call);
    this.lifecycle.stir();
  }

  /** Such a step is known by its name alone. Only its value is stored, and the handler gets that at once. */
  #askDetached(call: Call, byMiddleware: boolean): void {
    if (!byMiddleware) this.#nested.push(call);
    if (call.entry.status === "completed") {
      this.#readStored(call);
      return;
    }
    call.entry.details.detached = true;
    call.entry.details.order = this.log.nextOrder();
    if (!this.#enter(call)) return;
    const started = Promise.resolve().then(() => this.#start(call, false, false));
    if (byMiddleware) void this.running.track(started);
  }

  /** Gives a function that frees the names of the steps that are nested from now on, for a second try. */
  nestedFromHere(): () => void {
    const from = this.#nested.length;
    return () => {
      for (const { entry } of this.#nested.splice(from)) this.#named.delete(entry.name);
    };
  }

  #inStep(): boolean {
    // The stack tells this from another branch of the handler that runs at the same time.
    return this.callbacks > 0 && calledFrom("awaitJobStep");
  }

  /** A step in a middleware or in another step waits for its next attempt where it is. */
  #mayPark({ operation: { kind, isCounted = false } }: Call, byMiddleware: boolean): boolean {
    return kind !== "step" || (isCounted && !byMiddleware && !this.#inStep());
  }

  #misplaced({ entry }: Call): JobsError | undefined {
    return misplacedWait(this.running, entry.kind, () => this.#inStep());
  }

  /** The handler has awaited a wait, or chained something to it. */
  #used(call: Call): void {
    if (!this.open.has(call)) return;
    const { replay, lifecycle } = this;
    // Only the stack can tell where the handler is now. It is spared if nothing can have run since the call.
    const isAsItWas =
      call.madeAfter === replay.count &&
      replay.inTurn &&
      this.callbacks === 0 &&
      !this.running.host.database.embedded;
    const refusal = !isAsItWas && call.entry.outcomeOrder === null && this.#misplaced(call);
    if (refusal) {
      void lifecycle.refuse(refusal);
      // This is called from inside `await`, which has yet to attach itself to the promise.
      queueMicrotask(() => call.answer.reject(refusal));
      return;
    }
    call.madeAfter = replay.count;
    this.waits.used(call);
  }

  #admit(call: Call): void {
    const { entry, operation } = call;
    const start = this.#onAdmit.get(call) as (storeFirst: boolean) => void;
    this.#onAdmit.delete(call);
    if (call.scope.lost) return;
    const refusal = !call.isKnown && this.#lostReceives.refusalOf(call);
    if (refusal) return void this.lifecycle.refuse(refusal);

    const changes = entry.status !== "open" || entry.callOrder === null;
    if (!this.#enter(call)) return;
    for (const failed of this.failures.keepBefore(call)) {
      this.log.hasKeptError = true;
      this.running.progressedAt = performance.now();
      this.writer.save(failed.entry);
      failed.operation.onKept?.(failed);
    }
    entry.callOrder ??= this.log.nextOrder();
    if (call.gap !== undefined) entry.details.gap = call.gap;
    // A lone step is stored with its outcome, and a lone call with its children, which saves a write. Any other call is stored before
    // it starts, since a replay could not otherwise know that this path was taken.
    const isLone = !this.log.overlapped && !this.log.binds && !this.writer.hasUnsaved;
    const storeFirst = !isLone || !operation.start;
    if (changes && storeFirst) this.writer.save(entry);
    // The branches of a race store it along with their own first calls.
    if (changes && entry.kind === "race") this.writer.save(entry);
    start(storeFirst && entry.kind !== "race");
  }

  /** Makes the call's entry an open one in the log. It gives false if the log has no room. */
  #enter(call: Call): boolean {
    const { entry } = call;
    const isNew = !this.log.has(entry);
    const refusal = isNew && overLimit(this.log);
    if (refusal) {
      void this.lifecycle.refuse(refusal);
      return false;
    }
    if (isNew) this.log.add(entry);
    entry.status = "open";
    entry.startedAt = performance.now();
    this.#stamped(entry).attempt = this.running.job.row.attempt;
    this.working.add(call);
    return true;
  }

  #stamped(entry: Entry): Entry {
    const { version = 1 } = this.running.job.spec;
    if (version > 1) entry.details.version = Math.max(version, entry.details.version ?? 1);
    return entry;
  }

  #start(call: Call, storeFirst: boolean, yields: boolean): Promise<void> {
    call.starting = this.work(async () => {
      if (storeFirst) await this.writer.flush();
      if (call.scope.lost || this.lifecycle.isOver) return;
      if (yields) return this.lifecycle.handBack();
      if (hasStandIn(this.running, call)) return this.finish(call, standInFor(this.running, call));
      await call.operation.start?.(call);
      if (call.isWait && call.entry.outcomeOrder === null && !call.scope.lost) this.waits.add(call);
    }, call);
    return call.starting;
  }

  /** Does something that keeps the job from parking, for this call if it is one's. It never rejects. */
  async work(task: () => Promise<void>, call?: Call): Promise<void> {
    const token = call ?? task;
    this.working.add(token);
    try {
      await task();
    } catch (error) {
      this.lifecycle.abandon(error);
    }
    this.stopWaitingFor(token);
  }

  /** True if a step is not to start, because a stop or the end of a drain may cut it short. */
  shouldYield({ entry }: Call): boolean {
    const { host, job, progressedAt } = this.running;
    const { window } = host;
    // The first step of a run that began early starts in any case, or a long one would wait for ever.
    const isFirst = progressedAt === undefined && window.isEarly(job.startedAt ?? 0);
    const lacksTime =
      window.isLimited && !isFirst && !window.fits(this.#lengths.expected(entry.name));
    if (!lacksTime && !(host.isStopping() && this.replay.count > 0)) return false;
    if (!this.lifecycle.isRunning || startsOnce(job.spec) || calledInTransaction(host.database.app))
      return false;
    if (lacksTime) window.close(job.spec);
    return true;
  }

  stopWaitingFor(token: object): void {
    if (this.working.delete(token) && this.working.size === 0) this.lifecycle.onNoWork();
  }

  /** Stores a call's outcome, and then has it handed out. A failure is stored only if it is kept. */
  async finish(call: Call, outcome: Outcome): Promise<void> {
    if (this.lifecycle.answeredAfterEnd(call, outcome) || call.scope.lost) return;
    Object.assign(call.entry, this.conclude(call, outcome));
    if (call.entry.status === "completed") {
      this.writer.save(call.entry, outcome.takes);
      await this.writer.flush();
    }
    this.concluded(call, outcome);
  }

  /** Gives the outcome its place in the order. It gives the entry as it is to be, and leaves the call's own. */
  conclude(call: Call, { json, failure, failed }: Outcome): Entry {
    const entry: Entry = {
      ...call.entry,
      status: failure || failed ? "failed" : "completed",
      value: json,
      error: undefined,
      outcomeOrder: call.detached ? null : this.replay.reserve(call),
      finishedAt: performance.now(),
    };
    if (call.detached) entry.details.ended = this.log.nextOrder();
    if (failure) recordError(entry, failure.thrown);
    return entry;
  }

  /** The outcome is as durable as it has to be. */
  concluded(call: Call, { json, failure }: Outcome): void {
    this.log.size += json?.length ?? 0;
    if (call.entry.kind === "step" && !failure) this.#lengths.note(call.entry);
    if (isRehearsedInterruption(this, call)) this.lifecycle.handBackNow();
    else if (failure) this.#ready(call, failure);
    else this.#read(call, json);
  }

  #readStored(call: Call): void {
    const { entry } = call;
    if (entry.error) this.#ready(call, { thrown: restoreError(entry) });
    else this.#read(call, entry.value);
  }

  /** The first run gets the value as JSON brings it back, just as a later one will. */
  #read(call: Call, json: string | undefined): void {
    const { read, name } = call.operation;
    const onValue = (value: unknown): void => this.#ready(call, { value });
    const onError = (error: unknown): void => {
      // A child's failure is the call's answer. Anything else means that the stored value no longer fits.
      const isAnswer = error instanceof JobsError && /^(JOB_FAILED|CANCELLED)$/.test(error.code);
      if (isAnswer) this.#ready(call, { thrown: this.running.permanent(error) });
      else this.lifecycle.abandon(error);
    };
    try {
      const stored = json && readValue(`step(${describe(name)})`, json);
      const value = read ? read(stored, call) : stored;
      if (value instanceof Promise) value.then(onValue, onError);
      else onValue(value);
    } catch (error) {
      onError(error);
    }
  }

  #ready(call: Call, result: NonNullable<Call["result"]>): void {
    call.result = result;
    if (call.detached) this.#handOut(call);
    else this.replay.advance();
  }

  #handOut(call: Call): void {
    const { entry, answer, operation } = call;
    const result = call.result as NonNullable<Call["result"]>;
    this.forget(call);
    if (entry.status === "failed" && call.detached) this.#named.delete(entry.name);
    else if (entry.status === "failed") this.failures.add(call);
    operation.onAnswer?.(call);
    if ("thrown" in result) {
      answer.reject(result.thrown);
      return;
    }

    // A long job would otherwise keep each of its values twice. A detached step may be asked for again.
    call.result = { value: undefined };
    if (entry.status === "completed" && !call.detached && !this.writer.isUnsaved(entry))
      entry.value = undefined;
    answer.resolve(result.value, this.#lostReceives.check(call, result.value, this.replay.count));
  }

  /** The call is open no more. */
  forget(call: Call): void {
    if (this.open.delete(call) && !call.detached) this.#ordered--;
    call.scope.calls.delete(call);
    this.waits.remove(call);
  }
}

/** A call that has thrown may be made again under its name, unless it has children or branches. */
function mayBeRepeated(last: Call, open: Set<Call>): boolean {
  const { kind, error, details } = last.entry;
  return !open.has(last) && error !== undefined && kind !== "race" && !details.ids;
}
