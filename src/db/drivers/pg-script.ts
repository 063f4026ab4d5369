// pg sends one statement with parameters at a time, and waits for its answer. Postgres's protocol takes any
// number of them before one Sync message, and skips the rest after an error. This file sends such a script
// through `submit`, which is pg's hook for queries that write their own messages.

/** The part of a pg client that a script needs. The native client has no `connection`. */
export interface ScriptClient {
  connection?: Connection;
  query(query: object, values?: unknown[]): unknown;
}

interface Connection {
  stream: { cork?(): void; uncork?(): void };
  close(message: { type: "S"; name: string }): void;
  parse(message: { name: string; text: string }): void;
  bind(message: { statement: string; values: (string | null)[] }): void;
  describe(message: { type: "P" }): void;
  execute(message: object): void;
  sync(): void;
}

export interface ScriptStatement {
  text: string;
  /** Text, numbers, booleans or null. */
  values?: unknown[];
  /** The name under which the server keeps the statement. `isKept` says that the server has it already. */
  name?: string;
  isKept?: boolean;
  /** Only one statement of a script may give rows. */
  givesRows?: boolean;
}

export interface Result {
  rows: unknown[];
}

/** What Drizzle gives pg for a query. Its `types` take the place of the pool's own parsers. */
export interface QueryConfig {
  text: string;
  types?: unknown;
}

type Callback = (error: Error | null, results: Result | Result[]) => void;
type QueryClass = new (
  config: QueryConfig & { callback: Callback },
) => { submit(connection: Connection): void };

/**
 * Runs the statements in one round trip, and gives the result of the one that has rows. Outside a transaction they
 * commit together. The text of `config` is only for a tracer of pg's queries.
 */
export function runScript(
  client: ScriptClient,
  config: QueryConfig,
  statements: ScriptStatement[],
): Promise<Result> {
  const { Query } = client.constructor as unknown as { Query: QueryClass };
  const place = statements.findIndex(({ givesRows }) => givesRows);
  return new Promise((resolve, reject) => {
    const callback: Callback = (error, results) =>
      error
        ? reject(error)
        : resolve(Array.isArray(results) ? (results[place] as Result) : results);
    const submit = (connection: Connection): void => write(connection, statements);
    const query = new Query({ text: config.text, types: config.types, callback });
    query.submit = submit;
    client.query(query);
  });
}

function write(connection: Connection, statements: ScriptStatement[]): void {
  connection.stream.cork?.();
  for (const { text, values = [], name = "", isKept, givesRows } of statements) {
    // To close a name that the server does not have is no error, but to prepare one that it has would be.
    if (name && !isKept) connection.close({ type: "S", name });
    if (!isKept) connection.parse({ name, text });
    connection.bind({ statement: name, values: values.map(asText) });
    if (givesRows) connection.describe({ type: "P" });
    connection.execute({});
  }
  connection.sync();
  connection.stream.uncork?.();
}

function asText(value: unknown): string | null {
  return value === null ? null : String(value);
}
