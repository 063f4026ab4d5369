import { once } from "node:events";
import { createServer, type RequestListener } from "node:http";
import type { AddressInfo } from "node:net";
import { PermanentError } from "drizzle-jobs";
import { createDashboard, type DashboardOptions } from "drizzle-jobs/dashboard";
import { onTestFinished } from "vitest";
import { z } from "zod";
import { jobs, orders } from "../../examples/shop/schema.js";
import { openAdmin } from "../admin/support.js";

export const SAME_ORIGIN = { method: "POST", headers: { "sec-fetch-site": "same-origin" } };

export const linkIn = (page: string, before: string) =>
  page.match(new RegExp(`${before}="(.*?)"`))?.[1].replaceAll("&amp;", "&");

/** A fresh shop with its dashboard. `ask` calls the handler with no server between. */
export async function openDashboard(options: Partial<DashboardOptions> = {}) {
  const shop = await openAdmin();
  const dashboard = createDashboard(shop.queue, shop.db, { authorize: () => true, ...options });
  const ask = (query: string, init?: RequestInit) =>
    dashboard(new Request(`https://shop.example/admin/jobs${query}`, init));
  /** A GET that follows the dashboard's redirects. */
  const visit = async (query: string) => {
    const response = await ask(query);
    return response.status === 303 ? visit(response.headers.get("location")) : response;
  };
  const read = async (query: string) => (await visit(query)).text();
  /** Sends a page's first POST form, and gives the page that follows. */
  const submit = async (page: string) => {
    const answer = await ask(linkIn(page, 'method="post" action'), SAME_ORIGIN);
    return answer.status === 303 ? read(answer.headers.get("location")) : answer.text();
  };
  const statuses = async () =>
    (await shop.db.select().from(jobs).orderBy(jobs.id)).map((job) => job.status);
  return { ...shop, dashboard, ask, visit, read, submit, statuses };
}

/** Serves on loopback for the length of the test. */
export async function serve(listener: RequestListener) {
  const server = createServer(listener).listen(0, "127.0.0.1");
  await once(server, "listening");
  onTestFinished(() => {
    server.close();
    server.closeAllConnections();
  });
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

/** Puts `text` in every place that holds an app's data, and gives the pages that show them. */
export async function fillWith(
  { db, queue, worker }: Awaited<ReturnType<typeof openDashboard>>,
  name: string,
  text: string,
) {
  await db
    .insert(orders)
    .overridingSystemValue()
    .values({ id: 7654321, customer: "", totalCents: 1 });
  const definition = queue.define(name, {
    result: z.string(),
    link: () => ({ orderId: 7654321 }),
    keyLimit: { key: () => text },
  });
  const { id } = await definition.enqueue(db, { [text]: text }, { fifoKey: text });
  await definition.enqueue(db, text, { uniqueKey: text, dependsOn: [id] });
  await definition.enqueue(db, text, { dependsOn: [id + 1] });
  const message = queue.message(name);
  await message.send(db, id, text);
  await message.send(db, id, text);
  await worker()
    .handle(definition, async (job) => {
      await job.progress(text);
      await job.step(text, () => text);
      if (job.id === id) {
        await job.receive(`${text} 2`, message);
        await job.callMany(`${text} 3`, definition, []);
        async function* chunks({ attempt }) {
          if (attempt === 1) throw new Error(text);
          yield text;
        }
        await job.stream(`${text} 4`, chunks, { maxAttempts: 2, backoff: 0 });
        await job.race(`${text} 5`, {
          [text]: (job) => job.step(`${text} 6`, () => text),
          late: (job) => job.receive(`${text} 7`, message, { match: { [text]: text } }),
        });
        await job.call(`${text} 8`, definition, "child");
        await job.call(`${text} 9`, definition, text).catch(() => {});
        return text;
      }
      if (job.payload === "child") return text;
      const cause = new AggregateError([new Error(text)], text);
      throw Object.assign(new PermanentError(text, { cause }), { name: text, code: text });
    })
    .drain();
  await definition.schedule(db, text, { cron: "@yearly", payload: text });

  const named = new URLSearchParams({ name });
  return [
    "",
    `?${named}`,
    "?view=jobs",
    `?view=jobs&${named}`,
    ...[1, 2, 3].map((job) => `?view=job&id=${job}`),
    "?view=failures",
    "?view=schedules",
    `?view=search&${new URLSearchParams({ q: name })}`,
    `?view=confirm&action=retry&all=on&${named}`,
  ];
}
