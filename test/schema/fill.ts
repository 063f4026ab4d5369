import { randomUUID } from "node:crypto";
import type { JobTables } from "drizzle-jobs";
import type { ShopDb } from "../support/shop.js";

/** Puts one row into each of a queue's tables. */
export async function fillEveryTable(db: ShopDb, tables: JobTables) {
  const name = "filler";
  const [{ id: jobId }] = await db.insert(tables.jobs).values({ name, payload: 1 }).returning();
  const now = new Date();
  const rows = {
    jobAttempts: { jobId, attempt: 1, outcome: "threw", error: { name, message: "" } },
    jobLimits: { name, key: "" },
    jobSchedules: { name, key: "", cron: "@daily", timeZone: "UTC", catchUp: "none", payload: 1 },
    jobSteps: { jobId, name, kind: "step", status: "open", attempt: 1, details: {} },
    jobMessages: { jobId, name, data: 1, bytes: 1 },
    jobChunks: { jobId, position: 1, step: name },
    jobParks: { process: randomUUID(), jobIds: [jobId], expiresAt: now },
    jobWorkers: {
      key: randomUUID(),
      names: [],
      slots: 1,
      fullNames: [],
      seenAt: now,
      expiresAt: now,
    },
    jobReceipts: { token: name, content: {}, expiresAt: now },
  };
  for (const [role, row] of Object.entries(rows)) await db.insert(tables[role]).values(row);
}
