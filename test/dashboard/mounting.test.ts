import { getRequestListener } from "@hono/node-server";
import { toNodeHandler } from "drizzle-jobs/dashboard";
import express from "express";
import { Hono } from "hono";
import { expect, test } from "vitest";
import { linkIn, openDashboard, serve } from "./support.js";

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

// As multer does, it reads the whole form and leaves the fields in `body`.
const parseForms = async (request, _response, next) => {
  const form = await new Response(request, { headers: request.headers }).formData();
  request.body = Object.fromEntries(form);
  next();
};

test.for([
  ["a parser of forms", parseForms, 200],
  ["express.raw", express.raw({ type: "*/*" }), 200],
  ["express.text", express.text({ type: "*/*" }), 200],
  ["middleware that drops the body", (request, _, next) => request.resume().on("end", next), 400],
])("a message that is sent behind %s arrives whole or not at all", async ([, parser, status]) => {
  const { db, queue, admin, greet, worker, dashboard, read } = await openDashboard();
  const note = queue.message("note");
  const { id } = await greet.enqueue(db);
  await worker()
    .handle(greet, (job) => job.receive("ask", note))
    .drain();
  const origin = await serve(express().post("/", parser).use(toNodeHandler(dashboard)));

  const body = new FormData();
  body.set("data", '"héllo & bye"');
  const target = linkIn(await read(`?view=job&id=${id}`), "formaction");
  const answer = await fetch(`${origin}/${target}`, { method: "POST", headers: { origin }, body });
  const [{ value }] = (await admin.trace(id)).spans;
  expect([answer.status, value]).toEqual([status, status === 200 ? "héllo & bye" : undefined]);
});
