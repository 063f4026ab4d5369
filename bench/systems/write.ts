import { type SQL, sql } from "drizzle-orm";
import type { Handle, Payload, Write } from "./system.js";

const ADD_A_CENT = sql.raw("update orders set total_cents = total_cents + 1");

/** What jobs do inside their transaction. Every system sends these statements through Drizzle. */
export async function writeOrders(
  tx: { execute(query: SQL): PromiseLike<unknown> },
  payloads: Payload[],
  write: Write,
  handle: Handle,
): Promise<void> {
  for (const payload of payloads) {
    handle(payload);
    if (write === "each") await tx.execute(sql`${ADD_A_CENT} where id = ${payload.orderId}`);
  }
  if (write === "one") {
    const ids = sql.param(payloads.map(({ orderId }) => orderId));
    await tx.execute(sql`${ADD_A_CENT} where id = any(${ids}::int[])`);
  }
}
