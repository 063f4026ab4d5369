import { getRequestListener } from "@hono/node-server";
import { toNodeHandler } from "drizzle-jobs/dashboard";
import express from "express";
import { Hono } from "hono";
import { expect, test } from "vitest";
import { openDashboard, serve } from "./support.js";

const HOSTS = {
  Express: (dashboard) =>
    express().use(express.urlencoded()).use("/ops/queue", toNodeHandler(dashboard)),
  Hono: (dashboard) =>
    getRequestListener(new Hono().all("/ops/queue/*", (c) => dashboard(c.req.raw)).fetch, {
      overrideGlobalObjects: false,
    }),
};

const cases = Object.keys(HOSTS).flatMap((host) => [
  [host, "/ops/queue"],
  [host, "/ops/queue/"],
]);

test.for(cases)("in %s at %s, pages, assets and forms work", async ([host, path]) => {
  const globals = [Request, Response];
  const { db, greet, dashboard, statuses } = await openDashboard({
    authorize: (request) => new URL(request.url).pathname === path,
  });
  await greet.enqueue(db);
  const origin = await serve(HOSTS[host](dashboard));
  const url = `${origin}${path}?view=confirm&action=cancel&id=1`;
  const page = await (await fetch(url)).text();
  const linked = (pattern: RegExp) => new URL(page.match(pattern)[1].replaceAll("&amp;", "&"), url);

  const script = await fetch(linked(/<script src="(.*?)"/));
  expect(script.headers.get("content-type")).toContain("javascript");

  const done = await fetch(linked(/method="post" action="(.*?)"/), {
    method: "POST",
    headers: { origin },
    body: new URLSearchParams(),
  });
  expect(new URL(done.url).pathname).toBe(path);
  expect(await done.text()).toContain("Cancelled 1 job.");
  expect(await statuses()).toEqual(["cancelled"]);
  expect([Request, Response]).toEqual(globals);
});
