import { once } from "node:events";
import { Agent, type IncomingMessage, request } from "node:http";
import { createServer } from "node:http2";
import { text } from "node:stream/consumers";
import { type Context, createEndpointHandler, service } from "@restatedev/restate-sdk";
import { startRestate } from "../lab/restate-server.js";
import { roundTrips } from "./round-trips.js";
import { runSteps } from "./steps.js";
import type { Payload, Place, ServerPorts, System } from "./system.js";

// The SDK needs this function, which Node 20 lacks.
(Promise as { withResolvers?: unknown }).withResolvers ??= () => {
  const settlers = {};
  const promise = new Promise((resolve, reject) => Object.assign(settlers, { resolve, reject }));
  return { promise, ...settlers };
};

/** Enough calls to reach each of its 24 partitions, so that no job waits for one to get its leader. */
const WARM_UP_CALLS = 200;

const agent = new Agent({ keepAlive: true });

/** It avoids `fetch`, whose greater CPU time would count against Restate. */
async function post(port: number, path: string, body: unknown): Promise<string> {
  const headers = { "content-type": "application/json", accept: "application/json" };
  const sent = request({ host: "127.0.0.1", port, path, method: "POST", headers, agent });
  const [response] = (await once(sent.end(JSON.stringify(body)), "response")) as [IncomingMessage];
  const answer = await text(response);
  if (response.statusCode && response.statusCode < 300) return answer;
  throw new Error(`Restate answered ${path} with ${response.statusCode}: ${answer}`);
}

function portsOf({ server }: Place): ServerPorts {
  if (!server) throw new Error("This run has no Restate server.");
  return server;
}

const child = service({
  name: "child",
  handlers: { run: async (_context: Context, n: number) => n + 1 },
});

/** A job is a call of a service, which is durable as a workflow is, and has no key to look up. */
export const restate: System = {
  server: startRestate,

  async client(place) {
    const { ingress, admin } = portsOf(place);
    async function count(from: string): Promise<number> {
      const answer = await post(admin, "/query", { query: `select count(*) as n from ${from}` });
      return JSON.parse(answer).rows[0].n;
    }
    const jobs = (condition: string) =>
      count(`sys_invocation_status where target_service_name = 'job' and ${condition}`);
    let added = 0;
    async function add(_name: string, payload: Payload): Promise<void> {
      await post(ingress, "/job/run/send", payload);
      added++;
    }
    return {
      add,
      addMany: (name, payloads) => Promise.all(payloads.map((payload) => add(name, payload))),
      active: () => jobs("status <> 'completed'"),
      remaining: async () => added - (await jobs("completion_result = 'success'")),
      checkpoints: () => count("sys_journal where entry_type = 'Notification: Run'"),
    };
  },

  async worker(place, { steps, waits }, handle) {
    const { ingress, admin, worker, toWorker } = portsOf(place);
    async function run(context: Context, payload: Payload): Promise<void> {
      if (steps) await runSteps(steps, (name, work) => context.run(name, work));
      if (waits) {
        const answer = context.awakeable<number>();
        await roundTrips(
          payload,
          {
            sleep: (ms) => context.sleep(ms),
            step: (work) => context.run("ask", work),
            receive: () => answer.promise,
            call: (n) => context.serviceClient(child).run(n),
          },
          (n) => post(ingress, `/restate/awakeables/${answer.id}/resolve`, n).then(() => 1),
        );
      }
      await handle(payload);
    }
    const endpoint = createEndpointHandler({
      services: [service({ name: "job", handlers: { run } }), child],
      logger: ({ level }, ...parts) => void (level === "error" && console.error(...parts)),
    });
    await once(createServer(endpoint).listen(worker, "127.0.0.1"), "listening");
    await post(admin, "/deployments", { uri: `http://127.0.0.1:${toWorker}` });
    await Promise.all(
      Array.from({ length: WARM_UP_CALLS }, (_, n) => post(ingress, "/child/run", n)),
    );
    // The server calls the worker as soon as it has a job, so there is nothing to begin.
    return async () => {};
  },
};
