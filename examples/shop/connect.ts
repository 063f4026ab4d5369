import { drizzle } from "drizzle-orm/node-postgres";
import * as schema from "./schema.js";

export function connect(url: string) {
  const db = drizzle(url, { schema });
  // Without these, pg ends the process when Postgres restarts. The first is for an idle connection,
  // and the second for one in a transaction.
  db.$client.on("error", (error) => console.error(error.message));
  db.$client.on("connect", (client) => client.on("error", () => {}));
  return db;
}
