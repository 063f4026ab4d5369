import { errorRecord, summarize } from "../core/error-record.js";
import { formatDuration, isObject } from "../options.js";
import type { JobEvent, Logger, WorkerEvents } from "../types/worker.js";

type Listener = (event: never) => unknown;

export const EVENT_NAMES: readonly (keyof WorkerEvents)[] = [
  "started",
  "completed",
  "retrying",
  "failed",
  "snoozed",
  "released",
  "cancelled",
  "lost",
  "recovered",
  "error",
];

/** While the database is down every retry fails alike, and one line in this long says enough. */
const REPEAT_AFTER = 10_000;

export const consoleLogger: Logger = {
  warn: (message) => console.warn(`drizzle-jobs: ${message}`),
  error: (message) => console.error(`drizzle-jobs: ${message}`),
};

/** Tells the app what a worker does: events for all of it, and the log for what goes wrong. */
export class Reporter {
  readonly #logger: Logger | false;
  readonly #listeners = new Map<keyof WorkerEvents, Set<Listener>>();
  readonly #loggedAt = new Map<string, number>();

  constructor(logger: Logger | false) {
    this.#logger = logger;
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
        const result = listener(event as never);
        // A Drizzle query is no Promise, and runs only once something awaits it.
        if (isObject(result)) Promise.resolve(result).catch(onFault);
      } catch (error) {
        onFault(error);
      }
    }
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

  /** For the worker's own work. `task` finishes the sentence "The worker could not …". */
  error(task: string, error: unknown): void {
    const now = performance.now();
    if (now - (this.#loggedAt.get(task) ?? -REPEAT_AFTER) >= REPEAT_AFTER) {
      this.#loggedAt.set(task, now);
      this.log("error", `The worker could not ${task}`, {}, { error });
    }
    this.emit("error", { error });
  }

  log(level: keyof Logger, text: string, details: object, thrown?: { error: unknown }): void {
    if (!this.#logger) return;
    const error = thrown && errorRecord(thrown.error);
    const message = error ? `${text}: ${summarize(error)}` : `${text}.`;
    const logger = this.#logger;
    const write = async (): Promise<void> =>
      logger[level](printable(message), { ...details, ...(error && { error }) });
    // A logger that throws or rejects leaves nowhere to say so, and must not end the process.
    write().catch(() => {});
  }
}

export function label({ id, name, attempt }: JobEvent): string {
  return `Job ${id} ("${name}", attempt ${attempt})`;
}

/** An error's text could otherwise forge log lines, or send commands to a terminal. */
export function printable(text: string): string {
  return text.replace(/[\p{Cc}\u2028\u2029\u202a-\u202e\u2066-\u2069]/gu, (character) =>
    character === "\n" ? "\\n" : `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}
