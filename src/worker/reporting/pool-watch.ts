import { JobsError } from "../../errors.js";
import type { Host } from "../hooks.js";
import { Loop } from "../loop.js";

/** How often a busy worker tests the app's pool, and how long the pool may take to answer, in milliseconds. */
const LOOK_EVERY = 500;
const PATIENCE = 2_000;
/** How long `health()` goes on naming the cause, so that a monitor also sees a short spell. */
const REMEMBER_FOR = 10_000;

/**
 * Notices when the app's pool has no connection to give. To a statement that waits, that looks just like
 * a database that does not answer. The watch tells the two apart by asking on the dedicated connection.
 * It then reports the true cause and, on pg, adds a connection to a pool whose handlers are waiting for
 * each other.
 */
export class PoolWatch {
  readonly #host: Host;
  readonly #runningHandlers: () => number;
  readonly #loop: Loop;
  /** When the test that is under way began. */
  #testedAt: number | undefined;
  #last: { error: JobsError; at: number } | undefined;

  constructor(host: Host, runningHandlers: () => number) {
    this.#host = host;
    this.#runningHandlers = runningHandlers;
    // If the dedicated connection fails too, the poller reports the outage.
    this.#loop = new Loop(
      () => this.#look().then(() => LOOK_EVERY),
      () => {
        host.database.starvation = undefined;
      },
    );
    if (host.database.poolSize !== undefined) this.#loop.wake(LOOK_EVERY);
  }

  /** The error to report while the pool is used up, and for a short time afterwards. */
  get problem(): JobsError | undefined {
    const last = this.#last;
    return last && performance.now() - last.at < REMEMBER_FOR ? last.error : undefined;
  }

  stop(): void {
    void this.#loop.stop();
  }

  async #look(): Promise<void> {
    const { database } = this.#host;
    if (this.#testedAt === undefined) {
      if (database.poolMayBeFull(this.#runningHandlers() > 0)) this.#test();
    } else if (performance.now() - this.#testedAt >= PATIENCE) {
      await database.testDedicatedConnection();
      if (this.#testedAt !== undefined && !this.#loop.stopped) await this.#onStarved();
    }
  }

  #test(): void {
    const onAnswer = (): void => {
      this.#testedAt = undefined;
      this.#host.database.starvation = undefined;
    };
    this.#testedAt = performance.now();
    this.#host.database.testPool().then(onAnswer, onAnswer);
  }

  async #onStarved(): Promise<void> {
    const { database, reporter } = this.#host;
    const handlers = this.#runningHandlers();
    const error = poolIsUsedUp(database.poolSize as number, handlers);
    database.starvation = error;
    this.#last = { error, at: performance.now() };
    reporter.error("get a connection from the app's pool", error);
    if (handlers > 0 && (await database.growPool())) {
      const text = "The app's pool was stuck, so the worker has added a connection to it for now";
      reporter.log("warn", text, {});
    }
  }
}

function poolIsUsedUp(size: number, handlers: number): JobsError {
  const advice =
    handlers > 0
      ? ` Running handlers: ${handlers}. One that uses \`db\` inside a transaction holds a connection ` +
        "while it waits for another. Use the `tx` there, or make the pool larger than the worker's concurrency."
      : " No handler is running, so other code holds them.";
  return new JobsError(
    "DATABASE_ERROR",
    `The database answers, but the app's pool of ${size} has no free connection.${advice}`,
  );
}
