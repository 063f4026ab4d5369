import { sql } from "drizzle-orm";
import { connect, count, poolSize } from "./database.js";
import { listClient, listWorker } from "./list.js";
import type { System } from "./system.js";
import { writeOrders } from "./write.js";

const OPEN_TRANSACTIONS = sql`pg_stat_activity
  where datname = current_database() and backend_type = 'client backend'
    and xact_start is not null and pid <> pg_backend_pid()`;

/** A job's write in Drizzle's own transaction, with no queue around it. */
export const noJob: System = {
  async client(_place, db) {
    const list = await listClient(db, () => count(db, sql`orders where total_cents > 0`));
    return { ...list, active: () => count(db, OPEN_TRANSACTIONS) };
  },

  worker({ postgres }, work, handle) {
    const db = connect(postgres, poolSize(work));
    return listWorker(postgres, work.concurrency, (payload) =>
      db.transaction((tx) => writeOrders(tx, [payload], "each", handle)),
    );
  },
};
