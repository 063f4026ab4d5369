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
      // By default it would replace the app's global Request and Response.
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

/** A parser such as multer may have read the form. Express middleware then leaves it in `body`. */
function withBody(request: Request, incoming: { readableEnded: boolean; body?: unknown }): Request {
  const { url, method } = request;
  const { readableEnded, body } = incoming;
  if (method !== "POST" || !readableEnded) return request;
  const headers = new Headers(request.headers);
  if (typeof body === "string" || body instanceof Uint8Array)
    return new Request(url, { method, headers, body });
  // With no fields, the request stays one whose body cannot be read, and nothing is sent in place of the data.
  if (!isObject(body) || Object.keys(body).length === 0) return request;
  headers.delete("content-type");
  return new Request(url, { method, headers, body: new URLSearchParams(Object(body)) });
}
