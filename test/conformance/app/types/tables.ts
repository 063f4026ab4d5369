import { jobTables } from "drizzle-jobs";
import { boolean, integer, pgTable, text } from "drizzle-orm/pg-core";

export const orders = pgTable("orders", { id: integer().primaryKey(), paid: boolean().notNull() });

export * from "drizzle-jobs/schema";
export const { jobs } = jobTables({
  columns: { orderId: integer("order_id").references(() => orders.id), tenant: text().notNull() },
});
