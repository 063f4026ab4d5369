// The Worker of docs/hosts.md, with a dashboard beside it.
import { createQueue } from "drizzle-jobs";
import { createDashboard } from "drizzle-jobs/dashboard";
import { drizzle } from "drizzle-orm/node-postgres";
import pg from "pg";
import documented from "./cloudflare.ts";
import * as schema from "./schema.js";

const queue = createQueue(schema, { notify: false });

export default {
  ...documented,
  fetch(request, env) {
    if (new URL(request.url).pathname !== "/jobs") return documented.fetch(request, env);
    const client = new pg.Pool({ connectionString: env.HYPERDRIVE.connectionString });
    return createDashboard(queue, drizzle({ client }), { authorize: () => true })(request);
  },
};
