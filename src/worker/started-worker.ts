import { CHECK_LEASES, REVIEW_MARKS } from "../core/notify.js";
import { errorRecord, summarize } from "../core/settle/error-record.js";
import type { LeaseState } from "../core/settle/fence.js";
import type { Consequences } from "../core/types.js";
import { WorkerDatabase } from "../db/connections/worker-database.js";
import { withDeadline } from "../db/deadline.js";
import type { Handle } from "../db/handle.js";
import { checkSetup } from "../setup/check-setup.js";
import type { Drained, WorkerHealth } from "../types/worker.js";
import { ClaimScheduler } from "./claiming/claim-scheduler.js";
import { Fetcher, type FetcherHooks } from "./claiming/fetcher.js";
import { Stalls } from "./claiming/stalls.js";
import { drain } from "./draining/drain.js";
import { Window } from "./draining/window.js";
import { type HeldJob, isRelease, jobsOf } from "./held-job.js";
import { Pipeline } from "./pipeline.js";
import { DEFERENCE, Duty } from "./polling/duty.js";
import { Listener } from "./polling/listener.js";
import { Poller } from "./polling/poller.js";
import { PoolWatch } from "./reporting/pool-watch.js";
import type { Handled } from "./running/executor.js";
import type { Isolate } from "./running/fresh-context.js";
import type { Host, Service, Settings } from "./seams.js";
import { Recovery } from "./services/recovery.js";
import { Reviewer } from "./services/reviewer.js";
import { Waiters } from "./waiters.js";

/** After the grace, how long a stopping worker tries to reach the database. */
const LAST_WRITES = 5_000;
/** The same for its services, whose work other workers would otherwise do a little later. */
const AFTER_STOP = 1_000;
/** Longer than a poll can take, with a wait for the pool and for the answer. */
const LONGEST_TRY = 90_000;

export interface RunOptions extends Pick<Host, keyof Settings | "tables" | "reporter"> {
  db: Handle;
  handled: Handled[];
  isolate: Isolate;
}

/**
 * A worker from its start to its stop. The poller and the listener learn which names have due jobs,
 * those names' fetchers claim them, and the pipeline takes them to their end. Services do the rest.
 */
export class StartedWorker {
  readonly #host: Host;
  readonly #fetcherOf: Map<string, Fetcher>;
  readonly #scheduler: ClaimScheduler;
  readonly #pipeline: Pipeline;
  readonly #poller: Poller;
  readonly #listener: Listener;
  readonly #duty: Duty;
  readonly #stalls: Stalls;
  readonly #poolWatch: PoolWatch;
  readonly #reviewer: Reviewer;
  readonly #services: Service[];
  readonly #waiters = new Waiters();
  readonly #endGrace = new AbortController();
  readonly #stopped = new AbortController();
  #opened: Promise<void> | undefined;
  /** True once it is meant to run until it is stopped, and not just for a drain. */
  #lasting = false;
  #starting = false;
  #stopping: Promise<void> | undefined;
  #ended = false;
  #claims = 0;
  #drains = 0;
  /** Why a drain has to end early. While it is set, nothing more is claimed. */
  #drainFailure: { error: unknown } | undefined;

  constructor({ db, handled, isolate, ...options }: RunOptions) {
    const database = new WorkerDatabase(db, options.lease, {
      onNotify: (topic) => this.#notified(topic),
      onClose: () => this.#listener.connectionClosed(),
      onError: (task, error) => options.reporter.error(task, error),
    });
    const specs = handled.map(({ spec }) => spec);
    const host: Host = {
      ...options,
      specs,
      database,
      actOn: (news) => this.#actOn(news),
      hasSlotFor: (name) => this.#hasSlotFor(this.#fetcherOf.get(name) as Fetcher),
      isDraining: () => this.#drains > 0,
      isStopping: () => this.#stopping !== undefined,
      window: new Window(),
    };
    this.#host = host;

    this.#pipeline = new Pipeline(host, handled, {
      isolate,
      onProgress: () => this.#moveOn(),
      onFinished: (job, state) => this.#finish(job, state),
      onSuspectEnded: () => this.#poller.expect(0),
      abandons: (error) => this.#failsDrain(error),
      fetcherFor: ({ name }) => {
        const fetcher = this.#fetcherOf.get(name) as Fetcher;
        return fetcher.takesSuccessors && this.#mayClaim(fetcher) ? fetcher : undefined;
      },
    });
    const { leases } = this.#pipeline;

    const hooks = this.#fetcherHooks();
    const fetchers = handled.map((name) => new Fetcher(host, name, hooks));
    this.#fetcherOf = new Map(fetchers.map((fetcher) => [fetcher.spec.name, fetcher]));
    this.#scheduler = new ClaimScheduler(host, fetchers, {
      mayClaim: (fetcher) => this.#mayClaim(fetcher),
      onProgress: () => this.#waiters.check(),
    });
    this.#stalls = new Stalls(
      () => leases.held.size > 0 || this.#scheduler.claiming,
      (ms) => leases.stalled(ms),
    );

    this.#poolWatch = new PoolWatch(host, () => this.#pipeline.executor.running);
    this.#poller = new Poller(host, this.#scheduler, {
      onMarks: (ranges) => this.#reviewer.search(ranges),
      deference: () => (this.#duty.elsewhere ? DEFERENCE : 0),
    });
    this.#listener = new Listener(host, () => this.#lookEverywhere());
    this.#duty = new Duty(host, {
      isFree: () => this.#isFree(),
      onVacant: () => this.#poller.expect(0),
    });

    this.#reviewer = new Reviewer(host, {
      onPostponed: (ms) => this.#poller.expect(ms),
      onIdle: () => this.#waiters.check(),
      isBusy: () => leases.held.size > host.concurrency || this.#scheduler.claiming,
    });
    this.#services = [
      new Recovery(host, leases.held),
      ...host.tables.features.flatMap((feature) => feature.services?.(host) ?? []),
      this.#reviewer,
    ];
  }

  async start(): Promise<void> {
    this.#lasting = true;
    this.#drainFailure = undefined;
    await this.#open();
    if (this.#stopping) return;
    // It polls while it connects to listen, but claims nothing until it has started.
    this.#starting = true;
    this.#poller.expect(0);
    await this.#listener.start();
    this.#starting = false;
    if (this.#stopping) return;
    for (const service of this.#services) service.start();
    this.#scheduler.wake();
  }

  /** With a `length` in milliseconds, it ends in that time. */
  async drain(length?: number): Promise<Drained> {
    const { window } = this.#host;
    if (length !== undefined) window.limit(length);
    const timer =
      length === undefined ? undefined : setTimeout(() => this.#timeIsUp(), window.left);
    this.#drains++;
    try {
      await this.#open();
      return await drain({
        host: this.#host,
        services: this.#services,
        stopped: this.#stopped.signal,
        look: (first) => this.#look(first),
      });
    } catch (error) {
      this.#failsDrain(error);
      throw error;
    } finally {
      this.#drains--;
      // Jobs can start at any point of a drain, and must not be cut short by the stop that follows.
      if (!this.#lasting) await this.#untilIdle();
      clearTimeout(timer);
    }
  }

  /** A look counts only if it begins with no job running. */
  async #look(first: () => Promise<void>): Promise<boolean> {
    await this.#untilIdle();
    if (this.#stopping) return false;
    const before = this.#claims;
    await first();
    await this.#poller.pollNow();
    await this.#untilIdle();
    if (this.#drainFailure) throw this.#drainFailure.error;
    return this.#claims !== before;
  }

  #timeIsUp(): void {
    this.#pipeline.executor.timeIsUp();
    this.#moveOn();
  }

  health(): WorkerHealth {
    const polling =
      performance.now() - this.#poller.triedAt < this.#host.pollInterval + LONGEST_TRY;
    const failure =
      this.#poller.failure ?? this.#scheduler.all.find(({ failure }) => failure)?.failure;
    const error = failure?.error ?? this.#pipeline.writer.writeError;
    const problem = this.#poolWatch.problem ?? error;
    return {
      alive: !this.#ended && (polling || this.#stopping !== undefined),
      connected: !this.#stopping && polling && !error && !this.#host.database.starvation,
      running: this.#pipeline.executor.running,
      ...(problem ? { problem: summarize(errorRecord(problem)) } : {}),
    };
  }

  /** A second call can shorten the grace, and resolves with the first. */
  stop(grace: number): Promise<void> {
    const timer = setTimeout(() => this.#endGrace.abort(), grace);
    this.#stopping ??= this.#windDown();
    this.#stopped.abort();
    return this.#stopping.finally(() => clearTimeout(timer));
  }

  #open(): Promise<void> {
    const { database, tables, reporter } = this.#host;
    this.#opened ??= (async () => {
      for (const service of this.#services) await service.check?.();
      const warnings = await database.pooled((db) => checkSetup(db, tables));
      for (const warning of warnings) reporter.log("warn", warning, {});
      for (const service of this.#services) await service.open?.();
    })();
    return this.#opened;
  }

  #fetcherHooks(): FetcherHooks {
    const { leases, executor } = this.#pipeline;
    return {
      isStopping: () => this.#stopping !== undefined,
      termsFor: (spec) => {
        this.#stalls.watch();
        return { lease: leases.lengthFor(spec), avoidLosses: executor.lossesToAvoid(spec) };
      },
      // An embedded database blocks the event loop with the claim itself.
      stalledSince: (time) => (this.#host.database.embedded ? 0 : this.#stalls.since(time)),
      onClaimed: (tasks, oversized) => {
        this.#claims++;
        if (this.#stopping) this.#pipeline.take([], [...jobsOf(tasks), ...oversized]);
        else this.#pipeline.take(tasks, oversized);
        this.#poller.sawActivity();
        this.#duty.reconsider(true);
      },
      onOpening: (ms) => this.#poller.expect(ms),
      onError: (error) => {
        if (!this.#failsDrain(error)) this.#host.reporter.error("claim jobs", error);
      },
    };
  }

  #notified(topic: string): void {
    const forJobs = topic === REVIEW_MARKS || this.#fetcherOf.has(topic);
    if (forJobs && this.#duty.elsewhere) {
      this.#poller.expect(DEFERENCE);
    } else if (forJobs) {
      if (topic === REVIEW_MARKS) this.#poller.expect(0);
      else this.#actOn({ toClaim: [topic] });
      this.#poller.sawActivity();
      this.#duty.reconsider(false);
    } else if (topic === CHECK_LEASES) {
      this.#pipeline.leases.checkAll();
    } else {
      this.#duty.notified(topic);
      for (const service of this.#services) service.notified?.(topic);
    }
  }

  #actOn({ toClaim = [], toReview = [] }: Partial<Consequences>): void {
    for (const name of toClaim) {
      const fetcher = this.#fetcherOf.get(name);
      if (!fetcher) continue;
      fetcher.mayHaveDue = true;
      this.#scheduler.wake();
      this.#poller.sawActivity();
    }
    if (toReview.length > 0) this.#reviewer.add(toReview);
  }

  /** After a gap in the notifications. At the start, the first poll is still to come or under way. */
  #lookEverywhere(): void {
    this.#poller.sawActivity();
    if (!this.#starting) this.#actOn({ toClaim: [...this.#fetcherOf.keys()] });
  }

  #finish(job: HeldJob, state: LeaseState): void {
    const fetcher = this.#fetcherOf.get(job.spec.name) as Fetcher;
    // A job that is handed back lands behind the place where claims resume.
    if (isRelease(job.outcome)) fetcher.claimer.resumeAt(undefined);
    // The statement that parks a job says so itself if the job is due at once.
    const mayBeDue = state === "pending" && job.outcome?.kind !== "park";
    if (mayBeDue || fetcher.claimer.limited) this.#actOn({ toClaim: [job.spec.name] });
  }

  #mayClaim({ spec, load }: Fetcher): boolean {
    if (this.#starting || this.#stopping || this.#drainFailure) return false;
    if (!this.#host.window.admits(spec)) return false;
    return !this.#pipeline.writer.blocksClaims(spec, load.concurrency);
  }

  #hasSlotFor({ load }: Fetcher): boolean {
    return (
      load.running < load.concurrency && this.#pipeline.executor.running < this.#host.concurrency
    );
  }

  #isFree(): boolean {
    const { executor } = this.#pipeline;
    const hasRoom = 2 * executor.running < this.#host.concurrency;
    const keepsUp = this.#scheduler.all.every(
      ({ mayHaveDue, load }) => !mayHaveDue && load.running < load.concurrency,
    );
    return this.#listener.listening && hasRoom && keepsUp;
  }

  #moveOn(): void {
    this.#scheduler.wake();
    this.#waiters.check();
  }

  /** A drain has a caller to tell, and must not wait for ever. A started worker keeps trying. */
  #failsDrain(error: unknown): boolean {
    if (this.#lasting) return false;
    this.#drainFailure ??= { error };
    this.#waiters.check();
    return true;
  }

  #untilIdle(): Promise<void> {
    const nothingToClaim = (): boolean =>
      this.#stopping || this.#drainFailure
        ? !this.#scheduler.claiming || this.#ended
        : this.#scheduler.idle && this.#reviewer.idle;
    return this.#waiters.until(() => (this.#pipeline.empty || this.#ended) && nothingToClaim());
  }

  async #windDown(): Promise<void> {
    const { database, reporter } = this.#host;
    const pipeline = this.#pipeline;
    const wasStopped = this.#claims > 0 && (this.#lasting || this.#drains > 0);
    const parts = [this.#scheduler, this.#poller, this.#duty, ...this.#services];
    const stopped = Promise.all(parts.map((part) => part.stop()));
    pipeline.executor.releaseQueued();

    const done = stopped.then(() => this.#waiters.until(() => pipeline.empty || this.#ended));
    const graceOver = new Promise((resolve) =>
      this.#endGrace.signal.addEventListener("abort", resolve),
    );
    await Promise.race([done, graceOver]);
    pipeline.executor.stop();
    await withDeadline(done, LAST_WRITES).catch((error) => {
      if (pipeline.empty) return;
      const task = "store its last jobs, which run again once their leases have run out";
      reporter.error(task, pipeline.writer.writeError ?? error);
    });
    if (wasStopped && pipeline.empty) {
      const afterStop = Promise.all(this.#services.map((service) => service.afterStop?.()));
      await withDeadline(afterStop, AFTER_STOP).catch(reporter.errorsOf("finish stopping"));
    }
    await Promise.race([reporter.listenersDone(), graceOver]);

    pipeline.stop();
    this.#listener.stop();
    this.#poolWatch.stop();
    reporter.finish();
    await database.close();
    this.#ended = true;
    this.#waiters.check();
  }
}
