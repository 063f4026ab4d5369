import { CHECK_LEASES } from "../core/notify.js";
import { errorRecord, summarize } from "../core/settle/error-record.js";
import type { Consequences } from "../core/types.js";
import { WorkerDatabase } from "../db/connections/worker-database.js";
import { withDeadline } from "../db/deadline.js";
import type { Handle } from "../db/handle.js";
import { checkSetup } from "../setup/check-setup.js";
import type { Drained, WorkerHealth } from "../types/worker.js";
import { drain } from "./draining/drain.js";
import { Window } from "./draining/window.js";
import type { Host, Service, Settings } from "./hooks.js";
import { Intake } from "./intake.js";
import { Pipeline } from "./pipeline.js";
import { PoolWatch } from "./reporting/pool-watch.js";
import type { Handled } from "./running/executor.js";
import type { Isolate } from "./running/fresh-context.js";
import { Recovery } from "./services/recovery.js";
import { Reviewer } from "./services/reviewer.js";
import { Waiters } from "./waiters.js";

/** After the grace, how many milliseconds a stopping worker goes on trying to store its last outcomes. */
const LAST_WRITES = 5_000;
/**
 * How long it then waits for its services' `afterStop`, whose work other workers would otherwise do a
 * little later.
 */
const AFTER_STOP = 1_000;
/**
 * A worker counts as dead if a poll is this overdue, which is longer than a wait for the pool and for
 * the answer.
 */
const LONGEST_TRY = 90_000;

export interface RunOptions extends Pick<Host, keyof Settings | "tables" | "reporter"> {
  db: Handle;
  handled: Handled[];
  isolate: Isolate;
}

/**
 * A worker from its start to its stop. It wires three parts together: the intake finds and claims due
 * jobs, the pipeline runs them and stores their outcomes, and services do the background work, such as
 * recovery.
 *
 * A started worker reports errors and keeps trying. A worker that only drains ends with the first error,
 * since its caller is waiting.
 */
export class StartedWorker {
  readonly #host: Host;
  readonly #intake: Intake;
  readonly #pipeline: Pipeline;
  readonly #poolWatch: PoolWatch;
  readonly #reviewer: Reviewer;
  readonly #services: Service[];
  readonly #waiters = new Waiters();
  readonly #endGrace = new AbortController();
  readonly #stopped = new AbortController();
  #opened: Promise<void> | undefined;
  /** True once the worker is meant to run until it is stopped, and not just for a drain. */
  #lasting = false;
  #stopping: Promise<void> | undefined;
  #ended = false;
  #drains = 0;
  /** Why a drain has to end early. While it is set, nothing more is claimed. */
  #drainFailure: { error: unknown } | undefined;

  constructor({ db, handled, isolate, ...options }: RunOptions) {
    const database = new WorkerDatabase(db, options.lease, {
      onNotify: (topic) => this.#notified(topic),
      onClose: () => this.#intake.listener.connectionClosed(),
      onError: (task, error) => options.reporter.error(task, error),
    });
    const specs = handled.map(({ spec }) => spec);
    const host: Host = {
      ...options,
      specs,
      database,
      actOn: (news) => this.#actOn(news),
      hasSlotFor: (name) => this.#intake.hasSlotFor(name),
      isDraining: () => this.#drains > 0,
      isStopping: () => this.#stopping !== undefined,
      window: new Window(),
    };
    this.#host = host;

    this.#pipeline = new Pipeline(host, handled, {
      isolate,
      onProgress: () => this.#moveOn(),
      onFinished: (job, state) => this.#intake.jobFinished(job, state),
      onSuspectEnded: () => this.#intake.poller.expect(0),
      abandons: (error) => this.#failsDrain(error),
      fetcherFor: (spec) => this.#intake.fetcherForSuccessors(spec),
    });
    const { leases, executor } = this.#pipeline;

    this.#intake = new Intake(host, handled, this.#pipeline, {
      isOpen: () => !this.#stopping && !this.#drainFailure,
      onMarks: (ranges) => this.#reviewer.search(ranges),
      onProgress: () => this.#waiters.check(),
      onClaimFailed: (error) => {
        if (!this.#failsDrain(error)) host.reporter.error("claim jobs", error);
      },
    });
    this.#poolWatch = new PoolWatch(host, () => executor.running);
    this.#reviewer = new Reviewer(host, {
      onPostponed: (ms) => this.#intake.poller.expect(ms),
      onIdle: () => this.#waiters.check(),
      isBusy: () => leases.held.size > host.concurrency || this.#intake.scheduler.claiming,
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
    await this.#intake.start();
    if (this.#stopping) return;
    for (const service of this.#services) service.start();
    this.#intake.scheduler.wake();
  }

  /** If a `length` in milliseconds is given, the drain ends within that time. */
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

  /**
   * Polls once and runs what is due. It gives true if it claimed a job. It begins with no job running,
   * so that false means that nothing is left.
   */
  async #look(first: () => Promise<void>): Promise<boolean> {
    await this.#untilIdle();
    if (this.#stopping) return false;
    const before = this.#intake.claims;
    await first();
    await this.#intake.poller.pollNow();
    await this.#untilIdle();
    if (this.#drainFailure) throw this.#drainFailure.error;
    return this.#intake.claims !== before;
  }

  #timeIsUp(): void {
    this.#pipeline.executor.timeIsUp();
    this.#moveOn();
  }

  health(): WorkerHealth {
    const polling =
      performance.now() - this.#intake.poller.triedAt < this.#host.pollInterval + LONGEST_TRY;
    const error = this.#intake.failure?.error ?? this.#pipeline.writer.writeError;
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

  #notified(topic: string): void {
    if (topic === CHECK_LEASES) this.#pipeline.leases.checkAll();
    else if (!this.#intake.notified(topic))
      for (const service of this.#services) service.notified?.(topic);
  }

  #actOn({ toClaim, toReview }: Partial<Consequences>): void {
    if (toClaim) this.#intake.claimSoon(toClaim);
    if (toReview?.length) this.#reviewer.add(toReview);
  }

  #moveOn(): void {
    this.#intake.scheduler.wake();
    this.#waiters.check();
  }

  /**
   * Ends the drain with this error and gives true, unless the worker has been started and so keeps
   * trying.
   */
  #failsDrain(error: unknown): boolean {
    if (this.#lasting) return false;
    this.#drainFailure ??= { error };
    this.#waiters.check();
    return true;
  }

  #untilIdle(): Promise<void> {
    const nothingToClaim = (): boolean =>
      this.#stopping || this.#drainFailure
        ? !this.#intake.scheduler.claiming || this.#ended
        : this.#intake.scheduler.idle && this.#reviewer.idle;
    return this.#waiters.until(() => (this.#pipeline.empty || this.#ended) && nothingToClaim());
  }

  /** Stops claiming, lets running jobs finish within the grace, stores what it can, and closes. */
  async #windDown(): Promise<void> {
    const pipeline = this.#pipeline;
    const { reporter } = this.#host;
    const wasAtWork = this.#intake.claims > 0 && (this.#lasting || this.#drains > 0);
    const stopped = Promise.all([this.#intake, ...this.#services].map((part) => part.stop()));
    pipeline.executor.releaseQueued();

    const emptied = stopped.then(() => this.#waiters.until(() => pipeline.empty || this.#ended));
    const graceOver = new Promise((resolve) =>
      this.#endGrace.signal.addEventListener("abort", resolve),
    );
    await Promise.race([emptied, graceOver]);
    pipeline.executor.stop();
    await withDeadline(emptied, LAST_WRITES).catch((error) => this.#reportUnstored(error));
    if (wasAtWork && pipeline.empty) {
      const afterStop = Promise.all(this.#services.map((service) => service.afterStop?.()));
      await withDeadline(afterStop, AFTER_STOP).catch(reporter.errorsOf("finish stopping"));
    }
    await Promise.race([reporter.listenersDone(), graceOver]);
    await this.#close();
  }

  #reportUnstored(error: unknown): void {
    if (this.#pipeline.empty) return;
    const task = "store its last jobs, which run again once their leases have run out";
    this.#host.reporter.error(task, this.#pipeline.writer.writeError ?? error);
  }

  async #close(): Promise<void> {
    this.#pipeline.stop();
    this.#intake.listener.stop();
    this.#poolWatch.stop();
    this.#host.reporter.finish();
    await this.#host.database.close();
    this.#ended = true;
    this.#waiters.check();
  }
}
