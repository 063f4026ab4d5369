import { drizzle } from "drizzle-orm/node-postgres";
import * as schema from "./schema.js";

export function connect(url: string) {
  const db = drizzle(url, { schema });
  // Without these listeners, pg ends the process when Postgres restarts. The first covers idle
  // connections, and the second covers connections in a transaction.
  db.$client.on("error", (error) => console.error(error.message));
  db.$client.on("connect", (client) => client.on("error", () => {}));
  return db;
}
