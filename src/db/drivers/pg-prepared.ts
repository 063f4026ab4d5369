// Prepared statements on pg, by the rules of prepared.ts. pg's own `name` option is not used, because
// pg never prepares a statement again once it believes that the server has it.
import { createHash } from "node:crypto";
import { eachHas } from "../../each-has.js";
import {
  type QueryConfig,
  type Result,
  runScript,
  type ScriptClient,
  type ScriptStatement,
} from "./pg-script.js";
import { BACKEND_PID, mayBeInvalidated, PLAN_SETTINGS, SLOW_RUN } from "./prepared.js";

/** Each plan takes memory in the server, so a connection prepares no more texts than this. */
const MAX_TEXTS = 500;

/** A statement's name is a hash of its text, so that two copies of this library can share a connection. */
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

  /** Stands in for the client's `query` outside any transaction, where a failed statement can be sent again. */
  async query(config: QueryConfig, values: unknown[]): Promise<unknown> {
    if (this.#isDirect === undefined) {
      const { rows } = (await this.#client.query({ text: BACKEND_PID })) as Result;
      this.noteBackend((rows[0] as { pid: number }).pid);
    }
    const isPlain = values.every((value) => value === null || typeof value !== "object");
    if (!this.#isDirect || !isPlain) return this.#client.query(config, values);
    return this.run(config, values).catch((error) =>
      mayBeInvalidated(error) ? this.run(config, values) : Promise.reject(error),
    );
  }

  /** Runs one statement, prepared if that is safe, in the same round trip as those around it. */
  async run(
    { text, types }: QueryConfig,
    values: unknown[],
    before: ScriptStatement[] = [],
    after: ScriptStatement[] = [],
  ): Promise<Result> {
    const name = this.#isDirect ? this.#nameIfRoom(text) : "";
    const statements = [...before];
    if (name) {
      const isKept = this.#kept.has(SETTINGS_NAME);
      statements.push({ text: PLAN_SETTINGS, name: SETTINGS_NAME, isKept });
    }
    statements.push(
      { text, name, isKept: this.#kept.has(name), values, givesRows: true },
      ...after,
    );
    const config = { text: after.reduce((texts, next) => `${texts}; ${next.text}`, text), types };
    const startedAt = performance.now();
    try {
      const result = await runScript(this.#client, config, statements);
      if (name) this.#kept.add(SETTINGS_NAME).add(name);
      if (name && performance.now() - startedAt > SLOW_RUN) this.#kept.delete(name);
      return result;
    } catch (error) {
      if (mayBeInvalidated(error)) this.#kept.clear();
      throw error;
    }
  }

  /** The empty name is that of the unnamed statement, which Postgres does not keep. */
  #nameIfRoom(text: string): string {
    if (!this.#names.has(text) && this.#names.size < MAX_TEXTS) this.#names.set(text, nameOf(text));
    return this.#names.get(text) ?? "";
  }
}

export const sessionOf: (client: PgClient) => Session = eachHas((client) => new Session(client));

/** A client for Drizzle that prepares what it runs on this connection. */
export function preparing(client: unknown): unknown {
  return (client as PgClient).connection ? sessionOf(client as PgClient) : client;
}
