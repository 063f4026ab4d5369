// The entry `drizzle-jobs/admin`, on which the CLI and the dashboard are built. methods.ts shows
// where each method is implemented.

import type { Queue } from "../create-queue.js";
import type { Handle } from "../db/handle.js";
import { createContext } from "./context.js";
import { adminOn } from "./methods.js";
import type { Admin, AdminOptions } from "./types/index.js";

export { formatCount } from "./format.js";
export type * from "./types/index.js";

/** Reads and changes a queue's jobs, for tools and scripts. It opens no connection of its own. */
export function createAdmin<Link>(
  queue: Queue<Link>,
  db: Handle,
  options: AdminOptions = {},
): Admin<Link> {
  return adminOn(createContext(queue, db, options)) as Admin<Link>;
}
