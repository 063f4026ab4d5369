import { type SQL, sql } from "drizzle-orm";
import { isObject } from "../../options.js";
import type { Internals } from "../handle.js";
import { literal } from "../sql/params.js";
import type { Driver } from "./driver.js";

export interface BunSql {
  options: {
    max: number;
    prepare?: boolean;
    sslMode: number;
    tls?: unknown;
    /** The settings sent at login, such as `search_path`: names and values, each ended by a NUL. */
    query?: string;
  };
  unsafe(query: string): PromiseLike<unknown>;
  listen?(channel: string, onNotify: (payload: string) => void): Promise<unknown>;
  close(options: { timeout: number }): Promise<void>;
}

/** Bun gives the SSL mode as an index into this list. */
const SSL_MODES = ["disable", "prefer", "require", "verify-ca", "verify-full"];

/** `drizzle-orm/bun-sql`. */
export function bunSql(app: BunSql): Driver {
  const subscriptions = new WeakMap<BunSql, Promise<unknown>>();
  return {
    notifies: Boolean(app.listen),
    poolSize: app.options.max,

    send: (db, statement) =>
      db.execute(app.options.prepare === false ? statement : unprepared(db, statement)),

    async connect(events, signal) {
      const client = oneConnectionLike(app, (error) =>
        events.onClose(error ?? new Error("The connection closed.")),
      );
      signal.addEventListener("abort", () => client.close({ timeout: 0 }).catch(() => {}));
      return client;
    },

    // Bun hears notifications only on a further connection, which closes with the client.
    async subscribe(own, channel, onNotify) {
      const client = own as Required<BunSql>;
      const subscription = subscriptions.get(client) ?? client.listen(channel, onNotify);
      subscriptions.set(client, subscription);
      await subscription.catch((error) => {
        subscriptions.delete(client);
        throw error;
      });
      await client.unsafe("select");
    },
  };
}

/**
 * By default Bun prepares every statement that has a parameter, under a name. Behind a pooler that name
 * belongs to another client. Elsewhere Postgres keeps the plan that it made for a nearly empty table, and
 * scans the full one with it. No option turns that off for one statement, so the values become literals.
 */
function unprepared(db: Internals, statement: SQL): SQL {
  const dialect = Object.create(db.dialect as object, {
    escapeParam: {
      value: (_place: number, value: unknown) => (hasLiteral(value) ? untypedLiteral(value) : ""),
    },
  });
  const { sql: text, params } = dialect.sqlToQuery(statement) as { sql: string; params: unknown[] };
  // Only the column's type tells Bun how to write an array or an object in a condition of the app's.
  return params.every(hasLiteral) ? sql.raw(text) : statement;
}

function hasLiteral(value: unknown): boolean {
  return !isObject(value) || value instanceof Date || value instanceof Uint8Array;
}

/** A literal of no type, which Postgres reads as it would a parameter, whatever its settings. */
function untypedLiteral(value: unknown): string {
  if (value === null || value === undefined) return "null";
  if (value instanceof Date) return untypedLiteral(value.toISOString());
  if (value instanceof Uint8Array)
    return untypedLiteral(`\\x${Buffer.from(value).toString("hex")}`);
  return `(${literal(String(value))})`;
}

/**
 * Bun does not read its own `options` back as they were meant. A plain copy would lose the settings
 * sent at login, stop verifying the server's certificate, and take milliseconds for seconds.
 */
function oneConnectionLike(app: BunSql, onclose: (error: unknown) => void): BunSql {
  const SQL = app.constructor as new (url: string, options: object) => BunSql;
  const { sslMode, tls, query = "" } = app.options;
  const mode = SSL_MODES[sslMode];
  const settings = [...query.matchAll(/([^\0]+)\0([^\0]*)\0/g)].map((pair) => pair.slice(1));

  // Only a URL can give the mode. The host and all else come from the options.
  return new SQL(`postgres://localhost?sslmode=${mode}`, {
    ...app.options,
    tls: mode === "prefer" ? undefined : tls, // any value would make it "require"
    connection: Object.fromEntries(settings),
    max: 1,
    prepare: false,
    idleTimeout: 0,
    maxLifetime: 0,
    connectionTimeout: undefined,
    onconnect: undefined,
    onclose,
  });
}
