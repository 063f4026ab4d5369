import { createDashboard } from "drizzle-jobs/dashboard";
import { sql } from "drizzle-orm";
import { expect, onTestFinished, test, vi } from "vitest";
import { z } from "zod";
import { newOnce } from "../../src/dashboard/changes.js";
import { fillWith, openDashboard, SAME_ORIGIN } from "./support.js";

const CANCEL = `?action=cancel&id=1&once=${newOnce(new Date())}`;

test("it cannot be created without authorize", async () => {
  const { queue, db } = await openDashboard();
  for (const options of [undefined, {}, { authorize: true }]) {
    expect(() => createDashboard(queue, db, options)).toThrow("needs `authorize`");
  }
  expect(() => createDashboard(queue, db, { authorize: () => true, readonly: true })).toThrow(
    'unknown option "readonly"',
  );
});

test("only `true` from authorize lets a request in", async () => {
  let authorize: () => unknown;
  const { db, greet, ask, statuses } = await openDashboard({ authorize: async () => authorize() });
  await greet.enqueue(db);

  for (const verdict of [false, undefined, "yes", 1, { user: null }]) {
    authorize = () => verdict;
    const answers = [await ask(""), await ask("?asset=script"), await ask(CANCEL, SAME_ORIGIN)];
    expect(answers.map((answer) => answer.status)).toEqual([403, 403, 403]);
  }
  const login = Response.redirect("https://shop.example/login");
  authorize = () => login;
  expect(await ask(CANCEL, SAME_ORIGIN)).toBe(login);
  authorize = () => Promise.reject(new Error("No session store"));
  await expect(ask(CANCEL, SAME_ORIGIN)).rejects.toThrow("No session store");
  expect(await statuses()).toEqual(["pending"]);
});

test("a write has to come from the dashboard's own origin, also behind a proxy", async () => {
  const { db, greet, ask, statuses } = await openDashboard();
  await greet.enqueue(db);
  const post = async (headers) => (await ask(CANCEL, { method: "POST", headers })).status;
  const proxied = { host: "app:3000", "x-forwarded-host": "jobs.example, edge.example" };

  for (const headers of [
    {},
    { "sec-fetch-site": "cross-site", origin: "https://shop.example" },
    { "sec-fetch-site": "same-site", origin: "https://blog.shop.example" },
    { origin: "null" },
    { origin: "https://other.example" },
    { origin: "https://shop.example:8443" },
    { ...proxied, origin: "http://other.example" },
  ]) {
    expect(await post(headers), JSON.stringify(headers)).toBe(403);
  }
  await ask(CANCEL, { headers: SAME_ORIGIN.headers });
  expect((await ask(CANCEL, { ...SAME_ORIGIN, method: "PUT" })).status).toBe(405);
  expect(await statuses()).toEqual(["pending"]);

  for (const headers of [
    { origin: "https://shop.example" },
    { ...proxied, origin: "http://jobs.example" },
    { host: "app:3000", origin: "https://jobs.example", "sec-fetch-site": "same-origin" },
  ]) {
    expect(await post(headers), JSON.stringify(headers)).toBe(303);
  }
  expect(await statuses()).toEqual(["cancelled"]);
});

test("a write needs a filter, and leads back only to the dashboard", async () => {
  const { db, greet, ask, statuses } = await openDashboard();
  await greet.enqueue(db);
  const once = `once=${newOnce(new Date())}`;
  for (const query of ["delete", "delete&name=greet&all=on", "delete&id=x", "list&id=1", "pause"]) {
    expect((await ask(`?action=${query}&${once}`, SAME_ORIGIN)).status, query).toBe(400);
  }
  for (const old of ["", newOnce(new Date(Date.now() - 3_700_000))]) {
    expect((await ask(`?action=delete&id=1&once=${old}`, SAME_ORIGIN)).status).toBe(400);
  }
  for (const query of ["", "&all=on", "&name=+&all=on", "&name=greet"]) {
    expect((await ask(`?view=confirm&action=delete${query}`)).status, query).toBe(400);
  }
  expect(await statuses()).toEqual(["pending"]);

  const { headers } = await ask(`${CANCEL}&back=//other.example/%0d%0aX:1`, SAME_ORIGIN);
  expect(headers.get("location")).toMatch(/^\?[\w%.=&-]+$/);
});

test("read-only shows no action and refuses every write", async () => {
  const shop = await openDashboard({ readOnly: true });
  for (const query of await fillWith(shop, "mail", "text")) {
    const response = await shop.ask(query);
    expect(response.status).toBe(query.includes("confirm") ? 403 : 200);
    expect(await response.text()).not.toMatch(/method="post"|confirm/);
  }
  for (const query of ["?action=cancel&name=mail", "?action=pause&name=mail"]) {
    expect((await shop.ask(query, SAME_ORIGIN)).status).toBe(403);
  }
  expect(await shop.statuses()).toEqual(["completed", "failed", "waiting", "completed", "failed"]);
});

test("read-only can depend on the request, and only `false` allows a change", async () => {
  const roles = { admin: false, support: true, unknown: undefined };
  const { db, greet, ask, statuses } = await openDashboard({
    readOnly: async (request) => roles[request.headers.get("role")],
  });
  await greet.enqueue(db);
  const as = (role) => ({ method: "POST", headers: { ...SAME_ORIGIN.headers, role } });
  expect((await ask(CANCEL, as("support"))).status).toBe(403);
  expect((await ask(CANCEL, as("unknown"))).status).toBe(403);
  expect(await statuses()).toEqual(["pending"]);
  expect((await ask(CANCEL, as("admin"))).status).toBe(303);
  expect(await statuses()).toEqual(["cancelled"]);
});

test("a crafted address cannot report a change that was not made", async () => {
  const { read } = await openDashboard();
  for (const query of [
    "did=pause&of=greet",
    "did=resume&of=Call+us",
    `did=${crypto.randomUUID()}`,
  ]) {
    expect(await read(`?${query}`)).not.toMatch(/Paused|Resumed|Call us|class="notice good/);
  }
});

test("redact covers every value on every page", async () => {
  const fields = new Set();
  const shop = await openDashboard({
    redact(_value, { name, field }) {
      fields.add(`${name} ${field}`);
      return "[hidden]";
    },
  });
  for (const query of await fillWith(shop, "mail", "s3cret")) {
    const response = await shop.visit(query);
    expect(response.status).toBe(200);
    expect(await response.text(), query).not.toMatch(/s3cret|7654321/);
  }
  const all = ["error", "key", "link", "message", "payload", "progress", "result", "step"];
  expect([...fields].sort()).toEqual(all.map((field) => `mail ${field}`));
});

test("a child's hidden error or result does not show through its caller's", async () => {
  const { db, queue, greet, worker, read } = await openDashboard({
    redact: (value, { name }) => (name === "charge" ? "[hidden]" : value),
  });
  const charge = queue.define("charge", { maxAttempts: 1, result: z.string() });
  await greet.enqueue(db, null, { maxAttempts: 1 });
  await worker()
    .handle(greet, async (job) => {
      await job.call("check", charge, "works");
      await job.callMany("others", charge, ["works", null]);
      await job.race("race", { paid: (job) => job.call("pay", charge) });
    })
    .handle(charge, (job) => (job.payload ? "s3cret" : Promise.reject(new Error("card s3cret"))))
    .drain();
  for (const query of ["?view=job&id=1", "?view=jobs", "?view=failures"]) {
    expect(await read(query), query).toMatch(/^(?!.*s3cret).*\[hidden\]/s);
  }
});

test("when something breaks, the page says what it safely can", async () => {
  const logged = vi.spyOn(console, "error").mockImplementation(() => {});
  onTestFinished(() => logged.mockRestore());
  const { db, greet, ask } = await openDashboard({
    redact(value) {
      throw new Error(`Cannot redact ${value}`);
    },
  });
  await greet.enqueue(db, "s3cret");
  const page = async (query) => {
    const response = await ask(query);
    return `${response.status} ${await response.text()}`;
  };

  expect(await page("?view=job&id=1")).toMatch(/^500(?!.*s3cret).*Something went wrong/s);
  expect(logged).toHaveBeenCalledOnce();
  expect(await page("?view=job&id=2")).toMatch(/^404.*no such job/s);
  expect(await page("?view=constructor")).toMatch(/^404.*no such page/s);
  expect(await page("?view=jobs&link.orderId=abc")).toMatch(/^400.*type integer/s);
  for (const query of [
    "name=%00",
    "after=eAB5",
    "after=MQAxZTk5",
    "status=failed&before=eAAx",
    "since=2030-99",
    "caller=x",
    "status=x",
    "link.__proto__=1",
  ]) {
    expect(await page(`?view=jobs&${query}`), query).toMatch(/^400/);
  }
  await db.execute(sql`drop table job_limits`);
  expect(await page("")).toMatch(/^503.*drizzle-jobs migrate/s);
});
