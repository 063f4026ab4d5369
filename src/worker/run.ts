import { checkSetup } from "../core/check-setup.js";
import { CHECK_LEASES, CHECK_SCHEDULES, REVIEW_MARKS } from "../core/notify.js";
import { leaseLost } from "../core/outcomes.js";
import { REVIEWS } from "../core/review.js";
import { withDeadline } from "../db/deadline.js";
import type { Handle } from "../db/handle.js";
import { WorkerDatabase } from "../db/worker-database.js";
import { JobsError } from "../errors.js";
import { Scheduler } from "../features/cron/scheduler.js";
import type { Tables } from "../schema/tables.js";
import type { JobStatus } from "../schema/types.js";
import type { WorkerHealth } from "../types/worker.js";
import { Claimer } from "./claimer.js";
import type { Context, Holder, Settings } from "./context.js";
import { Executor } from "./executor.js";
import { eventOf, HAND_BACK, type HeldJob, type Outcome, passesKey } from "./held-job.js";
import { Lane, type Registration } from "./lane.js";
import { Leases } from "./leases.js";
import { Listener } from "./listener.js";
import { Recovery } from "./recovery.js";
import { reportEnd } from "./report-end.js";
import type { Reporter } from "./reporter.js";
import { Reviewer } from "./reviewer.js";
import { Settler } from "./settler.js";
import { Surveyor } from "./surveyor.js";
import { Upkeep } from "./upkeep.js";
import { Waiters } from "./waiters.js";

/** After the grace, how long a stopping worker tries to reach the database. */
const LAST_WRITES = 5_000;

/** Longer than a poll can take, with a wait for the pool and for the answer. */
const LONGEST_TRY = 90_000;

export interface RunOptions extends Settings {
  db: Handle;
  tables: Tables;
  registrations: Registration[];
  reporter: Reporter;
}

/**
 * A worker from its start to its stop. A job goes from the claimer to the executor to the
 * settler, and `Leases` holds it all the way.
 */
export class Run implements Holder {
  readonly #db: Handle;
  readonly #context: Context;
  readonly #lanes: Map<string, Lane>;
  readonly #surveyor: Surveyor;
  readonly #claimer: Claimer;
  readonly #executor: Executor;
  readonly #settler: Settler;
  readonly #leases: Leases;
  readonly #recovery: Recovery;
  readonly #reviewer: Reviewer;
  readonly #scheduler: Scheduler;
  readonly #upkeep: Upkeep;
  readonly #listener: Listener;
  readonly #waiters = new Waiters();
  readonly #endGrace = new AbortController();
  #opened: Promise<void> | undefined;
  /** True once it is meant to run until it is stopped, and not just for a drain. */
  #lasting = false;
  #starting = false;
  #stopping: Promise<void> | undefined;
  #ended = false;
  /** While it is set, nothing more is claimed. */
  #drainFailure: { error: unknown } | undefined;

  constructor({ db, registrations, ...options }: RunOptions) {
    const { reporter } = options;
    const lanes = registrations.map((registration) => new Lane(registration));
    this.#lanes = new Map(lanes.map((lane) => [lane.spec.name, lane]));
    const database = new WorkerDatabase(db, options.lease, {
      onNotify: (payload) => this.#notified(payload),
      onClose: () => this.#listener.connectionClosed(),
      onPoolError: (error) => reporter.error("keep a pooled connection", error),
    });
    const context: Context = { ...options, lanes, database, holder: this };
    this.#db = db;
    this.#context = context;

    this.#surveyor = new Surveyor(context, {
      onDue: () => this.#claimer.wake(),
      onMarks: (reviews) => this.#reviewer.wake(reviews),
    });
    this.#claimer = new Claimer(context, this.#surveyor, {
      hasRoom: () => this.#hasRoom(),
      onClaimed: (lane, jobs, oversized) => this.#take(lane, jobs, oversized),
      onPause: () => this.#waiters.check(),
      onError: (error) => this.#claimFailed(error),
    });
    this.#executor = new Executor(context, {
      onRoom: () => {
        this.#claimer.wake();
        this.#waiters.check();
      },
      needsRenewal: () => this.#leases.wake(),
      isSettled: () => this.#settler.idle,
    });
    this.#settler = new Settler(context, {
      onProgress: () => this.#moveOn(),
      completeKeyed: async (db, batch) => {
        const { accepted, freed, marks } = await this.#claimer.passKeys(db, batch);
        this.#lookFor(freed);
        this.#reviewer.wake(marks);
        return accepted;
      },
    });
    this.#leases = new Leases(context, {
      onRenewed: () => this.#moveOn(),
      onUnreachable: (job) => {
        // A lasting worker keeps trying to store an outcome: if the token holds, no rerun is needed.
        if (!job.outcome || !this.#lasting) this.finished(job, null);
        this.#waiters.check();
      },
    });
    const onDue = (name: string): void => this.#lookFor([name]);
    this.#recovery = new Recovery(context, this.#leases.held, {
      onRecovered: onDue,
      onWritten: () => this.#claimer.wake(),
    });
    this.#reviewer = new Reviewer(context, (names) => this.#lookFor(names));
    this.#scheduler = new Scheduler(context, onDue);
    this.#upkeep = new Upkeep(context, { onDue, onMarked: () => this.#reviewer.wake(REVIEWS) });
    this.#listener = new Listener(context, () => this.#lookFor(this.#lanes.keys()));
  }

  async start(): Promise<void> {
    this.#lasting = true;
    this.#drainFailure = undefined;
    await this.#open();
    if (this.#stopping) return;
    // It frees waiting jobs while it connects to listen, but claims none until it has started.
    this.#starting = true;
    this.#surveyor.start();
    await this.#listener.start();
    this.#starting = false;
    if (this.#stopping) return;
    this.#recovery.start();
    this.#upkeep.start();
    this.#scheduler.wake();
    this.#lookFor(this.#lanes.keys());
  }

  async drain(): Promise<void> {
    try {
      await this.#runWhatIsDue();
    } catch (error) {
      if (!this.#lasting) this.#drainFailure ??= { error };
      throw error;
    } finally {
      // Jobs can start at any point of a drain, and the stop that follows it gives no grace.
      if (!this.#lasting) await this.#untilIdle();
    }
  }

  async #runWhatIsDue(): Promise<void> {
    const whileMore = async (step: () => Promise<boolean>): Promise<void> => {
      while (!this.#stopping && (await step()));
    };
    const progress = (): number => this.#claimer.total + this.#reviewer.total;
    const tidying = (error: unknown): void => this.#context.reporter.error("tidy up", error);

    await this.#open();
    await this.#recovery.recoverNow();
    await this.#upkeep.tidy();
    await whileMore(async () => (await this.#scheduler.round()).more);

    // A job may enqueue or free others, so it ends only after a full look that finds nothing.
    await whileMore(async () => {
      const before = progress();
      await whileMore(() => this.#upkeep.assignKeys());
      await this.#reviewer.finish();
      this.#claimer.thorough = true;
      this.#lookFor(this.#lanes.keys());
      await this.#untilIdle();
      if (this.#drainFailure) throw this.#drainFailure.error;
      return progress() !== before;
    });
    this.#claimer.thorough = false;
    await whileMore(() => this.#upkeep.pruneBatch()).catch(tidying);
  }

  health(): WorkerHealth {
    const { ago, answered } = this.#surveyor.lastTry;
    const polling = ago < this.#context.pollInterval + LONGEST_TRY;
    return {
      alive: !this.#ended && (polling || this.#stopping !== undefined),
      connected: !this.#stopping && polling && answered,
      running: this.#executor.running,
    };
  }

  /** A second call can shorten the grace, and resolves with the first. */
  stop(grace: number): Promise<void> {
    const timer = setTimeout(() => this.#endGrace.abort(), grace);
    this.#stopping ??= this.#windDown();
    return this.#stopping.finally(() => clearTimeout(timer));
  }

  settle(job: HeldJob, outcome: Outcome): void {
    if (this.#leases.held.has(job)) this.#settler.add(job, outcome);
  }

  finished(job: HeldJob, status: JobStatus | null): void {
    if (!this.#leases.held.delete(job)) return;
    this.#settler.remove(job);
    // A job that `job.complete` has completed keeps its slot until the handler returns.
    if (!job.outcome && !(status === "completed" && job.attempt)) {
      const cancelled = new JobsError("CANCELLED", "The job was cancelled.");
      this.#executor.remove(job, status === "cancelled" ? cancelled : leaseLost(eventOf(job)));
    }
    // It is back behind the place where claims resume, so the next starts from the head.
    if (job.outcome === HAND_BACK) job.lane.backlog.take();
    if (job.extras.frees === "key") job.lane.keyed--;
    // A write that passes keys on reports by itself what it has freed.
    const frees = status === "completed" && passesKey(job) ? undefined : job.extras.frees;
    if (status === "pending" || job.lane.spec.limits || frees) this.#lookFor([job.lane.spec.name]);
    // A job may have become a parent since its claim, which only a survey can tell.
    if (this.#leases.held.size < this.#context.concurrency) this.#surveyor.sawActivity();
    if (frees) this.#reviewer.wake([frees]);
    reportEnd(this.#context.reporter, job, status);
  }

  #open(): Promise<void> {
    const { database, tables } = this.#context;
    this.#opened ??= (async () => {
      await this.#scheduler.check(this.#db);
      await database.pooled((db) => checkSetup(db, tables));
      await this.#scheduler.declare();
    })();
    return this.#opened;
  }

  #notified(payload: string): void {
    if (payload === CHECK_LEASES) this.#leases.checkAll();
    else if (payload === CHECK_SCHEDULES) this.#scheduler.wake();
    else if (payload !== REVIEW_MARKS) this.#lookFor([payload]);
    else {
      this.#surveyor.sawActivity();
      this.#surveyor.expect(0);
    }
  }

  #lookFor(names: Iterable<string>): void {
    for (const name of names) {
      const lane = this.#lanes.get(name);
      if (!lane) continue;
      lane.backlog.due = true;
      this.#claimer.wake();
      this.#surveyor.sawActivity();
    }
  }

  #take(lane: Lane, jobs: HeldJob[], oversized: HeldJob[]): void {
    this.#claimer.thorough = false;
    this.#settler.confirmBy(jobs);
    this.#leases.add([...jobs, ...oversized]);
    for (const job of oversized) this.settle(job, HAND_BACK);
    this.#executor.add(lane, jobs);
    const dispatch = (): void => this.#executor.dispatch();
    if (this.#stopping) this.#executor.handBackQueued();
    // With a backlog, the next claim goes out first, so that Postgres works while handlers do.
    else if (jobs[0]?.ahead) setImmediate(() => setImmediate(dispatch));
    // After the claim's other names are in too, so that they share the free slots.
    else queueMicrotask(dispatch);
  }

  #hasRoom(): boolean {
    if (this.#starting || this.#stopping || this.#drainFailure) return false;
    return !this.#executor.isolating && !this.#settler.behind && !this.#recovery.writing;
  }

  #moveOn(): void {
    this.#executor.dispatch();
    this.#claimer.wake();
    this.#waiters.check();
  }

  // A drain has a caller to tell. It must not wait for ever on a database that is gone.
  #claimFailed(error: unknown): void {
    if (this.#lasting) {
      this.#context.reporter.error("claim jobs", error);
      return;
    }
    this.#drainFailure = { error };
    this.#waiters.check();
  }

  #holdsNothing(): boolean {
    return this.#leases.held.size === 0 && this.#executor.idle && this.#settler.idle;
  }

  #untilIdle(): Promise<void> {
    const doneClaiming = (): boolean =>
      Boolean(this.#stopping || this.#drainFailure) || this.#claimer.idle;
    return this.#waiters.until(() => this.#holdsNothing() && doneClaiming());
  }

  async #windDown(): Promise<void> {
    const { database, reporter } = this.#context;
    let claimsEnded = false;
    const loops = Promise.all([
      this.#claimer.stop(),
      this.#surveyor.stop(),
      this.#recovery.stop(),
      this.#reviewer.stop(),
      this.#scheduler.stop(),
      this.#upkeep.stop(),
    ]);
    void loops.then(() => {
      claimsEnded = true;
      this.#waiters.check();
    });
    this.#executor.handBackQueued();

    const done = this.#waiters.until(() => claimsEnded && this.#holdsNothing());
    const graceOver = new Promise((resolve) =>
      this.#endGrace.signal.addEventListener("abort", resolve),
    );
    await Promise.race([done, graceOver]);
    this.#executor.stop();
    await withDeadline(done, LAST_WRITES).catch((error) => {
      if (this.#holdsNothing()) return;
      reporter.error("store its last jobs, which run again once their leases are out", error);
    });

    this.#leases.held.clear();
    this.#listener.stop();
    this.#leases.stop();
    this.#settler.stop();
    await database.close();
    this.#ended = true;
    this.#waiters.check();
  }
}
