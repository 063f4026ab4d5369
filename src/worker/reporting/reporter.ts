import { AsyncLocalStorage } from "node:async_hooks";
import { formatDuration, isObject } from "../../options.js";
import type { JobEvent, Logger, WorkerEvents } from "../../types/worker.js";
import { Log } from "./log.js";

type Listener = (event: never) => unknown;

export const EVENT_NAMES: readonly (keyof WorkerEvents)[] = [
  "started",
  "completed",
  "retrying",
  "failed",
  "snoozed",
  "parked",
  "restarted",
  "released",
  "cancelled",
  "lost",
  "recovered",
  "error",
];

/**
 * Tells the app what a worker does: events for everything, and the log for what goes wrong. A listener
 * that throws is logged, and affects no job. A worker that stops waits for its async listeners.
 */
export class Reporter {
  readonly #log: Log;
  readonly #listeners = new Map<keyof WorkerEvents, Set<Listener>>();
  /** What async listeners are still doing. */
  readonly #pending = new Set<Promise<unknown>>();
  /** Within a call of a listener, the function that ends the wait for it. */
  readonly #stopAwaiting = new AsyncLocalStorage<() => void>();

  constructor(logger: Logger | false) {
    this.#log = new Log(logger);
  }

  on(name: keyof WorkerEvents, listener: Listener): void {
    this.#listeners.set(name, new Set(this.#listeners.get(name)).add(listener));
  }

  off(name: keyof WorkerEvents, listener: Listener): void {
    this.#listeners.get(name)?.delete(listener);
  }

  emit<Name extends keyof WorkerEvents>(name: Name, event: WorkerEvents[Name]): void {
    const listeners = this.#listeners.get(name);
    if (!listeners) return;
    const onFault = (error: unknown): void =>
      this.log("error", `A listener of the "${name}" event failed`, {}, { error });
    for (const listener of listeners) {
      try {
        let stopAwaiting = (): void => {};
        const stoppedAwaiting = new Promise<void>((resolve) => {
          stopAwaiting = resolve;
        });
        const result = this.#stopAwaiting.run(stopAwaiting, listener, event as never);
        // A Drizzle query is no Promise, and runs only once something awaits it.
        if (!isObject(result)) continue;
        const work = Promise.race([Promise.resolve(result).catch(onFault), stoppedAwaiting]);
        this.#pending.add(work);
        void work.then(() => this.#pending.delete(work));
      } catch (error) {
        onFault(error);
      }
    }
  }

  /**
   * If the caller is a listener, stops waiting for it. A listener that awaits `stop` or `drain` would
   * otherwise wait for itself.
   */
  stopAwaitingCaller(): void {
    this.#stopAwaiting.getStore()?.();
  }

  /** Resolves when the listeners have done their work. */
  async listenersDone(): Promise<void> {
    while (this.#pending.size > 0) await Promise.all(this.#pending);
  }

  retrying(job: JobEvent, error: unknown, retryIn: number): void {
    const wait = formatDuration(retryIn < 1_000 ? retryIn : Math.round(retryIn / 1_000) * 1_000);
    this.log("warn", `${label(job)} failed and runs again in ${wait}`, job, { error });
    this.emit("retrying", { ...job, error, retryIn });
  }

  failed(job: JobEvent, error: unknown): void {
    this.log("error", `${label(job)} failed for good`, job, { error });
    this.emit("failed", { ...job, error });
  }

  /** Reports a failure of the worker's own work. `task` finishes the sentence "The worker could not …". */
  error(task: string, error: unknown): void {
    const text = `The worker could not ${task}`;
    this.#log.write({ level: "error", text, details: {}, thrown: { error }, allowed: 1 });
    this.emit("error", { error });
  }

  /** Gives `error` as a callback, for a `Loop`. */
  errorsOf(task: string): (error: unknown) => void {
    return (error) => this.error(task, error);
  }

  log(level: keyof Logger, text: string, details: object, thrown?: { error: unknown }): void {
    this.#log.write({ level, text, details, thrown });
  }

  /** Called when the worker has stopped. It writes the counts of the lines that the log has held back. */
  finish(): void {
    this.#log.sumUp();
    if (this.#pending.size > 0) return;
    try {
      // Until the storage is disabled, Node copies it to every promise of the app.
      this.#stopAwaiting.disable();
    } catch {
      // Cloudflare's runtime copies nothing, and has this method only to throw.
    }
  }
}

export function label({ id, name, attempt }: JobEvent): string {
  return `Job ${id} ("${name}", attempt ${attempt})`;
}
