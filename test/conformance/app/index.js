// All that the cases use, as the installed app resolves it.
export { PGlite } from "@electric-sql/pglite";
export * as neon from "@neondatabase/serverless";
export * as library from "drizzle-jobs";
export { createAdmin } from "drizzle-jobs/admin";
export { createDashboard } from "drizzle-jobs/dashboard";
export * as orm from "drizzle-orm";
export { drizzle as onNeonHttp } from "drizzle-orm/neon-http";
export { drizzle as onNeonPool } from "drizzle-orm/neon-serverless";
export { drizzle as onPg } from "drizzle-orm/node-postgres";
export { withReplicas } from "drizzle-orm/pg-core";
export { drizzle as onProxy } from "drizzle-orm/pg-proxy";
export { drizzle as onPglite } from "drizzle-orm/pglite";
export { drizzle as onPostgresJs } from "drizzle-orm/postgres-js";
export { default as pg } from "pg";
export { default as postgres } from "postgres";
export * as ws from "ws";
export * from "./drizzle.js";
export * as schema from "./schema.js";
