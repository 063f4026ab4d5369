import { drizzle } from "drizzle-orm/postgres-js";
import type { Driver } from "./database.js";

/**
 * Drizzle imports the driver itself, and so finds postgres.js 4 in the folder above. An import of
 * "postgres" from here would find version 3, which is installed for OpenWorkflow.
 */
export const postgresJs: Driver = (url, max) => {
  const db = drizzle({ connection: { url, max } });
  return { db, close: () => db.$client.end() };
};
