// Prepared statements on postgres.js 4, by the rules of prepared.ts. The driver itself remembers what each
// connection has prepared. Version 3 has no `batch`, so it could not send the plan settings in the same
// transaction as a statement, and nothing is prepared there.
import { BACKEND_PID, mayBeInvalidated, PLAN_SETTINGS, SLOW_RUN } from "./prepared.js";

export type Unsafe = (query: string, values: unknown[], options?: object) => PromiseLike<unknown>;

/** One connection, which no other query uses until it is released. */
export interface Reserved {
  unsafe: Unsafe;
  /** Sends the queries in one round trip. Outside a transaction, they commit together. */
  batch(queries: unknown[]): PromiseLike<unknown[]>;
  release(): void;
}

/** The result of a query for the backend's `pid`. `state` has the pid that the server gave at login. */
export type PidResult = { pid: number }[] & { state?: { pid: number } };

const PREPARED = { prepare: true, simple: false };
const UNPREPARED = { prepare: false, simple: false };

/**
 * The driver cannot be told to plan a statement again. So after a slow run, the statement goes unprepared
 * for this many times as long as that run took, which bounds the time that a bad plan can waste.
 */
const UNPREPARED_FOR = 40;

/** Decides, for all the connections of one pool, which statements are prepared. */
export class PreparedStatements {
  /** False behind a pooler, whose next transaction may have another backend. Undefined until that is known. */
  #isDirect: boolean | undefined;
  /** By a statement's text, the `performance.now()` until which it is not prepared. */
  readonly #unpreparedUntil = new Map<string, number>();

  noteBackend(result: PidResult): void {
    this.#isDirect = this.#isDirect !== false && result[0]?.pid === result.state?.pid;
  }

  /** Runs a statement outside any transaction, where a failed one can be sent again. */
  async query(connection: Reserved, text: string, values: unknown[]): Promise<unknown> {
    if (this.#isDirect === undefined)
      this.noteBackend((await connection.unsafe(BACKEND_PID, [])) as PidResult);
    return this.run(connection, text, values).catch((error) =>
      mayBeInvalidated(error) ? connection.unsafe(text, values, UNPREPARED) : Promise.reject(error),
    );
  }

  /** Runs one statement, prepared if that is safe, in the same round trip as those around it. */
  async run(
    connection: Reserved,
    text: string,
    values: unknown[],
    before: string[] = [],
    after: string[] = [],
  ): Promise<unknown> {
    const startedAt = performance.now();
    const prepares = this.#isDirect && startedAt >= (this.#unpreparedUntil.get(text) ?? 0);
    const unprepared = (other: string): unknown => connection.unsafe(other, [], UNPREPARED);
    const results = await connection.batch([
      ...before.map(unprepared),
      ...(prepares ? [connection.unsafe(PLAN_SETTINGS, [], PREPARED)] : []),
      connection.unsafe(text, values, prepares ? PREPARED : UNPREPARED),
      ...after.map(unprepared),
    ]);
    const took = performance.now() - startedAt;
    if (prepares && took > SLOW_RUN)
      this.#unpreparedUntil.set(text, startedAt + UNPREPARED_FOR * took);
    return results.at(-1 - after.length);
  }
}
