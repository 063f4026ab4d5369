// The server and the worker share this table, these jobs and these messages.
import { createQueue } from "drizzle-jobs";
import { eq, sql } from "drizzle-orm";
import { bigint, json, pgTable, text, timestamp, uuid } from "drizzle-orm/pg-core";
import { z } from "zod";
import type { Db } from "../shop/db.js";
import * as jobTables from "../shop/schema.js";
import type { Part } from "./model.js";

/** A question and its answer. While a turn is open, its answer so far is in its job's streams. */
export const turns = pgTable("chat_turns", {
  id: uuid("id").primaryKey(),
  chat: uuid("chat").notNull(),
  jobId: bigint("job_id", { mode: "number" }).notNull(),
  status: text("status").$type<"open" | "answered" | "stopped" | "failed">().notNull(),
  question: text("question").notNull(),
  answer: json("answer").$type<Part[]>().notNull(),
  askedAt: timestamp("asked_at", { withTimezone: true }).notNull().defaultNow(),
});

/** The demo borrows the example shop's migrations. In your app, drizzle-kit would create this table too. */
export async function createTurns(db: Db) {
  await db.execute(sql`
    create table if not exists chat_turns (
      id uuid primary key, chat uuid not null, job_id bigint not null, status text not null,
      question text not null, answer json not null, asked_at timestamptz not null default now()
    )`);
  await db.execute(sql`
    create unique index if not exists chat_turns_one_open on chat_turns (chat) where status = 'open'`);
}

export const turnsOf = (db: Db, chat: string) =>
  db.select().from(turns).where(eq(turns.chat, chat)).orderBy(turns.askedAt);

export const queue = createQueue(jobTables);

const payload = z.object({ chat: z.uuid() });
export const savePartial = queue.define("save-partial", { payload });
export const agent = queue.define("agent", {
  payload,
  maxAttempts: 3,
  onCancelled: savePartial,
  onFailed: savePartial,
});

export const asked = queue.message("asked", z.object({ turnId: z.uuid() }));

export const decision = z.object({ callId: z.uuid(), approved: z.boolean() });
export const decided = queue.message("decided", decision);
