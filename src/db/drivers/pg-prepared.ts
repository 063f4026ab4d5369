// Parsing and planning are most of the time of a small statement, so a worker has Postgres keep the plans of
// those that it repeats. Only its own statements are prepared, and nothing depends on their being there:
// one that `DISCARD ALL` or a migration has spoilt is prepared again.
import { createHash } from "node:crypto";
import { eachHas } from "../../each-has.js";
import { sqlState } from "../query-error.js";
import {
  type QueryConfig,
  type Result,
  runScript,
  type ScriptClient,
  type ScriptStatement,
} from "./pg-script.js";

// A kept plan outlives the table size that it was made for. With these settings, a plan made for an empty
// table is the one that a full table needs. They end with the transaction, so the app never sees them.
const PLAN_SETTINGS = `select where concat(set_config('plan_cache_mode', 'force_generic_plan', true),
  set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true), set_config('jit', 'off', true)) = ''`;

/**
 * A statement that took this many milliseconds is planned afresh the next time. That costs little beside
 * such a run, and a plan that no longer suits the table does its harm only once.
 */
const SLOW = 25;
/** Each plan takes memory in the server, so a connection prepares no more texts than this. */
const MAX_TEXTS = 500;
/** The SQLSTATE classes of a statement that is gone, or whose types a migration has changed. */
const SPOILT = /^(26|0A|42)/;

/** A name follows from its text, so that two copies of this library agree on a connection that they share. */
function nameOf(text: string): string {
  return `drizzle_jobs_${createHash("sha256").update(text).digest("hex").slice(0, 32)}`;
}

const SETTINGS_NAME = nameOf(PLAN_SETTINGS);

export interface PgClient extends ScriptClient {
  /** The backend's pid as the server gave it at login. A pooler makes one up. */
  processID: number;
}

/** The statements that one connection has prepared. */
class Session {
  readonly #client: PgClient;
  readonly #names = new Map<string, string>();
  readonly #kept = new Set<string>();
  /** False behind a pooler, whose next transaction may have another backend. Undefined until that is known. */
  #isDirect: boolean | undefined;

  constructor(client: PgClient) {
    this.#client = client;
  }

  noteBackend(pid: number | undefined): void {
    this.#isDirect = pid === this.#client.processID;
  }

  /** For Drizzle, outside any transaction. */
  async query(config: QueryConfig, values: unknown[]): Promise<unknown> {
    if (this.#isDirect === undefined) {
      const { rows } = (await this.#client.query({
        text: "select pg_backend_pid() as pid",
      })) as Result;
      this.noteBackend((rows[0] as { pid: number }).pid);
    }
    const isPlain = values.every((value) => value === null || typeof value !== "object");
    if (!this.#isDirect || !isPlain) return this.#client.query(config, values);
    return this.run(config, values).catch((error) =>
      isSpoilt(error) ? this.run(config, values) : Promise.reject(error),
    );
  }

  /** Runs one statement, prepared if that is safe, in the same round trip as those around it. */
  async run(
    { text, types }: QueryConfig,
    values: unknown[],
    before: ScriptStatement[] = [],
    after: ScriptStatement[] = [],
  ): Promise<Result> {
    const name = this.#isDirect ? this.#nameIfRoom(text) : undefined;
    const settings = name ? [this.#statement(PLAN_SETTINGS, SETTINGS_NAME)] : [];
    const statement = { ...this.#statement(text, name), values, givesRows: true };
    const config = { text: after.reduce((texts, next) => `${texts}; ${next.text}`, text), types };
    const startedAt = performance.now();
    try {
      const result = await runScript(this.#client, config, [
        ...before,
        ...settings,
        statement,
        ...after,
      ]);
      if (name) this.#kept.add(SETTINGS_NAME).add(name);
      if (name && performance.now() - startedAt > SLOW) this.#kept.delete(name);
      return result;
    } catch (error) {
      if (isSpoilt(error)) this.#kept.clear();
      throw error;
    }
  }

  #nameIfRoom(text: string): string | undefined {
    if (!this.#names.has(text) && this.#names.size < MAX_TEXTS) this.#names.set(text, nameOf(text));
    return this.#names.get(text);
  }

  #statement(text: string, name = ""): ScriptStatement {
    return { text, name, isKept: this.#kept.has(name) };
  }
}

export const sessionOf: (client: PgClient) => Session = eachHas((client) => new Session(client));

export function isSpoilt(error: unknown): boolean {
  return SPOILT.test(sqlState(error) ?? "");
}

/** A client for Drizzle that prepares what it runs on this connection. */
export function preparing(client: unknown): unknown {
  return (client as PgClient).connection ? sessionOf(client as PgClient) : client;
}
