import { errorRecord, summarize } from "../../core/settle/error-record.js";
import { formatDuration } from "../../options.js";
import type { Logger } from "../../types/worker.js";

/**
 * Lines that differ only in their numbers are of one kind. In each period of this many milliseconds, the
 * first few of a kind are written, and the rest are counted.
 */
const PERIOD = 10_000;
const LINES_ALIKE = 10;
/** With more kinds of line than this in a period, their errors no longer tell them apart. */
const MAX_KINDS = 20;

export const consoleLogger: Logger = {
  warn: (message) => console.warn(`drizzle-jobs: ${message}`),
  error: (message) => console.error(`drizzle-jobs: ${message}`),
};

export interface Line {
  level: keyof Logger;
  text: string;
  details: object;
  thrown?: { error: unknown } | undefined;
  /** How many such lines a period may have. */
  allowed?: number;
}

interface Kind {
  seen: number;
  allowed: number;
  level: keyof Logger;
  message: string;
  details: object;
}

/** Writes a worker's log. When 100,000 jobs fail alike, it writes a few lines and a count. */
export class Log {
  readonly #logger: Logger | false;
  readonly #kinds = new Map<string, Kind>();
  #timer: ReturnType<typeof setTimeout> | undefined;

  constructor(logger: Logger | false) {
    this.#logger = logger;
  }

  write({ level, text, details, thrown, allowed = LINES_ALIKE }: Line): void {
    if (!this.#logger) return;
    const error = thrown && errorRecord(thrown.error);
    const message = error ? `${text}: ${summarize(error)}` : `${text}.`;
    const line = { level, message, details: { ...details, ...(error && { error }) } };

    const { name = "" } = details as { name?: string };
    const keyOf = (words: string): string => `${name} ${words.replace(/\d+[a-z]{0,2}/g, "")}`;
    const roomy = this.#kinds.size < MAX_KINDS || this.#kinds.has(keyOf(message));
    const key = keyOf(roomy ? message : text);
    const seen = (this.#kinds.get(key)?.seen ?? 0) + 1;
    this.#kinds.set(key, { ...line, seen, allowed });
    this.#timer ??= setTimeout(() => this.sumUp(), PERIOD).unref();
    if (seen <= allowed) this.#send(line);
  }

  /** Ends the period, with a line for each kind of which some were held back. */
  sumUp(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    for (const { seen, allowed, level, message, details } of this.#kinds.values()) {
      const repeats = seen - allowed;
      const summary = `${repeats} more like this within ${formatDuration(PERIOD)}: ${message}`;
      if (repeats > 0) this.#send({ level, message: summary, details: { ...details, repeats } });
    }
    this.#kinds.clear();
  }

  #send({ level, message, details }: Omit<Kind, "seen" | "allowed">): void {
    const logger = this.#logger as Logger;
    const write = async (): Promise<unknown> =>
      callLogger(logger, level, printable(message), { ...details });
    // A logger that throws or rejects leaves nowhere to say so, and must not end the process.
    write().catch(() => {});
  }
}

/**
 * Calls each kind of logger in the way that keeps the details, and that does not treat a `%s` in an
 * error's text as a format.
 */
function callLogger(
  logger: Logger,
  level: keyof Logger,
  message: string,
  details: object,
): unknown {
  const log = (...args: unknown[]): unknown => Reflect.apply(logger[level], logger, args);
  const isPino = Symbol.for("pino.serializers") in logger;
  const isWinston = "transports" in logger && "format" in logger;
  if (isWinston) return log({ ...details, message });
  if (logger === console) return log("%s", message, details);
  return isPino ? log(details, message) : log(message, details);
}

/**
 * Escapes control characters, with which an error's text could forge log lines or send commands to a
 * terminal.
 */
export function printable(text: string): string {
  return text.replace(/[\p{Cc}\u2028\u2029\u202a-\u202e\u2066-\u2069]/gu, (character) =>
    character === "\n" ? "\\n" : `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}
