// A job's transaction is mostly round trips. The queue's own statements therefore travel with Drizzle's BEGIN
// and COMMIT, which turns five round trips into three.
import { MISSED } from "../transactions/last-write.js";
import type { Combining } from "./driver.js";
import { isSpoilt, type PgClient, sessionOf } from "./pg-prepared.js";
import type { Result } from "./pg-script.js";

type Query = (config: { text: string }, values?: unknown[]) => Promise<unknown>;

const SAVEPOINT = [{ text: "savepoint drizzle_jobs" }];
const COMMIT = [{ text: "commit" }];

/** For one transaction on this connection. `opening` has no parameters, and ends in a SELECT of the backend's `pid`. */
export function combining(connection: unknown, opening: string): Combining {
  const client = connection as PgClient;
  const inTurn = oneAtATime();
  const send: Query = (config, values) => inTurn(async () => client.query(config, values));
  let state: "new" | "open" | "committing" = "new";

  // pg sends a text that has no parameters as it is, however many statements it holds.
  async function begin(begin: string): Promise<unknown> {
    state = "open";
    const results = (await send({ text: `${begin}; ${opening}` })) as Result[];
    combined.opened = results.at(-1)?.rows ?? [];
    sessionOf(client).noteBackend((combined.opened[0] as { pid: number } | undefined)?.pid);
    return results[0];
  }

  const query: Query = (config, values) => {
    if (state === "open" || config.text === "rollback") return send(config, values);
    if (state === "new") return begin(config.text);
    if (config.text === "commit") return Promise.resolve({ rows: [] });
    // It would run after the COMMIT, outside the fence.
    return Promise.reject(new Error("This job's transaction has ended."));
  };

  const queryAndCommit: Query = async (config, values = []) => {
    state = "committing";
    try {
      return await inTurn(() => sessionOf(client).run(config, values, SAVEPOINT, COMMIT));
    } catch (error) {
      if (!(error as Error).message.includes(MISSED) && !isSpoilt(error)) throw error;
      // If it was the COMMIT that failed, the savepoint is gone, and the first error is the cause.
      await send({ text: "rollback to savepoint drizzle_jobs" }).catch(() => Promise.reject(error));
      state = "open";
      throw error;
    }
  };

  const combined: Combining = {
    client: { query },
    committing: client.connection && { query: queryAndCommit },
    isOpen: () => state === "open",
    opened: [],
  };
  return combined;
}

/** The transaction's pings come whatever else is under way, and pg 9 will keep no queue of its own. */
function oneAtATime(): <T>(send: () => Promise<T>) => Promise<T> {
  let last: Promise<unknown> = Promise.resolve();
  return (send) => {
    const answer = last.then(send, send);
    last = answer;
    return answer;
  };
}
