// The app's modules, and those that only Bun can load.
export { SQL } from "bun";
export { drizzle as onBunSql } from "drizzle-orm/bun-sql";
export * from "./index.js";
