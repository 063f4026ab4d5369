import { oneAtATime } from "../one-at-a-time.js";
import { CombinedTransaction, SAVEPOINT, transactionEnded } from "./combined-transaction.js";
import { type PgClient, sessionOf } from "./pg-prepared.js";
import type { QueryConfig, Result } from "./pg-script.js";

type Query = (config: QueryConfig, values?: unknown[]) => Promise<unknown>;

const BEFORE_LAST_WRITE = [{ text: SAVEPOINT }];
const AFTER_LAST_WRITE = [{ text: "commit" }];

/** A job's transaction on pg. Drizzle sends BEGIN and COMMIT as ordinary queries, which this intercepts. */
export class PgTransaction extends CombinedTransaction {
  readonly client: { query: Query } = { query: (config, values) => this.#query(config, values) };
  readonly committing: { query: Query } | undefined;

  readonly #connection: PgClient;
  readonly #opening: string;
  /** The transaction's pings come while other queries are under way, and pg 9 will not queue them. */
  readonly #queued = oneAtATime();
  #hasBegun = false;

  constructor(connection: unknown, opening: string) {
    super();
    this.#connection = connection as PgClient;
    this.#opening = opening;
    // pg's native client cannot send a script.
    this.committing = this.#connection.connection && {
      query: (config, values = []) => this.#queryAndCommit(config, values),
    };
  }

  protected sendText(text: string): Promise<unknown> {
    return this.#send({ text });
  }

  #send(config: QueryConfig, values?: unknown[]): Promise<unknown> {
    return this.#queued(() => this.#connection.query(config, values) as Promise<unknown>);
  }

  #query(config: QueryConfig, values?: unknown[]): Promise<unknown> {
    if (!this.#hasBegun) return this.#begin(config.text);
    if (this.isOpen || config.text === "rollback") return this.#send(config, values);
    if (config.text === "commit") return Promise.resolve({ rows: [] });
    return Promise.reject(transactionEnded());
  }

  // pg sends a text that has no parameters as it is, however many statements it holds.
  async #begin(begin: string): Promise<unknown> {
    this.#hasBegun = true;
    const results = (await this.sendText(`${begin}; ${this.#opening}`)) as Result[];
    this.opened = results.at(-1)?.rows ?? [];
    sessionOf(this.#connection).noteBackend((this.opened[0] as { pid: number } | undefined)?.pid);
    return results[0];
  }

  #queryAndCommit(config: QueryConfig, values: unknown[]): Promise<unknown> {
    const session = sessionOf(this.#connection);
    return this.commitBy(() =>
      this.#queued(() => session.run(config, values, BEFORE_LAST_WRITE, AFTER_LAST_WRITE)),
    );
  }
}
