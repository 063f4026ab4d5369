import { createQueue } from "../../dist/esm/index.js";
import * as schema from "../../examples/shop/schema.js";
import type { Driver } from "./database.js";
import { drizzleJobs } from "./drizzle-jobs-system.js";
import type { Payload } from "./system.js";

const queue = () => createQueue(schema);
const link = ({ orderId }: Payload) => ({ orderId });

export type ShopQueue = ReturnType<typeof queue>;

export const defaults = drizzleJobs(queue);
export const silent = drizzleJobs(() => createQueue(schema, { notify: false }));
export const linked = drizzleJobs(queue, { link });

/** Loads zod only here, so that it adds nothing to the memory of other workers. */
export async function validated(driver?: Driver) {
  const { z } = await import("zod");
  const payload = z.object({ n: z.number(), orderId: z.number(), sentAt: z.number().optional() });
  return drizzleJobs(queue, { link, payload }, driver);
}
