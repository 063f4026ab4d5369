// Adapts the dashboard's Fetch API handler to Node's `http` requests and responses.

import type { IncomingMessage, ServerResponse } from "node:http";
import { getRequestListener } from "@hono/node-server";
import { isObject } from "../options.js";
import type { Dashboard } from "./types.js";

/** The dashboard as a handler for Express or `node:http`. */
export function toNodeHandler(
  dashboard: Dashboard,
): (request: IncomingMessage, response: ServerResponse) => Promise<void> {
  const listener = getRequestListener(
    (request, { incoming }) => dashboard(withBody(request, incoming)),
    {
      // By default, the adapter would replace the app's global Request and Response.
      overrideGlobalObjects: false,
      errorHandler(error) {
        console.error("drizzle-jobs: the dashboard could not answer a request.", error);
        return new Response("Internal Server Error", { status: 500 });
      },
    },
  );
  return (request, response) => {
    // Express cuts the path that a handler is mounted at from `url`, and `authorize` needs all of it.
    request.url = (request as { originalUrl?: string }).originalUrl ?? request.url;
    return listener(request, response);
  };
}

/** Restores a form that a body parser such as multer has already read, and left in `body`. */
function withBody(request: Request, incoming: { readableEnded: boolean; body?: unknown }): Request {
  const { url, method } = request;
  const { readableEnded, body } = incoming;
  if (method !== "POST" || !readableEnded) return request;
  const headers = new Headers(request.headers);
  if (typeof body === "string" || body instanceof Uint8Array)
    return new Request(url, { method, headers, body });
  // If the parser left no fields, the body stays unreadable. The page then reports an error, and
  // does not send an empty message in place of the data.
  if (!isObject(body) || Object.keys(body).length === 0) return request;
  headers.delete("content-type");
  return new Request(url, { method, headers, body: new URLSearchParams(Object(body)) });
}
