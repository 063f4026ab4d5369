import { CombinedTransaction, SAVEPOINT, transactionEnded } from "./combined-transaction.js";
import type { PidResult, PreparedStatements, Reserved, Unsafe } from "./postgres-js-prepared.js";

/** The part of a postgres.js transaction that Drizzle uses. */
interface Scope {
  options: object;
  unsafe: Unsafe;
  savepoint<T>(fn: (scope: Scope) => Promise<T>): Promise<T>;
}

interface Pool {
  options: object;
  reserve(): Promise<Reserved>;
}

/**
 * A job's transaction on postgres.js 4. The driver's own `begin` sends BEGIN and COMMIT in round trips of
 * their own, so this takes its place, on a reserved connection.
 */
export class PostgresJsTransaction extends CombinedTransaction {
  readonly client: object;
  readonly committing: object;

  readonly #pool: Pool;
  readonly #statements: PreparedStatements;
  readonly #opening: string;
  readonly #scope: Scope;
  #connection!: Reserved;
  #savepoints = 0;

  constructor(pool: Pool, statements: PreparedStatements, opening: string) {
    super();
    this.#pool = pool;
    this.#statements = statements;
    this.#opening = opening;
    const { options } = pool;
    this.#scope = {
      options,
      unsafe: (...query) => this.#unsafe(...query),
      savepoint: (fn) => this.#savepoint(fn),
    };
    this.client = { options, begin: (fn: (scope: Scope) => Promise<unknown>) => this.#begin(fn) };
    const unsafe: Unsafe = (text, values) =>
      this.commitBy(() => statements.run(this.#connection, text, values, [SAVEPOINT], ["commit"]));
    this.committing = { options, unsafe };
  }

  protected sendText(text: string): PromiseLike<unknown> {
    return this.#connection.unsafe(text, []);
  }

  #unsafe(...query: Parameters<Unsafe>): PromiseLike<unknown> {
    if (!this.isOpen) throw transactionEnded();
    return this.#connection.unsafe(...query);
  }

  async #begin<T>(fn: (scope: Scope) => Promise<T>): Promise<T> {
    this.#connection = await this.#pool.reserve();
    try {
      const results = (await this.sendText(`begin; ${this.#opening}`)) as PidResult[];
      this.opened = results.at(-1) as PidResult;
      this.#statements.noteBackend(this.opened as PidResult);
      const value = await fn(this.#scope);
      if (this.isOpen) await this.#commit();
      return value;
    } catch (error) {
      if (this.isOpen) await this.sendText("rollback");
      throw error;
    } finally {
      // The driver closes a connection that comes back inside a transaction, as after a failed last write.
      this.#connection.release();
    }
  }

  async #commit(): Promise<void> {
    this.isOpen = false;
    const { command } = (await this.sendText("commit")) as { command: string };
    // Postgres answers the COMMIT of a failed transaction with ROLLBACK, and no error.
    if (command !== "COMMIT") throw new Error("Postgres has rolled the transaction back.");
  }

  async #savepoint<T>(fn: (scope: Scope) => Promise<T>): Promise<T> {
    const savepoint = `savepoint drizzle_jobs_${this.#savepoints++}`;
    await this.#unsafe(savepoint, []);
    try {
      const value = await fn(this.#scope);
      // This fails if `fn` has swallowed an SQL error. RELEASE would too, but would also release the
      // savepoints of nested transactions that run beside this one, which the driver allows.
      await this.#unsafe("select", []);
      return value;
    } catch (error) {
      await this.#unsafe(`rollback to ${savepoint}`, []);
      throw error;
    }
  }
}
