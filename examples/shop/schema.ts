import { jobTables } from "drizzle-jobs";
import { relations } from "drizzle-orm";
import { boolean, integer, pgTable, text } from "drizzle-orm/pg-core";

export const orders = pgTable("orders", {
  id: integer("id").primaryKey().generatedAlwaysAsIdentity(),
  customer: text("customer").notNull(),
  totalCents: integer("total_cents").notNull(),
  paid: boolean("paid").notNull().default(false),
  receiptSent: boolean("receipt_sent").notNull().default(false),
});

export const {
  jobs,
  jobAttempts,
  jobLimits,
  jobSchedules,
  jobSteps,
  jobMessages,
  jobChunks,
  jobParks,
  jobWorkers,
  jobReceipts,
} = jobTables({
  columns: { orderId: integer("order_id").references(() => orders.id, { onDelete: "set null" }) },
});

export const ordersRelations = relations(orders, ({ many }) => ({ jobs: many(jobs) }));

export const jobsRelations = relations(jobs, ({ one, many }) => ({
  order: one(orders, { fields: [jobs.orderId], references: [orders.id] }),
  attempts: many(jobAttempts),
  // This relation cannot be called `steps`, because `jobs` has a column of that name.
  jobSteps: many(jobSteps),
  messages: many(jobMessages),
}));

export const jobAttemptsRelations = relations(jobAttempts, ({ one }) => ({
  job: one(jobs, { fields: [jobAttempts.jobId], references: [jobs.id] }),
}));

export const jobStepsRelations = relations(jobSteps, ({ one }) => ({
  job: one(jobs, { fields: [jobSteps.jobId], references: [jobs.id] }),
}));

export const jobMessagesRelations = relations(jobMessages, ({ one }) => ({
  job: one(jobs, { fields: [jobMessages.jobId], references: [jobs.id] }),
}));
