import { ownSpec } from "../core/define/registry.js";
import { DEFAULT_LEASE, MIN_LEASE } from "../core/define/spec.js";
import { withDeadline } from "../db/deadline.js";
import { checkHandle, type Handle, isTransaction } from "../db/handle.js";
import { keepOutOfCache } from "../db/query-cache.js";
import { JobsError } from "../errors.js";
import {
  boolean,
  checkFunction,
  checkKeys,
  describe,
  invalid,
  isObject,
  timerDuration,
  wholeNumber,
} from "../options.js";
import type { Handler, Middleware } from "../types/job.js";
import type {
  Drained,
  DrainOptions,
  HandlerOptions,
  Logger,
  StopOptions,
  Worker,
  WorkerEvents,
  WorkerHealth,
  WorkerOptions,
} from "../types/worker.js";
import { newLoad } from "./claiming/prefetch.js";
import type { Settings, WorkerTables } from "./hooks.js";
import { consoleLogger } from "./reporting/log.js";
import { EVENT_NAMES, Reporter } from "./reporting/reporter.js";
import { traced, untraced } from "./reporting/untraced.js";
import type { Handled } from "./running/executor.js";
import type { Isolate } from "./running/fresh-context.js";
import { within } from "./running/middleware.js";
import { StartedWorker } from "./started-worker.js";

const MAX_CONCURRENCY = 10_000;
/** Below this no job could be claimed in time. It also catches seconds given as milliseconds. */
const MIN_WINDOW = 100;
/** This leaves a second to release jobs before `tsx watch` kills the process, which it does after five. */
const DEFAULT_GRACE = 4_000;
/** How long a drain that has run its jobs waits for async listeners. */
const LISTENERS_GRACE = 8_000;

type Listener = (event: never) => unknown;
type Registration = Omit<Handled, "load"> & { concurrency: number };

interface Current {
  run: StartedWorker;
  started?: Promise<void>;
  drains: number;
  /** True once a drain has set a time after which the run claims nothing. */
  isLimited?: boolean;
}

/**
 * The public `Worker`. It checks what the app passes, and makes a new `StartedWorker`, here called a
 * run, for each start or drain that follows a stop.
 */
export class QueueWorker implements Worker {
  readonly #db: Handle;
  readonly #tables: WorkerTables;
  readonly #isolate: Isolate;
  readonly #settings: Settings;
  readonly #reporter: Reporter;
  readonly #registrations = new Map<string, Registration>();
  readonly #middleware: Middleware[] = [];
  /** For each listener, the function that calls it with tracing on. */
  readonly #traced = new WeakMap<Listener, Listener>();
  #current: Current | undefined;
  /** Earlier runs that are still stopping, which the next one waits for. */
  readonly #stopping = new Map<StartedWorker, Promise<void>>();

  constructor(db: Handle, tables: WorkerTables, isolate: Isolate, options: WorkerOptions = {}) {
    checkHandle("worker", db);
    if (isTransaction(db)) {
      throw new JobsError(
        "INVALID_OPTION",
        "A worker outlives any transaction: pass `db`, not `tx`.",
      );
    }
    checkKeys("worker", options, ["concurrency", "lease", "pollInterval", "listen", "logger"]);
    const { concurrency = 10, lease = DEFAULT_LEASE, pollInterval = "1s", listen } = options;

    this.#db = db;
    this.#tables = tables;
    this.#isolate = isolate;
    this.#settings = {
      concurrency: wholeNumber("worker: concurrency", concurrency, 1, MAX_CONCURRENCY),
      lease: timerDuration("worker: lease", lease, MIN_LEASE),
      pollInterval: timerDuration("worker: pollInterval", pollInterval, 1),
      listen: listen === undefined ? undefined : boolean("worker: listen", listen),
    };
    this.#reporter = new Reporter(loggerOption(options.logger));
  }

  handle(definition: unknown, handler: unknown, options: HandlerOptions = {}): this {
    return this.#register("handle", definition, handler, options);
  }

  handleBatch(definition: unknown, handler: unknown, options: HandlerOptions = {}): this {
    return this.#register("handleBatch", definition, handler, options);
  }

  #register(method: string, definition: unknown, handler: unknown, options: HandlerOptions): this {
    const spec = ownSpec(`${method}: the first argument`, this.#tables, definition);
    const where = `${method}("${spec.name}")`;
    const [shared] = this.#tables.features.flatMap(
      (feature) => feature.sharedHandlers?.[method] ?? [],
    );
    checkFunction(`${where}: the handler`, handler);
    checkKeys(where, options, ["concurrency", ...(shared?.optionNames ?? [])]);
    const { concurrency = this.#settings.concurrency } = options;
    if (this.#registrations.has(spec.name)) {
      throw new JobsError("INVALID_NAME", `${where}: this worker already handles that name.`);
    }
    this.#checkStopped(where, "add handlers");
    this.#registrations.set(spec.name, {
      spec,
      handler: shared?.read(where, spec, handler as never, options) ?? (handler as Handler),
      concurrency: wholeNumber(`${where}: concurrency`, concurrency, 1, MAX_CONCURRENCY),
    });
    return this;
  }

  use(middleware: Middleware): this {
    checkFunction("use: the middleware", middleware);
    this.#checkStopped("use", "add middleware");
    this.#middleware.push(middleware);
    return this;
  }

  only(names: readonly string[]): this {
    if (!Array.isArray(names) || names.length === 0)
      throw invalid("only: the names", "an array of one or more", names);
    this.#checkStopped("only", "call it");
    const handled = [...this.#registrations.keys()];
    for (const name of names.filter((name) => !handled.includes(name))) {
      const message = `This worker has no handler for ${describe(name)}. It handles: ${handled.join(", ")}.`;
      throw new JobsError("INVALID_NAME", message);
    }
    for (const name of handled) if (!names.includes(name)) this.#registrations.delete(name);
    return this;
  }

  #checkStopped(where: string, what: string): void {
    if (!this.#current) return;
    throw new JobsError("INVALID_OPTION", `${where}: ${what} before start() or drain().`);
  }

  on(name: keyof WorkerEvents, listener: Listener): this {
    if (!EVENT_NAMES.includes(name))
      throw invalid("on: the event", `one of ${EVENT_NAMES.join(", ")}`, name);
    checkFunction("on: the listener", listener);
    if (!this.#traced.has(listener))
      this.#traced.set(listener, (event) => traced(() => listener(event)));
    this.#reporter.on(name, this.#traced.get(listener) as Listener);
    return this;
  }

  off(name: keyof WorkerEvents, listener: Listener): this {
    this.#reporter.off(name, this.#traced.get(listener) ?? listener);
    return this;
  }

  async start(): Promise<void> {
    const current = this.#ensureRun();
    if (current.isLimited) {
      throw new JobsError(
        "INVALID_OPTION",
        "start: this worker is in a drain({ for }). Await that first, or start another worker.",
      );
    }
    current.started ??= this.#afterLastStop(() => current.run.start()).catch(async (error) => {
      await this.#stop(current.run, 0);
      throw error;
    });
    await current.started;
  }

  async drain(options: DrainOptions = {}): Promise<Drained> {
    checkKeys("drain", options, ["for"]);
    const length =
      options.for === undefined ? undefined : timerDuration("drain: for", options.for, MIN_WINDOW);
    if (length !== undefined && this.#current?.started) {
      throw new JobsError(
        "INVALID_OPTION",
        "drain: `for` cannot limit a worker that has been started. Call stop() instead.",
      );
    }
    const current = this.#ensureRun();
    this.#reporter.stopAwaitingCaller();
    current.isLimited ||= length !== undefined;
    current.drains++;
    try {
      return await this.#afterLastStop(() => current.run.drain(length));
    } finally {
      // No job is running by now, unless `stop` is already seeing to it. The grace is for listeners.
      const alone = --current.drains === 0 && !current.started && this.#current === current;
      if (alone) await this.#stop(current.run, LISTENERS_GRACE);
      else await withDeadline(this.#reporter.listenersDone(), LISTENERS_GRACE).catch(() => {});
    }
  }

  async stop(options: StopOptions = {}): Promise<void> {
    checkKeys("stop", options, ["grace"]);
    const grace = timerDuration("stop: grace", options.grace ?? DEFAULT_GRACE, 0);
    this.#reporter.stopAwaitingCaller();
    const runs = [...this.#stopping.keys(), this.#current?.run];
    await Promise.all(runs.map((run) => run && this.#stop(run, grace)));
  }

  health(): WorkerHealth {
    // A worker that is finishing its jobs in order to stop must not be killed for it.
    const run = this.#current?.run ?? [...this.#stopping.keys()][0];
    return run?.health() ?? { alive: false, connected: false, running: 0 };
  }

  #ensureRun(): Current {
    if (this.#registrations.size === 0) {
      throw new JobsError("INVALID_OPTION", "This worker has no handlers. Call handle() first.");
    }
    keepOutOfCache(this.#db, this.#tables);
    const newRun = (): StartedWorker =>
      new StartedWorker({
        ...this.#settings,
        db: this.#db,
        tables: this.#tables,
        reporter: this.#reporter,
        isolate: (work) => this.#isolate(() => traced(work)),
        handled: [...this.#registrations.values()].map(({ spec, handler, concurrency }) => ({
          spec,
          handler: within(this.#middleware, handler),
          load: newLoad(concurrency),
        })),
      });
    this.#current ??= { run: this.#inBackground(newRun), drains: 0 };
    return this.#current;
  }

  // A new run waits for the last one to stop. Otherwise the two would overlap, and together exceed the
  // concurrency.
  async #afterLastStop<T>(action: () => Promise<T>): Promise<T> {
    await Promise.all(this.#stopping.values());
    return this.#inBackground(action);
  }

  #inBackground<T>(work: () => T): T {
    return this.#isolate(() => untraced(work));
  }

  #stop(run: StartedWorker, grace: number): Promise<void> {
    const done = run.stop(grace);
    if (this.#current?.run === run) {
      this.#current = undefined;
      this.#stopping.set(run, done);
      void done.then(() => this.#stopping.delete(run));
    }
    return done;
  }
}

function loggerOption(logger: unknown = consoleLogger): Logger | false {
  if (logger === false) return false;
  const valid =
    isObject(logger) && typeof logger.warn === "function" && typeof logger.error === "function";
  if (valid) return logger as unknown as Logger;
  throw invalid("worker: logger", "an object with warn and error methods, or false", logger);
}
