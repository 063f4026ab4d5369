// A job's transaction is mostly round trips. pg sends a text that has no parameters as it is, however
// many statements it holds. So ours travel with Drizzle's BEGIN and COMMIT, which turns five round
// trips into three. With the database 2 ms away, that runs 1.4 times as many jobs.
import { databaseError } from "../query-error.js";
import type { Combining } from "./driver.js";

interface Client {
  query(config: { text?: string }, ...rest: unknown[]): Promise<unknown>;
}

type Results = { rows: unknown[] }[];

// Only an error keeps the COMMIT behind it from running, and plain SQL has no RAISE. So if the write
// gives no row, this text is cast to a number. The server logs it.
const NO_ROW = "drizzle-jobs found the job locked or gone, and looks again";

/** For one transaction on this connection. `opening` has no parameters, and ends in a SELECT. */
export function combining(connection: unknown, opening: string): Combining {
  const client = oneAtATime(connection as Client);
  let state: "new" | "open" | "committing" = "new";

  async function begin(begin: string | undefined): Promise<unknown> {
    state = "open";
    const results = (await client.query({ text: `${begin}; ${opening}` })) as Results;
    combined.opened = results.at(-1)?.rows ?? [];
    return results[0];
  }

  const query: Client["query"] = (config, ...rest) => {
    if (state === "open" || config.text === "rollback") return client.query(config, ...rest);
    if (state === "new") return begin(config.text);
    if (config.text === "commit") return Promise.resolve({ rows: [] });
    // It would run after the COMMIT, outside the fence.
    return Promise.reject(new Error("This job's transaction has ended."));
  };

  async function commitWith(write: string): Promise<unknown> {
    state = "committing";
    const text = `savepoint drizzle_jobs; with written as (${write})
      select written.*, (case when written is null then '${NO_ROW}' end)::int as failed
      from (select) as once left join written on true; commit`;
    try {
      return ((await client.query({ text })) as Results)[1]?.rows[0];
    } catch (error) {
      if (!(error as Error).message.includes(NO_ROW)) throw error;
      state = "open";
      await client.query({ text: "rollback to savepoint drizzle_jobs" });
      return undefined;
    }
  }

  const combined: Combining = {
    client: { query },
    opened: [],
    commitWith: (write) => commitWith(write).catch((error) => Promise.reject(databaseError(error))),
  };
  return combined;
}

/** The transaction's pings come whatever else is under way, and pg 9 will keep no queue of its own. */
function oneAtATime(client: Client): Client {
  let last: Promise<unknown> = Promise.resolve();
  return {
    query(...args) {
      const send = (): Promise<unknown> => client.query(...args);
      last = last.then(send, send);
      return last;
    },
  };
}
