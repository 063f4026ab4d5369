import { JobsError } from "../errors.js";
import { formatDuration } from "../options.js";
import { Attempt } from "./attempt.js";
import type { Context } from "./context.js";
import { eventOf, HAND_BACK, type HeldJob, type Outcome } from "./held-job.js";
import type { Lane } from "./lane.js";
import { Loop } from "./loop.js";

/** A job that has not started after this long goes back to other workers. */
const HOLD_LIMIT = 250;
/** Handlers that never wait for I/O let timers and sockets run after this long. */
const YIELD_AFTER = 10;

export interface ExecutorHooks {
  /** A slot came free, or jobs left the queue. */
  onRoom(): void;
  /** The database has to confirm something about a job before it can go on. */
  needsRenewal(): void;
  /** True if no outcome is waiting to be stored. */
  isSettled(): boolean;
}

/** Starts claimed jobs as slots come free, and keeps their time. */
export class Executor {
  readonly #context: Context;
  readonly #hooks: ExecutorHooks;
  readonly #running = new Set<Attempt>();
  readonly #clock: Loop;
  /** Jobs that may be killing workers. Each waits until the worker holds nothing else. */
  #suspects: HeldJob[] = [];
  #runningSuspect = false;
  #turn = 0;
  #dispatching = false;
  /** When this turn of the event loop began to start jobs. */
  #burstStart: number | undefined;
  #nextCheck = Number.POSITIVE_INFINITY;

  constructor(context: Context, hooks: ExecutorHooks) {
    this.#context = context;
    this.#hooks = hooks;
    const onError = (error: unknown): void => context.reporter.error("time its jobs", error);
    this.#clock = new Loop(() => this.#checkTimes(), onError);
  }

  get idle(): boolean {
    return this.#running.size === 0 && this.#suspects.length === 0 && !this.#hasQueued();
  }

  get running(): number {
    return this.#running.size;
  }

  /** True while a suspect runs or waits to, when nothing more may be claimed. */
  get isolating(): boolean {
    return this.#runningSuspect || this.#suspects.length > 0;
  }

  /** Takes one lane's jobs, in the order they should start. */
  add(lane: Lane, jobs: HeldJob[]): void {
    this.#suspects.push(...jobs.filter((job) => job.extras.suspect));
    lane.queued = jobs
      .filter((job) => !job.extras.suspect)
      .reverse()
      .concat(lane.queued);
    this.#checkBy(performance.now() + HOLD_LIMIT);
  }

  /** Drops a job that was cancelled or lost. */
  remove(job: HeldJob, reason: JobsError): void {
    if (job.attempt) job.attempt.interrupt(reason);
    else this.#takeQueued((queued) => queued === job);
  }

  handBackQueued(): void {
    for (const job of this.#takeQueued(() => true)) this.#context.holder.settle(job, HAND_BACK);
  }

  /** Interrupts what still runs. */
  stop(): void {
    const reason = new JobsError("STOPPED", "The worker is stopping.");
    for (const attempt of [...this.#running]) attempt.interrupt(reason);
    void this.#clock.stop();
  }

  dispatch(): void {
    if (this.#dispatching) return;
    this.#dispatching = true;
    while (this.#running.size < this.#context.concurrency && !this.#runningSuspect) {
      const now = performance.now();
      if (this.#burstStart !== undefined && now - this.#burstStart > YIELD_AFTER) break;
      const job = this.#nextQueued(now) ?? this.#nextSuspect(now);
      if (!job) break;
      this.#start(job, now);
    }
    this.#dispatching = false;
  }

  /** From the name with the fewest running jobs. */
  #nextQueued(now: number): HeldJob | undefined {
    let best: Lane | undefined;
    for (const lane of this.#context.lanes) {
      const job = lane.queued.at(-1);
      if (!job || lane.running >= lane.concurrency || !this.#isLeased(job, now)) continue;
      if (!best || (lane.running - best.running || lane.startTurn - best.startTurn) < 0)
        best = lane;
    }
    return best?.queued.pop();
  }

  // If the process now dies, the database shows this job, and no other, as started.
  #nextSuspect(now: number): HeldJob | undefined {
    const [job] = this.#suspects;
    if (!job || this.#running.size > 0 || this.#hasQueued() || !this.#hooks.isSettled()) return;
    if (job.ahead) {
      job.started = true;
      this.#hooks.needsRenewal();
      return undefined;
    }
    return this.#isLeased(job, now) ? this.#suspects.shift() : undefined;
  }

  // After a freeze, another worker may have the job by now.
  #isLeased(job: HeldJob, now: number): boolean {
    return now - job.renewedAt < this.#context.lease;
  }

  #start(job: HeldJob, now: number): void {
    if (this.#burstStart === undefined) {
      this.#burstStart = now;
      setImmediate(() => {
        this.#burstStart = undefined;
        this.dispatch();
      });
    }
    const attempt = new Attempt(this.#context, job, now, this.#onEnd);
    job.attempt = attempt;
    job.lane.running++;
    job.lane.startTurn = ++this.#turn;
    this.#runningSuspect = job.extras.suspect === true;
    this.#running.add(attempt);
    this.#checkBy(now + Math.min(job.lane.spec.timeout, HOLD_LIMIT));
    this.#context.reporter.emit("started", eventOf(job));
    void attempt.run();
  }

  readonly #onEnd = (attempt: Attempt, outcome: Outcome | undefined): void => {
    const { job } = attempt;
    this.#running.delete(attempt);
    this.#runningSuspect = false;
    job.lane.running--;
    if (attempt.lingering) job.lane.lingering--;
    job.lane.ran((attempt.endedAt as number) - attempt.startedAt);
    if (outcome) this.#context.holder.settle(job, outcome);
    this.dispatch();
    this.#hooks.onRoom();
  };

  // One timer serves every job.
  #checkBy(time: number): void {
    if (time >= this.#nextCheck) return;
    this.#nextCheck = time;
    this.#clock.wake(time - performance.now());
  }

  #checkTimes(): undefined {
    const now = performance.now();
    this.#nextCheck = Number.POSITIVE_INFINITY;

    // The first suspect stays: it is waiting for this worker to empty.
    const [suspect] = this.#suspects;
    for (const job of this.#takeQueued(
      (job) => job !== suspect && now - job.claimedAt >= HOLD_LIMIT,
    )) {
      job.lane.window = 0;
      this.#context.holder.settle(job, HAND_BACK);
    }
    if (this.#hasQueued() || this.#suspects.length > 1) this.#checkBy(now + HOLD_LIMIT / 5);

    for (const attempt of [...this.#running]) this.#checkAttempt(attempt, now);
    this.dispatch();
    this.#hooks.onRoom();
    return undefined;
  }

  #checkAttempt(attempt: Attempt, now: number): void {
    const { job, startedAt } = attempt;
    const { timeout } = job.lane.spec;
    if (attempt.endedAt !== undefined) return;
    if (now >= startedAt + timeout) {
      const message = `The handler ran past its timeout of ${formatDuration(timeout)}.`;
      attempt.interrupt(new JobsError("TIMED_OUT", message));
      return;
    }
    if (!attempt.lingering && now >= startedAt + HOLD_LIMIT) {
      attempt.lingering = true;
      job.lane.lingering++;
      job.started = true;
      if (job.ahead) this.#hooks.needsRenewal();
    }
    this.#checkBy(startedAt + (attempt.lingering ? timeout : Math.min(timeout, HOLD_LIMIT)));
  }

  #hasQueued(): boolean {
    return this.#context.lanes.some((lane) => lane.queued.length > 0);
  }

  #takeQueued(matches: (job: HeldJob) => boolean): HeldJob[] {
    const taken: HeldJob[] = [];
    const keep = (job: HeldJob): boolean => !matches(job) || !taken.push(job);
    this.#suspects = this.#suspects.filter(keep);
    for (const lane of this.#context.lanes) lane.queued = lane.queued.filter(keep);
    return taken;
  }
}
