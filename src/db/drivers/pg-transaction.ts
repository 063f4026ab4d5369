// A job's transaction is mostly round trips. pg sends a text that has no parameters as it is, however
// many statements it holds. So ours travel with Drizzle's BEGIN and COMMIT, which turns five round
// trips into three. With the database 2 ms away, that runs 1.4 times as many jobs.
import { databaseError } from "../query-error.js";
import type { Combining } from "./driver.js";

interface Client {
  query(config: { text?: string }, ...rest: unknown[]): Promise<unknown>;
}

type Results = { rows: unknown[] }[];

// Only an error keeps the COMMIT behind it from running, and plain SQL has no RAISE. So this setting
// is cast to a number, which works only if the write has replaced its text. The server logs that text.
const SETTING = "drizzle_jobs.written";
const NO_ROW = "drizzle-jobs found the job locked or gone, and looks again";

/** For one transaction on this connection. `opening` is a SELECT with no parameters. */
export function combining(connection: unknown, opening: string): Combining {
  const client = connection as Client;
  let state: "new" | "open" | "committing" = "new";

  async function begin(begin: string | undefined): Promise<unknown> {
    state = "open";
    const [begun, opened] = (await client.query({ text: `${begin}; ${opening}` })) as Results;
    combined.opened = opened?.rows ?? [];
    return begun;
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
    // The setting is made here and not at BEGIN, since the callback may have run RESET ALL.
    const text = `set local ${SETTING} = '${NO_ROW}'; savepoint drizzle_jobs;
      ${write}, set_config('${SETTING}', '1', true);
      select current_setting('${SETTING}')::int; commit`;
    try {
      return ((await client.query({ text })) as Results)[2]?.rows[0];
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
