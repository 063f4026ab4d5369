// The `dashboard` command, which serves the dashboard from this process. Without a password, it
// listens only on the loopback address.

import type { Command } from "commander";
import { openApp } from "../app.js";
import { misuse } from "../errors.js";
import { host, port } from "../input/arguments.js";
import { onSignal, paint } from "../output/terminal.js";
import { LOOPBACK, serve } from "../serve.js";

const PASSWORD = "DRIZZLE_JOBS_PASSWORD";
const LOCAL_NAMES = ["localhost", LOOPBACK, "::1"];

interface Flags {
  port: number;
  host: string;
  readOnly?: true;
}

export function addDashboard(program: Command): void {
  program
    .command("dashboard")
    .description("serve the dashboard on this machine")
    .option("-p, --port <port>", "the port, or 0 for any free one", port, 4984)
    .option("--host <address>", `another address, which needs ${PASSWORD} set`, host, LOOPBACK)
    .option("--read-only", "allow no changes")
    .action(async (flags: Flags, command: Command) => {
      const { queue, db, answer } = await openApp(command);
      const password = process.env[PASSWORD];
      if (!password && !LOCAL_NAMES.includes(flags.host)) {
        throw misuse(`Others could reach ${flags.host}, so set a password in ${PASSWORD}.`);
      }

      // Loaded here, so that the other commands start sooner.
      const { createDashboard } = await import("../../dashboard/index.js");
      const { getRequestListener } = await import("@hono/node-server");
      const { Hono } = await import("hono");
      const { basicAuth } = await import("hono/basic-auth");

      const dashboard = createDashboard(queue, db, {
        authorize: () => true, // the middleware below decides
        readOnly: flags.readOnly ?? false,
      });
      const site = new Hono().use(async (context, next) => {
        const refusal = refuse(context.req.raw, Boolean(password));
        return refusal ? context.text(refusal, 403) : next();
      });
      if (password) site.use(basicAuth({ username: "admin", password }));
      site.all("*", (context) => dashboard(context.req.raw));

      const stopped = new Promise<void>(onSignal);
      const url = await serve(flags.host, flags.port, getRequestListener(site.fetch));
      answer({ url }, () => [`The dashboard is at ${paint("cyan", url)}`]);
      await stopped;
    });
}

/** Gives a reason to refuse a request that another site made through the user's browser. */
function refuse({ url, headers }: Request, hasPassword: boolean): string | undefined {
  const { host: own, hostname } = new URL(url);
  // DNS rebinding: a site that points its own name at 127.0.0.1 passes for the same origin.
  if (!hasPassword && !LOCAL_NAMES.includes(hostname.replace(/^\[|\]$/g, ""))) {
    return "Open the dashboard as localhost or 127.0.0.1.";
  }
  const site = headers.get("sec-fetch-site");
  const origin = headers.get("origin");
  const foreign = site
    ? site !== "same-origin" && site !== "none"
    : origin !== null && origin.replace(/^https?:\/\//, "") !== own;
  return foreign ? "Other sites' pages cannot open the dashboard. Enter its address." : undefined;
}
