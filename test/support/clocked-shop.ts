import { createAdmin } from "drizzle-jobs/admin";
import { testQueue } from "drizzle-jobs/testing";
import { openShop } from "./shop.js";

/** A shop with a test clock and an admin. `note` is a handler, and `ran` gives what it got since. */
export async function openPaced() {
  const shop = await openShop();
  const { db, queue } = shop;
  const payloads: unknown[] = [];
  return {
    ...shop,
    t: testQueue(queue, db),
    admin: createAdmin(queue, db),
    note: ({ payload }: { payload: unknown }) => void payloads.push(payload),
    ran: () => payloads.splice(0),
  };
}
