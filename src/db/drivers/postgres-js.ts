import { onClient } from "../handle.js";
import { oneAtATime } from "../one-at-a-time.js";
import type { ConnectionEvents, Driver } from "./driver.js";
import { PreparedStatements, type Reserved, type Unsafe } from "./postgres-js-prepared.js";
import { PostgresJsTransaction } from "./postgres-js-transaction.js";

export interface PostgresJs {
  options: { max: number };
  unsafe: Unsafe;
  /** Only version 4 has it. */
  batch?: unknown;
  typed(value: unknown, type: number): unknown;
  reserve(): Promise<Reserved>;
  listen(channel: string, onNotify: (payload: string) => void): Promise<Listening>;
  end(options: { timeout: number }): Promise<void>;
}

interface Listening {
  unlisten(): Promise<void>;
}

// Not a literal, so that a bundler does not look for it in an app that uses another driver.
const PACKAGE: string = "postgres";

/** The OID of the type `boolean`. */
const BOOLEAN = 16;

export function postgresJs(app: PostgresJs): Driver {
  const safeClient = { options: app.options, unsafe: unpipelined(app) };
  return {
    notifies: true,
    sendsInTwoSteps: true,
    poolSize: app.options.max,
    send: (db, statement) => onClient(db, safeClient).execute(statement),
    ...(app.batch ? version4(app) : {}),

    async connect(events, signal) {
      const found = await import(/* webpackIgnore: true */ /* @vite-ignore */ PACKAGE).catch(
        () => undefined,
      );
      signal.throwIfAborted();
      if (!found) return throughApp(app, events, signal);

      const client: PostgresJs = found.default({
        ...app.options,
        max: 1,
        min: 0,
        idle_timeout: null,
        max_lifetime: null,
        fetch_types: false,
        types: {},
        no_subscribe: true,
        onnotify: (_channel: string, payload: string) => events.onNotify(payload),
        onclose: () => events.onClose(new Error("The connection closed.")),
      });
      signal.addEventListener("abort", () => client.end({ timeout: 0 }).catch(() => {}));
      return client;
    },
  };
}

/** What needs `batch`, and a `reserve` that survives a closed connection. */
function version4(app: PostgresJs): Driver {
  const statements = new PreparedStatements();
  return {
    combining: (_checkedOut, opening) => new PostgresJsTransaction(app, statements, opening),

    preparing(given) {
      const client = given as PostgresJs;
      // An app with one connection may have run BEGIN by hand, and its transaction must not fail for us.
      if (!client.batch || (client === app && app.options.max === 1)) return client;
      const unsafe: Unsafe = (query, values) =>
        onReserved(client, (connection) => statements.query(connection, query, values));
      return { options: client.options, unsafe };
    },
  };
}

/**
 * When its pool is busy, postgres.js sends a query before the last one has its answer. A pooler in
 * transaction mode passes the server on at the first answer, and the queries behind it hang for ever.
 */
function unpipelined(app: PostgresJs): Unsafe {
  // Version 3 crashes on a reserved connection that has closed, but it sends nothing behind a query
  // that has a parameter.
  const withParameter: Unsafe = (query, values, options) =>
    app.unsafe(query, values.length > 0 ? values : [app.typed(true, BOOLEAN)], options);
  if (!app.batch) return withParameter;

  // An app with one connection may run BEGIN by hand, which the end of a reservation would roll back.
  if (app.options.max === 1) {
    const queued = oneAtATime();
    return (...query) => queued(() => withParameter(...query));
  }
  return (...query) => onReserved(app, (connection) => connection.unsafe(...query));
}

async function onReserved<T>(
  pool: PostgresJs,
  work: (connection: Reserved) => PromiseLike<T>,
): Promise<T> {
  const connection = await pool.reserve();
  try {
    return await work(connection);
  } finally {
    connection.release();
  }
}

/**
 * Stands in for the dedicated connection in a bundled app, where the package cannot be imported to open
 * one. Queries go to the app's pool, and LISTEN goes to the connection that postgres.js keeps for listening.
 */
function throughApp(app: PostgresJs, events: ConnectionEvents, signal: AbortSignal): object {
  const unsafe = unpipelined(app);
  let listening: Promise<Listening> | undefined;
  signal.addEventListener("abort", () => listening?.then((it) => it.unlisten()).catch(() => {}));

  return {
    borrowed: true,
    options: app.options,
    unsafe(query: string, values: unknown[], options?: object): unknown {
      const [, channel] = /^listen "(.+)"$/.exec(query) ?? [];
      if (!channel) return unsafe(query, values, options);
      listening ??= app.listen(channel, events.onNotify);
      return listening.then(() => []);
    },
  };
}
