// The entry `drizzle-jobs/dashboard`: a request handler that the app mounts behind its own login.
// Pages are rendered on the server from the admin API. route.ts leads to each page.

import { createContext } from "../admin/context.js";
import { adminOn } from "../admin/methods.js";
import { registryOf } from "../core/define/registry.js";
import type { Queue } from "../create-queue.js";
import type { Handle } from "../db/handle.js";
import { JobsError } from "../errors.js";
import { checkFunction, checkKeys, invalid } from "../options.js";
import { getsIndex } from "../schema/indexes.js";
import { redacted } from "./redact.js";
import { refusal, route } from "./route.js";
import type { Dashboard, DashboardOptions } from "./types.js";

export { toNodeHandler } from "./node.js";
export type * from "./types.js";

/** Makes the dashboard. It routes by query string, so it works at whatever path it is mounted. */
export function createDashboard<Link>(
  queue: Queue<Link>,
  db: Handle,
  options: DashboardOptions,
): Dashboard {
  if (typeof options?.authorize !== "function") {
    throw new JobsError(
      "INVALID_OPTION",
      "createDashboard needs `authorize`, a function that says whether a request may see and " +
        "change your jobs. If a login in front of the dashboard does that, pass `() => true`.",
    );
  }
  checkKeys("createDashboard", options, ["authorize", "readOnly", "redact"]);
  const { authorize, readOnly = false, redact } = options;
  if (typeof readOnly !== "function" && typeof readOnly !== "boolean")
    throw invalid("createDashboard: readOnly", "true, false or a function", readOnly);
  if (redact !== undefined) checkFunction("createDashboard: redact", redact);

  const { settings, definitions } = registryOf("createDashboard", queue);
  // A search in a column with no index would read the whole table.
  const columns = [...settings.tables.appColumns]
    .filter(([, column]) => getsIndex(column))
    .map(([key]) => key);
  const context = createContext(queue, db);
  const admin = adminOn(context);

  return async (request) => {
    const verdict: unknown = await authorize(request);
    // Only `true` lets a request in, so a mistake such as `() => session` keeps everyone out.
    if (verdict !== true) return isResponse(verdict) ? verdict : refusal();
    return route({
      request,
      query: new URL(request.url).searchParams,
      ...(redact ? redacted(context, redact, request) : { admin, context }),
      columns,
      names: [...definitions.keys()].sort(),
      readOnly: (typeof readOnly === "function" ? await readOnly(request) : readOnly) !== false,
    });
  };
}

// This avoids `instanceof`, because some servers replace the global Response with their own class.
function isResponse(value: unknown): value is Response {
  return typeof (value as Response | undefined)?.arrayBuffer === "function";
}
