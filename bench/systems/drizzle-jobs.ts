import { createQueue } from "../../dist/esm/index.js";
import * as schema from "../../examples/shop/schema.js";
import { drizzleJobs } from "./drizzle-jobs-system.js";
import type { Payload } from "./system.js";

const queue = () => createQueue(schema);
const link = ({ orderId }: Payload) => ({ orderId });

export type ShopQueue = ReturnType<typeof queue>;

export const defaults = drizzleJobs(queue);
export const silent = drizzleJobs(() => createQueue(schema, { notify: false }));
export const linked = drizzleJobs(queue, { link });

/** Loads zod only here, so that it adds nothing to the memory of other workers. */
export async function validated() {
  const { z } = await import("zod");
  return drizzleJobs(queue, { link, payload: z.object({ n: z.number(), orderId: z.number() }) });
}
