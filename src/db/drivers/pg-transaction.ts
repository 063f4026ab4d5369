// A job's transaction is mostly round trips. pg sends a text that has no parameters as it is, however
// many statements it holds. So ours travel with Drizzle's BEGIN and COMMIT, which turns five round
// trips into three and runs about 1.5 times as many jobs.
import { type SQL, sql } from "drizzle-orm";
import { execute } from "../execute.js";
import type { Handle } from "../handle.js";
import type { Combining } from "./driver.js";

const LAST_WRITE = "with last_write as";
const SAVEPOINT = "drizzle_jobs";
/** It shows in the server's log. */
const NO_ROW = "drizzle-jobs found the job locked or gone, and looks again";

interface Result {
  rows: unknown[];
}

interface Client {
  query(config: { text?: string }, ...rest: unknown[]): Promise<unknown>;
}

/** For one transaction on this connection. `opening` has no parameters. */
export function combining(connection: unknown, opening: string): Combining {
  const client = connection as Client;
  let state: "new" | "open" | "closing" | "committing" = "new";

  async function begin(text: string | undefined): Promise<unknown> {
    state = "open";
    const [begun, opened] = (await client.query({ text: `${text}; ${opening}` })) as Result[];
    combined.opened = opened?.rows ?? [];
    return begun;
  }

  async function writeAndCommit(write: string): Promise<unknown> {
    state = "committing";
    try {
      const text = `savepoint ${SAVEPOINT}; ${write}; commit`;
      return ((await client.query({ text })) as Result[])[1];
    } catch (error) {
      if (!(error as Error).message.includes(NO_ROW)) throw error;
      state = "open";
      return client.query({ text: `rollback to savepoint ${SAVEPOINT}` });
    }
  }

  const query: Client["query"] = (config, ...rest) => {
    const { text } = config;
    if (state === "open" || text === "rollback") return client.query(config, ...rest);
    if (state === "new") return begin(text);
    if (state === "closing" && text?.startsWith(LAST_WRITE)) return writeAndCommit(text);
    if (text === "commit") return Promise.resolve({ rows: [] });
    // It would run after the COMMIT, outside the fence.
    return Promise.reject(new Error("This job's transaction has ended."));
  };

  const combined: Combining = {
    client: { query },
    opened: [],
    async commitWith<Row>(tx: Handle, write: SQL): Promise<Row | undefined> {
      state = "closing";
      return (await execute<Row>(tx, failingIfNone(write).inlineParams()))[0];
    },
  };
  return combined;
}

// An error is the only way to keep the COMMIT behind it from running, and plain SQL has no RAISE.
function failingIfNone(write: SQL): SQL {
  return sql`${sql.raw(LAST_WRITE)} (${write})
    select *, (case when last_write is null then ${NO_ROW} end)::int as missed
    from (select) as one left join last_write on true`;
}
