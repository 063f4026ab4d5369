import type { IncomingMessage, ServerResponse } from "node:http";
import { getRequestListener } from "@hono/node-server";
import type { Dashboard } from "./types.js";

/** The dashboard as a handler for Express or `node:http`. */
export function toNodeHandler(
  dashboard: Dashboard,
): (request: IncomingMessage, response: ServerResponse) => Promise<void> {
  const listener = getRequestListener((request) => dashboard(request), {
    // By default it would replace the app's global Request and Response.
    overrideGlobalObjects: false,
    errorHandler(error) {
      console.error("drizzle-jobs: the dashboard could not answer a request.", error);
      return new Response("Internal Server Error", { status: 500 });
    },
  });
  return (request, response) => {
    // Express cuts the path that a handler is mounted at from `url`, and `authorize` needs all of it.
    request.url = (request as { originalUrl?: string }).originalUrl ?? request.url;
    return listener(request, response);
  };
}
